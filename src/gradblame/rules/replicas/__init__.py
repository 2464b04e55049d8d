"""split-replicas. Its comparison also runs in `gradblame report`, so the package itself imports no torch."""
