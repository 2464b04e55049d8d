"""What a trial asks of a live graph: the terms of its loss, and where it enters the graphs of earlier passes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cached_property

from torch import Tensor

from gradblame.compat.nodes import Node, made_at, output_shape, producer
from gradblame.compat.operations import PRODUCTS, RESHAPES, Ops, canonical
from gradblame.graph.walk import Graph, reach

# A node, and one of its outputs.
Edge = tuple[Node, int]

_FIRST_PASS_KEY = "gradblame.trial_pass"
# With one input that has a graph, they only weigh or add up what it holds.
_WEIGHINGS = Ops("neg mean sum mul div add sub rsub", RESHAPES)
_LISTINGS = Ops("stack cat")
_LOSSES_WITH_TARGET = Ops("mse_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits")
_ADDITIONS = Ops("add sub")


class PassGraph(Graph):
    """The graph of pass `number`. Every pass must make one, as this marks the nodes for the later ones."""

    def __init__(self, losses: Sequence[Tensor], number: int) -> None:
        self._starts = [(node, loss.output_nr) for loss in losses if (node := producer(loss)) is not None]
        super().__init__(node for node, _ in self._starts)
        inner = (node for node in self.nodes if node not in self.leaves)
        self._first_pass: dict[Node, int] = {node: node.metadata.setdefault(_FIRST_PASS_KEY, number) for node in inner}
        # The values that had been through a pass when they were used again.
        self.reused = {root for root in self.roots if self._first_pass.get(root, number) < number}
        for node, own in self._first_pass.items():
            self.reused.update(child for child in self.inputs[node] if self._first_pass.get(child, own) < own)

    @cached_property
    def terms(self) -> list[Edge]:
        """What the loss is a weighted sum of."""
        terms, pending, seen = [], list(self._starts), set(self._starts)
        for edge in pending:
            parts = [] if edge[0] in self.reused else _parts_of(*edge)
            terms += [] if parts else [edge]
            pending += [part for part in dict.fromkeys(parts) if part not in seen]
            seen.update(parts)
        return terms

    @cached_property
    def successors(self) -> dict[Node, list[Node]]:
        """For reused values that are carried state: the newer ones that the same calls made from the same weights."""
        by_place: dict[object, list[Node]] = {}
        for node in self._first_pass if self.reused else ():
            by_place.setdefault(_place(node), []).append(node)
        found = {}
        for place, nodes in by_place.items():
            # With no stamp there is only the operation to go by.
            alike = nodes if isinstance(place, tuple) else [each for each in self._first_pass if each.name() == place]
            if not (old := [node for node in nodes if node in self.reused]):
                continue
            newest = max(map(self._first_pass.__getitem__, alike))
            newer = [node for node in alike if self._first_pass[node] == newest]
            old = [node for node in old if self._first_pass[node] < newest]
            own = reach(newer, self._fresh_inputs)
            weights = self.leaves.keys() & own
            # A loop over layers also makes each value on one line, but from other weights each time.
            if not weights or weights.intersection(self.upstream(old)):
                found.update(dict.fromkeys(old, newer))
        return found

    @cached_property
    def recurrent(self) -> set[Node]:
        """The carried values from which their successors are computed."""
        newer = {node for nodes in self.successors.values() for node in nodes}
        behind = self.upstream(child for node in newer for child in self.inputs[node])
        return self.successors.keys() & behind

    @property
    def uses_as_given(self) -> bool:
        """Whether a reused value is a loss's target or weight, from layers that the pass also trains in another way."""
        stale = self.reused - self.successors.keys()
        fresh = set(reach(self.roots, self._fresh_inputs)) if stale else set()
        # Those that get all of their graph from reused values.
        borrowed = set(self.downstream(stale)) - set(self._above_fresh_leaves(fresh)) if stale else set()
        for node in fresh - borrowed:
            if node.name() in _LOSSES_WITH_TARGET or canonical(node.name()) == "mul":
                sides = [child for child, _ in node.next_functions][node.name() in _LOSSES_WITH_TARGET :]
                behind = self.upstream(borrowed.intersection(sides))
                if any(each.name() in PRODUCTS for each in behind) and fresh.intersection(self.leaves.keys() & behind):
                    return True
        return False

    def has_old_beside_new(self, passes: Collection[int]) -> bool:
        """Whether a value from one of those passes came from a layer that runs afresh, or a weight that it meets."""
        stale = [node for node in self.reused - self.successors.keys() if self._first_pass[node] in passes]
        old, fresh = set(self.upstream(stale)), set(reach(self.roots, self._fresh_inputs)) - self.reused

        def layers(nodes: set[Node]) -> set[tuple[str, int]]:
            products = (node for node in nodes if node.name() in PRODUCTS)
            return {(node.name(), id(leaf)) for node in products for leaf in self.leaves_read_by(node)}

        differences = (user for node in stale for user in self.consumers[node] if canonical(user.name()) == "sub")
        is_anchor = any(side in self.leaves and side in old for user in differences for side in self.inputs[user])
        return is_anchor or not layers(old).isdisjoint(layers(fresh - old))

    def _above_fresh_leaves(self, fresh: set[Node]) -> list[Node]:
        return reach(fresh & self.leaves.keys(), lambda node: fresh.intersection(self.consumers[node]))

    def _fresh_inputs(self, node: Node) -> list[Node]:
        return [child for child in self.inputs[node] if child not in self.reused]


def _place(node: Node) -> object:
    stack = made_at(node)
    return (stack.calls, node.name()) if stack is not None and stack.whole else node.name()


def _parts_of(node: Node, output: int) -> list[Edge]:
    parts = [edge for edge in node.next_functions if edge[0] is not None]
    name = node.name()
    if name in _LISTINGS or (name in _ADDITIONS and math.prod(output_shape(node, output) or ()) == 1):
        return parts
    is_divisor = canonical(name) == "div" and node.next_functions[0][0] is None
    return parts if name in _WEIGHINGS and len(parts) == 1 and not is_divisor else []
