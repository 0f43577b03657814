"""From clips to their best pairs, and from timelines to what happens when."""
