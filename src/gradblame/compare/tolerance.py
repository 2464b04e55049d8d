"""How far rounding alone can take two runs apart. docs/diff.md gives the reasons for these numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gradblame.compare.recording import COMPILED, Step
from gradblame.compare.runs import RecordedRun
from gradblame.graph.search import breadth_first

# The gap between 1 and the next number.
ROUNDING = {
    "float64": 2.0**-52,
    "float32": 2.0**-23,
    "tensorfloat32": 2.0**-10,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
}
# For one weight's gradient: a share of its own norm, and a share of the norm of all gradients together.
_SHARES = {
    "float64": (1e-9, 1e-12),
    "float32": (1e-4, 3e-6),
    "tensorfloat32": (1e-2, 1e-3),
    "float16": (1e-2, 1e-3),
    "bfloat16": (4e-2, 5e-3),
}
# Once rounding has made the weights differ, the next gradients may differ this many times as much.
_SENSITIVITY = 20
# A unit at ReLU's kink passes all of its gradient or none. This allows for one with a larger gradient than most.
_KINK_WEIGHT = 4
# The effects of several such layers add up as noise does. A loop's many calls each carry only a part of the gradient.
_MOST_KINKED_LAYERS = 6
# Fewer numbers than this may agree bit for bit by chance.
_FEW = 16


@dataclass(frozen=True)
class Tolerance:
    precision: str
    relative: float
    floor: float
    # For activations and their gradients, which only place a difference and never decide that there is one.
    values: float
    # What is allowed in addition for kinks, and the weights of each run that no kink can affect.
    kinks: float = 0.0
    unaffected: tuple[frozenset[int], frozenset[int]] = frozenset(), frozenset()

    def for_weights(self, old: Iterable[int], new: Iterable[int]) -> float:
        is_unaffected = self.unaffected[0].issuperset(old) or self.unaffected[1].issuperset(new)
        return self.relative + (0.0 if is_unaffected else self.kinks)


def rounding_of(*formats: str) -> float:
    return max(ROUNDING.get(each, ROUNDING["bfloat16"]) for each in formats)


def coarsest(formats: Iterable[str]) -> str:
    return max(sorted(ROUNDING.keys() & formats), key=ROUNDING.__getitem__, default="float32")


def precision_of(run: RecordedRun, step: int) -> str:
    """The coarsest format that the step is known to have used."""
    recorded = run.step(step)
    if recorded.gradient_precision is None and recorded.precision in ("float16", "bfloat16"):
        return coarsest([*(each.dtype for each in recorded.values), *(each.dtype for each in run.weights if each.used)])
    return recorded.precision


def doubtful_precision(run: RecordedRun, step: int, difference: float) -> str | None:
    """A 16-bit format that the first release guessed, if it would explain the difference and can't be ruled out."""
    process, recorded = run.process, run.step(step)
    if recorded.precision == precision_of(run, step) or difference > _SHARES[recorded.precision][0]:
        return None
    is_traced = recorded.values and all(each.operation != COMPILED for each in recorded.values)
    # Ranks may compress their gradients, and a GPU may use TF32.
    return None if is_traced and process.world_size == 1 and "+cu" not in process.torch else recorded.precision


def _deciding_precision(old: RecordedRun, new: RecordedRun, step: int) -> str:
    """A frozen bfloat16 teacher that gives both runs the same numbers adds no rounding between them."""
    overall = max(precision_of(old, step), precision_of(new, step), key=rounding_of)
    steps = [run.step(step) for run in (old, new)]
    if not all(each.values and each.gradient_precision for each in steps):
        return overall
    finer = coarsest(each.gradient_precision or overall for each in steps)

    def coarser_values(recorded: Step) -> set[tuple[int, str]]:
        values = [each for each in recorded.values if each.origin != "escaped"]
        coarser = [each.summary for each in values if ROUNDING.get(each.dtype, 0) > ROUNDING[finer]]
        # The last digits of a sum depend on how the batch was divided.
        return {(each.count, f"{each.moments[2]:.11e}") for each in coarser}

    return finer if coarser_values(steps[0]) == coarser_values(steps[1]) else overall


def tolerance_for(old_run: RecordedRun, new_run: RecordedRun, step: int, drift: float) -> Tolerance:
    """`drift` is how far apart the earlier updates have left the weights, as a share of their norm."""
    old, new = (run.step(step) for run in (old_run, new_run))
    precision = _deciding_precision(old_run, new_run, step)
    relative, floor = _SHARES.get(precision, _SHARES["bfloat16"])
    carried, noise = _SENSITIVITY * drift, rounding_of(precision) + drift
    values = (relative + carried) / 2
    if precision_of(old_run, step) == precision_of(new_run, step) and _round_alike(old, new):
        share = 1 / 3 if rounding_of(precision) > ROUNDING["float32"] else 1
        return Tolerance(precision, share * relative + carried, share * floor + carried / 30, share * values)
    at_risk = [
        [each for each, value in enumerate(side.values) if value.margin is not None and value.margin < 2 * noise]
        for side in (old, new)
    ]
    counts = [
        side.values[each].summary.count for side, found in zip((old, new), at_risk, strict=True) for each in found
    ]
    layers = min(max(map(len, at_risk)), _MOST_KINKED_LAYERS)
    kinks = _KINK_WEIGHT * math.sqrt(layers * max(1 / min(counts), noise / 8)) if counts else 0.0
    unaffected = _unaffected(old, at_risk[0]), _unaffected(new, at_risk[1])
    return Tolerance(precision, relative + carried, floor + carried / 30, values, kinks, unaffected)


def _round_alike(old: Step, new: Step) -> bool:
    """Whether the forward passes agree bit for bit, so that only the backward passes can round differently."""
    last = [
        next((each.summary for each in reversed(step.values) if each.weights and each.inputs), None)
        for step in (old, new)
    ]
    if not last[0] or not last[1] or last[0].count < _FEW:
        return False
    return math.isclose(last[0].moments[2], last[1].moments[2], rel_tol=1e-13) and last[0].moments[2] > 0


def _unaffected(step: Step, kinks: list[int]) -> frozenset[int]:
    """The weights that are used only after the kinks. There are none where a gradient is part of the loss."""
    if not kinks or any(value.operation == "grad" for value in step.values):
        return frozenset()
    before = breadth_first(kinks, lambda each: step.values[each].inputs)
    affected = {weight for each in before for weight in step.values[each].weights}
    return frozenset(weight for value in step.values for weight in value.weights) - affected
