"""Measures each weight's gradient and update at some of the steps, for the table and the heat maps."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat.hooks import may_overwrite_gradients
from gradblame.compat.objects import parameters_in
from gradblame.compat.patches import Patches
from gradblame.compat.samples import norms, some_elements_of_each
from gradblame.compat.tensors import distinct, is_readable, quietly
from gradblame.compat.training import rates_of, watch_clipping
from gradblame.ledger.records import Number, OptimizerRef, Update, value_of
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.trackers.history import GradientLeftRange, History

# The measured steps lie apart by this share of the run so far, and at first by less after a peak or a new optimizer.
_SPACING, _CLOSE_SPACING = 1 / 24, 1 / 2
# With too many measurements, the first few are kept, and one for each of so many equal parts of the run.
_MOST_KEPT, FIRST_KEPT, _PARTS = 80, 3, 64
# How many steps a measurement waits for an optimizer that doesn't step every time, such as a WGAN's generator's.
_LONGEST_WAIT = 8
_MOST_SEARCHES, _MOST_CLIPPERS = 4, 100
# A weight with no gradient, such as an unused expert's, costs a step nothing and a measurement as much as any other.
_IDLE_WEIGHTS_PER_STEP = 200


@dataclass(slots=True)
class WeightReading:
    """One weight at one step: its rate, and the norms of its gradient, its update and itself."""

    lr: float | None = None
    grad: Number = None
    update: Number = None
    size: Number = None


@dataclass(slots=True, eq=False)
class Clipper:
    """One line that clips: the weights that it covers, its calls, and those that changed the gradients."""

    weights: set[Weight] = field(default_factory=set)
    calls: int = 0
    # Kept on the device, so that counting makes the host wait for nothing.
    hits: Any = 0


@dataclass(slots=True)
class Measurement:
    step: int
    readings: dict[Weight, WeightReading] = field(default_factory=dict)
    # The share of its calls so far in which each has changed the gradients.
    clipped: dict[Clipper, Number] = field(default_factory=dict)

    @property
    def largest_gradient(self) -> float:
        norms = (value_of(reading.grad) for reading in self.readings.values())
        return max((norm for norm in norms if norm is not None and math.isfinite(norm)), default=0.0)


class Figures(Tracker):
    needs = (History,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.measurements: list[Measurement] = []
        self.names: dict[Weight, str] = {}
        # The first module that has each weight, in the order of the models.
        self.modules: dict[Weight, str] = {}
        self.frozen: set[Weight] = set()
        self.optimizer_names: dict[OptimizerRef, str] = {}
        self._next_step = 1
        # The optimizers that the last measurement still waits for, and those that have stepped since it began.
        self._awaited: set[OptimizerRef] = set()
        self._updates: dict[OptimizerRef, int] = {}
        self._highest_peak, self._last_change = 0.0, 0
        # Some elements of each weight whose update is being measured. Those in no optimizer have their reading too.
        self._before: dict[Weight, Tensor] = {}
        self._by_hand: dict[Weight, WeightReading] = {}
        self._read_early: dict[Weight, WeightReading] = {}
        self._searched: set[Weight] = set()
        self._searches = 0
        self._clippers: dict[object, Clipper] = defaultdict(Clipper)

    def install(self, patches: Patches) -> None:
        watch_clipping(patches, lambda *given: self.guard.call(self._clipping, *given))

    def room(self) -> int:
        # A step has a pass and an update, or more.
        return 0 if self._awaited or self._by_hand else 2 * (self._next_step - self.journal.steps - 1)

    def _is_measured(self, step: int) -> bool:
        last = self.measurements[-1].step if self.measurements else 0
        if step > last + _LONGEST_WAIT:
            self._awaited, self._by_hand, self._before = set(), {}, {}
        if step >= self._next_step and not (self._awaited and step > _LONGEST_WAIT):
            self._begin(step)
        return step == self.measurements[-1].step

    def _begin(self, step: int) -> None:
        optimizers = self.journal.optimizers.values()
        self._awaited = {each for each in optimizers if each.updates != self._updates.get(each, 0)}
        self._updates = {each: each.updates for each in optimizers}
        self._next_step = step + 1 + int(min(step * _SPACING, (step - self._last_change) * _CLOSE_SPACING))
        kept = self.measurements
        if len(kept) > _MOST_KEPT:
            parts: dict[int, list[Measurement]] = defaultdict(list)
            for each in kept[FIRST_KEPT:]:
                parts[each.step * _PARTS // step].append(each)
            kept = kept[:FIRST_KEPT] + [max(part, key=lambda each: each.largest_gradient) for part in parts.values()]
        # A new list, so that another thread may go through the old one.
        self.measurements = [*kept, Measurement(step)]

    @on(events.OptimizerMade)
    def _measure_new_training(self, event: events.OptimizerMade) -> None:
        """Not in a program that makes an optimizer every few steps."""
        step = self.journal.steps + 1
        if step > self._last_change + max(_LONGEST_WAIT, step * _SPACING * 2):
            self._next_step = self._last_change = step
            self._highest_peak, self._searches = 0.0, 0

    @on(GradientLeftRange)
    def _measure_peak(self, event: GradientLeftRange) -> None:
        if event.update is not None and event.value > self._highest_peak and not _is_read_early(event.update):
            self._highest_peak, self._last_change = event.value, event.step
            if not self._is_measured(event.step):
                self._begin(event.step)

    @on(events.PassCounted)
    def _after_pass(self, event: events.PassCounted) -> None:
        """Weights in no optimizer are measured here, and their update at the next step's pass."""
        active, accounts = event.active, self.watch.accounts
        if active.record.parent is not None or not active.record.fills_grad or not self.watch.may_look():
            return
        step = self.journal.step_at(active.record.update_count) or 1
        is_later = bool(self._by_hand) and step > self.measurements[-1].step
        is_measured = self._is_measured(step)
        if not (is_later or is_measured) or not any(map(_is_unheld, list(self.watch.ledger.weights))):
            return
        pairs = [(leaf, weight) for leaf in active.fed.values() if (weight := accounts.get(leaf))]
        pairs = [(leaf, weight) for leaf, weight in pairs if _is_unheld(weight)]
        if is_later:
            self._read_updates(pairs, self._by_hand)
            self._by_hand = {}
        if is_measured:
            self._by_hand |= self._read_gradients(pairs, {})
            self._keep_elements(pairs)

    @on(events.UpdateSeen)
    def _before_update(self, event: events.UpdateSeen) -> None:
        known, optimizer, self._read_early = event.update.optimizer, event.update.optimizer.ref(), {}
        if self.watch.may_look() and (self._is_measured(self.journal.step_for(known)) or known in self._awaited):
            self._keep_elements(self._trained(known.parameters))
            if optimizer is not None and _is_read_early(event.update):
                self._read_early = self._read_optimizers_gradients(optimizer)

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        known, optimizer = event.update.optimizer, event.update.optimizer.ref()
        if optimizer is None or not self.measurements or not self.watch.may_look():
            return
        if self.journal.steps != self.measurements[-1].step and known not in self._awaited:
            return
        self._awaited.discard(known)
        pairs, readings, self._read_early = self._trained(known.parameters), self._read_early, {}
        self._read_updates(pairs, readings or self._read_optimizers_gradients(optimizer))
        idle = sum(param.grad is None for param, _ in pairs)
        self._next_step = max(self._next_step, self.journal.steps + idle // _IDLE_WEIGHTS_PER_STEP)
        clippers = list(self._clippers.values())
        shares = self.watch.numbers.take_all([clipper.hits / clipper.calls for clipper in clippers])
        self.measurements[-1].clipped = dict(zip(clippers, shares, strict=True))

    def _read_optimizers_gradients(self, optimizer: Optimizer) -> dict[Weight, WeightReading]:
        groups = [(lr, self._trained(params)) for lr, params in rates_of(optimizer)]
        rates = {weight: lr for lr, members in groups for _, weight in members}
        return self._read_gradients([pair for _, members in groups for pair in members], rates)

    def _trained(self, params: list[Tensor]) -> list[tuple[Tensor, Weight]]:
        accounts = self.watch.accounts
        return [(param, accounts.of(param)) for param in params if param.requires_grad or param.grad is not None]

    def _keep_elements(self, pairs: list[tuple[Tensor, Weight]]) -> None:
        readable = {weight: param for param, weight in pairs if is_readable(param)}
        self._before.update(zip(readable, some_elements_of_each([*readable.values()]), strict=True))

    def _read_gradients(
        self, pairs: list[tuple[Tensor, Weight]], rates: dict[Weight, float | None]
    ) -> dict[Weight, WeightReading]:
        self._name(weight for _, weight in pairs)
        readings, grads = {weight: WeightReading(rates.get(weight)) for _, weight in pairs}, {}
        for param, weight in pairs:
            grad = param.grad
            if grad is None and weight in rates:
                readings[weight].grad = 0.0
            elif grad is not None and is_readable(grad := grad._values() if grad.is_sparse else grad):
                grads[weight] = distinct(grad), grad.numel()
        for weight, norm in zip(grads, self._norms([*grads.values()]), strict=True):
            readings[weight].grad = norm
        measurement = self.measurements[-1]
        measurement.readings = measurement.readings | readings
        return readings

    def _read_updates(self, pairs: list[tuple[Tensor, Weight]], readings: dict[Weight, WeightReading]) -> None:
        kept = {weight: before for _, weight in pairs if (before := self._before.pop(weight, None)) is not None}
        params = {weight: param for param, weight in pairs if weight in kept and weight in readings}
        params = {weight: param for weight, param in params.items() if is_readable(param)}
        later = zip(params, some_elements_of_each([*params.values()]), strict=True)
        now = {each: new for each, new in later if (new.shape, new.device) == (kept[each].shape, kept[each].device)}
        if not now:
            return
        earlier, counts = [kept[weight] for weight in now], [params[weight].numel() for weight in now]
        changes = torch._foreach_sub([*now.values()], earlier)
        found = self._norms([*zip([*changes, *earlier], 2 * counts, strict=True)])
        for weight, update, size in zip(now, found[: len(now)], found[len(now) :], strict=True):
            readings[weight].update, readings[weight].size = update, size

    def _norms(self, samples: list[tuple[Tensor, int]]) -> list[Number]:
        """Each sample comes with the number of elements that it stands for."""
        found = norms([elements for elements, _ in samples])
        for at, (elements, count) in enumerate(samples):
            if elements.numel() not in (0, count):
                found[at] = found[at] * math.sqrt(count / elements.numel())
        return self.watch.numbers.take_all(found)

    def _name(self, weights: Iterable[Weight]) -> None:
        """Look for their names now: by the end of the run the model may be gone."""
        new = set(weights) - self._searched
        if not new or self._searches >= _MOST_SEARCHES:
            return
        watch = self.watch
        holders = watch.names.holders()
        watch.names.was_cut_short = False
        self.names |= watch.names.of_weights(new | watch.ledger.weights, holders)
        self._searched |= new | self.names.keys()
        self._searches += 1
        self.optimizer_names |= {
            known: watch.names.of_optimizer(known, holders, type(known.ref()).__name__)
            for known in self.journal.optimizers.values()
        }
        found = [pair for name, model in holders.models.items() for pair in parameters_in(model, name)]
        for module, param in found:
            self.modules.setdefault(watch.accounts.of(param), module)
        # A model that was built again takes the old one's place.
        current = {module for module, _ in found}
        others = {weight for weight in self.frozen if self.modules[weight] not in current}
        self.frozen = others | {watch.accounts.of(param) for _, param in found if not param.requires_grad}

    def _clipping(self, tensors: Sequence[Tensor], limit: Any, norm: Tensor | None) -> None:
        if not tensors or not self.watch.may_look() or len(self._clippers) > _MOST_CLIPPERS:
            return
        with quietly():
            is_by_value = norm is None
            if is_by_value:
                norm = _largest_element(tensors)
            if norm is None or not is_readable(norm):
                return
            clipper = self._clippers[self.locator.stack(sys._getframe(), whole=False)]
            clipper.calls, clipper.hits = clipper.calls + 1, (norm > limit).long() + clipper.hits
            if clipper.calls.bit_count() == 1:
                if is_by_value:
                    # `clip_grad_value_` shows the gradients, and not the weights.
                    given = set(map(id, tensors))
                    tensors = [param for param in self.journal.trained_parameters().values() if id(param.grad) in given]
                clipper.weights.update(filter(None, map(self.watch.accounts.get, tensors)))


def _largest_element(tensors: Sequence[Tensor]) -> Tensor | None:
    readable = [tensor for tensor in tensors if is_readable(tensor) and tensor.numel()]
    if not readable:
        return None
    return torch.stack([each.to(readable[0].device).float() for each in torch._foreach_norm(readable, math.inf)]).max()


def _is_read_early(update: Update) -> bool:
    return not update.had_closure and may_overwrite_gradients(type(update.optimizer.ref()))


def _is_unheld(weight: Weight) -> bool:
    return weight.fills > 0 and not weight.optimizers
