"""Hooks on the constructors that no function mode sees: `torch.Tensor(n, m)`, `torch.FloatTensor(x)`, `Variable(x)`."""

from __future__ import annotations

import dis
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, update_wrapper
from itertools import pairwise
from pkgutil import resolve_name
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.variable import VariableMeta

from gradblame.compat.dynamo import hidden, is_being_inlined, unseen
from gradblame.compat.modes import Relay
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import PLAIN_TYPES, allow_swaps
from gradblame.compat.wrapping import transparent

# The constructor's name, its arguments, the new tensor, and the calling frame.
Made = Callable[[str, tuple[Any, ...], Tensor, FrameType], None]

_BY_NAME = ("FloatTensor", "DoubleTensor", "HalfTensor", "BFloat16Tensor", "LongTensor", "IntTensor", "from_numpy")


def watch_constructors(
    patches: Patches, made: Made, is_watched: Callable[[FrameType], bool], posing_as: Callable[[FrameType], Relay]
) -> None:
    def may_wrap(frame: FrameType, name: str) -> bool:
        """A type is wrapped only where the program just calls it, and not in `isinstance(x, torch.FloatTensor)`."""
        variables, module = frame.f_globals, str(frame.f_globals.get("__name__"))
        if module.startswith(("torch.", "pkgutil")) or not is_watched(frame):
            return False
        called, stored = _uses(code := frame.f_code)
        alias, is_global = stored.get(frame.f_lasti, ("", False))
        if is_global:
            patches.on_undo(lambda: variables.get(alias) is wrappers[name] and variables.update({alias: real[name]}))
        # Other code can read a module's globals or a notebook's, but not a script's.
        is_private = not is_global or (module == "__main__" and "__file__" in variables)
        # After `from torch import *` the wrapper could never be taken back.
        is_function = name == "from_numpy" and not re.search("STAR|INTRINSIC", dis.opname[code.co_code[frame.f_lasti]])
        return is_function or frame.f_lasti in called or (is_private and bool(alias) and _is_only_called(alias, code))

    made, wraps, posing_as = unseen(made), unseen(may_wrap), unseen(posing_as)
    allow_swaps(patches)

    def reporting(name: str, constructor: Callable[..., Tensor], skip: int = 0) -> Callable[..., Tensor]:
        @transparent
        def construct(*args: Any, **kwargs: Any) -> Tensor:
            if is_being_inlined():
                return constructor(*args, **kwargs)
            frame = sys._getframe(2)
            tensor: Tensor = posing_as(frame)(constructor, args, kwargs)
            made(name, args[skip:], tensor, frame)
            return tensor

        return construct

    @hidden
    def __init__(self: Tensor, *args: Any, **kwargs: Any) -> None:
        following = super(Tensor, self).__init__
        # A subclass may have another base after Tensor, whose `__init__` must still run.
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
    wrappers["from_numpy"] = _posing_function(wrappers["from_numpy"], real["from_numpy"])
    fallback = names["__getattr__"]

    @transparent
    def __getattr__(name: str) -> Any:
        if name in real:
            return wrappers[name] if wraps(sys._getframe(2), name) else real[name]
        # It warns its caller of deprecated names.
        return posing_as(sys._getframe(2))(fallback, (name,), {})

    patches.set(torch, "__getattr__", __getattr__)
    if "__dir__" not in names:
        patches.set(torch, "__dir__", lambda: list(names | real))
    for name, constructor in real.items():
        del names[name]
        patches.on_undo(lambda name=name, constructor=constructor: names.setdefault(name, constructor))  # type: ignore[misc]


def _posing_function(wrapper: Callable[..., Tensor], real: Any) -> Any:
    """A wrapper that compares, prints and pickles like the real function, since a data set may keep it."""
    methods = {
        "__call__": staticmethod(wrapper),
        "__eq__": lambda _, other: getattr(other, "__wrapped__", other) is real,
        "__hash__": lambda _: hash(real),
        "__repr__": lambda _: repr(real),
        "__reduce__": lambda _: (resolve_name, (f"torch:{real.__name__}",)),
    }
    return update_wrapper(type(real.__name__, (), methods)(), real)


@lru_cache(256)
def _uses(code: CodeType) -> tuple[set[int], dict[int, tuple[str, bool]]]:
    """The offsets of the loads that are called at once, and of those that are stored: where, and if it is global."""
    steps = [step for step in dis.get_instructions(code) if step.positions and None not in step.positions]
    spans = {step.offset: tuple(step.positions or ()) for step in steps}
    ends = defaultdict(set)
    for step in steps:
        ends[spans[step.offset][::2]].add((spans[step.offset][1::2], not step.opname.startswith("CALL")))
    # A callee starts where its call does, and nothing smaller encloses it.
    around = {offset: [end for end in ends[span[::2]] if end[0] > span[1::2]] for offset, span in spans.items()}
    called = {offset for offset, found in around.items() if found and not min(found)[1]}
    stores = {"STORE_FAST": False} | ({"STORE_NAME": True} if code.co_name == "<module>" else {})
    stored = {a.offset: (b.argval, stores[b.opname]) for a, b in pairwise(steps) if b.opname in stores}
    return called, stored


@lru_cache(256)
def _is_only_called(name: str, code: CodeType) -> bool:
    loads = (step for step in dis.get_instructions(code) if re.match("LOAD_(NAME|GLOBAL|FAST)", step.opname))
    return all(step.offset in _uses(code)[0] for step in loads if name in re.findall(r"\w+", step.argrepr)) and all(
        _is_only_called(name, inner) for inner in code.co_consts if isinstance(inner, CodeType)
    )


def asks_for_size(args: tuple[Any, ...]) -> bool:
    """Whether `torch.FloatTensor(*args)` allocates, rather than copies."""
    return bool(args) and (isinstance(args[0], torch.Size) or all(hasattr(type(each), "bit_length") for each in args))
