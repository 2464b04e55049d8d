"""Where the value of a cut goes in the graph of a loss."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property

from gradblame.compat.nodes import Node, sequence
from gradblame.compat.operations import LINEAR, RESHAPES, canonical
from gradblame.graph.walk import Graph, reach
from gradblame.record.accounts import Accounts
from gradblame.record.cuts import CutSite


class Paths:
    def __init__(self, graph: Graph, accounts: Accounts) -> None:
        self.graph = graph
        self._accounts = accounts

    @cached_property
    def final_sum(self) -> set[Node]:
        """The nodes from which there is only adding and scaling on the way to the loss."""
        return set(self.graph.nodes).difference(self.graph.upstream(filter(self._is_nonlinear, self.graph.nodes)))

    def _is_nonlinear(self, node: Node) -> bool:
        name = canonical(node.name())
        is_scaling = name == "mul" or (name == "div" and node.next_functions[0][0] is not None)
        return not (name in LINEAR or (is_scaling and len(self.graph.inputs[node]) == 1))

    def meetings(self, site: CutSite, users: Collection[Node], blocked: Collection[int] = ()) -> set[Node]:
        """What is computed both from the users and from the cut's last layer, but for the terms of the loss.

        Paths from that layer end at the nodes with the `blocked` sequence numbers.
        """
        graph = self.graph
        layer = [node for node, leaf in graph.leaves.items() if self._accounts.get(leaf) in site.nearest]
        beside = reach(layer, lambda node: (user for user in graph.consumers[node] if sequence(user) not in blocked))
        met = set(graph.downstream(users)).intersection(beside)
        return {node for node in met if node not in self.final_sum or (node in users and node.name() not in LINEAR)}

    def goes_through_weights(self, users: Iterable[Node]) -> bool:
        graph = self.graph
        weights = set(reach(graph.leaves, lambda node: (n for n in graph.consumers[node] if n.name() in RESHAPES)))
        return any(not weights.isdisjoint(graph.inputs[node]) for node in graph.downstream(users))
