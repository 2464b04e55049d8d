"""From the journal and the graph to findings. Prints nothing."""
