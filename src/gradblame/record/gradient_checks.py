"""Finds the node of a backward pass that first gives out a NaN or Inf."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from gradblame.causes.values import Birth
from gradblame.compat.dynamo import unseen
from gradblame.compat.nodes import Node, made_at, operation, saved_by
from gradblame.compat.tensors import has_nan, is_finite, is_readable, quietly
from gradblame.graph.walk import Graph
from gradblame.record.facts import facts_of
from gradblame.record.guard import Guard

BIRTH_KEY = "gradblame.birth"
Gradients = tuple[Tensor | None, ...]


@dataclass
class BackwardWatch:
    graph: Graph
    update_count: int
    guard: Guard
    # For each node that was handed a non-finite gradient, where that came from.
    received: dict[Node, Birth] = field(default_factory=dict)
    latest: Birth | None = None
    _handles: dict[Node, Any] = field(default_factory=dict)

    def hook(self, nodes: Iterable[Node]) -> None:
        after_node = unseen(self._after_node)
        for node in nodes:
            if node not in self._handles and self.graph.inputs[node]:
                self._handles[node] = node.register_hook(partial(after_node, node))

    def close(self) -> None:
        while self._handles:
            self._handles.popitem()[1].remove()

    def _after_node(self, node: Node, given: Gradients, got: Gradients) -> None:
        with quietly():
            self.guard.call(self._check, node, given, [each for each in got if each is not None])

    def _check(self, node: Node, given: Gradients, got: list[Tensor]) -> None:
        for (child, _), gradient in zip(node.next_functions, given, strict=False):
            if child is not None and gradient is not None and not is_finite(gradient):
                if not self.received:
                    # From here on it must be followed through the tame nodes too.
                    self.hook(self.graph.nodes)
                unplaced = Birth(operation(node), None, self.update_count, has_nan(gradient), "backward")
                is_new = all(map(is_finite, got))
                self.latest = (
                    self._birth(node, gradient, got, unplaced) if is_new else self.received.get(node, unplaced)
                )
                self.received.setdefault(child, self.latest)

    def _birth(self, node: Node, gradient: Tensor, got: list[Tensor], unplaced: Birth) -> Birth:
        slots = list(saved_by(node))
        saved = [t for each in slots if each.slot != "result" for t in each.tensors] or [
            t for each in slots for t in each.tensors
        ]
        forward: Birth | None = node.metadata.get(BIRTH_KEY)
        if forward is None and not all(map(is_finite, saved)):
            # The result can be finite though an operand was not, as where a loss ignores some targets.
            behind = (each.metadata.get(BIRTH_KEY) for each in self.graph.upstream([node]))
            forward = next((each for each in behind if each is not None and each.phase != "constant"), None)
        discarded = forward is not None and any(is_readable(each) and not each.all() for each in got)
        if forward is not None and discarded and forward.phase == "forward":
            return replace(forward, discarded=True, turned=made_at(node))
        facts, source = facts_of(saved, gradient), forward.stack if forward else None
        return replace(unplaced, stack=made_at(node), facts=facts, discarded=discarded, source=source)
