"""For a weight whose gradient is all zeros, finds the operation at which it becomes zero. It hooks one pass."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any

from torch import Tensor

from gradblame.compat.nodes import Node, made_at, operation
from gradblame.compat.operations import LINEAR, MOVES, PRODUCTS, VIEWS, Ops, canonical
from gradblame.compat.samples import numbers
from gradblame.compat.tensors import distinct, is_readable, quietly
from gradblame.graph.walk import Graph, reach
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

_MOST_NODES = 20_000
_NEVER_ZERO = Ops("add sub rsub neg sum mean t transpose permute view squeeze unsqueeze")
SATURATING = Ops("relu threshold clamp clamp_min clamp_max hardtanh hardsigmoid sigmoid tanh abs maximum minimum")


@dataclass(frozen=True, slots=True)
class Blocker:
    """A node that receives a gradient and returns zeros, as `relu` does when all of its inputs are negative."""

    operation: str
    stack: CallStack | None
    # How many of its operands get zeros, and the last operation before it that does more than move, add or scale.
    zero_operands: int
    behind: str
    # Whether its inputs depend on the batch, and not only on the weights.
    takes_data: bool
    # For a softmax or a norm.
    is_over_one_element: bool
    # Whether it does return a gradient, which that of another path cancels.
    is_cancelled: bool


class ZeroGradients(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._accounts = watch.accounts
        self._wanted: set[Weight] = set()
        # None for a weight that the pass did give a gradient, which was cleared afterwards.
        self.blockers: dict[Weight, Blocker | None] = {}
        self._leaves: dict[Node, Weight] = {}
        # Whether each node received anything but zeros. None if that can't be read.
        self._given: dict[Node, Tensor | None] = {}
        self._handles: list[Any] = []

    def locate(self, weight: Weight) -> None:
        self._wanted.add(weight)
        self.watch.keep_tracing(self.journal.step + 1)

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        active = event.active
        if not self._wanted or active.record.parent is not None or not active.record.fills_grad or active.wanted:
            return
        graph = active.graph
        # The program may freeze a weight on purpose, with a hook that returns zeros.
        weights = {node: self._accounts.get(leaf) for node, leaf in graph.leaves.items() if not leaf._backward_hooks}
        self._leaves = {node: weight for node, weight in weights.items() if weight and weight in self._wanted}
        self._wanted.difference_update(self._leaves.values())
        nodes, self._given = graph.downstream(self._leaves), {}
        if len(nodes) < _MOST_NODES:
            self._handles = [node.register_prehook(partial(self._note, node)) for node in nodes]

    def _note(self, node: Node, gradients: tuple[Tensor | None, ...]) -> None:
        with quietly():
            given = [gradient for gradient in gradients if gradient is not None]
            if given and all(map(is_readable, given)):
                self._given[node] = reduce(or_, (distinct(gradient).any() for gradient in given))
            elif given:
                self._given[node] = None

    @on(events.PassLeft)
    def _leave_pass(self, event: events.PassLeft) -> None:
        if event.active.record.parent is None:
            for handle in self._handles:
                handle.remove()
            self._handles = []

    @on(events.PassFinished)
    def _after_pass(self, event: events.PassFinished) -> None:
        if not self._leaves or event.active.record.parent is not None:
            return
        flags = {node: flag for node, flag in self._given.items() if flag is not None}
        zeros = {node for node, flag in zip(flags, numbers(list(flags.values())), strict=True) if not flag}
        alive, graph, known = self._given.keys() - zeros, event.active.graph, {}
        for leaf, weight in self._leaves.items():
            way = reach([leaf], lambda node: () if node in alive else graph.consumers[node])
            ends = [node for node in way if node in alive] or [leaf]
            # The zeros that a dead `relu` returns also stop the gradient of whatever they are multiplied with.
            node = next((node for node in ends if node.name() in SATURATING), ends[0])
            if node is not leaf and node not in known:
                known[node] = _blocker(node, graph, zeros, alive)
            self.blockers[weight] = known.get(node)
        self._forget()

    @on(events.TracingStopped)
    def _forget(self, event: object = None) -> None:
        self._leaves, self._given = {}, {}


def _blocker(node: Node, graph: Graph, zeros: set[Node], alive: set[Node]) -> Blocker:
    dead = reach([node], lambda each: (child for child in graph.inputs[each] if child in zeros))[1:]
    names = (canonical(each.name()) for each in dead)
    behind = next((name for name in names if name not in LINEAR | MOVES | VIEWS | {"mul", "div"}), "")
    takes_data = any(each.name() in PRODUCTS or len(graph.inputs[each]) > 1 for each in dead)
    operands = len(zeros.intersection(graph.inputs[node]))
    # An addition or a reshape can't turn a gradient into zeros.
    givers = (each for child in zeros.intersection(graph.inputs[node]) for each in graph.consumers[child])
    is_cancelled = any(each.name() in _NEVER_ZERO and each in alive for each in givers)
    is_over_one = _normalised_elements(node) == 1
    return Blocker(operation(node), made_at(node), operands, behind, takes_data, is_over_one, is_cancelled)


def _normalised_elements(node: Node) -> int | None:
    if node.name() in ("SoftmaxBackward0", "LogSoftmaxBackward0") and (shape := node._input_metadata[0].shape):
        # A negative dimension is saved unsigned.
        return int(shape[node._saved_dim - 2**64 * (node._saved_dim >= 2**63)])
    return math.prod(node._saved_normalized_shape) if node.name() == "NativeLayerNormBackward0" else None
