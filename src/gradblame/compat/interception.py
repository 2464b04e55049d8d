"""Hooks on what a function mode doesn't see: custom Functions, and new leaves such as `nn.Parameter(x)`."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import BuiltinMethodType
from typing import Any

import torch
from torch import nn
from torch.autograd.function import BackwardCFunction, Function, _SingleLevelFunction
from torch.autograd.variable import VariableMeta

from gradblame.compat.dynamo import hidden_alone, is_being_inlined, unseen
from gradblame.compat.modes import transforms_active
from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import call_unseen, transparent
from gradblame.source.sites import entries

_FUNCTION_FILE = inspect.getfile(Function)
# From 2.14 `Function.apply` is the built-in itself, and an alias such as `swish = Swish.apply` is bound to it.
_IS_BUILT_IN = torch.__version__ >= "2.14.0a0"

# Called with the Function's class, a callable that applies it, and the arguments.
OnApply = Callable[[type, Callable[..., Any], tuple[Any, ...]], Any]
# Called with the Function's class and the arguments.
Applying = Callable[[type, tuple[Any, ...]], Callable[[Any], object] | None]
# Called with the wrapper's name, a callable that wraps, and the arguments.
OnWrap = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


# An alias such as `swish = Swish.apply` may outlive its patch, so each call looks its listener up here.
_listeners: list[OnApply] = []


def _route_apply(patches: Patches, on_apply: OnApply) -> None:
    owner = Function if _IS_BUILT_IN else _SingleLevelFunction
    original = inspect.getattr_static(owner, "apply")

    @transparent
    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        real = original.__get__(None, cls)
        # Under `torch.func`, tensors are wrappers that can't be kept or compared.
        if is_being_inlined() or not _listeners or transforms_active():
            return real(*args, **kwargs)
        return _listeners[-1](cls, partial(real, **kwargs), args)

    if not _listeners:
        patches.set(owner, "apply", classmethod(apply))
    _listeners.append(on_apply)
    patches.on_undo(partial(_listeners.remove, on_apply))


def around_custom_functions(patches: Patches, applying: Applying) -> None:
    """`applying` may return a function to be called with the result, which is None if the forward raised."""
    applying = unseen(applying)
    inner = _listeners[-1] if _listeners else None

    @hidden_alone
    def on_apply(cls: type, real: Any, args: tuple[Any, ...]) -> Any:
        applied, result = None if real.keywords else applying(cls, args), None
        try:
            result = inner(cls, real, args) if inner else real(*args)
        finally:
            if applied is not None:
                call_unseen(applied, result)
        return result

    _route_apply(patches, on_apply)


def watch_custom_functions(patches: Patches, applied: Callable[[type, tuple[Any, ...], Any], None]) -> None:
    around_custom_functions(patches, lambda cls, args: partial(applied, cls, args))


def around_gradcheck(patches: Patches, context: Callable[[], AbstractContextManager[None]]) -> None:
    """`gradcheck` and `gradgradcheck` reuse graphs and write weights on purpose, so they run inside `context`."""
    module: Any = sys.modules["torch.autograd.gradcheck"]
    original, thread = module._gradcheck_helper, threading.get_ident()

    def _gradcheck_helper(*args: Any, **kwargs: Any) -> Any:
        with context() if threading.get_ident() == thread else nullcontext():
            return original(*args, **kwargs)

    patches.set(module, "_gradcheck_helper", _gradcheck_helper)


def failing_node(error: BaseException) -> Any:
    """The innermost custom Function's node whose backward the error came through."""
    frames = [entry.tb_frame for entry in entries(error.__traceback__)]
    nodes = (frame.f_locals.get("self") for frame in reversed(frames) if frame.f_code.co_filename == _FUNCTION_FILE)
    return next((node for node in nodes if isinstance(node, BackwardCFunction)), None)


@contextmanager
def intercepting(on_apply: OnApply, on_wrap: OnWrap) -> Iterator[None]:
    """Routes this thread's `Function.apply`, `nn.Parameter(...)` and `Variable(...)` through the callbacks."""
    thread = threading.get_ident()

    def apply(cls: type, real: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return on_apply(cls, real, args) if threading.get_ident() == thread else real(*args)

    def wrapper(make: Callable[..., Any]) -> Callable[..., Any]:
        def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return make(cls, *args, **kwargs)
            return on_wrap(cls.__name__, partial(make, cls), args, kwargs)

        return construct

    with Patches() as patches:
        _route_apply(patches, apply)
        if _IS_BUILT_IN:
            _rebind_aliases(patches)
        patches.set(nn.Parameter, "__new__", staticmethod(wrapper(nn.Parameter.__new__)))
        patches.set(VariableMeta, "__call__", wrapper(type.__call__))
        yield


def _rebind_aliases(patches: Patches) -> None:
    """Patches the aliases of `apply`: in the file of each Function, and in each called module, its class and file."""
    seen: set[int] = set()

    def aliases(names: Any) -> Iterator[tuple[str, Any, Any]]:
        for name, value in list(names.items()):
            if type(value) is BuiltinMethodType and value.__name__ == "apply" and isinstance(value.__self__, type):
                yield name, value, partial(value.__self__.apply)  # type: ignore[attr-defined]

    def rebind_globals(kind: Any) -> None:
        names = getattr(kind.forward, "__globals__", {})
        if id(names) not in seen:
            seen.add(id(names))
            for name, alias, rebound in aliases(names):
                names[name] = rebound
                patches.on_undo(partial(names.__setitem__, name, alias))

    def before_module(module: nn.Module, _inputs: object) -> None:
        rebind_globals(type(module))
        for owner in (module, type(module)):
            for name, _, rebound in aliases(vars(owner)):
                patches.set(owner, name, rebound if owner is module else staticmethod(rebound))

    kinds = Function.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        if not kind.__module__.startswith("torch."):
            rebind_globals(kind)
    patches.on_undo(nn.modules.module.register_module_forward_pre_hook(before_module).remove)


def in_function_forward() -> bool:
    """Whether a custom Function's forward is running, the one place where forward-mode AD is off by itself."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


@contextmanager
def unobserved() -> Iterator[None]:
    """For bookkeeping that neither autograd nor a `TorchFunctionMode` should see."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def only_marks_graph(function: type) -> bool:
    """Whether it is one of PyTorch's Functions that pass their tensors on, only to be told of the backward pass."""
    is_pytorchs = function.__module__.startswith("torch.")
    return is_pytorchs and function.__name__ in ("BackwardHookFunction", "_DDPSink", "RegisterPostBackwardFunction")
