"""Walks over a live graph, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from torch import Tensor

from gradblame.compat.nodes import Node, leaf_of, make_safe_to_free
from gradblame.compat.operations import VIEWS
from gradblame.graph.search import breadth_first


def inputs_of(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The starts and all that they lead to, nearest first."""
    found = breadth_first(starts, neighbours)
    make_safe_to_free(found)
    return found


class Graph:
    """The roots and all the nodes that they were computed from. It keeps them alive, so don't keep it."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self.roots = list(dict.fromkeys(roots))
        self.inputs: dict[Node, list[Node]] = {}
        self.nodes = reach(self.roots, self._read_inputs)

    def _read_inputs(self, node: Node) -> list[Node]:
        found = self.inputs[node] = inputs_of(node)
        return found

    def __contains__(self, node: Node) -> bool:
        return node in self.inputs

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node, inputs in self.inputs.items():
            for child in inputs:
                found[child].append(node)
        return found

    @cached_property
    def leaves(self) -> dict[Node, Tensor]:
        ends = (node for node, inputs in self.inputs.items() if not inputs)
        return {node: leaf for node in ends if (leaf := leaf_of(node)) is not None}

    def upstream(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, and all that they were computed from."""
        return reach(nodes, self.inputs.__getitem__)

    def downstream(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, and all that was computed from them."""
        return reach(nodes, self.consumers.__getitem__)

    def leaves_read_by(self, node: Node, among: list[Node] | None = None) -> list[Tensor]:
        """The leaves that are the node's operands, or some of them, directly or through views."""
        operands = reach(
            self.inputs[node] if among is None else among,
            lambda each: self.inputs[each] if each.name() in VIEWS else (),
        )
        return [self.leaves[each] for each in operands if each in self.leaves]
