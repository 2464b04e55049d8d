"""Modes for a second run of the user's code, in a wider precision and without changing the real tensors."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from gradblame.compat.tensors import memory_of

_HALVES = (torch.float16, torch.bfloat16)
# For each precision that a check may use, what it widens.
WIDER = {
    torch.float64: dict.fromkeys((*_HALVES, torch.float32), torch.float64) | {torch.complex64: torch.complex128},
    torch.float32: dict.fromkeys(_HALVES, torch.float32),
}
# `torch.tensor(...)` comes as a view of a tensor that nothing else holds.
_FRESH = torch.ops.aten.lift_fresh.default
_CAST = torch.ops.aten._to_copy.default


@cache
def lacks(device: torch.device, dtype: torch.dtype) -> bool:
    """MPS has no float64."""
    try:
        torch.ones(1, dtype=torch.float32, device=device).to(dtype)
    except (TypeError, RuntimeError):
        return True
    return False


class OnCpu(TorchFunctionMode):
    """Keeps a copy on the CPU, though its code names the device of the original."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if func in (Tensor.cuda, Tensor.xpu):
            return args[0]
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        if name == "to":
            args = [("cpu" if isinstance(arg, str | torch.device) else arg) for arg in args]
        if name not in ("__get__", "__set__"):
            args, kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs))
        return func(*args, **kwargs)


class _EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing is compiled under `plain_autograd`, and the guard against it takes seconds to import.
        return False


class SideEffect(BaseException):
    """Stops a second run that would change the real one. No `except Exception` catches it."""


class Fence(_EagerMode):
    """Refuses collectives, and writes or gradients for tensors that were there before."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._made: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in func.namespace:
            raise SideEffect("it communicates with other ranks")
        for key, value in (*enumerate(args), *(kwargs or {}).items()):
            for tensor in (each for each in tree_leaves(value) if isinstance(each, Tensor)):
                is_written = key in _aliased(func) and func._schema.is_mutable
                is_trained = tensor.requires_grad and func is not torch.ops.aten.detach.default
                if (is_written or is_trained) and memory_of(tensor) not in self._made:
                    raise SideEffect("it changes a tensor that it was not given")
        result = func(*args, **(kwargs or {}))
        if not _aliased(func):
            self._made.update(memory_of(each) for each in tree_leaves(result) if isinstance(each, Tensor))
        return result


class Widening(_EagerMode):
    """Widens every narrow operand and `dtype` argument: the rounding of `x.float()` would hide a finite difference."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._wider = WIDER[dtype]
        self.was_needed = False
        # Set for a backward pass that reaches a narrow leaf, whose gradient the engine must be able to cast.
        self.allows_casts = False
        # Values that came from outside PyTorch's operations, which may have rounded them.
        self.arrivals: list[Tensor] = []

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
            result = func(*args, **kwargs)
            # It is narrow only if it has the default dtype.
            return result if aliased else self._widen(result)
        except RuntimeError as error:
            if aliased or "Double" not in str(error):
                raise
        # The operation has no float64 kernel.
        self.was_needed = True
        args, kwargs = tree_map(_narrow, (args, kwargs))
        return tree_map(self._widen, func(*args, **kwargs))

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.dtype in self._wider:
                self.was_needed = True
                self.arrivals.append(value)
                return value.to(self._wider[value.dtype])
        elif isinstance(value, torch.dtype):
            if value in self._wider:
                self.was_needed = True
                return self._wider[value]
        elif isinstance(value, list) and value and isinstance(value[0], Tensor):
            return [self._widen(each) for each in value]
        return value


def _narrow(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype is torch.float64:
        return value.float()
    return torch.float32 if value is torch.float64 else value


@cache
def _aliased(func: Any) -> frozenset[int | str]:
    """The positions and names of the arguments that an operation writes or views: these can't be copies."""
    if func is _FRESH:
        return frozenset()
    arguments = enumerate(func._schema.arguments)
    return frozenset(key for n, each in arguments if each.alias_info or func.is_view for key in (n, each.name))


@contextmanager
def plain_autograd() -> Iterator[None]:
    """Eager and quiet, with gradients and without autocast, whatever the caller has switched on or off."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._DisableAutocast())
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def no_tf32() -> Iterator[None]:
    """On a GPU, float32 convolutions keep only 10 bits of each operand by default."""
    with ExitStack() as stack:
        # Reading a setting raises if the program has used the newer `fp32_precision`.
        with suppress(RuntimeError):
            if torch.get_float32_matmul_precision() == "medium":
                stack.callback(torch.set_float32_matmul_precision, "medium")
                torch.set_float32_matmul_precision("highest")
        # Not through `torch.backends`, whose flags are frozen once PyTorch's test utilities have been imported.
        for read, write in (
            (torch._C._get_cublas_allow_tf32, torch._C._set_cublas_allow_tf32),
            (torch._C._get_cudnn_allow_tf32, torch._C._set_cudnn_allow_tf32),
        ):
            with suppress(RuntimeError):
                if read():
                    stack.callback(write, True)
                    write(False)
        yield
