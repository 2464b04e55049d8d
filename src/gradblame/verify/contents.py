"""Finds the modules and weights that a model or a function uses, with the names that its own code has for them."""

from __future__ import annotations

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.compat.objects import (
    bases_of,
    captured_by,
    container_type,
    fields_of,
    home_of,
    is_a,
    is_module,
    items_of,
    members_of,
    modules_in,
    outermost,
    registered,
)
from gradblame.graph.search import breadth_first
from gradblame.verify.tensors import item_name

# A longer container is data, and is not searched.
_LONGEST = 1000
_ATOMS = (int, float, complex, str, bytes, type, type(None), torch.dtype, torch.device)


class Contents:
    def __init__(self, roots: Mapping[str, object], is_user: Callable[[CodeType], bool]) -> None:
        self._is_user = is_user
        self._things: dict[int, Any] = {}
        self._names: dict[int, str] = {}
        self._holders: defaultdict[int, list[int]] = defaultdict(list)
        # What is reached through a module's attributes, and so is part of its state.
        owned: set[int] = set()
        pending = deque((name, thing, False) for name, thing in roots.items())
        while pending:
            name, thing, is_owned = pending.popleft()
            if is_a(thing, _ATOMS) or (id(thing) in self._things and (id(thing) in owned or not is_owned)):
                continue
            self._things[id(thing)] = thing
            self._names.setdefault(id(thing), name)
            owned.update([id(thing)] * is_owned)
            is_code = is_a(thing, FunctionType)
            for part_name, part in self._parts(name, thing):
                self._holders[id(part)].append(id(thing))
                pending.append((part_name, part, not is_code and (is_owned or is_module(thing))))
        state = (key for key, thing in self._things.items() if _matters(thing))
        self._leading = set(breadth_first(state, self._holders.__getitem__))
        self._owned = owned

    def _parts(self, name: str, thing: Any) -> Iterator[tuple[str, object]]:
        if is_a(thing, FunctionType):
            yield from referred_to(thing, self._is_user(thing.__code__)).items()
        elif is_a(thing, MethodType):
            yield from ((name, thing.__self__), (name, thing.__func__))
        elif is_a(thing, partial):
            yield name, thing.func
            names = thing.func.__code__.co_varnames if is_a(thing.func, FunctionType) else ()
            yield from zip([*names, *[name] * len(thing.args)], thing.args, strict=False)
            yield from thing.keywords.items()
        elif container_type(thing):
            if _is_short_container(thing):
                yield from ((item_name(name, key), part) for key, part in items_of(thing))
        elif not is_a(thing, (Tensor, ModuleType)):
            yield from ((f"{name}.{key}", part) for key, part in fields_of(thing))
            yield from ((name, method) for method in self.methods_of(thing).values())

    def methods_of(self, thing: object) -> dict[str, FunctionType]:
        """The methods that the user wrote. They may refer to global modules or tensors."""
        members = {name: each for cls in reversed(bases_of(type(thing))) for name, each in members_of(cls).items()}
        return {
            name: each
            for name, each in members.items()
            if is_a(each, FunctionType) and self._is_user(each.__code__) and not name.startswith("__")
        }

    def of_type(self, kind: Any) -> list[Any]:
        return [thing for thing in self._things.values() if is_a(thing, kind)]

    def leads_to_state(self, thing: object) -> bool:
        return id(thing) in self._leading

    @property
    def shared(self) -> list[object]:
        """Objects that copies share with the original, and that `deepcopy` may refuse: loggers, data sets."""
        return [
            thing
            for key, thing in self._things.items()
            if key not in self._leading
            and (key not in self._owned or is_a(thing, ModuleType))
            and not is_a(thing, Tensor | FunctionType)
            and not _is_short_container(thing)
        ]

    @property
    def modules(self) -> dict[int, tuple[str, nn.Module]]:
        """Each module and its name, by id. A layer is named from the outermost module, as in `model.encoder.0`."""
        found: dict[int, tuple[str, nn.Module]] = {}
        for top in outermost(filter(is_module, self._things.values())):
            for name, module in modules_in(top, self._names[id(top)]):
                found.setdefault(id(module), (name, module))
        return found

    @property
    def weights(self) -> list[tuple[str, Tensor]]:
        """The modules' parameters, each with its module's name, and the leaf tensors outside any module."""
        found: dict[int, tuple[str, Tensor]] = {}
        for name, module in self.modules.values():
            for _, parameter in registered(module, "_parameters"):
                found.setdefault(id(parameter), (name, parameter))
        for tensor in filter(_matters, self.of_type(Tensor)):
            found.setdefault(id(tensor), (self._names[id(tensor)], tensor))
        return list(found.values())


def _is_short_container(thing: object) -> bool:
    base = container_type(thing)
    return base is not None and base.__len__(thing) <= _LONGEST


def _matters(thing: Any) -> bool:
    """Whether a run could change it, or send it a gradient."""
    if is_a(thing, Tensor):
        return bool(thing.requires_grad and thing.is_leaf)
    is_numpys = home_of(type(thing)).startswith("numpy.random")
    return is_numpys or is_module(thing) or is_a(thing, random.Random | torch.Generator)


def referred_to(function: FunctionType, with_globals: bool = True) -> dict[str, object]:
    names = _names_in(function.__code__) if with_globals else ()
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    return found | dict(captured_by(function))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
