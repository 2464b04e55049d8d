"""Recordings of the first steps of a run, and where two of them part. Only `capture` imports torch."""
