"""Seeing `.data` taken or assigned where no function mode is on, as in a backward hook."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType

from torch import Tensor

from gradblame.compat.dynamo import hidden, is_being_inlined, unseen
from gradblame.compat.patches import Patches, drop_own_frame
from gradblame.compat.tensors import PLAIN_TYPES


def watch_data(patches: Patches, before: Callable[[Tensor, bool, FrameType], None]) -> None:
    """`before` is given the tensor, whether its `.data` is being assigned, and the caller."""
    original, before = inspect.getattr_static(Tensor, "data"), unseen(before)

    @hidden
    def access(tensor: Tensor, *value: Tensor) -> Tensor | None:
        if type(tensor) in PLAIN_TYPES and not is_being_inlined():
            before(tensor, bool(value), sys._getframe(1))
        try:
            return original.__set__(tensor, *value) if value else original.__get__(tensor)  # type: ignore[no-any-return]
        except BaseException as error:
            drop_own_frame(error)
            raise

    patches.set(Tensor, "data", property(access, access))  # type: ignore[arg-type]
