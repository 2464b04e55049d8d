"""Finds the edges by which a new loss reaches a graph that an earlier backward pass used."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from gradblame.compat.nodes import Node, born, made_at
from gradblame.graph.clock import settle
from gradblame.graph.walk import Graph
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Pass, mark_of
from gradblame.recorder.passes import ActivePass


@dataclass(frozen=True)
class OldEdge:
    """In `h = cell(x, h)`: the edge from this step's first operation on `h` to the node that made `h` a step ago."""

    # None where the loss itself is the old tensor.
    consumer: Node | None
    source: Node
    output: int
    earlier: Pass

    @property
    def key(self) -> Hashable:
        return "stale-graph", made_at(self.source)


def settle_clock(journal: Journal, active: ActivePass) -> None:
    """Correct the ages of nodes that another thread made. Call before comparing the age of any node."""
    outermost = active.record
    while outermost.parent is not None:
        outermost = outermost.parent
    if outermost.foreign:
        # Another thread does all the training, so its passes, updates and nodes are already in one order.
        return
    own = (each for each in journal.passes if not each.foreign and each is not active.record)
    settle(active.graph, [each.sequence for each in own if each.keeps_graph], active.record.sequence, mark_of)


class EarlierPasses:
    """Which pass ran a node before: by its mark, or else by when the node was made."""

    def __init__(self, journal: Journal, current: Pass, must_keep_graph: bool) -> None:
        self._must_keep_graph = must_keep_graph
        finished = (each for each in journal.passes if each.finished and each is not current and not each.transformed)
        self._unmarked = sorted(
            (each for each in finished if not each.marked and each.keeps_graph == must_keep_graph),
            key=lambda each: each.sequence,
        )

    def of(self, node: Node) -> Pass | None:
        mark = mark_of(node)
        if mark is not None:
            # A gradient penalty's pass runs through new nodes, and frees none of them.
            return mark[0].by if self._must_keep_graph or not mark[0].by.keeps_graph else None
        number = born(node)
        start = bisect_right(self._unmarked, number, key=lambda each: each.sequence)
        later = (self._unmarked[index] for index in range(start, len(self._unmarked)))
        return next((each for each in later if each.root_sequence >= number), None)

    def is_certain(self, node: Node) -> bool:
        number = born(node)
        sites = {each.stack.site for each in self._unmarked if each.sequence > number <= each.root_sequence}
        return mark_of(node) is not None or len(sites) == 1


def find_old_edges(
    active: ActivePass, earlier: EarlierPasses, is_broken: Callable[[Node], object], until: Pass | None = None
) -> list[OldEdge]:
    """The edges that lead to a broken node, newest source first. Passes after `until` are ignored."""
    graph = active.graph
    old = {node: by for node in active.executed if graph.inputs[node] and (by := earlier.of(node)) is not None}
    if until is not None:
        old = {node: by for node, by in old.items() if by.index <= until.index}
    edges = [OldEdge(None, root, 0, old[root]) for root in graph.roots if root in old]
    for node in active.executed:
        if node not in old and any(child in old for child in graph.inputs[node]):
            edges += [OldEdge(node, child, output, old[child]) for child, output in node.next_functions if child in old]
    verdicts: dict[Node, bool] = {}
    broken = [edge for edge in edges if _leads_to_broken(edge.source, graph, old, is_broken, verdicts)]
    return _newest_first(broken)


def edges_by_age(graph: Graph, edges: list[OldEdge]) -> list[OldEdge]:
    """The edges nearer the loss, whose source was made before the earlier pass and whose consumer after it.

    They differ if the state is computed last, as in `out = f(h); h = g(out)`: the earlier pass never ran `g`.
    """
    earlier = edges[0].earlier
    behind = graph.downstream(edge.source for edge in edges)
    old = {node for node in behind if born(node) < earlier.sequence}
    moved = [
        OldEdge(node, child, output, earlier)
        for node in behind
        if node not in old
        for child, output in node.next_functions
        if child in old
    ]
    return _newest_first(moved)


def _newest_first(edges: list[OldEdge]) -> list[OldEdge]:
    return sorted(edges, key=lambda edge: (-born(edge.source), born(edge.consumer or edge.source)))


def _leads_to_broken(
    start: Node,
    graph: Graph,
    old: dict[Node, Pass],
    is_broken: Callable[[Node], object],
    verdicts: dict[Node, bool],
) -> bool:
    """Stops at the first broken node, since asking a freed node costs an exception."""
    found, seen = [start], {start}
    for node in found:
        if verdicts.get(node) or (node not in verdicts and is_broken(node)):
            verdicts[start] = True
            return True
        if node not in verdicts:
            fresh = [child for child in graph.inputs[node] if child in old and child not in seen]
            seen.update(fresh)
            found += fresh
    verdicts.update(dict.fromkeys(found, False))
    return False
