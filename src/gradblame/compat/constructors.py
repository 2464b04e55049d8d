"""The ways of making a tensor that no function mode sees."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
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
    patches: Patches, made: Made, is_watched: Callable[[FrameType], bool], posing_as: Callable[[FrameType], Relay]
) -> None:
    def may_wrap(frame: FrameType, name: str) -> bool:
        """Whether the program is sure to do nothing with the constructor but call it."""
        if frame.f_globals.get("__name__", "").startswith("torch.") or not is_watched(frame):
            return False
        called, aliases = _uses(frame.f_code)
        alias, names = aliases.get(frame.f_lasti), frame.f_globals
        # A script's own aliases are nobody else's, unlike a notebook's or a module's.
        if alias and names.get("__name__") == "__main__" and "__file__" in names:
            patches.on_undo(lambda: names.get(alias) is wrappers[name] and names.update({alias: real[name]}))
            return True
        return frame.f_lasti in called

    made, wraps, posing_as = unseen(made), unseen(may_wrap), unseen(posing_as)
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
    # by the module's `__getattr__`, which hands out a wrapper only where it can't be told from the type.
    names = vars(torch)
    real = {name: names[name] for name in _BY_NAME if name in names}
    wrappers = {name: reporting(name, constructor) for name, constructor in real.items()}
    fallback = names["__getattr__"]

    @hidden_alone
    def __getattr__(name: str) -> Any:
        if name in real:
            return wrappers[name] if wraps(sys._getframe(1), name) else real[name]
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


@lru_cache(256)
def _uses(code: CodeType) -> tuple[set[int], dict[int, str]]:
    """The offsets of the loads whose value is called at once, and of those that give it a global that only ever is."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    called, aliases, start = set(), {}, 0
    for index, (step, following) in enumerate(pairwise(steps)):
        # Python pushes a NULL for a call: before the callee's first name or, from 3.13, after its last.
        start = start if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else index
        before = "NULL" in steps[start].argrepr or steps[start - 1].opname == "PUSH_NULL"
        if sys.version_info >= (3, 13):
            is_callee = following.opname == "PUSH_NULL" or "NULL" in step.argrepr
        else:
            is_last = following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
            is_callee = step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr or (before and is_last)
        if is_callee:
            called.add(step.offset)
        stores = following.opname == "STORE_NAME" and code.co_name == "<module>"
        if stores and step.opname in ("IMPORT_FROM", "LOAD_ATTR") and step.argval in _BY_NAME:
            aliases[step.offset] = following.argval
    return called, {offset: name for offset, name in aliases.items() if _is_only_called(name, code, called)}


def _is_only_called(name: str, code: CodeType, called: set[int]) -> bool:
    loads = [each for each in dis.get_instructions(code) if each.opname in ("LOAD_NAME", "LOAD_GLOBAL")]
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return all(each.offset in called for each in loads if each.argval == name) and all(
        _is_only_called(name, each, _uses(each)[0]) for each in inner
    )
