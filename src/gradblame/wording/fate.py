"""Where a NaN, an Inf or a value from uninitialised memory ended up."""

from __future__ import annotations

from typing import Literal

from gradblame.source.sites import CallStack
from gradblame.wording.builder import FindingBuilder

# "harmless": the loss sent no gradient. "passing": the loss was read too late to tell, but the weights stayed finite.
Fate = Literal["loss", "harmless", "passing", "gradients", "every pass", "update", "weights", "anomaly", "refused"]
FATES: dict[Fate, str] = {
    "loss": "reaches the loss",
    "harmless": "reaches the loss",
    "passing": "reaches the loss",
    "gradients": "reaches the gradients",
    "every pass": "reaches the gradients of every pass",
    "update": "reaches the weights",
    "weights": "is in the weights",
    "anomaly": "makes anomaly mode raise",
    "refused": "is refused by PyTorch",
}


def add_fate(out: FindingBuilder, fate: Fate, at: CallStack | None, subject: str) -> None:
    out.add_event(
        "failed" if fate in ("anomaly", "refused") else "passed", at, f"{subject} {FATES[fate]} here", out.step
    )
