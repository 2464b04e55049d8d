"""How gradients and weights travel between ranks: by DistributedDataParallel, or by the program's collectives."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat import collectives
from gradblame.compat.nodes import made_at
from gradblame.compat.objects import modules_in, parameters_in
from gradblame.compat.tensors import ByMemory, quietly, shape_of
from gradblame.ledger.journal import Journal
from gradblame.ledger.weights import Moment, Weight
from gradblame.recorder.calls import tensors_in
from gradblame.recorder.passes import ActivePass
from gradblame.report.replicas import Payload, Sync
from gradblame.source.sites import CallStack, Locator, Site

_MOST_SHAPES = 10_000


@dataclass(eq=False)
class Wrapping:
    """What is known of one DistributedDataParallel. It does not keep the wrapper alive."""

    ref: weakref.ref[DistributedDataParallel]
    made: Site | None
    ranks: list[int]
    averaged: set[Weight]
    ignored: set[Weight]
    # The names of its modules' classes, whose methods lie inside the model.
    classes: set[str]
    name: str | None = None
    comparable: bool = True
    # Weights that its model has, but that it doesn't average.
    late: set[Weight] = field(default_factory=set)
    # The count of its forward passes, and whether the last one prepared the gradients' averaging.
    forwards: int = 0
    is_armed: bool = False
    forward_at: Site | None = None
    no_sync_at: Site | None = None
    # The call that last used its weights without it.
    bypass_at: Site | None = None
    forwards_at_pass: int = 0

    def sync_since(self, forwards: int) -> Sync:
        if self.forwards == forwards:
            return "bypassed"
        return "averaged" if self.is_armed else "no_sync"


@dataclass(eq=False)
class Traffic:
    """The collectives that one line has run since the last update, such as `dist.all_reduce(p.grad)`."""

    at: Site | None
    operation: str
    ranks: list[int]
    after_backward: bool
    weights: set[Weight] = field(default_factory=set)
    # The shapes of the other tensors, and the memory of those that are still alive.
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    sent: ByMemory[bool] = field(default_factory=ByMemory)


@dataclass(frozen=True)
class Exchanged:
    traffic: Traffic
    payload: Payload
    weights: list[Weight]


class Averaging:
    def __init__(
        self, journal: Journal, locator: Locator, catch_up: Callable[[], None], on_use: Callable[[], None]
    ) -> None:
        self._journal = journal
        self._locator = locator
        self._catch_up = catch_up
        self._on_use = on_use
        self.wrappings: list[Wrapping] = []
        # Each weight's last write that is already known: from before its wrapping, or before its last update.
        self.old_writes: dict[Weight, Moment | None] = {}
        self._traffic: dict[tuple[Site | None, str], Traffic] = {}
        self._by_wrapper: weakref.WeakKeyDictionary[DistributedDataParallel, Wrapping] = weakref.WeakKeyDictionary()
        # The shapes of the trained weights, and the size of the largest.
        self._shapes: set[tuple[int, ...]] = set()
        self._largest = 0

    def wrapping(self, wrapper: DistributedDataParallel, averaged: list[Tensor]) -> None:
        account = self._journal.accounts.of
        with quietly():
            weights, ignored = set(map(account, averaged)), set(map(account, collectives.ignored_by(wrapper)))
        classes = {cls.__qualname__ for _, module in modules_in(wrapper.module) for cls in type(module).__mro__}
        made = self._locator.stack(sys._getframe(), whole=False).site
        ranks = collectives.ranks_of(wrapper.process_group)
        self._by_wrapper[wrapper] = Wrapping(weakref.ref(wrapper), made, ranks, weights, ignored, classes)
        self.wrappings.append(self._by_wrapper[wrapper])
        self.old_writes.update({weight: weight.written for weight in weights})
        self._on_use()

    def forward_starting(self, wrapper: DistributedDataParallel) -> None:
        if (wrapping := self._by_wrapper.get(wrapper)) is not None and torch.is_grad_enabled():
            wrapping.forwards, wrapping.is_armed, wrapping.forward_at = wrapping.forwards + 1, False, self._caller()
            wrapping.comparable &= collectives.is_comparable(wrapper)

    def no_sync_called(self, wrapper: DistributedDataParallel) -> None:
        if (wrapping := self._by_wrapper.get(wrapper)) is not None:
            wrapping.no_sync_at = self._caller()

    def reducer_armed(self, reducer: object) -> None:
        for wrapper, wrapping in list(self._by_wrapper.items()):
            if getattr(wrapper, "reducer", None) is reducer:
                wrapping.forwards, wrapping.is_armed = wrapping.forwards + 1, True

    def exchanging(self, operation: str, group: Any, tensors: object) -> None:
        journal = self._journal
        with quietly():
            for tensor in tensors_in([tensors]):
                weight, shape = journal.accounts.behind(tensor), shape_of(tensor)
                is_flat = len(shape) == 1 and shape[0] >= self._largest
                if not tensor.is_floating_point() or not (weight or is_flat or shape in self._shapes):
                    continue
                key = self._caller(), operation
                if key not in self._traffic:
                    self._catch_up()
                    after_backward = bool(journal.passes) and journal.passes[-1].update_count == journal.update_count
                    self._traffic[key] = Traffic(*key, collectives.ranks_of(group), after_backward)
                if weight is not None:
                    self._traffic[key].weights.add(weight)
                elif len(self._traffic[key].shapes) < _MOST_SHAPES:
                    self._traffic[key].shapes.add(shape)
                    self._traffic[key].sent.set(tensor, True)

    def learn_shapes(self, params: Iterable[Tensor]) -> None:
        """Note the weights' shapes, in order to ignore collectives on metrics and activations."""
        for param in params:
            self._shapes.add(shape_of(param))
            self._largest = max(self._largest, param.numel())

    def traffic(self, clear: bool = False) -> list[Traffic]:
        found = list(self._traffic.values())
        if clear:
            self._traffic = {}
        return found

    def exchanged(self, traffic: Sequence[Traffic], pairs: Sequence[tuple[Tensor | None, Weight]]) -> list[Exchanged]:
        """Whether each line sent these weights, their gradients or copies. `pairs` is (gradient, weight)."""
        found = []
        for each in traffic:
            direct = [weight for grad, weight in pairs if grad is not None and each.sent.get(grad)]
            shapes = set(each.shapes)
            # A metric may have the shape of a bias, so only a matrix shows that copies were sent.
            has_matrix = any(len(shape) > 1 for shape in shapes)
            alike = [weight for _, weight in pairs if has_matrix and weight.shape in shapes]
            if each.weights:
                found.append(Exchanged(each, "weights", list(each.weights)))
            elif direct:
                found.append(Exchanged(each, "gradients", direct))
            elif alike or any(len(shape) == 1 and shape[0] >= self._largest > 1 for shape in shapes):
                found.append(Exchanged(each, "copies", alike))
        return found

    def before_pass(self, active: ActivePass) -> None:
        """Note the call that used a wrapper's weights, if the wrapper itself was not called."""
        for wrapping in self.wrappings:
            if wrapping.forwards == wrapping.forwards_at_pass:
                graph, accounts = active.graph, self._journal.accounts
                ends = (node for node, leaf in graph.leaves.items() if accounts.get(leaf) in wrapping.averaged)
                stacks = filter(None, (made_at(user) for end in ends for user in graph.consumers[end]))
                entries = [_way_in(stack, wrapping.classes) for stack in stacks]
                wrapping.bypass_at = max(entries, key=entries.count, default=wrapping.bypass_at)
            wrapping.forwards_at_pass = wrapping.forwards

    def find_late_weights(self) -> None:
        for wrapper, wrapping in list(self._by_wrapper.items()):
            held = {self._journal.accounts.get(param) for _, param in parameters_in(wrapper.module)}
            wrapping.late = {weight for weight in held if weight} - wrapping.averaged - wrapping.ignored

    def _caller(self) -> Site | None:
        return self._locator.stack(sys._getframe(), whole=False).site


def _way_in(stack: CallStack, classes: set[str]) -> Site | None:
    """The user's last call before a method of the model runs."""
    inside = (index for index, site in enumerate(stack.calls) if site.code.co_qualname.rpartition(".")[0] in classes)
    first = next(inside, 0)
    return stack.calls[first - 1] if stack.calls else None
