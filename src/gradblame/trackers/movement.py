"""Writes into the ledger whether each weight has moved, and at which learning rate."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat.patches import Patches
from gradblame.compat.samples import checksums, numbers, some_elements
from gradblame.compat.tensors import is_readable
from gradblame.compat.training import rates_of, watch_schedulers
from gradblame.ledger.records import OptimizerRef, Rate, Update
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on

_HALVES = (torch.float16, torch.bfloat16)


@dataclass
class WeightsMeasured:
    """An event: after an update, traced or not, the ledger says which of its weights have moved."""

    update: Update


class Movement(Tracker):
    """A weight is checked, less and less often, until it has moved. In a correct run that takes two checks."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._accounts = watch.journal.accounts
        self._first_sums: WeakKeyDictionary[Weight, int] = WeakKeyDictionary()
        # Only of 16-bit weights, for which rounding can lose most of an update.
        self._first_elements: WeakKeyDictionary[Weight, Tensor] = WeakKeyDictionary()
        self._next_look: WeakKeyDictionary[OptimizerRef, int] = WeakKeyDictionary()

    def install(self, patches: Patches) -> None:
        watch_schedulers(patches, lambda optimizer: self.guard.call(self._scheduled, optimizer))

    def _scheduled(self, optimizer: Optimizer) -> None:
        for known in self.journal.optimizers.values():
            if known.is_behind(optimizer):
                known.scheduler = self.locator.stack(sys._getframe())

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        active = event.active
        if active.record.parent is not None or not active.record.fills_grad:
            return
        due = []
        for leaf in active.fed.values():
            weight = self._accounts.of(leaf)
            weight.passes += 1
            # Most other leaves are inputs, which come only once.
            is_weight = weight.is_parameter or weight.passes > 1 or weight.optimizers
            is_updated = any(optimizer.updates for optimizer in weight.optimizers)
            if is_weight and not weight.moved and not is_updated and (weight.passes < 32 or not weight.passes % 16):
                due.append((leaf, weight))
        self._look(due)

    @on(events.UpdateStarting)
    def _before_update(self, event: events.UpdateStarting) -> None:
        pairs = self._trained(event.update.optimizer.parameters)
        self._look([(param, weight) for param, weight in pairs if weight.moved is None])

    def _trained(self, params: list[Tensor]) -> list[tuple[Tensor, Weight]]:
        """A weight may be frozen again between its backward pass and its update."""
        pairs = [(param, self._accounts.of(param)) for param in params]
        return [(param, weight) for param, weight in pairs if param.requires_grad or weight.passes]

    def room(self) -> int:
        """While a rate is 0 it is read at every update, since a schedule may raise it for only a few."""
        return 0 if any(each.has_zero_rate for each in self.journal.optimizers.values()) else super().room()

    @on(events.UpdateCounted)
    def _updated(self, event: events.UpdateCounted) -> None:
        if not self.watch.may_look():
            return
        known, step = event.update.optimizer, self.journal.steps
        optimizer = known.ref()
        groups = rates_of(optimizer) if optimizer is not None else []
        known.rates += [Rate() for _ in groups[len(known.rates) :]]
        for rate, (value, _) in zip(known.rates, groups, strict=False):
            rate.note(value, step)
        is_due = known.updates >= self._next_look.get(known, 0)
        if is_due:
            self._next_look[known] = known.updates + 1 + known.updates // 4
            self._look_at_all(known)
        if is_due or known.has_zero_rate:
            self.watch.announce(WeightsMeasured(event.update))

    @on(events.WatchStopped)
    def _last_look(self, event: events.WatchStopped) -> None:
        """See whether the weights have moved by the end, unless another thread may still be training them."""
        watch = self.watch
        if not watch.light and watch.may_look() and not any(record.foreign for record in self.journal.passes):
            for optimizer in self.journal.optimizers.values():
                self._look_at_all(optimizer)

    def _look_at_all(self, optimizer: OptimizerRef) -> None:
        if optimizer.settled == len(params := optimizer.parameters):
            return
        pairs = self._trained(params)
        self._look((param, weight) for param, weight in pairs if not weight.moved)
        if self._first_elements:
            self._look_at_rounding([(param, weight) for param, weight in pairs if weight in self._first_elements])
        if len(pairs) == len(params) and all(
            weight.moved and weight not in self._first_elements for _, weight in pairs
        ):
            optimizer.settled = len(params)

    def _look(self, pairs: Iterable[tuple[Tensor, Weight]]) -> None:
        readable = [(param, weight) for param, weight in pairs if is_readable(param) and param.numel()]
        for (param, weight), total in zip(readable, checksums([param for param, _ in readable]), strict=True):
            if weight.moved is None and param.dtype in _HALVES:
                self._first_elements[weight] = some_elements(param)
            weight.moved = self._first_sums.setdefault(weight, total) != total

    def _look_at_rounding(self, pairs: list[tuple[Tensor, Weight]]) -> None:
        weights, counts = [], []
        for param, weight in pairs:
            first, grad = self._first_elements[weight], param.grad
            if (param.dtype, param.device) != (first.dtype, first.device):
                del self._first_elements[weight]
            elif grad is not None and is_readable(grad) and is_readable(param):
                pushed = some_elements(grad) != 0
                weights.append(weight)
                counts += [pushed.sum(), (pushed & (some_elements(param) == first)).sum()]
        found = numbers(counts)
        for weight, pushed, stuck in zip(weights, found[::2], found[1::2], strict=True):
            if pushed:
                weight.stuck = stuck / pushed
                if weight.stuck < 0.1:
                    del self._first_elements[weight]
