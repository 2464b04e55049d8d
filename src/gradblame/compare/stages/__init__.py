"""One module for each stage at which two runs can first differ: its patterns, its line and its words."""
