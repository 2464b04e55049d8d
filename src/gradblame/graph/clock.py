"""Puts nodes that other threads made on the clock of the watch's own thread.

Each thread numbers its nodes by itself. On a device, `create_graph=True` makes nodes on a thread of the engine's,
and `nn.DataParallel` makes them on a new thread for each replica.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence

from gradblame.compat.nodes import BORN_KEY, Node, born, sequence, stamp_of
from gradblame.graph.walk import Graph


def settle(graph: Graph, retaining: Sequence[int], now: int, has_run: Callable[[Node], object]) -> None:
    """Give such nodes a `born`.

    `retaining` holds, in order, when each pass that kept its graph began; `has_run` tells a node that had a pass.
    """
    on_device = not all(leaf.is_cpu for leaf in graph.leaves.values())
    order = _inputs_first(graph)
    stamped: set[Node] = set()
    for node in order:
        stamp, inputs = stamp_of(node), graph.inputs[node]
        # No node is older than its inputs.
        earliest = max((born(each) for each in inputs if graph.inputs[each]), default=-1)
        if stamp is not None or not stamped.isdisjoint(inputs):
            stamped.add(node)
        if stamp is None and ((on_device and node in stamped) or sequence(node) < earliest):
            # Only a pass makes nodes with no stamp.
            first = bisect_right(retaining, earliest)
            node.metadata[BORN_KEY] = retaining[first] - 0.5 if first < len(retaining) else earliest
        elif stamp is not None and (stamp.foreign or sequence(node) < earliest):
            node.metadata[BORN_KEY] = earliest
    for node in reversed(order):
        # One that no pass has run, or that comes from leaves alone, is dated by what was made from it.
        stamp, consumers = stamp_of(node), graph.consumers[node]
        if stamp is not None:
            is_adrift = stamp.foreign and (born(node) < 0 or not has_run(node))
        else:
            is_adrift = on_device and node not in stamped and bool(consumers)
            is_adrift = is_adrift and all(BORN_KEY in each.metadata and not stamp_of(each) for each in consumers)
        if is_adrift:
            node.metadata[BORN_KEY] = min(map(born, consumers), default=now)


def _inputs_first(graph: Graph) -> list[Node]:
    """The nodes that are no leaves."""
    waiting = {node: len(inputs) for node, inputs in graph.inputs.items()}
    order = [node for node, count in waiting.items() if not count]
    for node in order:
        for consumer in graph.consumers[node]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                order.append(consumer)
    return [node for node in order if graph.inputs[node]]
