"""Weights that get a gradient and don't move: no update comes, or its rate is 0, or rounding loses it."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from torch import float16

from gradblame.compat.errors import Failure
from gradblame.compat.training import rates_of
from gradblame.kinds.lost_update.words import DiscardedSum, HalfGradients, NeverStepped, RoundedAway, ZeroRate
from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.weights import Weight
from gradblame.recorder.events import Failed, PassFinished, RunEnded
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.report.model import Severity
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.movement import Movement, WeightsMeasured

# Fewer passes, or steps, than these prove nothing: the run may have ended in its first batch or its warm-up.
_FEWEST_PASSES, _FEWEST_STEPS = 3, 8
# After so many steps there is no need to wait for the end of the run.
_LONG_ENOUGH = 200
# For how many steps a weight that is updated by hand gets the chance to move.
_PATIENCE = 50
# A schedule may end at 0, but should not spend this share of the run there.
_WASTED_SHARE = 0.25
# Rounding has stopped a weight, or a whole model, if this share of its elements is unchanged.
_STUCK_WEIGHT, _STUCK_MODEL = 0.9, 0.5
_MOST_SUSPECTS = 8


def _facts(watch: Watch, optimizer: OptimizerRef, weights: Collection[Weight], **more: Any) -> dict[str, Any]:
    holders = watch.names.holders()
    return {
        "step": watch.journal.step,
        "names": list(watch.names.of_weights(weights, holders).values()),
        "optimizer": watch.names.of_optimizer(optimizer, holders),
        "optimizer_made": optimizer.made,
        **more,
    }


class MissingUpdates(Tracker):
    """It waits for the end of the run, since the update may come after a long accumulation or in a later phase."""

    needs = (Bookkeeper, Movement)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._idle: Suspicion[tuple[NeverStepped | DiscardedSum, list[Weight]]] = Suspicion(
            watch, lambda suspect: all(map(_waits, suspect[1]))
        )

    @on(PassFinished)
    def _passed(self, event: PassFinished) -> None:
        last, held = self.watch.ledger.last, self._idle.held
        waiting = list(filter(_waits, last.weights)) if last else []
        for optimizer in self.journal.optimizers.values():
            if last and not optimizer.updates and optimizer not in held and len(held) < _MOST_SUSPECTS:
                weights = [weight for weight in waiting if optimizer in weight.optimizers]
                if any(weight.fills >= _FEWEST_PASSES for weight in weights):
                    cause = NeverStepped(**_facts(self.watch, optimizer, weights), at=last.by.stack, passes=0)
                    self._idle.hold(optimizer, (cause, weights))
        # `p = p - lr * p.grad` makes a new tensor, and leaves the weight as it was.
        weights = [weight for weight in waiting if weight.shifted and weight.fills > _FEWEST_PASSES]
        if weights and (shifted := weights[0].shifted) and DiscardedSum not in held:
            names = list(self.watch.names.of_weights(weights).values())
            by_hand = DiscardedSum(step=self.journal.step, names=names, at=shifted.stack)
            self._idle.hold(DiscardedSum, (by_hand, weights), until=_PATIENCE)
        self._idle.keep_tracing()

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        for cause, (first, *_) in self._idle.standing():
            # If the gradients are cleared again, or other weights are trained meanwhile, this is no accumulation.
            is_wasted = len(first.holds) < min(first.fills, 2) or self.journal.steps >= _FEWEST_STEPS
            if isinstance(cause, DiscardedSum):
                yield cause
            elif event.finished or is_wasted:
                yield replace(cause, passes=first.fills, severity="note" if first.is_taken else "warning")


def _waits(weight: Weight) -> bool:
    return weight.moved is False and not any(optimizer.updates for optimizer in weight.optimizers)


class StalledUpdates(Tracker):
    """The updates come, at a rate of 0 or too small for 16 bits."""

    needs = (Bookkeeper, Movement)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._zero: dict[tuple[OptimizerRef, int], ZeroRate] = {}
        # The count of updates when an optimizer's rate of 0 was noted.
        self._zero_from: dict[OptimizerRef, int] = {}
        self._rounded: dict[OptimizerRef, tuple[RoundedAway, dict[Weight, str]]] = {}

    @on(WeightsMeasured)
    def _measured(self, event: WeightsMeasured) -> Found:
        optimizer = event.update.optimizer
        if optimizer.has_zero_rate:
            self._note_zero_rates(event)
        if optimizer.updates >= _FEWEST_STEPS and optimizer not in self._rounded and optimizer.settled < 0:
            self._note_rounding(event)
        for (known, group), cause in self._zero.items():
            if known is optimizer and all(rate.zero_since for rate in optimizer.rates):
                yield from self._zero_rate(optimizer, group, cause, fewest_steps=_LONG_ENOUGH + 1)
        if optimizer.updates >= _LONG_ENOUGH and not any(rate.is_rising for rate in optimizer.rates):
            yield from self._rounding(optimizer, True)

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        for (optimizer, group), cause in self._zero.items():
            yield from self._zero_rate(optimizer, group, cause, max(_FEWEST_STEPS, _WASTED_SHARE * cause.until))
        for optimizer in self._rounded:
            yield from self._rounding(optimizer, event.finished or not any(rate.is_rising for rate in optimizer.rates))

    def _note_zero_rates(self, event: WeightsMeasured) -> None:
        optimizer, step = event.update.optimizer, self.journal.steps
        real = optimizer.ref()
        groups = rates_of(real) if real else []
        for group, (rate, (_, params)) in enumerate(zip(optimizer.rates, groups, strict=False)):
            if (optimizer, group) in self._zero:
                self._zero[optimizer, group] = replace(self._zero[optimizer, group], until=step)
            elif rate.zero_since and step - rate.zero_since >= _FEWEST_PASSES and len(self._zero) < _MOST_SUSPECTS:
                weights = [weight for param in params if (weight := self.watch.accounts.get(param)) and weight.fills]
                if weights:
                    self._zero_from.setdefault(optimizer, event.update.update_count)
                    facts = _facts(self.watch, optimizer, weights, key=("zero rate", optimizer), at=event.update.stack)
                    self._zero[optimizer, group] = ZeroRate(**facts, scheduler=optimizer.scheduler, until=step)

    def _zero_rate(self, optimizer: OptimizerRef, group: int, cause: ZeroRate, fewest_steps: float) -> Found:
        rate = optimizer.rates[group]
        if not rate.zero_since or cause.key in self.watch.found or cause.until - rate.zero_since + 1 < fewest_steps:
            return
        active = {update.optimizer for update in self.journal.updates_since(self._zero_from[optimizer])}
        others = [other for known in {optimizer, *active} for other in known.rates]
        # While other groups learn, a rate of 0 is a way to freeze this one: from the start, or set by hand later.
        is_freezing = not rate.peak and any(other.peak for other in others)
        is_phase = bool(rate.peak) and not optimizer.scheduler and any(not other.zero_since for other in others)
        severity: Severity = "note" if is_freezing or is_phase else "warning"
        yield replace(cause, step=rate.zero_since, was_positive=bool(rate.peak), severity=severity)

    def _note_rounding(self, event: WeightsMeasured) -> None:
        optimizer, accounts = event.update.optimizer, self.watch.accounts
        params = {weight: param for param in optimizer.parameters if (weight := accounts.get(param))}
        stuck = [weight for weight in params if _stuck(weight) >= _STUCK_MODEL]
        if stuck and not optimizer.has_zero_rate:
            dtype = str(params[stuck[0]].dtype).removeprefix("torch.")
            facts = _facts(self.watch, optimizer, (), key=("rounding", optimizer), at=event.update.stack)
            # Other optimizers may keep what rounding loses, in master weights or a Kahan sum.
            is_plain = type(optimizer.ref()).__module__.startswith("torch.optim")
            cause = RoundedAway(**facts, severity="warning" if is_plain else "note", dtype=dtype)
            self._rounded[optimizer] = cause, dict.fromkeys(stuck, "") | self.watch.names.of_weights(set(stuck))

    def _rounding(self, optimizer: OptimizerRef, is_final: bool) -> Found:
        cause, names = self._rounded.get(optimizer, (None, {}))
        stuck = sorted((weight for weight in names if _stuck(weight) >= _STUCK_MODEL), key=_stuck, reverse=True)
        if cause is None or not stuck or cause.key in self.watch.found:
            return
        sizes = {each: math.prod(each.shape) for each in self.watch.ledger.weights if optimizer in each.optimizers}
        share = sum(_stuck(weight) * size for weight, size in sizes.items()) / max(sum(sizes.values()), 1)
        stopped = [weight for weight in stuck if _stuck(weight) >= _STUCK_WEIGHT]
        shown = stopped or stuck
        yield replace(
            cause,
            names=[names[weight] for weight in shown if names[weight]],
            stuck=min(map(_stuck, shown)),
            updates=optimizer.updates,
            severity=cause.severity if is_final and (stopped or share >= _STUCK_MODEL) else "note",
        )

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure is not Failure.UNSCALED_HALF:
            return
        # The newest first: a notebook keeps the optimizers of earlier cells.
        for optimizer in reversed(self.journal.optimizers.values()):
            trained = (param for param in optimizer.parameters if param.requires_grad)
            if halves := [self.watch.accounts.of(param) for param in trained if param.dtype is float16]:
                yield HalfGradients(**_facts(self.watch, optimizer, halves), at=event.stack)


def _stuck(weight: Weight) -> float:
    return weight.stuck or 0.0
