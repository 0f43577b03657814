"""Measurements of dhd, by stage. Run one from the repository's root, with `python -m`."""
