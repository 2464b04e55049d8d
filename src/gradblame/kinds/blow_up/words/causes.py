"""The cause of blow-up, and what can set one off."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.source.samples import Samples
from gradblame.source.sites import CallStack

# The loss stays too large, or is no better than an untrained model's, or has overflowed.
Outcome = Literal["large", "ruined", "non-finite"]


@dataclass(frozen=True)
class OddBatch:
    stack: CallStack | None
    # A plural noun, such as "inputs".
    what: str
    factor: float
    # The first few rows that stand out, and how many do. None do if the whole batch is large.
    rows: tuple[int, ...]
    row_count: int
    samples: Samples | None


@dataclass(frozen=True)
class LargeData:
    stack: CallStack | None
    what: str
    size: float


@dataclass(frozen=True)
class LargeWeights:
    stack: CallStack | None
    size: float
    usual: float


@dataclass(frozen=True)
class Growth:
    """Weights of the usual size, and yet the values grow from layer to layer."""

    # The first layer to get large values, their size, and the largest that a later layer gets.
    stack: CallStack | None
    size: float
    peak: float


@dataclass(frozen=True)
class HighRate:
    optimizer: CallStack | None
    scheduler: CallStack | None
    update: CallStack
    # None for an update that is written by hand.
    rate: float | None
    # An earlier rate, if it has risen since, and whether that was another optimizer's.
    earlier: float | None
    is_new_optimizer: bool


Trigger = OddBatch | LargeData | LargeWeights | Growth | HighRate


@dataclass(frozen=True, kw_only=True)
class BlowUp(Cause):
    kind: Kind = "blow-up"
    outcome: Outcome
    backward: CallStack
    trigger: Trigger | None
    # The loss before it rose. None if it was too large from the start.
    before: float | None
    # Each is a loss and its step.
    peak: tuple[float, int]
    now: tuple[float, int]
    # The loss of the best constant prediction.
    best: float | None


@dataclass(frozen=True, kw_only=True)
class FirstPassOverflows(Cause):
    kind: Kind = "blow-up"
    backward: CallStack
    trigger: Trigger
