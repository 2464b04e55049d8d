"""Activation checkpoints, which hide parts of a graph and recompute them when looked at."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils import checkpoint

from gradblame.compat.dynamo import hidden, hidden_alone, is_being_inlined, unseen
from gradblame.compat.nodes import CAN_PEEK_AT_SAVED
from gradblame.compat.patches import Patches, drop_own_frame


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


class SavedWatcher(NamedTuple):
    save: Callable[[Tensor], None]
    close: Callable[[], None]
    # Handed back at each recomputation.
    notes: Any = None


def watch_checkpoints(
    patches: Patches,
    forward: Callable[[], SavedWatcher | None],
    recomputing: Callable[[Any], SavedWatcher | None],
) -> None:
    """Shows what a non-reentrant checkpoint saves to the watcher that each callback returns, if any."""

    @unseen
    def first(frame: Any) -> SavedWatcher | None:
        watcher = frame.gradblame_watcher = forward()
        return watcher

    @unseen
    def second(frame_ref: Any) -> SavedWatcher | None:
        watcher = getattr(frame_ref(), "gradblame_watcher", None)
        return recomputing(watcher.notes) if watcher else None

    _watch_hooks(patches, checkpoint._checkpoint_hook, first)
    _watch_hooks(patches, checkpoint._recomputation_hook, second)


@unseen
def before_packing(hooks: Any, save: Callable[[Tensor], None]) -> None:
    """Shows `save` each tensor that a checkpoint's saved-tensor hooks are about to pack."""
    pack, save = hooks.pack_hook, unseen(save)

    # From torch 2.16 an attribute tells a checkpoint's hook from a user's, under which a selective checkpoint raises.
    @wraps(pack)
    @hidden
    def watching(tensor: Tensor) -> Any:
        save(tensor)
        try:
            return pack(tensor)
        except BaseException as error:
            drop_own_frame(error)
            raise

    hooks.pack_hook = watching


def _watch_hooks(patches: Patches, cls: Any, begin: Callable[[Any], SavedWatcher | None]) -> None:
    make, leave = cls.__init__, vars(cls).get("__exit__")

    @hidden_alone
    def __init__(self: Any, frame: Any, *args: Any) -> None:
        make(self, frame, *args)
        if is_being_inlined() or (watcher := begin(frame)) is None:
            return
        before_packing(self, watcher.save)
        self.close_watcher = unseen(watcher.close)

    @hidden
    def __exit__(self: Any, *error: object) -> None:
        leave(self, *error) if leave else super(cls, self).__exit__(*error)
        if not is_being_inlined() and (close := vars(self).pop("close_watcher", None)):
            close()

    patches.set(cls, "__init__", __init__)
    patches.set(cls, "__exit__", __exit__)
