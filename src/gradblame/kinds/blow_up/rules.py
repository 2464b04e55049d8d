"""blow-up: the loss is, or becomes, orders of magnitude too large, and doesn't come back."""

from __future__ import annotations

import math

from gradblame.kinds.blow_up.evidence.rises import Course, Rise, Rises, SizesMeasured, is_improving, level_of, start_of
from gradblame.kinds.blow_up.evidence.triggers import from_the_start, layer_inputs, trigger_of
from gradblame.kinds.blow_up.words.causes import (
    BlowUp,
    FirstPassOverflows,
    HighRate,
    LargeWeights,
    OddBatch,
    Outcome,
    Trigger,
)
from gradblame.kinds.non_finite.evidence.values import RunRuined
from gradblame.kinds.unset_memory.evidence import UnsetMemory
from gradblame.ledger.series import Series
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.trackers.guesses import Guesses
from gradblame.trackers.history import History, Loss, LossLeftRange

# Multiples of the untrained model's loss, or of the best constant prediction's.
_TOO_LARGE, _FAR_TOO_LARGE, _HUGE = 10.0, 50.0, 1000.0
# A loss above this share of the best constant prediction's has learned nothing.
_NOTHING_LEARNED = 0.9
# How many steps the damage must have lasted: when the run ends, and while it may still recover.
_STEPS_AT_THE_END, _STEPS_WHILE_RUNNING = 30, 300


class BlowUps(Tracker):
    needs = (History, Guesses, Rises, UnsetMemory)
    _is_reported = False

    @on(LossLeftRange)
    def _left_range(self, event: LossLeftRange) -> None:
        course = self.watch.get(Rises).courses.get(event.loss)
        if course and course.rise and event.value > _FAR_TOO_LARGE * start_of(event.loss.values):
            self.watch.get(Rises).remember_names(course.latest)

    @on(SizesMeasured)
    def _measured(self, event: SizesMeasured) -> Found:
        course = self.watch.get(Rises).courses[event.loss]
        if not self._is_reported and (self.watch.tracing or event.sizes.is_on_cpu):
            if start_of(event.loss.values) > _FAR_TOO_LARGE and from_the_start(course.first):
                self.watch.get(Rises).remember_names(course.first)
            yield from self._judge(event.loss, course, is_final=False)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for loss, course in self.watch.get(Rises).courses.items():
            # An earlier loop may have been a search for the best rate, which raises it until the loss blows up.
            if not self._is_reported and loss in self.watch.get(Rises).running():
                yield from self._judge(loss, course, event.finished)

    @on(RunRuined)
    def _ruined(self, event: RunRuined) -> Found:
        """A NaN or Inf is about to be reported. If the loss had grown towards it, this is reported instead."""
        if self.watch.get(UnsetMemory).is_in_a_loss:
            return
        if not self.journal.steps:
            yield from self._first_pass_overflows()
        self.watch.get(History).complete()
        for loss in self.watch.get(Rises).running():
            course, values = self.watch.get(Rises).courses[loss], loss.values
            last = [value for _, value in values.recent if math.isfinite(value)][-3:]
            rise = course.rise
            if rise and last and max(last) >= _HUGE * max(rise.before, start_of(values)) > 0:
                yield self._cause(loss, course, rise, "non-finite", None)
                return

    def _first_pass_overflows(self) -> Found:
        rises = self.watch.get(Rises)
        for loss, course in rises.courses.items():
            is_huge = any(size >= _HUGE**2 for size in layer_inputs(course.first).values())
            if is_huge and not self._is_reported and (trigger := from_the_start(course.first)):
                self._is_reported = True
                rises.remember_names(course.first)
                names = list(filter(None, [rises.name_of(_first_to_grow(course, None))]))
                yield FirstPassOverflows(step=1, severity="error", names=names, backward=loss.stack, trigger=trigger)

    def _judge(self, loss: Loss, course: Course, is_final: bool) -> Found:
        values, rise = loss.values, course.rise
        if not values.recent or values.bad_since or any(span.low[0] < 0 for span in values.spans):
            return
        now, last = level_of(values), values.recent[-1][0]
        if last - course.first.step < _STEPS_AT_THE_END or self.watch.get(UnsetMemory).is_in_a_loss:
            return
        since = rise.step if rise else course.first.step
        if not is_final and (last - since < _STEPS_WHILE_RUNNING or is_improving(values, since)):
            return
        guess = self.watch.get(Guesses).of(loss)
        best, start = guess.loss if guess else None, start_of(values)
        if _was_always_too_large(course, start, now, best):
            yield self._cause(loss, course, None, "large", best)
        elif rise and (outcome := self._outcome(loss, course, rise, best)):
            yield self._cause(loss, course, rise, outcome, best)

    def _outcome(self, loss: Loss, course: Course, rise: Rise, best: float | None) -> Outcome | None:
        values, latest = loss.values, course.latest
        last, usual = values.recent[-1][0], max(rise.before, start_of(values))
        # A loss that is still growing when the run ends needs no more time.
        is_growing = level_of(values, steps=5) >= _HUGE * usual
        now = level_of(values, steps=5) if is_growing else level_of(values)
        if latest.step <= rise.step or (last - rise.step < _STEPS_AT_THE_END and not is_growing):
            return None
        # If the model's own numbers are as they were, the loss has grown with a weight in it, or with a harder task.
        if not latest.grown(rise.calm, 5.0, "weight", "activation"):
            return None
        trigger = trigger_of(loss, course, rise.step, rise)
        is_batch = isinstance(trigger, OddBatch)
        # Odd targets may be among those that the constant prediction was fitted to.
        if best is not None and not (is_batch and best > _TOO_LARGE * usual):
            is_large = now >= _TOO_LARGE * max(best, usual)
            is_ruined = now >= _NOTHING_LEARNED * best and rise.before <= 0.7 * best
        elif self._is_same_task(course, rise):
            is_large = now >= _growth_needed(values, rise, trigger) * usual
            is_ruined = _is_sure(trigger) and now >= max(start_of(values) / 2, 5 * rise.before)
        else:
            return None
        if is_large:
            return "large"
        # A rate that leaves the loss at a constant prediction's after a small spike has killed layers: `dead-layer`.
        needed = _FAR_TOO_LARGE if is_batch or (best and now > 1.5 * best) else _TOO_LARGE * _HUGE
        span = values.over(rise.step, last)
        return "ruined" if is_ruined and span and span.high[0] >= needed * usual else None

    def _is_same_task(self, course: Course, rise: Rise) -> bool:
        """Not in a curriculum, and not where two players push each other's loss up and down."""
        is_larger = course.latest.node_count > 1.5 * rise.calm.node_count or course.latest.grown(rise.calm, 3.0, "data")
        return self.watch.get(Rises).has_one_player and not is_larger

    def _cause(self, loss: Loss, course: Course, rise: Rise | None, outcome: Outcome, best: float | None) -> BlowUp:
        self._is_reported = True
        rises, values = self.watch.get(Rises), loss.values
        rises.remember_names(course.latest)
        step = rise.step if rise else course.first.step
        trigger, span = trigger_of(loss, course, step, rise), values.over(step, values.recent[-1][0])
        name = rises.name_of(_first_to_grow(course, rise))
        return BlowUp(
            step=step,
            severity="error" if outcome == "non-finite" else "warning",
            names=[name] if name else [],
            focus=step,
            outcome=outcome,
            backward=loss.stack,
            trigger=trigger,
            before=rise.before if rise else None,
            peak=span.high if span else (start_of(values), step),
            now=(level_of(values), values.bad_since or values.recent[-1][0]),
            best=best if best and best <= _TOO_LARGE * start_of(values) else None,
        )


def _was_always_too_large(course: Course, start: float, now: float, best: float | None) -> bool:
    trigger = from_the_start(course.first)
    if best is not None:
        return trigger is not None and start >= _FAR_TOO_LARGE * best and now >= _TOO_LARGE * best
    # Errors in the hundreds may suit the targets. Log-probabilities of that size suit nothing.
    results = [(part, size) for part, size in course.latest.values.items() if part.role == "activation"]
    large = [part for part, size in results[-3:] if size >= 2 * _FAR_TOO_LARGE]
    is_known = any(isinstance(trigger, LargeWeights) or part.operation == "LogSoftmax" for part in large)
    return trigger is not None and is_known and now >= max(_FAR_TOO_LARGE, start / _TOO_LARGE)


def _is_sure(trigger: Trigger | None) -> bool:
    """Whether something was seen to change just before the loss did."""
    return isinstance(trigger, OddBatch) or (isinstance(trigger, HighRate) and trigger.earlier is not None)


def _growth_needed(values: Series, rise: Rise, trigger: Trigger | None) -> float:
    """With no constant prediction to compare with. The values that an agent learns can grow a lot, but slowly."""
    soon = values.over(rise.step, rise.step + _STEPS_AT_THE_END)
    if isinstance(trigger, OddBatch) or (soon and soon.high[0] >= _HUGE * max(rise.before, start_of(values))):
        return _FAR_TOO_LARGE
    return _HUGE if _is_sure(trigger) else _HUGE**3


def _first_to_grow(course: Course, rise: Rise | None) -> Weight | None:
    """The first layer whose inputs, weights or results are out of their range."""
    if rise is None:
        large = (part for part, size in course.first.values.items() if size >= _TOO_LARGE)
        return next((part.layer for part in large if part.layer), None)
    for sizes in filter(None, (rise.sizes, course.latest)):
        for part in sizes.grown(rise.calm, _TOO_LARGE, "data", "weight", "activation"):
            if part.layer is not None and sizes.values[part] > 1:
                return part.layer
    return None


RULES = [BlowUps]
