"""unset-memory: the result of `torch.empty` or the like is read before it is written."""
