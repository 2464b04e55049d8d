"""Layers that write in place because of a setting, as `nn.ReLU(inplace=True)` does: where each was built and wrote."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from functools import cache
from types import FrameType

import torch
from torch import nn

from gradblame.compat.objects import is_module
from gradblame.compat.operations import OpKind
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import memory_of, version
from gradblame.compat.wrapping import Args, wrap
from gradblame.names.holders import variables_of
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Tracker, Watch
from gradblame.source.sites import CallStack

_REMEMBERED = 4096
# The attributes that make a layer write in place.
SETTINGS = frozenset({"inplace", "max_norm"})


def setting_of(layer: nn.Module) -> str | None:
    return next((name for name in sorted(SETTINGS) if vars(layer).get(name) not in (None, False)), None)


def writing_layer(frame: FrameType) -> nn.Module | None:
    """The layer whose method the frame runs, if it has such a setting and the method reads it."""
    code = frame.f_code
    if not code.co_argcount or SETTINGS.isdisjoint(code.co_names):
        return None
    owner = variables_of(frame).get(code.co_varnames[0])
    return owner if is_module(owner) and setting_of(owner) else None


@cache
def _classes_with_inplace() -> list[type]:
    classes = {cls for each in vars(nn).values() if isinstance(each, type) for cls in each.__mro__}
    codes = {cls: getattr(vars(cls).get("__init__"), "__code__", None) for cls in classes}
    return [cls for cls, code in codes.items() if code is not None and "inplace" in code.co_varnames]


class Layers(Tracker):
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._built: deque[tuple[weakref.ref[nn.Module], CallStack]] = deque(maxlen=_REMEMBERED)
        # The memory that a layer wrote, and the version that it left.
        self._writes: deque[tuple[int, int, weakref.ref[nn.Module]]] = deque(maxlen=_REMEMBERED)

    def install(self, patches: Patches) -> None:
        # Dynamo traces a constructor that a compiled call runs, and refuses a bound method in its closure.
        def built(args: Args, _: None) -> None:
            self.guard.call(self._note_built, args[0])

        for cls in _classes_with_inplace():
            wrap(patches, cls, "__init__", after=built)

    def _note_built(self, layer: nn.Module) -> None:
        if vars(layer).get("inplace") and not torch.compiler.is_compiling():
            self._built.append((weakref.ref(layer), self.locator.stack(sys._getframe())))

    def after(self, call: Call) -> None:
        if call.targets and (layer := writing_layer(call.frame)) is not None:
            self._writes.append((memory_of(call.targets[0]), version(call.targets[0]), weakref.ref(layer)))

    def built_at(self, layer: nn.Module) -> CallStack | None:
        return next((stack for ref, stack in self._built.copy() if ref() is layer), None)

    def writer_of(self, memory: int, left: int) -> nn.Module | None:
        """The layer that last took some memory to this version."""
        return next((each[2]() for each in reversed(self._writes) if each[:2] == (memory, left)), None)
