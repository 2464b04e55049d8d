"""hidden-write: a saved tensor changes, and PyTorch's version check misses it, as with `x.data += 1`."""
