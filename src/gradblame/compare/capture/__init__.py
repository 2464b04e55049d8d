"""What `gradblame record` loads into the program's own processes."""
