"""Fresh float64 copies of a model, its inputs and its loss, so that no run sees the traces of another."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from types import CellType, FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode

from gradblame.compat.precision import WIDER

T = TypeVar("T")


def leaf_like(original: Tensor, value: Tensor) -> Tensor:
    """A leaf that holds `value`, to stand in for `original`."""
    if not isinstance(original, nn.Parameter):
        return value.requires_grad_(original.requires_grad)
    parameter = nn.Parameter(value, original.requires_grad)
    vars(parameter).update(vars(original))
    return parameter


class Copier(TorchFunctionMode):
    """Deep-copies things that hold a model, along with the hooks, lambdas and loss that refer to modules."""

    def __init__(self, roots: Iterable[object], dtype: torch.dtype) -> None:
        super().__init__()
        self._wider = WIDER[dtype]
        self._functions: dict[FunctionType, None] = {}
        self._parameters: dict[int, Tensor] = {}
        self._scripts: list[ScriptModule] = []
        pending, seen = list(roots), set()
        for value in pending:
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, nn.Module):
                pending += _held_by(value)
                self._scripts += [value] if isinstance(value, ScriptModule) else []
            elif isinstance(value, nn.Parameter):
                self._parameters[id(value)] = value
            elif isinstance(value, FunctionType):
                targets = [each for each in _referred_to(value) if isinstance(each, nn.Module | Tensor)]
                if targets or value.__closure__:
                    self._functions[value] = None
                    pending += targets

    def widened(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self._wider.get(tensor.dtype, tensor.dtype), copy=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Also lets go of the graph behind carried state, which `deepcopy` refuses to copy."""
        if func is Tensor.__deepcopy__:
            return self.widened(args[0]).requires_grad_(args[0].requires_grad and args[0].is_leaf)
        return func(*args, **(kwargs or {}))

    def copy(self, things: T, stand_ins: Mapping[int, Tensor]) -> T:
        """`stand_ins` replace the tensors with those ids."""
        memo: dict[int, Any] = dict(stand_ins)
        for key, parameter in self._parameters.items():
            if key not in memo:
                memo[key] = leaf_like(parameter, self.widened(parameter))
        # `deepcopy` shares functions, and a shared hook would go on writing to the user's own model.
        for function in self._functions:
            memo[id(function)] = _blank_twin(function)
        with self:
            copied = copy.deepcopy(things, memo)
            for function in self._functions:
                _fill(memo[id(function)], function, memo)
        # TorchScript copies its parameters without consulting the memo.
        for script in (each for each in self._scripts if id(each) in memo):
            for name, parameter in script.named_parameters(remove_duplicate=False):
                path, _, attribute = name.rpartition(".")
                owner = reduce(getattr, path.split("."), memo[id(script)]) if path else memo[id(script)]
                is_known = id(parameter) in stand_ins
                setattr(owner, attribute, stand_ins[id(parameter)] if is_known else self.widened(parameter))
        return copied


def _held_by(module: nn.Module) -> Iterator[object]:
    for value in vars(module).values():
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        yield from (each for each in inner if isinstance(each, nn.Module | nn.Parameter | FunctionType))


def _referred_to(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    yield from (function.__globals__.get(name) for name in function.__code__.co_names)


def _blank_twin(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, dict(function.__globals__), function.__name__, None, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def _fill(twin: FunctionType, function: FunctionType, memo: dict[int, Any]) -> None:
    def counterpart(value: object) -> object:
        return copy.deepcopy(value, memo) if isinstance(value, nn.Module | Tensor) else memo.get(id(value), value)

    for blank, cell in zip(twin.__closure__ or (), function.__closure__ or (), strict=True):
        with suppress(ValueError):
            blank.cell_contents = counterpart(cell.cell_contents)
    twin.__defaults__ = tuple(map(counterpart, function.__defaults__ or ())) or None
    for name in function.__globals__.keys() & function.__code__.co_names:
        twin.__globals__[name] = counterpart(function.__globals__[name])
