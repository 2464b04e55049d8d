"""A backward pass while it runs."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from torch import Tensor

from gradblame.compat.hooks import EngineCall, node_behind, wanted_inputs
from gradblame.compat.nodes import Node, made_at
from gradblame.graph.walk import Graph
from gradblame.ledger.records import MARK_KEY, Pass, Visit
from gradblame.source.sites import CallStack

LAST_PASS_KEY = "gradblame.last_pass"


def graph_of(call: EngineCall) -> Graph:
    return Graph(node for root in call[0] if (node := node_behind(root)) is not None)


class ActivePass:
    """Unlike the journal's record of the pass, this holds its graph. Nothing may keep it afterwards."""

    def __init__(self, record: Pass, call: EngineCall) -> None:
        self.record = record
        self.call = call
        self.visit: Visit | None = None
        # The listener keeps findings here until the pass has succeeded.
        self.held: list[Any] = []

    @property
    def roots(self) -> list[Tensor]:
        return [root for root in self.call[0] if isinstance(root, Tensor)]

    @property
    def wanted(self) -> list[Tensor]:
        """The tensors that the pass was limited to, if any."""
        return [each for each in wanted_inputs(self.call) if isinstance(each, Tensor)]

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.call)

    @cached_property
    def executed(self) -> list[Node]:
        """The nodes that the engine runs: with `inputs`, only those on the way to them."""
        graph, inputs = self.graph, wanted_inputs(self.call)
        if not inputs:
            return graph.nodes
        wanted = {id(each) for each in inputs}
        ends = [node for node, leaf in graph.leaves.items() if id(leaf) in wanted]
        ends += [node for each in inputs if (node := node_behind(each)) is not None and node in graph]
        return graph.downstream(consumer for end in ends for consumer in graph.consumers[end])

    @cached_property
    def fed(self) -> dict[int, Tensor]:
        """The leaves that get a gradient from the pass, by id."""
        leaves = {id(leaf): leaf for leaf in self.graph.leaves.values()}
        if not wanted_inputs(self.call):
            return leaves
        return {id(each): each for each in self.wanted if id(each) in leaves}

    def leave_marks(self, passed: set[CallStack | None]) -> None:
        """Mark the nodes as used by this pass, and add to `passed` where they were made.

        Call it only after success: to explain a failure, the rules need the marks of the pass before.
        """
        visit = self.visit = Visit(self.record)
        inputs, executed = self.graph.inputs, self.executed
        arrivals = {}
        for node in executed:
            if inputs[node]:
                made = made_at(node)
                passed.add(made)
                for child in inputs[node]:
                    # Prefer a consumer from another line, which tells the user more.
                    if child not in arrivals or made is not made_at(child):
                        arrivals[child] = made
        for node in executed:
            if inputs[node]:
                node.metadata[MARK_KEY] = visit, arrivals.get(node)
            else:
                # A leaf's node may live for ever, and must not keep the visit alive.
                node.metadata[LAST_PASS_KEY] = self.record
        self.record.marked = True
