"""Runs a model in float64 even where its code asks for less."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
# `torch.tensor(...)` comes as a view of a tensor that nothing else holds.
_FRESH = torch.ops.aten.lift_fresh.default
_CAST = torch.ops.aten._to_copy.default


class Widening(TorchDispatchMode):
    """Widens every narrow operand and `dtype` argument: `x.float()` would drown a finite difference in rounding."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.was_needed = False
        # Set for a backward pass that reaches a narrow leaf, whose gradient the engine must be able to cast.
        self.allows_casts = False
        # Values that came from outside PyTorch's operations, which may have rounded them.
        self.arrivals: list[Tensor] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing is compiled under `plain_float64`, and the guard against it takes seconds to import.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.allows_casts and func is _CAST and not torch.is_grad_enabled():
            return func(*args, **kwargs)
        if func is _FRESH and args[0].dtype is torch.float64:
            self.was_needed = True
            self.arrivals.append(args[0])
        aliased = _aliased(func)
        args = [value if position in aliased else self._widen(value) for position, value in enumerate(args)]
        kwargs = {name: value if name in aliased else self._widen(value) for name, value in (kwargs or {}).items()}
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if aliased or "Double" not in str(error):
                raise
        # The operation has no float64 kernel.
        self.was_needed = True
        args, kwargs = tree_map(_narrow, (args, kwargs))
        return tree_map(self._widen, func(*args, **kwargs))

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.dtype in WIDER:
                self.was_needed = True
                self.arrivals.append(value)
                return value.to(WIDER[value.dtype])
        elif isinstance(value, torch.dtype):
            if value in WIDER:
                self.was_needed = True
                return WIDER[value]
        elif isinstance(value, list) and value and isinstance(value[0], Tensor):
            return [self._widen(each) for each in value]
        return value


def _narrow(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype is torch.float64:
        return value.float()
    return torch.float32 if value is torch.float64 else value


@cache
def _aliased(func: Any) -> frozenset[int | str]:
    """The positions and names of the arguments that an operation writes or views: a copy won't do for those."""
    if func is _FRESH:
        return frozenset()
    arguments = enumerate(func._schema.arguments)
    return frozenset(key for n, each in arguments if each.alias_info or func.is_view for key in (n, each.name))


@contextmanager
def plain_float64() -> Iterator[None]:
    """Eager autograd with float64 as the default, whatever the caller has switched on or off."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._DisableAutocast())
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        yield
