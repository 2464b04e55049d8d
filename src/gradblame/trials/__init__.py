"""The trials of `fix`: it reruns the program, with or without an edit, under a watch that also measures the run."""
