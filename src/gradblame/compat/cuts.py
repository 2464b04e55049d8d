"""The ways in which a value leaves the graph. Imports no torch."""

from __future__ import annotations

from enum import Enum, auto

from gradblame.compat.operations import ESCAPES, WRAPS


class CutKind(Enum):
    DETACH = auto()
    DATA = auto()
    ESCAPE = auto()  # to Python or NumPy
    WRAP = auto()  # into a new tensor
    NO_GRAD = auto()
    SAMPLE = auto()
    DISCRETE = auto()  # the operation has no derivative, as `argmax` and `histc`
    FLAT = auto()  # it has a graph, along which only zeros flow back
    FROZEN = auto()
    GRADIENT = auto()  # `autograd.grad` without `create_graph`
    COLLECTIVE = auto()


_BY_NAME = {
    "detach": CutKind.DETACH,
    "detach_": CutKind.DETACH,
    "data": CutKind.DATA,
    "grad": CutKind.GRADIENT,
    "checkpoint": CutKind.NO_GRAD,
    "Parameter": CutKind.WRAP,
    "Variable": CutKind.WRAP,
    # They take tensors as their ends, and read them as plain numbers.
    "linspace": CutKind.WRAP,
    "logspace": CutKind.WRAP,
}


def kind_of_cut(operation: str, recording: bool) -> CutKind:
    """For an operation whose result `graph.cuts.is_cut`. `recording`: whether grad mode was on."""
    if operation in _BY_NAME:
        return _BY_NAME[operation]
    if operation in ESCAPES or operation in WRAPS:
        return CutKind.ESCAPE if operation in ESCAPES else CutKind.WRAP
    return CutKind.DISCRETE if recording else CutKind.NO_GRAD
