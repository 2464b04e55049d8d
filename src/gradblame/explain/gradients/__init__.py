"""What becomes of `.grad` between a backward pass and an update."""
