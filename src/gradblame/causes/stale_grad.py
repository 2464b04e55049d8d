"""stale-grad: `.grad` is applied twice, cleared unused, or holds another loss's gradient."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.causes.base import Cause
from gradblame.report.model import Kind, Severity
from gradblame.source.sites import CallStack


@dataclass(frozen=True, kw_only=True)
class StaleGrad(Cause):
    kind: Kind = "stale-grad"
    severity: Severity = "warning"
    # What the program calls the optimizer; None for an update by hand.
    optimizer: str | None
    update: CallStack
    backward: CallStack
    # The step of the gradients that should not be there, or should.
    earlier_step: int | None


@dataclass(frozen=True, kw_only=True)
class AppliedTwice(StaleGrad):
    first_update: CallStack
    clear: CallStack | None
    # Whether no update so far has had more than one new pass.
    one_pass_each: bool


@dataclass(frozen=True, kw_only=True)
class ClearedUnused(StaleGrad):
    clear: CallStack
    # How many of that line's passes were lost, and how many updates lost them.
    passes: int
    updates: int
    # Whether the update was left with no gradient at all.
    emptied: bool = False


@dataclass(frozen=True, kw_only=True)
class Mixed(StaleGrad):
    other_backward: CallStack
    other_updates: list[CallStack]
