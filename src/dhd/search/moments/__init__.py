"""Where the moments of a timeline begin and end."""
