"""One module for each stage at which two runs can part: its pattern, its line and its words."""
