"""Questions about the graph of a loss. The `users` of a cut are the nodes that take its value as an operand."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property

from gradblame.compat.nodes import Node, custom_function, made_at, saved_by, sequence
from gradblame.compat.operations import LINEAR, MOVES, PARTIAL_WRITES, RESHAPES, SUMS, VIEWS, Ops, canonical
from gradblame.compat.tensors import is_readable
from gradblame.graph.terms import is_weighted_sum
from gradblame.graph.walk import Graph, reach
from gradblame.ledger.accounts import Accounts
from gradblame.ledger.weights import Weight
from gradblame.trackers.origins.cuts import CutSite

_COMBINATIONS = Ops("", MOVES, PARTIAL_WRITES, SUMS)


class LossPaths:
    def __init__(self, graph: Graph, accounts: Accounts) -> None:
        self.graph = graph
        self._accounts = accounts

    @cached_property
    def final_sum(self) -> set[Node]:
        """The nodes whose result is only added and scaled on its way to the loss."""
        graph = self.graph
        return set(graph.nodes).difference(graph.upstream(node for node in graph.nodes if not is_weighted_sum(node)))

    def from_same_layer(self, site: CutSite, blocked: Collection[int] = ()) -> set[Node]:
        """The nodes that depend on the last layer before the cut, except through the `blocked` sequence numbers."""
        graph = self.graph
        layer = [node for node, leaf in graph.leaves.items() if self._accounts.get(leaf) in site.nearest]
        return set(reach(layer, lambda node: (user for user in graph.consumers[node] if sequence(user) not in blocked)))

    def meetings(self, site: CutSite, users: Collection[Node], blocked: Collection[int] = ()) -> set[Node]:
        """The nodes that combine the cut value with its own layer's output, as `normal.log_prob(sample)` does."""
        met = self.from_same_layer(site, blocked).intersection(self.graph.downstream(users))
        return {node for node in met if node not in self.final_sum or (node in users and node.name() not in LINEAR)}

    def critic_of(self, site: CutSite, users: Collection[Node]) -> set[Weight]:
        """The weights of `critic` in `loss = -critic(sample) + ...`, if that term takes nothing else from the actor."""
        graph, own = self.graph, self.from_same_layer(site)
        after = set(graph.downstream(user for user in users if user not in own))
        if not after & own <= self.final_sum:
            return set()
        return {self._accounts.of(graph.leaves[n]) for n in graph.upstream(after - own) if n in graph.leaves}

    def terms_reach_only_inputs(self, users: Collection[Node]) -> bool:
        """Whether the terms of the loss that these nodes are part of depend on no weight."""
        graph = self.graph
        terms = [*users, *(node for node in graph.downstream(users) if node not in self.final_sum)]
        behind = graph.upstream(terms)
        weights = (self._accounts.of(graph.leaves[node]) for node in behind if node in graph.leaves)
        # A reentrant checkpoint's node hides the weights inside it.
        return not any(map(custom_function, behind)) and not any(w.is_parameter or w.optimizers for w in weights)

    def is_weighted(self, scorers: list[Node]) -> bool:
        """True for `log_prob(sample) * advantage`. False only for a `log_prob(sample)` that is just added up."""
        call = made_at(min(scorers, key=sequence)) if scorers else None
        after = self.graph.downstream(scorers)
        formula = [node for node in after if made_at(node) is call]
        is_formula = len({node.name() for node in formula}) > 2
        return not is_formula or any(made_at(node) is not call and node.name() not in LINEAR for node in after)

    def is_put_back(self, site: CutSite, users: Collection[Node]) -> bool:
        """Whether the program puts this rank's own tensor among the gathered ones: `parts[rank] = features`."""
        graph = self.graph
        # A gather into one tensor leaves a node that passes nothing back.
        dummies = [user for user in users if "NotImplemented" in user.name()]
        views = reach(dummies, lambda node: (user for user in graph.consumers[node] if user.name() in VIEWS))
        first = {*users, *(user for view in views for user in graph.consumers[view])}
        own = self.from_same_layer(site, set(map(sequence, dummies)))
        return any(node in own and node.name() in _COMBINATIONS for node in first)

    def scaled_by_sum(self, sums: Collection[Node], ranks: int) -> Node | None:
        """The first node that computes with a sum over ranks, if that makes DDP's average too small.

        It is right after `all_reduce(loss)` with no division, which only changes the value, and after `loss * ranks`.
        """
        later = [node for node in self.graph.downstream(sums) if node not in sums]
        scalings = (node for node in later if canonical(node.name()) == "mul" and node in self.final_sum)
        factors = (factor for node in scalings for saved in saved_by(node) for factor in saved.tensors)
        if any(factor.dim() == 0 and is_readable(factor) and factor.item() == ranks for factor in factors):
            return None
        users = (
            node
            for node in later
            if canonical(node.name()) == "div" or not (is_weighted_sum(node) or node.name() in VIEWS)
        )
        return min(users, key=sequence, default=None)

    def goes_through_weights(self, users: Iterable[Node]) -> bool:
        """Whether the value is the input of some layer."""
        graph = self.graph
        weights = set(reach(graph.leaves, lambda node: (n for n in graph.consumers[node] if n.name() in RESHAPES)))
        return any(not weights.isdisjoint(graph.inputs[node]) for node in graph.downstream(users))
