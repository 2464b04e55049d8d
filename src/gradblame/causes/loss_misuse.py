"""loss-misuse: a loss broadcasts by accident, or gets probabilities for logits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.causes.base import Cause
from gradblame.source.sites import CallStack

Loss = Literal["cross entropy", "with logits", "binary", "nll", "kl", "distribution"]


@dataclass(frozen=True)
class AccidentalTable(Cause):
    """Each element is paired with every other, where one was to be paired with one."""

    stack: CallStack
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    result: tuple[int, ...]
    # Where the table is added up into a term of the loss.
    total: CallStack | None


@dataclass(frozen=True)
class ActivatedTwice(Cause):
    activation: Literal["softmax", "sigmoid"]
    activated: CallStack | None
    loss: Loss
    used: CallStack | None
    # Whether every activation of this kind in the graph goes to such a loss, and nowhere else.
    is_only_use: bool
