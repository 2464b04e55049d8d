"""split-replicas: the ranks of a distributed job no longer have the same weights."""
