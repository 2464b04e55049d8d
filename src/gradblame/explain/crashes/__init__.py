"""Faults that PyTorch's own checks mostly catch: stale-graph, early-step, inplace-write, and its other errors."""
