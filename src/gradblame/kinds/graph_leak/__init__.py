"""graph-leak: the graph of every step stays alive, as with `losses.append(loss)`."""
