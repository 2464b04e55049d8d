"""cut-gradient: a gradient path is severed by accident."""
