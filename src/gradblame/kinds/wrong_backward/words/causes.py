"""A recomputation that is not the forward pass again, and a backward that autograd refuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode

# `redrawn`: PyTorch's random state was not restored. `own stream`: it draws from one that no checkpoint restores.
# `other weights`: it runs other layers. `written`: one of its tensors was changed in place. `state`: none of these.
Reason = Literal["redrawn", "own stream", "other weights", "written", "state"]


@dataclass(frozen=True, kw_only=True)
class RecomputationDiffers(Cause):
    # The name of the Function that recomputes; None for PyTorch's own checkpoints.
    function: str | None
    # Where the block was run, and where it was run again.
    stack: CallStack | None
    again: CallStack
    reason: Reason
    # The first operation that drew random numbers, or else the first whose saved tensor differs.
    parting: CallStack | None = None
    operation: str | None = None
    # As a share of the forward's values.
    error: float | None = None
    # The layers of the forward, and those that ran in their place.
    layers: Sequence[str] = ()
    other_layers: Sequence[str] = ()
    # Weights that the forward used, and that got no gradient.
    starved: Sequence[str] = ()
    # If PyTorch raised: what the two runs saved at the parting, where it is known.
    raised: bool = False
    saved: tuple[str, str] | None = None
    # Whether that tensor is twice as long the second time, as when the block appends to a cache of keys.
    has_grown: bool = False
    # The `torch.cat` that appends.
    joined: CallStack | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointWithoutGraph(Cause):
    stack: CallStack | None


@dataclass(frozen=True, kw_only=True)
class MalformedBackward(Cause):
    """A Function's backward takes or returns the wrong things."""

    fault: Literal["count", "shape", "not a tensor", "signature", "missing"]
    function: str
    applied: CallStack | None
    formula: Site | SourceNode | None
    # The forward's arguments, and which of them the error is about.
    arguments: Sequence[str]
    argument: int | None = None
    # As PyTorch gives them: numbers of gradients, or shapes.
    expected: str = ""
    got: str = ""
