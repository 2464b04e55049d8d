"""Runs a custom Function again inside a watch, and leaves no trace of it.

It is followed as it runs. What it changes of Python's state is put back; anything else is refused before it happens.
"""

from __future__ import annotations

import gc
import io
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.precision import Fence, SideEffect
from gradblame.source.ownership import PACKAGE_FOLDER
from gradblame.source.sites import frames_from

_MOST_OBJECTS = 100_000
_ABSENT = object()
_OUTWARD = re.compile(r"(torch.distributed|torch.serialization|logging|multiprocessing|queue|socket|subprocess)\b")
_HARMLESS_SYSTEM_CALLS = ("_path_normpath", "fspath", "getcwd", "getpid", "lstat", "stat")


@contextmanager
def isolated(function: Any, is_followed: Callable[[CodeType], bool]) -> Iterator[Callable[[], None]]:
    """Gives a function that puts everything back. Raises `SideEffect` at what could not be."""
    if sys.getprofile() is not None:
        raise SideEffect("a profiler is running")
    state = _State(function, is_followed)
    with ExitStack() as stack:
        stack.callback(state.put_back)
        if gc.isenabled():
            # A finaliser that happened to run now would be taken for part of the code.
            gc.disable()
            stack.callback(gc.enable)
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        # A checkpoint around the call would count what is saved here.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved))
        stack.enter_context(Fence())
        stack.callback(sys.setprofile, None)
        sys.setprofile(state.profile)
        yield state.put_back


class _State:
    def __init__(self, function: Any, is_followed: Callable[[CodeType], bool]) -> None:
        self._methods = [function.forward, function.backward]
        self._is_followed = is_followed
        self._undos: dict[object, Callable[[], object]] = {}
        # An import or a signal handler that is running. What it does is no part of the Function, and must last.
        self._aside: FrameType | None = None

    def put_back(self) -> None:
        while self._undos:
            self._undos.popitem()[1]()

    def profile(self, frame: FrameType, event: str, builtin: Any) -> None:
        if self._aside is not None:
            self._aside = None if event == "return" and frame is self._aside else self._aside
        elif event == "c_call":
            owner = getattr(builtin, "__self__", None)
            is_system = owner is sys.modules.get("posix", _ABSENT) and builtin.__name__ not in _HARMLESS_SYSTEM_CALLS
            if is_system or builtin is print or builtin is open or isinstance(owner, io.IOBase):
                self._refuse(frame, f"it calls `{builtin.__name__}`")
        elif event == "call":
            module = frame.f_globals.get("__name__") or ""
            if "importlib._bootstrap" in module or (self._is_followed(frame.f_code) and _handles_signal(frame)):
                self._aside = frame
            elif _OUTWARD.match(module) and frame.f_back and self._is_followed(frame.f_back.f_code):
                raise SideEffect(f"it uses `{module}`")
            elif self._is_followed(frame.f_code):
                self._save_what_it_names(frame)

    def _refuse(self, frame: FrameType, why: str) -> None:
        """Unless it is the watch that does it, as when it reads a source file."""
        for caller in frames_from(frame):
            if self._is_followed(caller.f_code):
                raise SideEffect(why)
            if caller.f_code.co_filename.startswith(PACKAGE_FOLDER):
                return

    def _save_what_it_names(self, frame: FrameType) -> None:
        """Its arguments and globals, and of those only the attributes that the code mentions."""
        names = frame.f_code.co_names
        pending = [*self._methods, *(value for name, value in frame.f_locals.items() if name.isidentifier())]
        pending += self._save_entries(frame.f_globals, names, frame.f_globals.__setitem__, frame.f_globals.__delitem__)
        seen = set()
        for thing in pending:
            if id(thing) not in seen and not isinstance(thing, Tensor | str | int | float):
                seen.add(id(thing))
                pending += self._save(thing, names)
            if len(pending) > _MOST_OBJECTS:
                raise SideEffect("it uses too much state to put back")

    def _save(self, thing: Any, names: tuple[str, ...]) -> Iterator[object]:
        """Gives its parts."""
        kind = type(thing)
        if isinstance(thing, dict | list | set | deque | tuple):
            if not isinstance(thing, tuple) and id(thing) not in self._undos:
                self._undos[id(thing)] = partial(_refill, thing, _contents(thing))
            yield from _contents(thing)
        elif kind.__name__ == "ndarray" and id(thing) not in self._undos and thing.flags.writeable:
            self._undos[id(thing)] = partial(thing.__setitem__, ..., thing.copy())
        elif any(hasattr(kind, method) for method in ("__next__", "random", "manual_seed")):
            raise SideEffect(f"it uses a `{kind.__name__}`, whose state can't be put back")
        elif kind is FunctionType:
            for cell in thing.__closure__ or ():
                with suppress(ValueError):  # not assigned yet
                    self._undos.setdefault(id(cell), partial(setattr, cell, "cell_contents", cell.cell_contents))
        if hasattr(thing, "__dict__") and not (kind is ModuleType and thing.__name__.partition(".")[0] == "torch"):
            is_class = isinstance(thing, type)
            put = partial(setattr, thing) if is_class else vars(thing).__setitem__
            drop = partial(delattr, thing) if is_class else vars(thing).__delitem__
            yield from self._save_entries(vars(thing), names, put, drop, id(thing))

    def _save_entries(self, table: Any, names: tuple[str, ...], put: Any, drop: Any, key: int = 0) -> Iterator[object]:
        def undo(name: str, value: object) -> None:
            if table.get(name, _ABSENT) is not value:
                drop(name) if value is _ABSENT else put(name, value)

        for name in names:
            value = table.get(name, _ABSENT)
            self._undos.setdefault((key or id(table), name), partial(undo, name, value))
            yield value


def _handles_signal(frame: FrameType) -> bool:
    """A handler is given the frame that it interrupted."""
    values = (part for value in frame.f_locals.values() for part in (value if type(value) is tuple else [value]))
    return any(value is frame.f_back for value in values)


def _contents(container: Any) -> list[Any]:
    return [part for pair in container.items() for part in pair] if isinstance(container, dict) else list(container)


def _refill(container: Any, parts: list[Any]) -> None:
    if list(map(id, _contents(container))) != list(map(id, parts)):
        container.clear()
        if isinstance(container, dict):
            container.update(dict(zip(parts[::2], parts[1::2], strict=True)))
        else:
            (container.update if isinstance(container, set) else container.extend)(parts)
