"""Recordings of the first steps of a run, and where two of them differ. Only `capture` imports torch."""
