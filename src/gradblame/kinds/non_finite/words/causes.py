"""The causes of non-finite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.source.samples import Samples
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.tags import Allocation
from gradblame.wording.fate import Fate

MOST_SUSPECTS = 6

# Where it was made, if not in the forward pass, the backward pass or an update:
#   input     it was in an array that became a tensor, as in `torch.from_numpy(x)`
#   data      it was in a tensor with no graph when that was first used
#   unseen    the same, but an operation that was not traced may have made it
#   weight    it was in a weight when that was first used
#   constant  the program asked for it, as in `masked_fill(mask, -math.inf)`
#   compiled  it came out of a compiled function or a `torch.func` transform
Phase = Literal["forward", "backward", "update", "input", "data", "unseen", "weight", "constant", "compiled"]
# What was true of the operands.
Fact = Literal[
    "zero", "negative", "not positive", "one", "beyond one", "infinite", "masked row", "half", "single", "empty",
    "bad rate", "eps underflows", "not torch's",
]  # fmt: skip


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
    # If the birth was not seen: the operations that can have made it. If all are on one line, this is the first.
    suspects: tuple[Birth, ...] = ()
    # Where a value with no graph joined one, and the memory that held it then.
    entered: CallStack | None = None
    memory: int = 0
    # For a birth in an update: where the optimizer was made.
    optimizer: CallStack | None = None


@dataclass(frozen=True)
class NonFinite(Cause):
    birth: Birth | None
    born_in: int | None
    fate: Fate
    at: CallStack | None
    # The later step in which the birth was looked for, if the first bad loss was read too late for that.
    seen_in: int | None = None
    samples: Samples | None = None
