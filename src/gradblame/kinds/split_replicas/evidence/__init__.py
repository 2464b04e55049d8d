"""The evidence for split-replicas."""
