"""Runs a program again, apart from the user's files, and measures the run."""
