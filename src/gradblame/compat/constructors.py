"""The ways of making a tensor that no function mode sees."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.variable import VariableMeta

from gradblame.compat.dynamo import hidden, hidden_alone, is_being_inlined, unseen
from gradblame.compat.modes import Relay
from gradblame.compat.patches import Patches, drop_own_frame
from gradblame.compat.tensors import PLAIN_TYPES, allow_swaps

# The constructor's name, its arguments, the new tensor, and the calling frame.
Made = Callable[[str, tuple[Any, ...], Tensor, FrameType], None]

_BY_NAME = ("FloatTensor", "DoubleTensor", "HalfTensor", "BFloat16Tensor", "LongTensor", "IntTensor", "from_numpy")


def watch_constructors(
    patches: Patches, made: Made, is_direct_call: Callable[[FrameType], bool], posing_as: Callable[[FrameType], Relay]
) -> None:
    made, is_direct_call, posing_as = unseen(made), unseen(is_direct_call), unseen(posing_as)

    allow_swaps(patches)

    def reporting(name: str, constructor: Callable[..., Tensor], skip: int = 0) -> Callable[..., Tensor]:
        @hidden_alone
        def construct(*args: Any, **kwargs: Any) -> Tensor:
            frame = sys._getframe(1)
            try:
                tensor: Tensor = posing_as(frame)(constructor, args, kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise
            made(name, args[skip:], tensor, frame)
            return tensor

        return construct

    @hidden
    def __init__(self: Tensor, *args: Any, **kwargs: Any) -> None:
        following = super(Tensor, self).__init__
        # A subclass may have another base after Tensor, whose turn it would have been.
        if type(self) not in PLAIN_TYPES and getattr(following, "__objclass__", None) is not object:
            following(*args, **kwargs)
        if not is_being_inlined():
            made(type(self).__name__, args or tuple(kwargs.values())[:1], self, sys._getframe(1))

    # Runs after `torch.Tensor(n, m)` and `nn.Parameter(x)`.
    if Tensor.__init__ is object.__init__:
        patches.set(Tensor, "__init__", __init__)
    patches.set(VariableMeta, "__call__", reporting("Variable", type.__call__, skip=1))

    # `torch.FloatTensor` is an immutable type that is also passed around and compared. So it is served
    # by the module's `__getattr__`, which hands out a wrapper only where the source calls it on the spot.
    names = vars(torch)
    real = {name: names[name] for name in _BY_NAME if name in names}
    wrappers = {name: reporting(name, constructor) for name, constructor in real.items()}
    fallback = names["__getattr__"]

    @hidden_alone
    def __getattr__(name: str) -> Any:
        if name in real:
            return wrappers[name] if is_direct_call(sys._getframe(1)) else real[name]
        try:
            # It warns its caller of deprecated names.
            return posing_as(sys._getframe(1))(fallback, (name,), {})
        except BaseException as error:
            drop_own_frame(error)
            raise

    patches.set(torch, "__getattr__", __getattr__)
    if "__dir__" not in names:
        patches.set(torch, "__dir__", lambda: list(names | real))
    for name, constructor in real.items():
        del names[name]
        patches.on_undo(lambda name=name, constructor=constructor: names.setdefault(name, constructor))  # type: ignore[misc]
