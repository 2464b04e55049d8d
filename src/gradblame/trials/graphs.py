"""What a trial asks of a live graph: the terms of its loss, and where it uses the graphs of earlier passes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

from torch import Tensor

from gradblame.compat.nodes import Node, made_at, producer, sequence
from gradblame.compat.operations import PRODUCTS, Ops, canonical
from gradblame.graph.terms import terms_of
from gradblame.graph.walk import Graph, reach

_FIRST_PASS_KEY = "gradblame.trial_pass"
_LOSSES_WITH_TARGET = Ops("mse_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits")


class PassGraph(Graph):
    """The graph of pass `number`. Every pass must make one, as this marks the nodes for the later ones."""

    def __init__(self, losses: Sequence[Tensor], number: int, updated_at: int = 0) -> None:
        """`updated_at` is the sequence number at the last update."""
        starts = [(node, loss.output_nr) for loss in losses if (node := producer(loss)) is not None]
        super().__init__(node for node, _ in starts)
        inner = (node for node in self.nodes if node not in self.leaves)
        self._first_pass: dict[Node, int] = {node: node.metadata.setdefault(_FIRST_PASS_KEY, number) for node in inner}
        if all(sequence(root) >= updated_at for root in self.roots):
            self._backdate_last_turn(number, updated_at)
        # The values that had been through a pass when they were used again.
        self.reused = {root for root in self.roots if self._first_pass.get(root, number) < number}
        for node, own in self._first_pass.items():
            self.reused.update(child for child in self.inputs[node] if self._first_pass.get(child, own) < own)
        self.terms = terms_of(starts, is_whole=self.reused.__contains__)
        # The reused values that are not carried state.
        self.stale = self.reused - self.successors.keys()

    def _backdate_last_turn(self, number: int, updated_at: int) -> None:
        """A recurrence may compute its last state after its last output. No pass ran that, but it is old too."""
        old = [node for node, own in self._first_pass.items() if own < number]
        # One call, as of an LSTM, makes many kinds of node. Only a kind that an earlier turn also made is a turn's.
        passes = {(made_at(node), node.name()): self._first_pass[node] for node in sorted(old, key=sequence)}
        for node in self.downstream(old):
            place = made_at(node), node.name()
            if self._first_pass[node] == number and sequence(node) < updated_at and place[0] and place in passes:
                self._first_pass[node] = node.metadata[_FIRST_PASS_KEY] = passes[place]

    @cached_property
    def successors(self) -> dict[Node, list[Node]]:
        """The reused values that are carried state, as in `hidden = cell(x, hidden)`, each with its newer values.

        Those are the ones that the same calls made from the same weights.
        """
        if not self.reused:
            return {}
        by_place: dict[object, list[Node]] = {}
        for node in self._first_pass:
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

    @cached_property
    def _fresh(self) -> set[Node]:
        """The nodes that the loss reaches without going through a reused value."""
        return set(reach(self.roots, self._fresh_inputs))

    @property
    def uses_as_given(self) -> bool:
        """Whether a stale value is the target or the weight in a loss, and comes from layers that the pass also trains.

        As in `mse_loss(net(x), target)`, where an earlier step computed `target = net(y)`.
        """
        fresh = self._fresh
        above_fresh_leaves = reach(fresh & self.leaves.keys(), lambda node: fresh.intersection(self.consumers[node]))
        # Those that get all of their graph from stale values.
        borrowed = set(self.downstream(self.stale)).difference(above_fresh_leaves)
        for node in fresh - borrowed:
            has_target = node.name() in _LOSSES_WITH_TARGET
            if has_target or canonical(node.name()) == "mul":
                operands = [child for child, _ in node.next_functions]
                behind = self.upstream(borrowed.intersection(operands[1:] if has_target else operands))
                if any(each.name() in PRODUCTS for each in behind) and fresh.intersection(self.leaves.keys() & behind):
                    return True
        return False

    def uses_old_and_new(self, passes: Collection[int]) -> bool:
        """Whether the loss uses a stale value from one of those passes together with a new one from the same source.

        That is a new output of the same layer, as in `net(x) - centre`, or the weight itself, as in `w - old_w`.
        """
        stale = [node for node in self.stale if self._first_pass[node] in passes]
        old, fresh = set(self.upstream(stale)), self._fresh - self.reused

        def layers(nodes: set[Node]) -> set[tuple[str, int]]:
            products = (node for node in nodes if node.name() in PRODUCTS)
            return {(node.name(), id(leaf)) for node in products for leaf in self.leaves_read_by(node)}

        differences = (user for node in stale for user in self.consumers[node] if canonical(user.name()) == "sub")
        is_anchor = any(side in self.leaves and side in old for user in differences for side in self.inputs[user])
        return is_anchor or not layers(old).isdisjoint(layers(fresh - old))

    def _fresh_inputs(self, node: Node) -> list[Node]:
        return [child for child in self.inputs[node] if child not in self.reused]


def _place(node: Node) -> object:
    stack = made_at(node)
    return (stack.calls, node.name()) if stack is not None and stack.whole else node.name()
