"""wrong-backward: a backward disagrees with its forward."""
