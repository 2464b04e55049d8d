"""split-replicas."""
