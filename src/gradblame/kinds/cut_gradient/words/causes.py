"""The causes of cut-gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from gradblame.kinds.non_finite.words.causes import Birth
from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.source.sites import CallStack, Site
from gradblame.trackers.origins.cuts import Cut

Sign = Literal[
    "fresh leaf", "constant term", "idle term", "sample", "math", "actor", "gather", "reduce", "sum", "overwritten"
]


def shared_frames(one: CallStack, other: CallStack) -> tuple[Site, ...]:
    """The innermost calls that both stacks make, outermost first."""
    pairs = zip(reversed(one.frames), reversed(other.frames), strict=False)
    return tuple(pair[0] for pair in takewhile(lambda pair: pair[0] is pair[1], pairs))[::-1]


@dataclass(frozen=True, kw_only=True)
class CutCause(Cause):
    kind: Kind = "cut-gradient"
    # The pass, update or other call at which the fault shows.
    at: CallStack | None
    cut: Cut | None = None
    cut_step: int | None = None
    # Where the cut value went into a graph again.
    joined: CallStack | None = None
    # Another call that reaches the same line, and needs its cut.
    other_caller: CallStack | None = None
    # Other cuts are as likely to be the accident.
    is_guess: bool = False
    # The names of the weights that get no gradient.
    weights: Sequence[str] = ()


@dataclass(frozen=True)
class NoGraph(CutCause):
    """The loss does not require grad. If no cut was seen and all weights are frozen, `weights` names them."""

    # Where the loss was made as a constant, if no cut was seen.
    constant: CallStack | None = None
    # A NaN or Inf of this step, for which that constant may stand in.
    birth: Birth | None = None
    # The cut may be in a call that could not be watched.
    is_unseen: bool = False


@dataclass(frozen=True)
class UnreachedInput(CutCause):
    """The output of `autograd.grad` does not lead to one of its inputs."""

    why: Literal["cut", "frozen", "no grad", "beside", "too late", "new leaf", "unused"]
    # The line to blame. None if that is unknown.
    line: CallStack | None
    input_requires_grad: bool


@dataclass(frozen=True)
class UnfinishedReduction(CutCause):
    """DDP raised, because some weights got no gradient in the last pass."""

    last_pass: CallStack | None
    # Where the first of those weights was made, if it is sure that the loss did not use them.
    made: CallStack | None = None


@dataclass(frozen=True)
class LostPath(CutCause):
    """A cut value is used in a way that makes sense only if a gradient was expected."""

    sign: Sign
    # The names of the weights that still get a gradient by another path.
    partly: Sequence[str] = ()


@dataclass(frozen=True)
class DroppedResult(CutCause):
    """The result of a custom Function is never used, so its backward never runs."""

    function: str
    applied: CallStack


@dataclass(frozen=True)
class Starved(CutCause):
    """An optimizer's weights never got a gradient."""

    run_finished: bool = True
    # GradScaler refused the update.
    refused: bool = False
    optimizer: CallStack | None = None
    # Where one of them goes into a graph all the same, and its name.
    used: CallStack | None = None
    used_name: str | None = None


@dataclass(frozen=True)
class Replaced(CutCause):
    """The optimizer holds the old weights, and the model uses the new ones, which `weights` names."""

    optimizer: CallStack | None
    # The line that replaced them. None if that is unknown, or if the model was built before the optimizer.
    replaced: Site | None


@dataclass(frozen=True)
class ZeroGradient(CutCause):
    """Weights got a gradient, and it was all zeros at every update."""

    # The operation that receives a gradient and returns zeros.
    operation: str
    line: CallStack | None
    why: Literal["cancelled", "deadlock", "one element", "saturated", "other"]
    # Later updates were not looked at.
    so_far: bool = False


@dataclass(frozen=True)
class NothingToScale(CutCause):
    """GradScaler found no gradient in the optimizer, and no cut is the reason."""

    why: Literal["cleared", "no pass", "frozen"]
    line: CallStack | None


@dataclass(frozen=True)
class Refused(CutCause):
    """A call needs a leaf, or a tensor with no graph, or one that can have a gradient."""

    need: Literal["optimizer", "copy", "pickle", "flag", "parameter", "float", "numpy", "derivative"]
    # What computed the tensor, and where.
    operation: str | None = None
    made: CallStack | None = None
    # Whether a backward pass has gone through it already.
    had_pass: bool = False
