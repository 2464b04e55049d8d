"""What `gradblame check` measured. The attributes of these classes are keys of the JSON report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

# `idle`: it gave no gradient in the checked steps, but could. `constant`: it can't, whatever the weights.
TermState = Literal["trains", "idle", "constant"]
# `intended`: a surrogate gradient, or a hook that changes the gradient.
BackwardOutcome = Literal["agrees", "intended", "differs"]


@dataclass(frozen=True)
class ModuleGradient:
    name: str
    gradient: float


@dataclass(frozen=True)
class Term:
    """A term that is added into a loss. The values of a step's terms add up to its loss, and so do their gradients."""

    file: str
    line: int
    text: str
    # Over the checked updates: its mean value, and the root mean square of the norm of its own gradient.
    value: float
    gradient: float
    # Between its gradient and that of the other terms together. Below 0, it pulls against them.
    cosine: float | None = None
    # The largest first.
    modules: list[ModuleGradient] = field(default_factory=list)
    state: TermState = "trains"


@dataclass(frozen=True)
class StopRow:
    """A stop-gradient that changes a gradient which an update applies."""

    file: str
    line: int
    text: str
    # The norm of that change, over the norm of the gradient with the stop lifted. The largest of the checked updates.
    share: float
    # Those whose gradient it changes, in the model's order.
    modules: list[str] = field(default_factory=list)
    # For a collective: each rank measures alone, and takes the others to be like itself.
    is_estimate: bool = False
    # By an ignore comment, or by the baseline.
    is_accepted: bool = False


@dataclass(frozen=True)
class BackwardRow:
    """A custom Function, a hook or a recomputation."""

    name: str
    outcome: BackwardOutcome
    remark: str = ""
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class NotChecked:
    reason: str
    file: str | None = None
    line: int | None = None
    # Whether it is about one possible stop-gradient, which an ignore comment or a baseline can then accept.
    is_stop: bool = False
    is_accepted: bool = False


@dataclass(frozen=True)
class Replayed:
    # Those that were tried, and those in which every replay gave the real loss and gradients.
    steps: list[int] = field(default_factory=list)
    trusted_steps: list[int] = field(default_factory=list)
    backwards: list[BackwardRow] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
