"""Tells what ruined a run: an odd batch, the scale of the data, the first weights, or the learning rate."""

from __future__ import annotations

import math

from gradblame.compat.operations import PRODUCTS
from gradblame.kinds.blow_up.evidence.rises import SUDDEN, Course, Rise, odd_part
from gradblame.kinds.blow_up.evidence.sizes import SavedValue, Sizes
from gradblame.kinds.blow_up.words.causes import Growth, HighRate, LargeData, LargeWeights, OddBatch, Trigger
from gradblame.trackers.history import Loss

# Root mean squares. Standardised data has 1, and the usual initialisers give a layer a gain of about 1.
_LARGE_INPUTS, _LARGE_TARGETS, _LARGE_ACTIVATIONS, _LARGE_GAIN = 20.0, 100.0, 100.0, 4.0
# Trouble that begins this soon was there from the start.
_FIRST_STEPS = 20
_RISEN, _USUAL_GAIN = 2.0, 1.2


def trigger_of(loss: Loss, course: Course, step: int, rise: Rise | None) -> Trigger | None:
    """For trouble that began at `step`. On a device it is None for a sudden rise, whose batch was not seen."""
    if rise is not None and rise.sizes is not None and (part := odd_part(rise)):
        factor = rise.sizes.values[part] / rise.calm.values[part]
        stack, rows = course.stacks.get(part) or rise.sizes.stacks[part], rise.sizes.rows.get(part)
        indices, count = (rows.rows, rows.count) if rows else ((), 0)
        return OddBatch(stack, _what(part), factor, indices, count, rise.samples)
    rate, found = _rate(loss, step) or _update_by_hand(course), from_the_start(course.first)
    is_early = step - course.first.step < _FIRST_STEPS
    if found and (is_early or (isinstance(found, LargeData) and not (rate and rate.earlier))):
        return found
    was_missed = rise is not None and rise.sizes is None and rise.value > SUDDEN * rise.previous
    if was_missed and not is_early and not (rate and rate.earlier):
        return None
    return rate


def from_the_start(first: Sizes) -> LargeData | LargeWeights | Growth | None:
    data = {part: size for part, size in first.values.items() if part.role == "data" and math.isfinite(size)}
    for part, size in data.items():
        if part.layer is not None and size >= _LARGE_INPUTS:
            return LargeData(first.stacks[part], "inputs", size)
    gains = {part: size * _fan_in(part) ** 0.5 for part, size in first.values.items() if _is_matrix(part)}
    grown = {part: size for part, size in layer_inputs(first).items() if size >= _LARGE_ACTIVATIONS}
    if grown and max(gains.values(), default=0) < _USUAL_GAIN and max(grown.values()) >= _LARGE_ACTIVATIONS**2:
        part = next(iter(grown))
        return Growth(first.stacks[part], grown[part], max(grown.values()))
    # Many layers may each add a little.
    if gains and (max(gains.values()) >= _LARGE_GAIN or grown):
        return _large_weights(first, max(gains, key=gains.__getitem__))
    for part, size in data.items():
        if part.slot == "target" and size >= _LARGE_TARGETS:
            return LargeData(first.stacks[part], "targets", size)
    return None


def layer_inputs(sizes: Sizes) -> dict[SavedValue, float]:
    """What earlier layers hand to later ones. Other activations may be large on purpose, as masked scores are."""
    finite = ((part, size) for part, size in sizes.values.items() if math.isfinite(size))
    return {part: size for part, size in finite if part.role == "activation" and part.operation in PRODUCTS}


def _large_weights(first: Sizes, part: SavedValue) -> LargeWeights:
    size, written = first.values[part], part.layer and part.layer.written
    made = written.stack if written and not written.passes else part.layer and part.layer.made
    return LargeWeights(made or first.stacks[part], size, min(_fan_in(part) ** -0.5, size / _LARGE_GAIN))


def _what(part: SavedValue) -> str:
    if part.role != "data":
        return "errors"
    return "targets" if part.slot == "target" else "inputs" if part.layer else "values"


def _is_matrix(part: SavedValue) -> bool:
    is_layer = part.operation in PRODUCTS or part.operation == "Embedding"
    return part.role == "weight" and is_layer and part.layer is not None and len(part.layer.shape) > 1


def _fan_in(part: SavedValue) -> int:
    return math.prod(part.layer.shape[1:]) if part.layer and part.operation != "Embedding" else 1


def _update_by_hand(course: Course) -> HighRate | None:
    writes = (part.layer.written or part.layer.shifted for part in course.first.stacks if part.layer)
    write = next((each for each in writes if each and each.passes), None)
    return HighRate(None, None, write.stack, None, None, False) if write else None


def _rate(loss: Loss, step: int) -> HighRate | None:
    updater = loss.updater
    rates = updater.rate.over(0, step - 1) if updater else None
    recent = updater.rate.over(step - 10, step - 1) if updater else None
    if updater is None or rates is None or recent is None:
        return None
    rate, optimizer = recent.high[0], updater.optimizer
    # The rate under which the loss was at its lowest.
    losses = loss.values.over(0, step - 1)
    earlier = updater.rate.at(losses.low[1] - 1) if losses else None
    earlier = earlier if earlier and rate >= _RISEN * earlier else rates.low[0]
    has_risen = rate >= _RISEN * earlier and rate > 0
    is_new = optimizer.updates <= (loss.values.recent[-1][0] - step) + _FIRST_STEPS and step > _FIRST_STEPS
    return HighRate(optimizer.made, optimizer.scheduler, updater.stack, rate, earlier if has_risen else None, is_new)
