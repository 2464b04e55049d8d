"""From evidence to causes. A rule writes no prose, and changes nothing that was recorded."""
