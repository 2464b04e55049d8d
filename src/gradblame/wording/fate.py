"""What became of a NaN, an Inf or a value from unset memory."""

from __future__ import annotations

from typing import Literal

from gradblame.source.sites import CallStack
from gradblame.wording.builder import FindingBuilder

# What became of the value: it reached one of these, or PyTorch raised. "harmless" and "passing" are losses that
# sent no gradient, and that were read too late to tell but left the weights finite.
Fate = Literal["loss", "harmless", "passing", "gradients", "every pass", "update", "weights", "anomaly", "refused"]
FATES: dict[Fate, str] = {
    "loss": "reaches the loss",
    "harmless": "reaches the loss",
    "passing": "reaches the loss",
    "gradients": "reaches the gradients",
    "every pass": "spoils the gradients of every pass",
    "update": "reaches the weights",
    "weights": "is in the weights",
    "anomaly": "makes anomaly mode raise",
    "refused": "is refused by PyTorch",
}


def add_fate(out: FindingBuilder, fate: Fate, at: CallStack | None, subject: str) -> None:
    out.add_event(
        "failed" if fate in ("anomaly", "refused") else "passed", at, f"{subject} {FATES[fate]} here", out.step
    )
