"""The causes of stale-graph, early-step and inplace-write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gradblame.causes.base import Cause
from gradblame.report.remedies import Remedy
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode

# How an old graph shows: PyTorch found it freed, or its saved tensors changed, or noticed nothing.
Symptom = Literal["freed", "outdated", "silent"]


class Spot(NamedTuple):
    where: CallStack | SourceNode | None = None
    step: int | None = None
    # False where the line may only have been handed the tensor by a caller that is not on record.
    certain: bool = True


@dataclass(frozen=True, kw_only=True)
class Crash(Cause):
    failed: CallStack
    # Best first.
    remedies: Sequence[Remedy] = ()


@dataclass(frozen=True, kw_only=True)
class OldGraph(Crash):
    """A loss reaches a graph that an earlier pass used. The subclasses say how, where the record shows it."""

    symptom: Symptom
    made: Spot = Spot()
    passed: Spot = Spot()
    # The first change to the weights behind the old tensor since that pass.
    changed: CallStack | None = None
    changed_in: int | None = None
    used: Spot = Spot()
    was_retained: bool = False
    # Whether a library's module made the tensor and keeps it.
    in_library: bool = False


@dataclass(frozen=True, kw_only=True)
class NestedPass(OldGraph):
    inner: CallStack
    # Whether the user's own code starts the inner pass; if not, the user's call that led to it.
    is_users: bool
    host: SourceNode | None


@dataclass(frozen=True, kw_only=True)
class SecondBackward(OldGraph):
    cell_ran_twice: bool


class Misspelt(OldGraph):
    """The new value went to a name that nothing reads."""


@dataclass(frozen=True, kw_only=True)
class CarriedState(OldGraph):
    carriers: Sequence[str]
    other_uses: Sequence[SourceNode] = ()
    # The state's name in each module that holds some.
    in_modules: Sequence[str] = ()
    has_reset_method: bool = False


@dataclass(frozen=True, kw_only=True)
class Collected(OldGraph):
    """Old tensors stay in a replay buffer or a list of outputs."""

    store: str


class KeptForLater(OldGraph):
    """After its pass, something that a later loss needs is computed from the tensor."""


@dataclass(frozen=True, kw_only=True)
class Cached(OldGraph):
    store: str


@dataclass(frozen=True, kw_only=True)
class Reused(OldGraph):
    """A value is computed once, and goes into several losses."""

    # Whether `autograd.grad` may need the value to require grad.
    is_differentiated: bool = False
    trains_later_layers: bool = False


@dataclass(frozen=True, kw_only=True)
class Intruder(OldGraph):
    """Another optimizer's loss ran on through the tensor."""

    entry: Spot
    update: CallStack
    # Whether the gradients that it left behind the tensor were cleared unused.
    discarded: bool


@dataclass(frozen=True, kw_only=True)
class SharedForward(OldGraph):
    first: CallStack
    is_same_loss: bool
    # Whether the second loss had been computed before the first pass.
    existed: bool
    both_fill_grad: bool


@dataclass(frozen=True, kw_only=True)
class Overwritten(Crash):
    """A saved tensor was changed: by an update for early-step, by any other write for inplace-write."""

    # As PyTorch's error has it.
    description: str
    saver: str = ""
    saved: Spot = Spot()
    is_output: bool = False
    write: CallStack | None = None
    written_in: int | None = None
    # Whether the write was matched by size and version alone.
    is_inferred: bool = False
    # The layers whose setting makes such a write, and that setting.
    layers: Sequence[str] = ()
    setting: str = ""


@dataclass(frozen=True, kw_only=True)
class CompiledWrite(Crash):
    description: str | None


@dataclass(frozen=True, kw_only=True)
class RefusedWrite(Crash):
    target: Literal["leaf", "leaf view", "view", "inference"]
    # The operation that returned the view.
    maker: str | None


@dataclass(frozen=True, kw_only=True)
class StaleView(Crash):
    """A view is used after its base was written, and autograd can't follow."""

    view: str | None
    maker: str | None
    write: Spot
    update: Spot


@dataclass(frozen=True, kw_only=True)
class ReadyTwice(Crash):
    """Two passes reach a DDP parameter. One that is nested in backward is given by the call that hosts it."""

    passes: Sequence[Spot]
    nested: tuple[bool, bool]
    culprit: int | None
