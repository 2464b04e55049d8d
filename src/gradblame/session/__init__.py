"""One watch, from its start to its report."""
