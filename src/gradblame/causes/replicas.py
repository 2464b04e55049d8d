"""Weights that ranks should share, and that drift apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gradblame.causes.base import Cause
from gradblame.report.replicas import SavedLine


class Drift(Enum):
    # Of weights that DistributedDataParallel should average.
    BYPASSED = auto()
    NO_SYNC = auto()
    REWORKED_GRADIENTS = auto()
    # Of weights that it knows nothing of.
    ADDED_LATE = auto()
    OUTSIDE = auto()
    NEVER_AVERAGED = auto()
    # Of an average that is written by hand.
    LEFT_OUT = auto()
    AVERAGED_COPY = auto()
    AVERAGED_LATE = auto()
    AVERAGE_FAILED = auto()
    STARTED_APART = auto()
    # Of any weights.
    REWRITTEN = auto()
    UPDATED_APART = auto()


@dataclass(frozen=True, kw_only=True)
class SplitReplicas(Cause):
    drift: Drift
    weights: Sequence[str]
    # How many there are, named or not.
    count: int
    # The ranks that were seen to differ. With only one rank's record, that rank: the drift is then inferred.
    ranks: Sequence[int]
    # The last steps at which they were seen equal, and seen at all.
    equal_at: int | None
    last_step: int
    culprit: SavedLine | None
    wrapper: str | None = None
    wrapped: SavedLine | None = None
    forward: SavedLine | None = None
    update: SavedLine | None = None
    # The collective, as torch.distributed names it.
    operation: str = ""
    # They differed from the start, or have an optimizer of their own, as a head for each rank would.
    may_be_own: bool = False
