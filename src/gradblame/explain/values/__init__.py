"""Faults in the values themselves: non-finite, unset-memory and hidden-write."""

from gradblame.explain.values import hidden_write, non_finite, unset_memory  # noqa: F401 (each registers its causes)
