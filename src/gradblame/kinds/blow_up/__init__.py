"""blow-up."""
