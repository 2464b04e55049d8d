"""wrong-mode."""
