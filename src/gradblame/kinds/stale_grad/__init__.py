"""stale-grad."""
