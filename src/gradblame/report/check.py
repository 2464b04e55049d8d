"""What `check_gradients` measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gradblame.report.model import Finding

# `meant`: agrees, except for a surrogate gradient or a silenced cut, which are intended.
# `unused`: autograd gives no gradient, and the loss doesn't depend on it either.
Outcome = Literal["agrees", "meant", "unused", "frozen", "undecided", "differs"]
Axis = Literal["batch", "causal"]
AxisOutcome = Literal["independent", "undecided", "leaks"]


@dataclass(frozen=True)
class Row:
    """The parameters that one module owns, or one input."""

    name: str
    outcome: Outcome
    size: int
    # Where they differ: the loss's slope along one random direction, by each method.
    autograd: float | None = None
    numeric: float | None = None
    # The lines that account for the difference, or why there is no decision.
    remark: str = ""


@dataclass(frozen=True)
class AxisRow:
    """Whether an output depends on another sample, or on a later position."""

    axis: Axis
    dim: int
    outcome: AxisOutcome
    # The inputs that were changed.
    inputs: list[str]
    remark: str = ""


@dataclass(frozen=True)
class Check:
    model: str
    rows: list[Row]
    findings: list[Finding] = field(default_factory=list)
    axes: list[AxisRow] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        agrees = not any(row.outcome in ("differs", "undecided") for row in self.rows)
        return agrees and all(row.outcome == "independent" for row in self.axes)
