"""Hooks into PyTorch, and most of the calls that are private or differ between its releases."""
