"""What a model or a function leads to: its modules and weights, by the names that its own code has for them."""

from __future__ import annotations

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

# A longer container is data, and is not searched.
_LONGEST = 1000
_CONTAINERS = (dict, list, tuple, set, deque)
_ATOMS = (int, float, complex, str, bytes, type, ModuleType, type(None), torch.dtype, torch.device)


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
            if isinstance(thing, _ATOMS) or (id(thing) in self._things and (id(thing) in owned or not is_owned)):
                continue
            self._things[id(thing)] = thing
            self._names.setdefault(id(thing), name)
            owned.update([id(thing)] * is_owned)
            is_code = isinstance(thing, FunctionType)
            for part_name, part in self._parts(name, thing):
                self._holders[id(part)].append(id(thing))
                pending.append((part_name, part, not is_code and (is_owned or isinstance(thing, nn.Module))))
        leading = [key for key, thing in self._things.items() if _matters(thing)]
        self._leading = set(leading)
        for key in leading:
            leading += (holder for holder in self._holders[key] if holder not in self._leading)
            self._leading.update(self._holders[key])
        self._owned = owned

    def _parts(self, name: str, thing: Any) -> Iterator[tuple[str, object]]:
        if isinstance(thing, FunctionType):
            yield from referred_to(thing, self._is_user(thing.__code__)).items()
        elif isinstance(thing, MethodType):
            yield from ((name, thing.__self__), (name, thing.__func__))
        elif isinstance(thing, partial):
            yield name, thing.func
            names = getattr(getattr(thing.func, "__code__", None), "co_varnames", ())
            yield from zip([*names, *[name] * len(thing.args)], thing.args, strict=False)
            yield from thing.keywords.items()
        elif isinstance(thing, _CONTAINERS):
            if len(thing) <= _LONGEST:
                pairs = thing.items() if isinstance(thing, dict) else enumerate(thing)
                yield from ((f"{name}[{key!r}]", part) for key, part in pairs)
        elif not isinstance(thing, Tensor):
            yield from ((f"{name}.{key}", part) for key, part in getattr(thing, "__dict__", {}).items())
            yield from ((name, method) for method in self.methods_of(thing).values())

    def methods_of(self, thing: object) -> dict[str, FunctionType]:
        """The user's own, which may refer to globals."""
        members = {name: member for cls in reversed(type(thing).__mro__) for name, member in vars(cls).items()}
        return {
            name: member
            for name, member in members.items()
            if isinstance(member, FunctionType) and self._is_user(member.__code__) and not name.startswith("__")
        }

    def of_type(self, kind: Any) -> list[Any]:
        return [thing for thing in self._things.values() if isinstance(thing, kind)]

    def leads_to_state(self, thing: object) -> bool:
        return id(thing) in self._leading

    @property
    def shared(self) -> list[object]:
        """What a copy has no need of its own for, and may not be able to copy: loggers, environments, data sets."""
        return [
            thing
            for key, thing in self._things.items()
            if key not in self._leading
            and key not in self._owned
            and not isinstance(thing, Tensor | FunctionType)
            and not (isinstance(thing, _CONTAINERS) and len(thing) <= _LONGEST)
        ]

    @property
    def modules(self) -> dict[int, tuple[str, nn.Module]]:
        """Each by its id, with its name. A layer goes by its place in the outermost module that has it."""
        every = self.of_type(nn.Module)
        children = {id(child) for module in every for child in module.children()}
        found: dict[int, tuple[str, nn.Module]] = {}
        for top in (module for module in every if id(module) not in children):
            for name, module in top.named_modules(prefix=self._names[id(top)]):
                found.setdefault(id(module), (name, module))
        return found

    @property
    def weights(self) -> list[tuple[str, Tensor]]:
        """The modules' parameters, each with its module's name, and the leaves that belong to none."""
        found: dict[int, tuple[str, Tensor]] = {}
        for name, module in self.modules.values():
            for parameter in module.parameters(recurse=False):
                found.setdefault(id(parameter), (name, parameter))
        for tensor in filter(_matters, self.of_type(Tensor)):
            found.setdefault(id(tensor), (self._names[id(tensor)], tensor))
        return list(found.values())


def _matters(thing: object) -> bool:
    """Whether a run could change it, or send it a gradient."""
    if isinstance(thing, Tensor):
        return thing.requires_grad and thing.is_leaf
    is_numpys = type(thing).__module__.startswith("numpy.random")
    return is_numpys or isinstance(thing, nn.Module | random.Random | torch.Generator)


def referred_to(function: FunctionType, with_globals: bool = True) -> dict[str, object]:
    code = function.__code__
    found = {
        name: function.__globals__[name] for name in _names_in(code) if with_globals and name in function.__globals__
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    found.update(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    return found | (function.__kwdefaults__ or {})


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
