"""What finite differences show: a backward that is no derivative, or a cut that changes the gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gradblame.compat.cuts import CutKind
from gradblame.report.cause import Cause
from gradblame.report.check import Axis
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode

# Why a gradient is taken to differ from the derivative on purpose.
Purpose = Literal[
    "identity", "flat", "steps", "feedback", "filter", "rescaling", "straight-through", "constraint", "library"
]


@dataclass(frozen=True)
class Mismatch:
    """How a Function's backward differs from the derivative of one of its outputs."""

    output: int
    # The first argument whose gradient is wrong, and whether it is the only one.
    argument: int
    is_alone: bool
    # The error, relative to the true slope.
    error: float
    purpose: Purpose | None = None
    # `constant`: it gives a gradient though none comes in. `missing`: it gives none.
    # `nested`: it can give none, as the tensor is inside another argument.
    flaw: Literal["constant", "missing", "nested", "nonlinear"] | None = None


@dataclass(frozen=True, kw_only=True)
class Measured(Cause):
    stack: CallStack
    blamed: Site | SourceNode | None
    operation: str
    purpose: Purpose | None = None
    # The modules whose gradient it changes, where a whole model was checked.
    affected: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class WrongDerivative(Measured):
    """A custom Function's backward, or a tensor's hook, gives a gradient that is not the derivative."""

    is_hook: bool = False
    formula: Site | SourceNode | None = None
    # The name of the argument that the mismatch concerns.
    argument: str | None = None
    mismatch: Mismatch | None = None
    # No backward pass has used the wrong gradient yet.
    is_latent: bool = False


@dataclass(frozen=True, kw_only=True)
class ProvenCut(Measured):
    # None for a write that autograd doesn't see.
    cut: CutKind | None


@dataclass(frozen=True, kw_only=True)
class UnexplainedDifference(Cause):
    """The gradient is wrong, and no line explains it. `names` holds the modules that it affects."""


@dataclass(frozen=True, kw_only=True)
class SampleLeak(Cause):
    axis: Axis
    # The inputs whose change showed it.
    inputs: Sequence[str]
    # The first operation that mixes them, and the module that it is in.
    stack: CallStack | None = None
    operation: str | None = None
    module: str | None = None
