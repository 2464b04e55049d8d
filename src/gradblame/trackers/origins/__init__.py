"""Follows values that have left the graph, as by `detach()`, or that were never set, as by `torch.empty`."""
