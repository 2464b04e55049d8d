"""Reads the arguments of a call such as `F.cross_entropy(scores, targets)`."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor

from gradblame.compat.nodes import Node, producer
from gradblame.compat.tensors import is_readable
from gradblame.recorder.calls import Call

# Their targets may be class indices.
LIKELIHOODS = frozenset({"cross_entropy", "nll_loss"})


class LossCall(NamedTuple):
    """It holds tensors, so nothing may keep it."""

    scores: Tensor
    targets: Tensor
    options: dict[str, Any]
    node: Node

    @property
    def ignore_index(self) -> int | None:
        return None if self.targets.is_floating_point() else self.options.get("ignore_index")


def loss_call(call: Call) -> LossCall | None:
    """None unless the result has a graph, and the arguments can be read."""
    if len(call.inputs) < 2 or not call.outputs or (node := producer(call.outputs[0])) is None:
        return None
    scores, targets = call.inputs[:2]
    is_usable = all(is_readable(each) and each.numel() and not each.is_complex() for each in (scores, targets))
    return LossCall(scores, targets, call.kwargs, node) if is_usable else None
