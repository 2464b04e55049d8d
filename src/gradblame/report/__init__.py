"""Findings as frozen plain data, and their JSON. Imports no torch."""
