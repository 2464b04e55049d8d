"""hidden-write."""
