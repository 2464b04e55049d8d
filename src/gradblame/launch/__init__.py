"""Runs a script as Python would, and watches it. Imports no torch before the script does."""
