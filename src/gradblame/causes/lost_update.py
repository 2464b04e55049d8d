"""lost-update: a weight gets its gradient and doesn't move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.causes.base import Cause
from gradblame.report.model import Kind, Severity
from gradblame.source.sites import CallStack, Site


@dataclass(frozen=True, kw_only=True)
class LostUpdate(Cause):
    kind: Kind = "lost-update"
    severity: Severity = "warning"
    optimizer: str = "optimizer"
    optimizer_made: CallStack | None = None
    # The pass that gives the weights their gradient, or the update that fails to move them.
    at: CallStack | None = None


@dataclass(frozen=True, kw_only=True)
class InNoOptimizer(LostUpdate):
    # Why it is taken for an accident; None if nothing says so.
    sign: Literal["unregistered", "late", "rebuilt", "idle term", "unfrozen", "empty group"] | None
    made: CallStack | None
    # The term of the loss that trains nothing.
    term: CallStack | None = None
    # Where weights that were unfrozen during the training had been frozen.
    frozen: CallStack | None = None
    # For a layer that its owner doesn't register: the owner's constructors, and the attribute with its type's name.
    constructors: tuple[Site, ...] = ()
    attribute: str = ""
    container: str = ""


@dataclass(frozen=True, kw_only=True)
class NeverStepped(LostUpdate):
    passes: int


@dataclass(frozen=True, kw_only=True)
class DiscardedSum(LostUpdate):
    """An update by hand whose result goes into a new tensor."""


@dataclass(frozen=True, kw_only=True)
class ZeroRate(LostUpdate):
    scheduler: CallStack | None
    since: int
    until: int
    was_positive: bool


@dataclass(frozen=True, kw_only=True)
class RoundedAway(LostUpdate):
    dtype: str
    # The share of the elements with a gradient that still have their first value, and after how many updates.
    stuck: float
    updates: int


@dataclass(frozen=True, kw_only=True)
class HalfGradients(LostUpdate):
    """GradScaler refuses to unscale the gradients of float16 weights."""

    severity: Severity = "error"
