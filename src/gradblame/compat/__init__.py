"""Every private or version-dependent PyTorch call."""
