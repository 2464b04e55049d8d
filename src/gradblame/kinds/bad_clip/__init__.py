"""bad-clip."""
