"""wrong-backward."""
