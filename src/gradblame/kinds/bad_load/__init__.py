"""bad-load."""
