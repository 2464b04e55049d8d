"""Read-only questions to a live autograd graph."""
