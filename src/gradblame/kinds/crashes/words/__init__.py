"""The words for stale-graph, early-step and inplace-write."""

from gradblame.kinds.crashes.words import refusals, stale_graph, writes  # noqa: F401 (each registers its causes)
