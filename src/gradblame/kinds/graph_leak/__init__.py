"""graph-leak."""
