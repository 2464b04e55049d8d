"""Recordings of a run, and where two of them part."""
