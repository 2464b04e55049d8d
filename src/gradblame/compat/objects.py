"""Reading the program's objects without running any of its code: no property, `__getattr__`, proxy or override."""

from __future__ import annotations

import ctypes
from abc import ABCMeta
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MemberDescriptorType
from typing import Any, TypeGuard

from torch import Tensor, nn

# They bypass any metaclass.
bases_of = vars(type)["__mro__"].__get__
members_of = vars(type)["__dict__"].__get__
# A class may put anything under the name `__dict__`, and a proxy's is that of the object behind it.
_own_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)
_CONTAINERS = (dict, list, tuple, deque, set, frozenset)


def is_a(thing: object, kinds: Any) -> bool:
    """`isinstance` also asks the object for its `__class__`, which a mock fakes and a dead weak proxy raises for."""
    if type(kinds) is ABCMeta:
        # Its own test would hash the class, through any metaclass.
        return type.__subclasscheck__(kinds, type(thing))
    return issubclass(type(thing), kinds)


def member(cls: type, name: str) -> Any:
    """As the class or a base defines it; None if none does."""
    return next((members_of(each)[name] for each in bases_of(cls) if name in members_of(each)), None)


def home_of(cls: type) -> str:
    """The name of the Python module that defines a class."""
    with suppress(AttributeError):
        if type(name := vars(type)["__module__"].__get__(cls)) is str:
            return name
    return ""


def namespace(thing: object) -> dict[str, Any]:
    """As `vars`, but empty where that would raise. It may be of a subclass, so use `dict`'s own methods on it."""
    if is_a(thing, type):
        return dict(members_of(thing))
    try:
        return _own_dict(ctypes.py_object(thing), None)  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def entries_of(table: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    with suppress(RuntimeError):  # changed by another thread
        yield from dict.items(table)


def fields_of(thing: object) -> Iterator[tuple[str, Any]]:
    """What it stores in its `__dict__` and its slots."""
    yield from (entry for entry in entries_of(namespace(thing)) if type(entry[0]) is str)
    slotted = (members_of(cls) for cls in bases_of(type(thing)) if "__slots__" in members_of(cls))
    for name, slot in (entry for members in slotted for entry in members.items()):
        if type(slot) is MemberDescriptorType:
            with suppress(AttributeError, TypeError):  # not assigned yet
                yield name, slot.__get__(thing)


def container_type(thing: object) -> Any:
    """The built-in container that its class is or extends, whose methods are safe to call. Otherwise None."""
    kind = type(thing)
    return next((each for each in _CONTAINERS if issubclass(kind, each)), None)


def items_of(container: Any) -> Iterator[tuple[Any, Any]]:
    """Each value with its key or index, which is `...` where there is none that is safe to print."""
    base = container_type(container)
    if base is dict:
        for key, value in entries_of(container):
            is_plain = type(key) is str or (type(key) is int and key.bit_length() <= 128)
            yield key if is_plain else ..., value
        return
    with suppress(RuntimeError):  # changed by another thread
        for index, value in enumerate(base.__iter__(container)):
            yield ... if base is set or base is frozenset else index, value


def captured_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The variables of its closure, and its defaults."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    yield from entries_of(function.__kwdefaults__ or {})


def is_module(thing: object) -> TypeGuard[nn.Module]:
    """False too for one whose `__init__` has not run."""
    return is_a(thing, nn.Module) and dict.__contains__(namespace(thing), "_modules")


def registered(module: nn.Module, table: str) -> list[tuple[str, Any]]:
    """The entries of its `_modules`, `_parameters` or `_buffers`. Many models override `parameters()` and the like."""
    return [entry for entry in dict.get(namespace(module), table, {}).items() if entry[1] is not None]


def modules_in(root: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """As `named_modules`."""
    pending, seen = [(prefix, root)], set()
    while pending:
        path, module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            children = reversed(registered(module, "_modules"))
            pending += ((f"{path}.{name}" if path else name, child) for name, child in children)


def outermost(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """Those that are not a submodule of one of the others."""
    every = list(modules)
    children = {id(child) for module in every for _, child in registered(module, "_modules")}
    return [module for module in every if id(module) not in children]


def parameters_in(root: nn.Module, prefix: str = "") -> list[tuple[str, Tensor]]:
    """Each parameter once, with the path of the first module that has it."""
    found: dict[int, tuple[str, Tensor]] = {}
    for path, module in modules_in(root, prefix):
        for _, parameter in registered(module, "_parameters"):
            found.setdefault(id(parameter), (path, parameter))
    return list(found.values())
