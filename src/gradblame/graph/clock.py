"""Gives the nodes that other threads made a sequence number that can be compared with those of the watch's thread.

Each thread numbers its nodes by itself. On a device, `create_graph=True` makes nodes on a thread of the engine's,
and `nn.DataParallel` makes them on a new thread for each replica.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence

from gradblame.compat.nodes import BORN_KEY, Node, born, sequence, stamp_of
from gradblame.graph.walk import Graph


def settle(graph: Graph, retaining: Sequence[int], now: int, has_run: Callable[[Node], object]) -> None:
    """Set what `nodes.born` returns for such nodes.

    `retaining` has, in order, the sequence number at the start of each pass that kept its graph. `has_run` says
    whether a pass has run a node.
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
        # A node that no pass has run, or that has only leaves as inputs, takes the number of its oldest consumer.
        stamp, consumers = stamp_of(node), graph.consumers[node]
        if stamp is not None:
            is_undated = stamp.foreign and (born(node) < 0 or not has_run(node))
        else:
            is_undated = on_device and node not in stamped and bool(consumers)
            is_undated = is_undated and all(BORN_KEY in each.metadata and not stamp_of(each) for each in consumers)
        if is_undated:
            node.metadata[BORN_KEY] = min(map(born, consumers), default=now)


def _inputs_first(graph: Graph) -> list[Node]:
    """All nodes but the leaves, each after its inputs."""
    waiting = {node: len(inputs) for node, inputs in graph.inputs.items()}
    order = [node for node, count in waiting.items() if not count]
    for node in order:
        for consumer in graph.consumers[node]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                order.append(consumer)
    return [node for node in order if graph.inputs[node]]
