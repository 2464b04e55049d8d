"""Hooks on activation checkpoints, which keep no tensors in the forward pass and compute them again in backward."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils import checkpoint

from gradblame.compat.nodes import CAN_PEEK_AT_SAVED, next_sequence
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import quietly
from gradblame.compat.wrapping import Args, Leave, wrap


class SavedWatcher(NamedTuple):
    # Called with each tensor that is saved, and at the end.
    save: Callable[[Tensor], None] | None
    close: Leave
    # Handed back at each recomputation.
    notes: Any = None


def is_reentrant_checkpoint(function: type | None) -> bool:
    return function is checkpoint.CheckpointFunction


def around_recomputations(patches: Patches, begin: Callable[[Any], SavedWatcher | None]) -> None:
    """Calls `begin` when a non-reentrant checkpoint recomputes, with PyTorch's record of that checkpoint."""
    _around_hooks(patches, checkpoint._recomputation_hook, lambda frame_ref: begin(frame_ref()))


def _around_hooks(patches: Patches, cls: type, begin: Callable[[Any], SavedWatcher | None]) -> None:
    """`cls` is a block of saved-tensor hooks, which PyTorch enters as soon as it has made it."""

    def made(args: Args, _: None) -> None:
        hooks, watcher = args[0], begin(args[1])
        if watcher is None:
            return
        hooks.__dict__.setdefault("gradblame_watchers", []).append(watcher)
        if save := watcher.save:
            # The wrapper copies the hook's attributes. From torch 2.16 a selective checkpoint raises without them.
            wrap(Patches(), hooks, "pack_hook", before=lambda packed: save(packed[0]))

    def left(args: Args, _: None) -> None:
        for watcher in args[0].__dict__.pop("gradblame_watchers", ()):
            watcher.close()

    wrap(patches, cls, "__init__", after=made)
    wrap(patches, cls, "__exit__", after=left)


def watch_checkpoints(
    patches: Patches, forward: Callable[[], SavedWatcher | None], recomputing: Callable[[Any], SavedWatcher | None]
) -> None:
    """Shows what a non-reentrant checkpoint saves to the watcher that each callback returns, if any."""

    def first(frame: Any) -> SavedWatcher | None:
        watcher = frame.gradblame_watcher = forward()
        return watcher

    def second(frame: Any) -> SavedWatcher | None:
        watcher = getattr(frame, "gradblame_watcher", None)
        return recomputing(watcher.notes) if watcher else None

    _around_hooks(patches, checkpoint._checkpoint_hook, first)
    around_recomputations(patches, second)


def watch_overwrites(
    patches: Patches, is_wanted: Callable[[], bool], overwritten: Callable[[Tensor, int], None]
) -> None:
    """Calls back with each tensor that a recomputation saves and then writes, and the sequence number when it saved it.

    The checkpoint's hooks switch PyTorch's in-place check off, so backward goes on with the wrong values.
    """

    def begin(_: object) -> SavedWatcher | None:
        saved: list[tuple[Tensor, int, int]] = []

        def save(tensor: Tensor) -> None:
            with quietly():
                saved.append((tensor, tensor._version, next_sequence()))

        def compare() -> None:
            with quietly():
                for tensor, version, sequence in saved:
                    if tensor._version != version:
                        overwritten(tensor, sequence)
            # The recomputed graph holds the hook, and so this list.
            saved.clear()

        return SavedWatcher(save, compare) if is_wanted() else None

    around_recomputations(patches, begin)


@contextmanager
def no_recomputation() -> Iterator[None]:
    """Makes reading a checkpointed tensor fail. Before torch 2.13 we can't tell in advance that it would recompute."""

    def refuse(_: object) -> None:
        raise RuntimeError("gradblame is only looking")

    with Patches() as patches:
        if not CAN_PEEK_AT_SAVED:
            around_recomputations(patches, refuse)
        yield
