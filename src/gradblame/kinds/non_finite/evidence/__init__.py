"""The evidence for non-finite."""
