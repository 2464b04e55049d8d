"""graph-leak: graphs pile up."""
