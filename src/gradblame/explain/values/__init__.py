"""Faults in the values themselves: non-finite, unset-memory and hidden-write."""
