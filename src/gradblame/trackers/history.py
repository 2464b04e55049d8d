"""The loss, the gradient's norm and the learning rate of every step.

    class Spikes(Tracker):
        needs = (History,)

        @on(LossLeftRange)
        def _look_closer(self, event: LossLeftRange) -> Found:
            if event.active is not None:            # the graph and the batch are still alive
                ...
            before = event.loss.values.over(event.step - 20, event.step - 1)     # .mean, .low, .high

`History.losses` has a `Loss` for each line that calls backward, summed over the micro-batches of a step, and without
GradScaler's scale. `History.main` is the one with the most steps. `History.updaters` has an `UpdateLine` for each line
that steps an optimizer. Their figures are `Series` (ledger/series.py). `trackers/guesses.py` gives the loss of the best
constant prediction.

Events:
- `LossLeftRange` and `GradientLeftRange`: a finite value is over ten times the usual one. That value then counts as
  usual, so a figure that keeps growing is announced at each power of ten. Healthy runs have such events too.
- `StepsRecorded`: the series have grown. It comes after each traced update, and about every 16th otherwise.

On the CPU the first two come at once, from beneath the program's own call of `backward()` or `step()`. A device's
numbers are read together with the check for NaNs, up to 32 passes late; `active` or `update` is then None.

A step has no value where a tensor can't be read: under a profiler, or for a loss that is not one number.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from gradblame.compat.modes import is_plain_eager
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import is_readable, quietly
from gradblame.compat.training import rates_of, watch_clipping, watch_scaling
from gradblame.ledger.records import Late, Number, OptimizerRef, Pass, Update, value_of
from gradblame.ledger.series import Series
from gradblame.recorder import events
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

_MOST_LINES = 8
# A value leaves the range at this multiple of the usual one, which is the largest of some values in a row.
_FACTOR, _VALUES_IN_A_ROW = 10.0, 16
# The check for NaNs reads a device long before this, unless it has been switched off.
_MOST_UNREAD = 512


@dataclass(eq=False)
class UpdateLine:
    """One line that calls `step()`, whichever optimizer it has now."""

    optimizer: OptimizerRef
    stack: CallStack
    # The norm of all the optimizer's gradients, before `clip_grad_norm_`.
    gradient: Series = field(default_factory=Series)
    # The highest of its groups' rates.
    rate: Series = field(default_factory=Series)
    # LBFGS computes the same loss again at other weights, so its passes are not added up.
    repeats: bool = False


@dataclass(eq=False)
class Loss:
    """One line that calls `backward()`, or the last of several whose gradients add up to one update."""

    stack: CallStack
    values: Series = field(default_factory=Series)
    steps: int = 0
    has_several_lines: bool = False
    # What followed it last. None if the weights are updated by hand.
    updater: UpdateLine | None = None


@dataclass
class LossLeftRange:
    """An event, before the pass. The two values are sizes, and those of one micro-batch."""

    loss: Loss
    step: int
    value: float
    usual: float
    record: Pass
    active: ActivePass | None


@dataclass
class GradientLeftRange:
    """An event, just after the update, while each `.grad` is still there."""

    updater: UpdateLine
    step: int
    value: float
    usual: float
    update: Update | None


class StepsRecorded:
    """An event."""


class _Range:
    def __init__(self) -> None:
        self.limit = math.inf
        self._largest, self._count = 0.0, 0

    def note(self, size: float) -> float | None:
        """The usual size, if this one is out of the range."""
        if not math.isfinite(size):
            return None
        self._largest, self._count = max(self._largest, size), self._count + 1
        if size <= self.limit:
            return None
        usual, self.limit = self.limit / _FACTOR, size * _FACTOR
        return usual

    def narrow(self) -> None:
        if self._largest and (self._count >= _VALUES_IN_A_ROW or self.limit == math.inf):
            self.limit = min(self.limit, self._largest * _FACTOR)
            self._largest, self._count = 0.0, 0


@dataclass(slots=True)
class _Sum:
    """A line's passes since the last update."""

    stack: CallStack
    first: float
    total: float = 0.0


class History(Tracker):
    """The hooks put the numbers into the journal's records, and this goes through those in batches."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.losses: dict[Hashable, Loss] = {}
        self.updaters: dict[Hashable, UpdateLine] = {}
        self._numbers = watch.numbers
        self._loss_ranges: dict[Hashable, _Range] = {}
        self._gradient_ranges: WeakKeyDictionary[OptimizerRef, _Range] = WeakKeyDictionary()
        # What GradScaler was last asked to scale, and the number of gradients and the norm of the last clip.
        self._unscaled: Number = None
        self._clipped: tuple[int, Number] = (0, None)
        # The records that have yet to enter the series, and how far the journal has been read.
        self._waiting: deque[Pass | Update] = deque()
        self._passes = self._update_count = 0
        self._sums: dict[Hashable, _Sum] = {}
        self._summed_at = 0
        # For a line whose gradients are added to those of a later line: a stack of the later one.
        self._parts: dict[Hashable, CallStack] = {}
        # How often each line has come up in this step. One line of a library may serve two optimizers in turn.
        self._step = 0
        self._turns: Counter[Hashable] = Counter()
        if not watch.light:
            watch.gauge = self

    @property
    def main(self) -> Loss | None:
        return max(self.losses.values(), key=lambda loss: loss.steps, default=None)

    def loss_at(self, stack: CallStack) -> Loss | None:
        """None for a line that came after too many others."""
        line = _line(stack)
        if line not in self._loss_ranges and len(self._loss_ranges) < _MOST_LINES:
            self._loss_ranges[line], self.losses[line, 1] = _Range(), Loss(stack)
        return self.losses.get((_line(self._parts.get(line, stack)), 1))

    def install(self, patches: Patches) -> None:
        watch_clipping(patches, lambda *given: self.guard.call(self._clipping, *given))
        watch_scaling(patches, lambda loss: self.guard.call(self._scaling, loss))

    def _scaling(self, loss: Any) -> None:
        with quietly():
            self._unscaled = self._numbers.take(loss) if is_plain_eager() else None

    def _clipping(self, params: Sequence[Tensor], limit: Any, norm: Tensor | None) -> None:
        if norm is not None and is_plain_eager():
            with quietly():
                self._clipped = sum(param.grad is not None for param in params), self._numbers.take(norm)

    def unscaled(self, loss: Number) -> Number:
        unscaled, self._unscaled = self._unscaled, None
        return loss if unscaled is None else unscaled

    def loss_is_unusual(self, stack: CallStack, loss: Number) -> bool:
        known = self._loss_ranges.get(_line(stack))
        return known is not None and type(loss) is float and abs(loss) > known.limit

    def gradient_is_unusual(self, optimizer: OptimizerRef, norm: Number) -> bool:
        known = self._gradient_ranges.get(optimizer)
        return known is not None and type(norm) is float and norm > known.limit

    def measure(self, optimizer: Optimizer) -> tuple[Number, float | None]:
        (count, norm), self._clipped = self._clipped, (0, None)
        groups = rates_of(optimizer)
        rate = max((rate for rate, _ in groups if rate is not None), default=None)
        if not is_plain_eager():
            return None, rate
        with quietly():
            grads = [grad for _, params in groups for param in params if (grad := param.grad) is not None]
            return norm if count == len(grads) else self._norm(grads), rate

    def _norm(self, grads: list[Tensor]) -> Number:
        # The optimizer has just read them all, so one stands for the others.
        if not grads or not is_readable(grads[0]):
            return None
        try:
            with torch.no_grad():
                return self._numbers.take(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads))))
        except RuntimeError:  # some are sparse, or on another device
            return None

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        if event.active.record.parent is None and self.watch.may_look():
            self._catch_up(event.active, None)

    @on(events.UpdateFinished)
    def _join_lines(self, event: events.UpdateFinished) -> None:
        """As for a micro-batch under `no_sync()` and the last one. An attack's pass is cleared, so it stays apart."""
        applications, update = self.journal.ledger.applications, event.update
        if not applications or applications[-1].at.update_count != update.update_count:
            return
        applied = {each.by for held in applications[-1].found.values() for each in held}
        passes = sorted((each for each in applied if each.update_count == update.update_count), key=lambda p: p.index)
        lines = {_line(record.stack) for record in passes}
        if len(lines) > 1 and lines.isdisjoint(self._parts) and (loss := self.loss_at(passes[-1].stack)):
            self._parts |= dict.fromkeys(lines, loss.stack)
            loss.has_several_lines = True

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        if self.watch.may_look():
            self._catch_up(None, event.update)
            self.watch.announce(StepsRecorded())

    @on(events.WatchStopped)
    def _stop(self, event: events.WatchStopped) -> None:
        self.complete()
        # A last step that was cut short has only a part of its micro-batches.
        if self.journal.update_count > self._summed_at:
            self._add_losses(self._summed_at, None)

    def complete(self) -> None:
        """Bring the series up to date, though the host may have to wait. Call it inside `quietly()`."""
        if not self.watch.light and is_plain_eager():
            self.watch.catch_up()
            self._numbers.read()
            self._catch_up(None, None)

    def _catch_up(self, active: ActivePass | None, latest: Update | None) -> None:
        self._fetch()
        if len(self._waiting) > _MOST_UNREAD:
            self._numbers.read()
        waiting = self._waiting
        while waiting:
            record = waiting[0]
            number = record.loss if isinstance(record, Pass) else record.gradient
            if isinstance(number, Late) and not number.is_read:
                break
            waiting.popleft()
            value = value_of(number)
            if isinstance(record, Update):
                self._enter_update(record, value, record is latest)
            elif value is not None:
                self._enter_pass(record, value, active if active and active.record is record else None)
        # Only now, so that every value is judged by the limit that the hooks used.
        for known in (*self._loss_ranges.values(), *self._gradient_ranges.values()):
            known.narrow()

    def _fetch(self) -> None:
        journal = self.journal
        passes = islice(reversed(journal.passes), journal.pass_count - self._passes)
        records: list[Pass | Update] = [
            record for record in passes if record.fills_grad and record.parent is None and not record.foreign
        ]
        records.reverse()
        records += journal.updates_since(self._update_count)
        self._passes, self._update_count = journal.pass_count, journal.update_count
        self._waiting += sorted(records, key=lambda record: record.update_count)

    def _enter_pass(self, record: Pass, value: float, active: ActivePass | None) -> None:
        if record.update_count != self._summed_at and not record.accumulates:
            # The update was made by hand, or GradScaler skipped it.
            self._add_losses(self._summed_at, None)
        line, self._summed_at = _line(record.stack), record.update_count
        if (loss := self.loss_at(record.stack)) is None:
            return
        self._sums.setdefault(line, _Sum(record.stack, value)).total += value
        if (usual := self._loss_ranges[line].note(abs(value))) is not None:
            step = self.journal.step_at(record.update_count) or self._step
            self.watch.announce(LossLeftRange(loss, step, abs(value), usual, record, active))

    def _enter_update(self, update: Update, norm: float | None, is_latest: bool) -> None:
        step = self._go_to(update.update_count)
        key = self._turn_of(_line(update.stack))
        updater = self.updaters.get(key)
        if updater is None and len(self.updaters) < _MOST_LINES:
            updater = self.updaters[key] = UpdateLine(update.optimizer, update.stack)
        if updater is not None:
            updater.optimizer = update.optimizer
            updater.repeats |= isinstance(update.optimizer.ref(), LBFGS)
        self._add_losses(update.update_count, updater)
        if updater is None:
            return
        if update.rate is not None:
            updater.rate.add(step, update.rate)
        if norm is not None:
            updater.gradient.add(step, norm)
            known = self._gradient_ranges.get(update.optimizer)
            known = known or self._gradient_ranges.setdefault(update.optimizer, _Range())
            if (usual := known.note(norm)) is not None:
                self.watch.announce(GradientLeftRange(updater, step, norm, usual, update if is_latest else None))

    def _add_losses(self, update_count: int, updater: UpdateLine | None) -> None:
        sums: dict[Hashable, _Sum] = {}
        for line, part in self._sums.items():
            stack = self._parts.get(line, part.stack)
            whole = sums.setdefault(_line(stack), _Sum(stack, 0.0))
            whole.first, whole.total = whole.first + part.first, whole.total + part.total
        self._sums = {}
        for line, summed in sums.items():
            step = self._go_to(update_count)
            key = self._turn_of(line)
            if key not in self.losses and len(self.losses) < _MOST_LINES:
                self.losses[key] = Loss(summed.stack)
            if (loss := self.losses.get(key)) is not None:
                loss.values.add(step, summed.first if updater and updater.repeats else summed.total)
                loss.steps, loss.updater = loss.steps + 1, updater or loss.updater

    def _go_to(self, update_count: int) -> int:
        step = self.journal.step_at(update_count) or self._step
        if step != self._step:
            self._step = step
            self._turns.clear()
        return step

    def _turn_of(self, line: Hashable) -> Hashable:
        self._turns[line] += 1
        return line, self._turns[line]


def _line(stack: CallStack) -> Hashable:
    """The same for a whole stack and a brief one."""
    return stack.site, stack.origin
