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
numbers are read together with the check for NaNs, up to 32 passes late, except around the step of `--focus`.
`active` or `update` is then None.

The gradient's norm costs a pass over all gradients. Every step has it if the program calls `clip_grad_norm_`, or with
`Options.every_gradient`. With `Options.figures` alone, about every 16th has, and each whose loss left its range.

A step has no value where a tensor can't be read: under a profiler, or for a loss that is not one number.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from gradblame.compat.hooks import parameters_of
from gradblame.compat.modes import is_plain_eager
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import is_readable, quietly
from gradblame.compat.training import highest_rate, watch_clipping, watch_scaling
from gradblame.ledger.records import Late, Number, OptimizerRef, Pass, Update, value_of
from gradblame.ledger.series import Series
from gradblame.recorder import events
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

_MOST_LINES, _IDLE_STEPS = 8, 100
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
    last_step: int = 0


@dataclass(eq=False)
class Loss:
    """One line that calls `backward()`, or the last of several whose gradients add up to one update."""

    stack: CallStack
    values: Series = field(default_factory=Series)
    steps: int = 0
    last_step: int = 0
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


class _Line:
    """A line that calls `backward()` or `step()`."""

    def __init__(self, stack: CallStack) -> None:
        self.stack, self.range = stack, _Range()
        # The line whose loss this one's is a part of.
        self.whole = self
        # The first and the sum of its losses since the last update.
        self.first = self.total = 0.0
        # One line of a library may serve two optimizers in turn, so each turn in a step has its own series.
        self._step = self._turn = 0

    def turn_in(self, step: int) -> tuple[_Line, int]:
        self._step, self._turn = step, self._turn + 1 if step == self._step else 1
        return self, self._turn


class History(Tracker):
    """The hooks put the numbers into the journal's records, and this goes through those in batches."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.losses: dict[Hashable, Loss] = {}
        self.updaters: dict[Hashable, UpdateLine] = {}
        self._numbers, self._log = watch.numbers, watch.fast_log
        self._lines: dict[CallStack, _Line] = {}
        # A whole stack and a brief one may end in the same line.
        self._lines_by_sites: dict[Hashable, _Line] = {}
        self._gradient_ranges: WeakKeyDictionary[OptimizerRef, _Range] = WeakKeyDictionary()
        # What GradScaler was last asked to scale, and the number of gradients and the norm of the last clip.
        self._unscaled: Number = None
        self._clipped: tuple[int, Number] = (0, None)
        # The records that have yet to enter the series, and how far the journal has been read.
        self._waiting: deque[Pass | Update] = deque()
        self._passes = self._update_count = 0
        # The lines that have had a pass since the last update.
        self._summed: list[_Line] = []
        self._summed_at = self._step = 0
        if not watch.light:
            watch.gauge = self

    @property
    def main(self) -> Loss | None:
        return max(self.losses.values(), key=lambda loss: loss.steps, default=None)

    def loss_at(self, stack: CallStack) -> Loss | None:
        """None for a line that came after too many others."""
        return self._loss((self._line(stack).whole, 1))

    def _line(self, stack: CallStack) -> _Line:
        if stack not in self._lines:
            sites = stack.site, stack.origin, stack.library
            self._lines[stack] = self._lines_by_sites.setdefault(sites, _Line(stack))
        return self._lines[stack]

    def _loss(self, turn: tuple[_Line, int]) -> Loss | None:
        if turn not in self.losses and self._has_room(self.losses):
            self.losses[turn] = Loss(turn[0].stack, last_step=self._step)
        return self.losses.get(turn)

    def _has_room(self, lines: dict[Hashable, Loss] | dict[Hashable, UpdateLine]) -> bool:
        """A line that no longer runs, such as that of a notebook's earlier cell, gives way to a new one."""
        if len(lines) == _MOST_LINES:
            oldest = min(lines, key=lambda key: lines[key].last_step)
            if lines[oldest].last_step < self._step - _IDLE_STEPS:
                del lines[oldest]
        return len(lines) < _MOST_LINES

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
        line = self._lines.get(stack)
        return line is not None and type(loss) is float and abs(loss) > line.range.limit

    def gradient_is_unusual(self, optimizer: OptimizerRef, norm: Number) -> bool:
        return (
            type(norm) is float and (known := self._gradient_ranges.get(optimizer)) is not None and norm > known.limit
        )

    def measure(self, optimizer: Optimizer) -> tuple[Number, float | None]:
        (count, norm), self._clipped = self._clipped, (0, None)
        rate, options = highest_rate(optimizer), self.watch.options
        is_wanted = options.every_gradient or (options.figures and self._log.room <= 0)
        if not (count or is_wanted) or not is_plain_eager():
            return None, rate
        with quietly():
            grads = [grad for param in parameters_of(optimizer) if (grad := param.grad) is not None]
            if count == len(grads):
                return norm, rate
            return self._norm(grads) if is_wanted else None, rate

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
            if self.watch.thorough and self.watch.options.focus:
                self._numbers.read()
            self._catch_up(event.active, None)

    @on(events.UpdateFinished)
    def _join_lines(self, event: events.UpdateFinished) -> None:
        """As for a micro-batch under `no_sync()` and the last one. An attack's pass is cleared, so it stays apart."""
        applications, update = self.journal.ledger.applications, event.update
        if not applications or applications[-1].at.update_count != update.update_count:
            return
        applied = {each.by for held in applications[-1].found.values() for each in held}
        passes = sorted((each for each in applied if each.update_count == update.update_count), key=lambda p: p.index)
        lines = {self._line(record.stack).whole for record in passes}
        if len(lines) > 1 and (loss := self.loss_at(passes[-1].stack)):
            loss.has_several_lines, whole = True, self._line(loss.stack)
            for line in self._lines_by_sites.values():
                if line.whole in lines:
                    line.whole = whole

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
            self._add_losses(self._step_at(self._summed_at), None)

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
            if isinstance(number, Late):
                self._narrow_ranges()
        # On the CPU only now, so that every value is judged by the limit that the hooks used.
        self._narrow_ranges()

    def _narrow_ranges(self) -> None:
        for known in (*(line.range for line in self._lines_by_sites.values()), *self._gradient_ranges.values()):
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
        if self._summed and record.update_count != self._summed_at and not record.accumulates:
            # The update was made by hand, or GradScaler skipped it.
            self._add_losses(self._step_at(self._summed_at), None)
        line, self._summed_at = self._line(record.stack), record.update_count
        if line in self._summed:
            line.total += value
        else:
            self._summed.append(line)
            line.first = line.total = value
        if (usual := line.range.note(abs(value))) is not None and (loss := self.loss_at(record.stack)):
            step = self._step_at(record.update_count)
            self.watch.announce(LossLeftRange(loss, step, abs(value), usual, record, active))

    def _enter_update(self, update: Update, norm: float | None, is_latest: bool) -> None:
        step = self._step_at(update.update_count)
        turn = self._line(update.stack).turn_in(step)
        updater = self.updaters.get(turn)
        if updater is None and self._has_room(self.updaters):
            updater = self.updaters[turn] = UpdateLine(update.optimizer, update.stack)
        if updater is None:
            return self._add_losses(step, None)
        updater.optimizer, updater.last_step = update.optimizer, step
        updater.repeats |= isinstance(update.optimizer.ref(), LBFGS)
        self._add_losses(step, updater)
        if update.rate is not None:
            updater.rate.add(step, update.rate)
        if norm is not None:
            updater.gradient.add(step, norm)
            known = self._gradient_ranges.get(update.optimizer)
            known = known or self._gradient_ranges.setdefault(update.optimizer, _Range())
            if (usual := known.note(norm)) is not None:
                self.watch.announce(GradientLeftRange(updater, step, norm, usual, update if is_latest else None))

    def _add_losses(self, step: int, updater: UpdateLine | None) -> None:
        sums: dict[_Line, float] = {}
        for line in self._summed:
            sums[line.whole] = sums.get(line.whole, 0.0) + (line.first if updater and updater.repeats else line.total)
        self._summed = []
        for line, total in sums.items():
            if (loss := self._loss(line.turn_in(step))) is not None:
                loss.values.add(step, total)
                loss.steps, loss.last_step, loss.updater = loss.steps + 1, step, updater or loss.updater

    def _step_at(self, update_count: int) -> int:
        self._step = self.journal.step_at(update_count) or self._step
        return self._step
