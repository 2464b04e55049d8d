"""Saves the state that running code can reach by the names that it mentions, and puts it back."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.objects import (
    bases_of,
    captured_by,
    container_type,
    entries_of,
    home_of,
    is_a,
    member,
    members_of,
    namespace,
)
from gradblame.compat.precision import SideEffect
from gradblame.compat.tensors import distinct, is_readable, quietly, same_values
from gradblame.verify.native import NativeCode, is_called_unseen, is_trusted

_MOST_OBJECTS = 100_000
# A larger tensor is a weight or a data set, and no running state.
_MOST_ELEMENTS = 1 << 22
_ABSENT = object()
_RAW_MEMORY = (bytearray, memoryview, array, ctypes.Array.__base__)
_LIBRARIES = ("torch", "numpy", "scipy")


def keeper_of(tensor: Tensor) -> Callable[[], None]:
    """Gives a function that puts the tensor's present values back, unseen by any mode."""
    with _past_modes():
        view = distinct(tensor.detach())
        before = view.clone()

    def put_back() -> None:
        with _past_modes():
            if is_readable(view) and not same_values(view, before):
                view.data.copy_(before)

    return put_back


@contextmanager
def _past_modes() -> Iterator[None]:
    with quietly(), torch._C._DisableTorchDispatch():
        yield


class SavedState:
    def __init__(self, is_followed: Callable[[CodeType], bool], given: Iterable[object] = ()) -> None:
        self._is_followed = is_followed
        self._given = list(given)
        self._undos: dict[object, Callable[[], object]] = {}
        # By id, the objects that outlive the run: those reached from a global, a closure or `given`.
        self._lasting: dict[int, object] = {}

    def put_back(self) -> None:
        for undo in reversed(self._undos.values()):
            undo()

    def forget(self) -> None:
        self._undos.clear()

    def save_for(self, frame: FrameType, with_locals: bool) -> Iterator[SideEffect]:
        """Saves the frame's variables, and the attributes that its code mentions. Yields what can't be put back."""
        code, table = frame.f_code, frame.f_globals
        variables = {name: value for name, value in frame.f_locals.items() if name.isidentifier()}
        lasting = [value for name, value in variables.items() if name in code.co_freevars or id(value) in self._lasting]
        lasting += [*self._given, *self._save_entries(table, code.co_names)]
        seen: dict[int, object] = {}
        yield from self._walk(lasting, code.co_names, seen, True)
        self._lasting |= seen
        if with_locals:
            yield from self._walk(list(variables.values()), code.co_names, seen, False)

    def _walk(
        self, pending: list[Any], names: tuple[str, ...], seen: dict[int, object], is_lasting: bool
    ) -> Iterator[SideEffect]:
        for thing in pending:
            if id(thing) in seen or is_a(thing, str | int | float) or _is_library(thing):
                continue
            seen[id(thing)] = thing
            if obstacle := _obstacle(thing):
                yield obstacle
            elif not _is_array(thing):
                pending += self._save(thing, names)
            elif is_lasting and id(thing) not in self._undos:
                self._save_values(thing)
            if len(pending) > _MOST_OBJECTS:
                yield SideEffect("it uses too much state to put back")
                return

    def _save_values(self, thing: Any) -> None:
        if is_a(thing, Tensor):
            with _past_modes():
                if is_readable(thing) and distinct(thing).numel() <= _MOST_ELEMENTS:
                    self._undos[id(thing)] = keeper_of(thing)
        elif thing.flags.writeable:
            self._undos[id(thing)] = partial(thing.__setitem__, ..., thing.copy())

    def _save(self, thing: Any, names: tuple[str, ...]) -> Iterator[object]:
        """Saves one object, and yields the objects that it refers to."""
        kind, base = type(thing), container_type(thing)
        if base is not None:
            parts = _contents(thing)
            if base is not tuple and base is not frozenset:
                self._undos.setdefault(id(thing), partial(_refill, thing, parts))
            yield from parts
        elif kind is FunctionType and self._is_followed(thing.__code__):
            for cell in thing.__closure__ or ():
                with suppress(ValueError):  # not assigned yet
                    self._undos.setdefault(id(cell), partial(setattr, cell, "cell_contents", cell.cell_contents))
            yield from (value for name, value in captured_by(thing) if name not in thing.__code__.co_freevars)
        elif kind is MethodType and type(thing.__func__) is FunctionType and self._is_followed(thing.__func__.__code__):
            yield from (thing.__self__, thing.__func__)
        elif kind is partial:
            yield from (thing.func, thing.args, thing.keywords)
        elif kind is staticmethod or kind is classmethod:
            yield thing.__func__
        if is_a(thing, type):
            yield from self._save_entries(members_of(thing), names, thing)
            yield from bases_of(thing)[1:]
        else:
            yield from self._save_entries(namespace(thing), names)
            yield kind

    def _save_entries(self, table: Any, names: tuple[str, ...], cls: type | None = None) -> Iterator[object]:
        """`table` is a dict, or else the members of `cls`."""
        get = table.get if cls is not None else partial(dict.get, table)
        put = partial(setattr, cls) if cls is not None else partial(dict.__setitem__, table)
        drop = partial(delattr, cls) if cls is not None else partial(dict.__delitem__, table)

        def undo(name: str, value: object) -> None:
            if get(name, _ABSENT) is not value:
                drop(name) if value is _ABSENT else put(name, value)

        for name in names:
            value = get(name, _ABSENT)
            self._undos.setdefault((id(table if cls is None else cls), name), partial(undo, name, value))
            yield value


def _is_library(thing: Any) -> bool:
    """A class or a Python module that holds none of the program's state."""
    if is_a(thing, type):
        return is_trusted(home_of(thing))
    return is_a(thing, ModuleType) and str(namespace(thing).get("__name__")).partition(".")[0] in _LIBRARIES


def _is_array(thing: object) -> bool:
    return is_a(thing, Tensor) or (home_of(type(thing)), type(thing).__name__) == ("numpy", "ndarray")


def _obstacle(thing: object) -> SideEffect | None:
    if is_called_unseen(thing):
        return NativeCode()
    is_stream = any(member(type(thing), method) is not None for method in ("__next__", "random", "manual_seed"))
    if is_a(thing, _RAW_MEMORY) or (is_stream and container_type(thing) is None):
        return SideEffect(f"it uses a `{type(thing).__name__}`, whose state can't be put back")
    return None


def _contents(container: Any) -> list[Any]:
    if is_a(container, dict):
        return [part for pair in entries_of(container) for part in pair]
    return list(container_type(container).__iter__(container))


def _refill(container: Any, parts: list[Any]) -> None:
    if list(map(id, _contents(container))) != list(map(id, parts)):
        container.clear()
        if is_a(container, dict):
            for key, value in zip(parts[::2], parts[1::2], strict=True):
                container[key] = value
        else:
            (container.update if is_a(container, set) else container.extend)(parts)
