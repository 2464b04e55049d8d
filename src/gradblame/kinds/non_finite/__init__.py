"""non-finite."""
