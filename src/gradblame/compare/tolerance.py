"""How far rounding alone can take two runs apart. docs/diff.md gives the reasons for these numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gradblame.compare.recording import Step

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
# How much more than the weights the next gradients may differ, once rounding has set the weights apart.
_SENSITIVITY = 20
# A unit at ReLU's kink passes all of its gradient or none. This allows for one that weighs more than most.
_KINK_WEIGHT = 4


@dataclass(frozen=True)
class Tolerance:
    precision: str
    relative: float
    floor: float
    # For activations and their gradients, which only place a difference and never decide that there is one.
    values: float


def rounding_of(*formats: str) -> float:
    return max(ROUNDING.get(each, ROUNDING["bfloat16"]) for each in formats)


def tolerance_for(old: Step, new: Step, drift: float) -> Tolerance:
    """`drift` is how far apart the earlier steps have left the weights, as a share of their norm."""
    precision = max(old.precision, new.precision, key=rounding_of)
    relative, floor = _SHARES.get(precision, _SHARES["bfloat16"])
    carried = _SENSITIVITY * drift
    kinks = _kinks(old, new, rounding_of(precision) + drift)
    return Tolerance(precision, relative + carried + kinks, floor + (carried + kinks) / 30, (relative + carried) / 2)


def _kinks(old: Step, new: Step, noise: float) -> float:
    """What it does to a gradient that inputs within `noise` of a kink fall on its other side."""
    kinked = [[value for value in step.values if value.margin is not None] for step in (old, new)]
    if [value.summary for value in kinked[0]] == [value.summary for value in kinked[1]]:
        return 0.0
    at_risk = [value for values in kinked for value in values if (value.margin or 0) < 2 * noise]
    share = max((max(1 / value.summary.count, noise / 8) for value in at_risk), default=0.0)
    return _KINK_WEIGHT * math.sqrt(share)
