"""lost-update."""
