"""unexplained."""
