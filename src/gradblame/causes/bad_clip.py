"""bad-clip: clipping comes at the wrong moment, or gets nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.causes.base import Cause
from gradblame.report.model import Kind, Severity
from gradblame.source.sites import CallStack


@dataclass(frozen=True, kw_only=True)
class BadClip(Cause):
    kind: Kind = "bad-clip"
    severity: Severity = "warning"
    # What the clip found: gradients that an update had used, none, no tensors, tensors that never get
    # a gradient, gradients with the loss scale, or those of all but the last pass.
    found: Literal["used", "cleared", "nothing", "others", "scaled", "partial"]
    clip: CallStack
    backward: CallStack
    update: CallStack
    optimizer: str | None
    # Where GradScaler took its scale out, and the scale.
    unscale: CallStack | None = None
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class UnscaledTwice(Cause):
    kind: Kind = "bad-clip"
    stack: CallStack
    after_step: bool
