"""The ways around autograd that a `TorchFunctionMode` doesn't see: custom Functions, and re-wrapping as a leaf."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinMethodType
from typing import Any

import torch
from torch import nn
from torch.autograd.function import Function, _SingleLevelFunction
from torch.autograd.variable import VariableMeta

from gradblame.compat.patches import Patches

_APPLY = vars(torch._C._FunctionBase)["apply"]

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
        real = partial(_APPLY.__get__(None, cls), **kwargs)
        # Under `torch.func`, tensors are wrappers that can't be kept or compared.
        return on_apply(cls, real, args) if threading.get_ident() == thread and not in_transform() else real(*args)

    def wrapper(make: Callable[..., Any]) -> Callable[..., Any]:
        def wrap(cls: type, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return make(cls, *args, **kwargs)
            return on_wrap(cls.__name__, partial(make, cls), args, kwargs)

        return wrap

    patches = Patches()
    if torch.__version__ >= "2.14.0a0":
        # From 2.14 `Function.apply` is the built-in itself, and an alias such as `swish = Swish.apply` is bound to it.
        patches.set(Function, "apply", classmethod(apply))
        _rebind_aliases(patches)
    else:
        patches.set(_SingleLevelFunction, "apply", classmethod(apply))
    patches.set(nn.Parameter, "__new__", staticmethod(wrapper(new_parameter)))
    patches.set(VariableMeta, "__call__", wrapper(type.__call__))
    try:
        yield
    finally:
        patches.undo()


def _rebind_aliases(patches: Patches) -> None:
    """Finds aliases beside each Function's definition, and in and around each module as it is called."""
    seen: set[int] = set()

    def aliases(names: Any) -> Iterator[tuple[str, Any, Any]]:
        for name, value in list(names.items()):
            if type(value) is BuiltinMethodType and value.__name__ == "apply" and isinstance(value.__self__, type):
                yield name, value, partial(value.__self__.apply)  # type: ignore[attr-defined]

    def look_around(kind: Any) -> None:
        names = getattr(kind.forward, "__globals__", {})
        if id(names) not in seen:
            seen.add(id(names))
            for name, alias, rebound in aliases(names):
                names[name] = rebound
                patches.on_undo(partial(names.__setitem__, name, alias))

    def before_module(module: nn.Module, _inputs: object) -> None:
        look_around(type(module))
        for owner in (module, type(module)):
            for name, _, rebound in aliases(vars(owner)):
                patches.set(owner, name, rebound if owner is module else staticmethod(rebound))

    kinds = Function.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        if not kind.__module__.startswith("torch."):
            look_around(kind)
    patches.on_undo(nn.modules.module.register_module_forward_pre_hook(before_module).remove)


def in_function_forward() -> bool:
    """Whether a custom Function's forward is running, the one place where forward-mode AD is off by itself."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def in_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


@contextmanager
def unobserved() -> Iterator[None]:
    """For bookkeeping that neither autograd nor a `TorchFunctionMode` should see."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        yield
