"""The causes of non-finite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.tags import Allocation
from gradblame.wording.fate import Fate

# "input", "data" and "weight" were non-finite when wrapped or first seen; "unseen" is data that an untraced operation
# may have made; "constant" was asked for, as masks are; "compiled" came out of a compiled or transformed call.
Phase = Literal["forward", "backward", "update", "input", "data", "unseen", "weight", "constant", "compiled"]
# What was so of the operands.
Fact = Literal[
    "zero", "negative", "not positive", "one", "beyond one", "infinite", "masked row", "half", "single", "empty"
]


@dataclass(frozen=True, slots=True)
class Extent:
    """Where in a tensor the NaNs or Infs are. It holds none of the tensor's values."""

    shape: tuple[int, ...]
    # The first few indices along the first dimension, and how many there are.
    rows: tuple[int, ...]
    row_count: int


@dataclass(frozen=True, slots=True, eq=False)
class Birth:
    """Where a NaN or Inf came from."""

    operation: str
    stack: CallStack | None
    update_count: int
    is_nan: bool
    phase: Phase
    facts: frozenset[Fact] = frozenset()
    # It was masked out of the loss, and came back in backward.
    discarded: bool = False
    # Where it came back, or where an Inf became a NaN.
    turned: CallStack | None = None
    # Where an operand of a backward formula stopped being finite.
    source: CallStack | None = None
    allocation: Allocation | None = None
    extent: Extent | None = None
    operand_shapes: tuple[tuple[int, ...], ...] = ()
    # Where the birth itself was not seen, those that are possible. If they lie on one line, this is the first of them.
    suspects: tuple[Birth, ...] = ()
    # Where a value with no graph joined one, and the memory that held it then.
    entered: CallStack | None = None
    memory: int = 0


@dataclass(frozen=True)
class NonFinite(Cause):
    birth: Birth | None
    born_in: int | None
    fate: Fate
    at: CallStack | None
    # The later step in which the birth was looked for, if the first bad loss was read too late for that.
    seen_in: int | None = None
