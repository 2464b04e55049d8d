"""What the user calls a tensor, module or optimizer."""
