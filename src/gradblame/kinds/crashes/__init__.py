"""stale-graph, early-step and inplace-write, which share their evidence."""
