"""Keeps very deep graphs from overflowing the C stack when they are freed."""

from __future__ import annotations

from collections.abc import Sequence

from gradblame.compat.nodes import LEAF_SEQUENCE, Node, add_brake, sequence

SAFE_NODES = 1_000
_BAND = 500


def make_safe_to_free(nodes: Sequence[Node]) -> None:
    """Call with every node that a walk touched. No path then runs for more than a band without a brake."""
    if len(nodes) <= SAFE_NODES:
        return
    for node in nodes:
        band = sequence(node) // _BAND
        for child, _ in node.next_functions:
            if child is not None and (number := sequence(child)) // _BAND != band and number != LEAF_SEQUENCE:
                add_brake(node)
                break
