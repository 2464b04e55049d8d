"""Faults in the values themselves: non-finite, unset-memory and hidden-write."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gradblame.causes.base import Cause
from gradblame.source.flow import Key
from gradblame.source.sites import CallStack

if TYPE_CHECKING:
    from gradblame.record.origins import Allocation

# "input", "data" and "weight" were non-finite when wrapped or first seen; "unseen" is data that an untraced operation
# may have made; "constant" was asked for, as masks are; "compiled" came out of a compiled or transformed call.
Phase = Literal["forward", "backward", "update", "input", "data", "unseen", "weight", "constant", "compiled"]
# What was so of the operands.
Fact = Literal[
    "zero", "negative", "not positive", "one", "beyond one", "infinite", "masked row", "half", "single", "empty"
]
# What became of the value: it reached one of these, or PyTorch raised. "harmless" and "passing" are losses that
# sent no gradient, and that were read too late to tell but left the weights finite.
Fate = Literal["loss", "harmless", "passing", "gradients", "every pass", "update", "weights", "anomaly", "refused"]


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


@dataclass(frozen=True)
class UnsetRead(Cause):
    allocation: Allocation
    made_in: int | None
    at: CallStack | None
    # If the garbage was non-finite.
    fate: Fate | None = None
    # How the user's code can reach the tensors that this call into a library left unset, this one first.
    outside_names: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class HiddenWrite(Cause):
    how: Literal["data", "numpy", "optimizer"]
    # None if NumPy made it, and its line was not found.
    write: CallStack | None
    written_in: int | None
    shared_at: CallStack | None
    saved_by: str
    saved_at: CallStack | None
    saved_in: int | None
    backward: CallStack
    # A hook or a Function's backward made the write.
    in_pass: bool
    is_leaf: bool
    is_attribute: bool
    holder_keys: Collection[Key]


@dataclass(frozen=True)
class WriteInCheckpoint(Cause):
    write: CallStack
    backward: CallStack
