"""From a remedy to a source edit that has passed a trial run."""
