"""loss-misuse."""
