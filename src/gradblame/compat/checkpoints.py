"""Activation checkpoints, which hide parts of a graph and recompute them when looked at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch.utils import checkpoint

from gradblame.compat.nodes import CAN_PEEK_AT_SAVED
from gradblame.compat.patches import Patches


def is_reentrant_checkpoint(function: type | None) -> bool:
    return function is checkpoint.CheckpointFunction


@contextmanager
def no_recomputation() -> Iterator[None]:
    """Makes reading a checkpointed tensor fail, on releases that can't tell in advance that it would recompute."""

    def refuse(*_: object) -> None:
        raise RuntimeError("gradblame is only looking")

    patches = Patches()
    if not CAN_PEEK_AT_SAVED:
        patches.set(checkpoint._recomputation_hook, "__enter__", refuse)
    try:
        yield
    finally:
        patches.undo()
