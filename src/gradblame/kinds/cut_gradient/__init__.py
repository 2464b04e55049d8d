"""cut-gradient."""
