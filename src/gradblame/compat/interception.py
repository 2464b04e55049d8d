"""The ways around autograd that a `TorchFunctionMode` doesn't see: custom Functions, and re-wrapping as a leaf."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.function import _SingleLevelFunction
from torch.autograd.variable import VariableMeta

from gradblame.compat.patches import Patches

# Called with the Function's class, a callable that applies it, and the arguments.
OnApply = Callable[[type, Callable[..., Any], tuple[Any, ...]], Any]
# Called with the wrapper's name, a callable that wraps, and the arguments.
OnWrap = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def intercepting(on_apply: OnApply, on_wrap: OnWrap) -> Iterator[None]:
    """Routes this thread's `Function.apply`, `nn.Parameter(...)` and `Variable(...)` through the callbacks."""
    thread = threading.get_ident()
    new_parameter = nn.Parameter.__new__

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        real = partial(super(_SingleLevelFunction, cls).apply, **kwargs)  # type: ignore[misc]
        # Under `torch.func`, tensors are wrappers that can't be kept or compared.
        return on_apply(cls, real, args) if threading.get_ident() == thread and not in_transform() else real(*args)

    def wrapper(make: Callable[..., Any]) -> Callable[..., Any]:
        def wrap(cls: type, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return make(cls, *args, **kwargs)
            return on_wrap(cls.__name__, partial(make, cls), args, kwargs)

        return wrap

    patches = Patches()
    # Beneath `Function.apply`, so that an alias such as `swish = Swish.apply` is caught too.
    patches.set(_SingleLevelFunction, "apply", classmethod(apply))
    patches.set(nn.Parameter, "__new__", staticmethod(wrapper(new_parameter)))
    patches.set(VariableMeta, "__call__", wrapper(type.__call__))
    try:
        yield
    finally:
        patches.undo()


def in_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


@contextmanager
def unobserved() -> Iterator[None]:
    """For bookkeeping that neither autograd nor a `TorchFunctionMode` should see."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        yield
