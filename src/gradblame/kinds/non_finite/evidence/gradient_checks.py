"""Finds the node of a backward pass that first gives out a NaN or Inf."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import unseen
from gradblame.compat.node_hooks import Gradients, after_node, may_add_into_buffers
from gradblame.compat.nodes import Node, custom_function, made_at, operation, saved_by
from gradblame.compat.operations import RISKY, TAME, Ops
from gradblame.compat.tensors import (
    ByMemory,
    distinct,
    has_nan,
    is_finite,
    is_readable,
    non_finite_among,
    quietly,
    worst_of_each,
)
from gradblame.graph.walk import Graph
from gradblame.kinds.non_finite.evidence.birth_search import BIRTH_KEY, is_steep
from gradblame.kinds.non_finite.evidence.data_lineage import DataLineage
from gradblame.kinds.non_finite.evidence.gradient_suspects import birth_in_backward
from gradblame.kinds.non_finite.evidence.operands import with_facts
from gradblame.kinds.non_finite.words.causes import Birth
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Pass
from gradblame.recorder.guard import Guard
from gradblame.recorder.passes import ActivePass

# Their backward only rearranges a gradient, so nothing is born there.
_REARRANGING = Ops("t transpose permute view unsafe_view reshape_alias squeeze unsqueeze select slice clone")


def _is_tame(node: Node) -> bool:
    return node.name() in TAME and not custom_function(node) and BIRTH_KEY not in node.metadata


class GradientChecks:
    def __init__(self, journal: Journal, guard: Guard, births: ByMemory[Birth], lineage: DataLineage) -> None:
        self._lineage = lineage
        self._journal = journal
        self._guard = guard
        self._births = births
        # The birth of a NaN or Inf in the last pass's gradients, and whether they were all zero after a bad loss.
        self.bad: Birth | None = None
        self.were_zero = False
        self._watches: dict[Pass, _NodeHooks] = {}
        # From the last pass's hooks: the birth of what reached each leaf, by id, and the latest birth of all.
        self._received: dict[int, Birth | None] = {}
        self._latest: Birth | None = None
        self._is_risky: dict[type, bool] = {}

    @property
    def in_running_pass(self) -> Birth | None:
        return next((hooks.latest for hooks in reversed(self._watches.values())), None)

    def watch(self, active: ActivePass, everywhere: bool, saves_waits: bool) -> None:
        nodes, is_risky = active.graph.nodes, self._is_risky
        if saves_waits:
            nodes = [node for node in nodes if not _is_tame(node)]
        elif everywhere:
            nodes = [node for node in nodes if node.name() not in _REARRANGING or custom_function(node)]
        else:
            nodes = [node for node in nodes if is_risky.get(type(node)) is not False and self._is_worth_a_hook(node)]
        if nodes:
            hooks = self._watches[active.record] = _NodeHooks(active.graph, self._journal.update_count, self._guard)
            hooks.hook(nodes)

    def _is_worth_a_hook(self, node: Node) -> bool:
        is_risky = node.name() in RISKY or is_steep(node)
        # Nodes that are written in C++ outside PyTorch's own formulas share one Python type.
        if len(self._is_risky) < 2000 and type(node).__name__ != "CppFunction":
            self._is_risky[type(node)] = is_risky
        return is_steep(node) or (is_risky and not node.name().startswith(("Mean", "Nll", "Pow")))

    def stop_watching(self, active: ActivePass) -> None:
        self._latest, self._received = None, {}
        if hooks := self._watches.pop(active.record, None):
            hooks.close()
            if hooks.latest:
                self._latest = hooks.latest
                self._received = {id(leaf): hooks.received.get(node) for node, leaf in active.graph.leaves.items()}

    def look_at(self, active: ActivePass, result: Any, loss_was_bad: bool) -> None:
        """After the pass."""
        if active.record.fills_grad:
            gradients = {key: grad for key, leaf in active.fed.items() if (grad := leaf.grad) is not None}
        else:
            gradients = {id(each): grad for each, grad in zip(active.wanted, result, strict=False) if grad is not None}
        latest, received = self._latest, self._received
        self._latest, self._received, self.bad = None, {}, None
        non_finite = {
            key: worst for key, worst in zip(gradients, worst_of_each([*gradients.values()]), strict=True) if worst
        }
        # A hook may have used a gradient and taken it away, as FSDP's do.
        are_all_there = not active.record.fills_grad or len(gradients) == len(active.fed)
        self.were_zero = (
            loss_was_bad
            and are_all_there
            and all(is_readable(grad) and not distinct(grad).any() for grad in gradients.values())
        )
        if self._births.entries:
            for key in gradients.keys() - non_finite:
                self._births.discard(gradients[key])
        for key in non_finite:
            # A gradient that held a NaN before this pass still holds it.
            birth = received.get(key) or self._births.get(gradients[key]) or self.bad or latest
            if birth is None:
                ends = {node: id(leaf) for node, leaf in active.graph.leaves.items() if id(leaf) in gradients}
                bad = [node for node, leaf_id in ends.items() if leaf_id in non_finite]
                sound = [node for node, leaf_id in ends.items() if leaf_id not in non_finite]
                unplaced = Birth("", None, self._journal.update_count, math.isnan(non_finite[key]), "backward")
                birth = birth_in_backward(active.graph, bad, sound, self._lineage, unplaced)
            self._births.set(gradients[key], birth)
            self.bad = self.bad or birth


@dataclass
class _NodeHooks:
    graph: Graph
    update_count: int
    guard: Guard
    # For each node that was handed a non-finite gradient, where that came from.
    received: dict[Node, Birth] = field(default_factory=dict)
    latest: Birth | None = None
    _removers: dict[Node, Callable[[], object]] = field(default_factory=dict)
    # For a node whose gradient a custom backward may have added to in place: that backward's node.
    _added_to: dict[Node, Node] = field(default_factory=dict)

    def hook(self, nodes: Iterable[Node]) -> None:
        check = unseen(self._after_node)
        for node in nodes:
            if node not in self._removers and self.graph.inputs[node]:
                self._removers[node] = after_node(node, partial(check, node))

    def close(self) -> None:
        while self._removers:
            self._removers.popitem()[1]()

    def _after_node(self, node: Node, given: Gradients, got: Gradients) -> None:
        with quietly():
            self.guard.call(self._check, node, given, [each for each in got if each is not None])

    def _check(self, node: Node, given: Gradients, got: list[Tensor]) -> None:
        bad = {id(each) for each, _ in non_finite_among([each for each in given if each is not None])}
        if not (bad or may_add_into_buffers(node)):
            return
        for (child, _), gradient in zip(node.next_functions, given, strict=False):
            if child is not None and gradient is None and may_add_into_buffers(node):
                self._added_to[child] = node
                self.hook([child])
            elif child is not None and gradient is not None and id(gradient) in bad:
                if not self.received:
                    # From here on it must be followed through all other nodes too.
                    self.hook(self.graph.nodes)
                unplaced = Birth(operation(node), None, self.update_count, has_nan(gradient), "backward")
                is_new = all(map(is_finite, got))
                self.latest = self._birth(node, gradient, got, unplaced) if is_new else self._source(node, unplaced)
                self.received.setdefault(child, self.latest)

    def _source(self, node: Node, unplaced: Birth) -> Birth:
        """The birth of the NaN or Inf that the node received."""
        if node not in self.received and (adder := self._added_to.get(node)) is not None:
            return self.received.get(adder) or replace(unplaced, operation=operation(adder), stack=made_at(adder))
        return self.received.get(node, unplaced)

    def _birth(self, node: Node, gradient: Tensor, got: list[Tensor], unplaced: Birth) -> Birth:
        slots = list(saved_by(node))
        operands = [tensor for each in slots if each.slot != "result" for tensor in each.tensors]
        saved = operands or [tensor for each in slots for tensor in each.tensors]
        forward: Birth | None = node.metadata.get(BIRTH_KEY)
        if forward is None and not all(map(is_finite, saved)):
            # The result can be finite though an operand was not, as where a loss ignores some targets.
            behind = (each.metadata.get(BIRTH_KEY) for each in self.graph.upstream([node]))
            forward = next((each for each in behind if each is not None and each.phase != "constant"), None)
        discarded = forward is not None and any(is_readable(each) and not distinct(each).all() for each in got)
        if forward is not None and discarded and forward.phase == "forward":
            return replace(forward, discarded=True, turned=made_at(node))
        birth = replace(unplaced, stack=made_at(node), discarded=discarded, source=forward.stack if forward else None)
        return with_facts(birth, saved, gradient)
