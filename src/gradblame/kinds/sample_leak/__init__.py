"""sample-leak."""
