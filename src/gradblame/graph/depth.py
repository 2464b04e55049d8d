"""Keeps very deep graphs from overflowing the C stack when they are freed.

From torch 2.13, nodes that Python has touched are freed by recursion, which segfaults at a depth
of about 34,000 on an 8 MB stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from gradblame.compat.nodes import Node, sequence

SAFE_NODES = 4_000
_BRAKE_KEY = "gradblame.brake"
_BRAKE_SPACING = 1_000
_ROOMY_STACK_BYTES = 1 << 29

# What is left of graphs whose freeing a brake has paused.
paused: list[object] = []


class _Brake:
    """Holds a node's inputs past the node's own death, so that freeing stops there and unwinds."""

    __slots__ = ("_inputs",)

    def __init__(self, inputs: object) -> None:
        self._inputs = inputs

    def __del__(self, park: list[object] = paused) -> None:
        park.append(self._inputs)


def make_safe_to_free(nodes: Sequence[Node]) -> None:
    """Call with every node that Python touched."""
    if len(nodes) <= SAFE_NODES or grow_stack():
        return
    for node in nodes:
        band = sequence(node) // _BRAKE_SPACING
        inputs = [child for child, _ in node.next_functions if child is not None]
        if any(sequence(child) // _BRAKE_SPACING < band for child in inputs):
            node.metadata.setdefault(_BRAKE_KEY, _Brake(inputs))


def finish_freeing() -> None:
    while paused:
        paused.pop()


def grow_stack() -> bool:
    """Lift the stack limit, which Linux allows for the main thread. True if that protects the caller.

    The limit stays lifted, as the graph may outlive the watch.
    """
    import sys
    import threading

    if sys.platform != "linux":
        return False
    import resource

    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
        if soft != resource.RLIM_INFINITY and soft < _ROOMY_STACK_BYTES:
            resource.setrlimit(resource.RLIMIT_STACK, (_ROOMY_STACK_BYTES, hard))
        return threading.current_thread() is threading.main_thread()
    return False
