"""Fresh float64 copies of a model, its inputs and its loss, so that no run is affected by an earlier one."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from gradblame.compat.objects import is_a, namespace
from gradblame.compat.precision import WIDER, lacks
from gradblame.compat.tensors import unexpanded
from gradblame.verify.contents import Contents, referred_to

T = TypeVar("T")


def leaf_like(original: Tensor, value: Tensor) -> Tensor:
    """A leaf that holds `value`, to stand in for `original`."""
    if not isinstance(original, nn.Parameter):
        return value.requires_grad_(original.requires_grad)
    parameter = nn.Parameter(value, original.requires_grad)
    vars(parameter).update(vars(original))
    return parameter


class Copier(TorchFunctionMode):
    """Deep-copies things that hold a model, along with the hooks, lambdas and methods that refer to it."""

    def __init__(self, contents: Contents, dtype: torch.dtype) -> None:
        super().__init__()
        self._contents, self._dtype = contents, dtype
        self._shared = {id(thing): thing for thing in contents.shared}
        self._parameters = contents.of_type(nn.Parameter)
        self._scripts, self._wrappers = contents.of_type(ScriptModule), contents.of_type(DistributedDataParallel)
        # `deepcopy` shares functions, and a shared hook would go on writing to the user's own model.
        self._functions = [
            function
            for function in contents.of_type(FunctionType)
            if contents.leads_to_state(function) or any(is_a(part, Tensor) for part in referred_to(function).values())
        ]
        self._bound = contents.of_type(MethodType)
        twinned = set(self._functions)
        self._methods = [
            (thing, name, method)
            for thing in contents.of_type(object)
            for name, method in contents.methods_of(thing).items()
            if method in twinned and not dict.__contains__(namespace(thing), name)
        ]
        # Whether some tensor's device has no float64.
        self.moves_to_cpu = False
        # The latest copy of each thing, by the original's id.
        self.copies: dict[int, Any] = {}

    def widened(self, tensor: Tensor) -> Tensor:
        if lacks(tensor.device, self._dtype):
            tensor, self.moves_to_cpu = tensor.detach().cpu(), True
        dtype = WIDER[self._dtype].get(tensor.dtype, tensor.dtype)
        if not tensor.requires_grad and (stored := unexpanded(tensor)).numel() < tensor.numel():
            return stored.to(dtype, copy=True).expand(tensor.shape)
        return tensor.detach().to(dtype, copy=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Copies tensors in the wider dtype, and detached: `deepcopy` refuses a `self.hidden` that has a graph."""
        if func is Tensor.__deepcopy__:
            return self.widened(args[0]).requires_grad_(args[0].requires_grad and args[0].is_leaf)
        return func(*args, **(kwargs or {}))

    def copy(self, things: T, stand_ins: Mapping[int, Tensor]) -> T:
        """`stand_ins` replace the tensors with those ids."""
        memo = self.copies = {**self._shared, **stand_ins}
        for parameter in self._parameters:
            if id(parameter) not in memo:
                memo[id(parameter)] = leaf_like(parameter, self.widened(parameter))
        memo.update((id(function), _blank_twin(function)) for function in self._functions)
        with self:
            for wrapper in self._wrappers:
                # A copy of it would wait for the other ranks.
                inner = memo[id(wrapper)] = copy.deepcopy(wrapper.module, memo)
                vars(inner).setdefault("module", inner)
            for method in (each for each in self._bound if id(each.__func__) in memo):
                memo[id(method)] = MethodType(memo[id(method.__func__)], copy.deepcopy(method.__self__, memo))
            copied = copy.deepcopy(things, memo)
            for function in self._functions:
                self._fill(memo[id(function)], function)
        for thing, name, method in self._methods:
            if (twin := memo.get(id(thing), thing)) is not thing:
                namespace(twin)[name] = MethodType(memo[id(method)], twin)
        # TorchScript copies its parameters without consulting the memo.
        for script in (each for each in self._scripts if id(each) in memo):
            for name, parameter in script.named_parameters(remove_duplicate=False):
                *path, attribute = name.split(".")
                stand_in = stand_ins[id(parameter)] if id(parameter) in stand_ins else self.widened(parameter)
                setattr(reduce(getattr, path, memo[id(script)]), attribute, stand_in)
        return copied

    def _fill(self, twin: FunctionType, function: FunctionType) -> None:
        def counterpart(value: object) -> object:
            if is_a(value, Tensor) or self._contents.leads_to_state(value):
                return copy.deepcopy(value, self.copies)
            return self.copies.get(id(value), value)

        for blank, cell in zip(twin.__closure__ or (), function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                blank.cell_contents = counterpart(cell.cell_contents)
        twin.__defaults__ = tuple(map(counterpart, function.__defaults__ or ())) or None
        twin.__kwdefaults__ = {name: counterpart(value) for name, value in (function.__kwdefaults__ or {}).items()}
        for name in function.__globals__.keys() & referred_to(function).keys():
            twin.__globals__[name] = counterpart(function.__globals__[name])


def _blank_twin(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, dict(function.__globals__), function.__name__, None, cells)
    vars(twin).update(vars(function))
    return twin
