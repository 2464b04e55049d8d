"""lost-update: an optimizer holds the weights, and still they don't move."""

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

# Fewer passes, or steps, than these say nothing: the run may have ended in its first batch or its warm-up.
_FEWEST_PASSES, _FEWEST_STEPS = 3, 8
# After so many steps there is no need to wait for the end of the run.
_LONG_ENOUGH = 200
# For how many steps a weight that is updated by hand gets the chance to move.
_PATIENCE = 50
# A schedule may well end at 0, but not spend this share of the run there.
_WASTED_SHARE = 0.25
# Rounding has stopped a weight if this share of it is stuck, and a model if that one is.
_STUCK_WEIGHT, _STUCK_MODEL = 0.9, 0.5
_MOST_SUSPECTS = 8


def _facts(watch: Watch, optimizer: OptimizerRef, weights: Collection[Weight]) -> dict[str, Any]:
    holders = watch.names.holders()
    return {
        "step": watch.journal.step,
        "names": list(watch.names.of_weights(weights, holders).values()),
        "optimizer": watch.names.of_optimizer(optimizer, holders),
        "optimizer_made": optimizer.made,
    }


class IdleOptimizers(Tracker):
    """No update ever comes. One may yet, after a long accumulation or in a later phase, so this waits for the end."""

    needs = (Bookkeeper, Movement)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._idle: Suspicion[tuple[NeverStepped, list[Weight]]] = Suspicion(watch, _all_wait)

    @on(PassFinished)
    def _passed(self, event: PassFinished) -> None:
        last, held = self.watch.ledger.last, self._idle.held
        for optimizer in self.journal.optimizers.values():
            if last is not None and not optimizer.updates and optimizer not in held and len(held) < _MOST_SUSPECTS:
                weights = [weight for weight in last.weights if optimizer in weight.optimizers and _waits(weight)]
                if weights and max(weight.fills for weight in weights) >= _FEWEST_PASSES:
                    cause = NeverStepped(**_facts(self.watch, optimizer, weights), at=last.by.stack, passes=0)
                    self._idle.hold(optimizer, (cause, weights))

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        for cause, weights in self._idle.standing():
            first = weights[0]
            # Gradients that are cleared again, or left while others train, are not being accumulated.
            is_wasted = len(first.holds) < min(first.fills, 2) or self.journal.steps >= _FEWEST_STEPS
            if event.finished or is_wasted:
                yield replace(cause, passes=first.fills, severity="note" if first.is_taken else "warning")


class DiscardedSums(Tracker):
    """An update by hand that makes a new tensor, as `p = p - lr * p.grad` does, and leaves the weight as it was."""

    needs = (Bookkeeper, Movement)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._suspicion: Suspicion[tuple[DiscardedSum, list[Weight]]] = Suspicion(watch, _all_wait)

    @on(PassFinished)
    def _passed(self, event: PassFinished) -> None:
        last = self.watch.ledger.last
        if not self._suspicion.held and last is not None:
            weights = [
                weight for weight in last.weights if weight.shifted and weight.fills > _FEWEST_PASSES and _waits(weight)
            ]
            if weights and (shifted := weights[0].shifted):
                names = list(self.watch.names.of_weights(weights).values())
                cause = DiscardedSum(step=self.journal.step, names=names, at=shifted.stack)
                self._suspicion.hold(shifted.stack, (cause, weights), until=_PATIENCE)
        self._suspicion.keep_tracing()

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        return [cause for cause, _ in self._suspicion.standing()]


def _all_wait(suspect: tuple[object, list[Weight]]) -> bool:
    return all(map(_waits, suspect[1]))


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
        optimizer, step = event.update.optimizer, self.journal.steps
        if optimizer.has_zero_rate:
            self._note_zero_rates(event)
        if optimizer.updates >= _FEWEST_STEPS and optimizer not in self._rounded and optimizer.settled < 0:
            self._note_rounding(event)
        for (known, group), cause in self._zero.items():
            if known is optimizer and step - (optimizer.rates[group].zero_since or step) >= _LONG_ENOUGH:
                is_all = all(rate.zero_since for rate in optimizer.rates)
                yield from self._zero_rate(optimizer, group, cause, 0) if is_all else ()
        if optimizer.updates >= _LONG_ENOUGH and not any(rate.is_rising for rate in optimizer.rates):
            yield from self._rounding(optimizer, True)

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        for (optimizer, group), cause in self._zero.items():
            yield from self._zero_rate(optimizer, group, cause, _WASTED_SHARE)
        for optimizer in self._rounded:
            yield from self._rounding(optimizer, event.finished or not any(rate.is_rising for rate in optimizer.rates))

    def _note_zero_rates(self, event: WeightsMeasured) -> None:
        optimizer, step = event.update.optimizer, self.journal.steps
        real = optimizer.ref()
        for group, (rate, (_, params)) in enumerate(zip(optimizer.rates, rates_of(real) if real else (), strict=False)):
            if (optimizer, group) in self._zero:
                self._zero[optimizer, group] = replace(self._zero[optimizer, group], until=step)
            elif rate.zero_since and step - rate.zero_since >= _FEWEST_PASSES and len(self._zero) < _MOST_SUSPECTS:
                weights = [weight for param in params if (weight := self.watch.accounts.get(param)) and weight.fills]
                if weights:
                    self._zero_from.setdefault(optimizer, event.update.update_count)
                    self._zero[optimizer, group] = ZeroRate(
                        **_facts(self.watch, optimizer, weights),
                        key=("zero rate", optimizer),
                        at=event.update.stack,
                        scheduler=optimizer.scheduler,
                        since=step,
                        until=step,
                        was_positive=False,
                    )

    def _zero_rate(self, optimizer: OptimizerRef, group: int, cause: ZeroRate, share: float) -> Found:
        rate = optimizer.rates[group]
        if rate.zero_since and cause.key not in self.watch.found:
            steps = cause.until - rate.zero_since + 1
            # A rate of 0 for one group, from the start, is a way to freeze it.
            journal = self.journal
            beside = {each.optimizer for each in journal.updates if each.update_count >= self._zero_from[optimizer]}
            others = [rate for known in {optimizer, *beside} for rate in known.rates]
            is_freezing = not rate.peak and any(other.peak for other in others)
            is_phase = bool(rate.peak) and not optimizer.scheduler and any(not other.zero_since for other in others)
            if steps >= _FEWEST_STEPS and steps >= share * cause.until:
                severity: Severity = "note" if is_freezing or is_phase else "warning"
                yield replace(
                    cause, since=rate.zero_since, step=rate.zero_since, was_positive=bool(rate.peak), severity=severity
                )

    def _note_rounding(self, event: WeightsMeasured) -> None:
        optimizer, accounts = event.update.optimizer, self.watch.accounts
        stuck = {
            weight: param
            for param in optimizer.parameters
            if (weight := accounts.get(param)) and (weight.stuck or 0) >= _STUCK_MODEL
        }
        if stuck and not optimizer.has_zero_rate:
            dtype = str(next(iter(stuck.values())).dtype).removeprefix("torch.")
            facts = _facts(self.watch, optimizer, ())
            # Other optimizers may keep what rounding takes, in master weights or a Kahan sum.
            is_plain = type(optimizer.ref()).__module__.startswith("torch.optim")
            cause = RoundedAway(
                **facts,
                severity="warning" if is_plain else "note",
                key=("rounding", optimizer),
                at=event.update.stack,
                dtype=dtype,
                stuck=1,
                updates=0,
            )
            self._rounded[optimizer] = cause, dict.fromkeys(stuck, "") | self.watch.names.of_weights(stuck)

    def _rounding(self, optimizer: OptimizerRef, is_final: bool) -> Found:
        cause, names = self._rounded.get(optimizer, (None, {}))
        held = [weight for weight in self.watch.ledger.weights if optimizer in weight.optimizers] if cause else []
        stuck = sorted(
            (weight for weight in names if (weight.stuck or 0) >= _STUCK_MODEL), key=lambda weight: -(weight.stuck or 0)
        )
        if cause is None or not stuck or cause.key in self.watch.found:
            return
        share = sum((weight.stuck or 0) * math.prod(weight.shape) for weight in held) / max(
            sum(math.prod(weight.shape) for weight in held), 1
        )
        stopped = [weight for weight in stuck if (weight.stuck or 0) >= _STUCK_WEIGHT]
        shown = stopped or stuck
        yield replace(
            cause,
            names=[names[weight] for weight in shown if names[weight]],
            stuck=min(weight.stuck or 0 for weight in shown),
            updates=optimizer.updates,
            severity=cause.severity if is_final and (stopped or share >= _STUCK_MODEL) else "note",
        )

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure is not Failure.UNSCALED_HALF:
            return
        # The newest first: a notebook keeps the optimizers of earlier cells.
        for optimizer in reversed(self.journal.optimizers.values()):
            halves = [
                self.watch.accounts.of(param)
                for param in optimizer.parameters
                if param.dtype is float16 and param.requires_grad
            ]
            if halves:
                yield HalfGradients(**_facts(self.watch, optimizer, halves), at=event.stack)
