"""dead-layer."""
