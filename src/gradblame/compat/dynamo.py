"""Keeping our hooks out of `torch.compile`, without importing Dynamo, which takes seconds."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any, TypeVar

import torch

from gradblame.compat.imports import AfterImport
from gradblame.compat.patches import Patches, drop_own_frame

_F = TypeVar("_F", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame

# True only while Dynamo traces the calling function in order to inline it.
is_being_inlined = torch.compiler.is_dynamo_compiling
_switch_dynamo = _frames.set_eval_frame
_SKIPS_CALLEES = hasattr(_frames, "set_code_exec_strategy")


def _skip(code: CodeType, own: str, callees: str) -> None:
    """Tell Dynamo what to do with this code's frames and with those that they call: "SKIP" or "DEFAULT"."""
    if _SKIPS_CALLEES:
        actions = (getattr(_frames._FrameAction, name) for name in (own, callees))
        _frames.set_code_exec_strategy(code, _frames._FrameExecStrategy(*actions))
    elif own == "SKIP":
        _frames.skip_code(code)
    else:
        _frames.reset_code(code)


def hidden(function: _F) -> _F:
    """Keeps Dynamo from compiling a callback. Before torch 2.7 its callees need `unseen` as well."""
    _skip(function.__code__, "SKIP", "SKIP")
    return function


def hidden_alone(function: _F) -> _F:
    """Like `hidden`, for a wrapper around a call that Dynamo must still see."""
    _skip(function.__code__, "SKIP", "DEFAULT")
    return function


def leave_uncompiled(patches: Patches, code: CodeType) -> None:
    """Like `hidden_alone`, for PyTorch's own code, and only until the patches are undone."""
    _skip(code, "SKIP", "DEFAULT")
    patches.on_undo(lambda: _skip(code, "DEFAULT", "DEFAULT"))


# Wrappers call it while Dynamo is active.
hidden(drop_own_frame)


def unseen(function: _F) -> _F:
    """Keeps Dynamo from compiling a callback and all that it calls, in any release."""
    if _SKIPS_CALLEES:
        hidden(getattr(function, "__func__", function))
        return function

    @hidden
    def call(*args: Any) -> Any:
        before = _switch_dynamo(None)
        try:
            return function(*args)
        finally:
            _switch_dynamo(before)

    return call  # type: ignore[return-value]


def compiles_backward() -> bool:
    """Whether compiled autograd is on, which traces the hooks on nodes along with the pass."""
    return bool(getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False))


def is_compiler_error(error: BaseException) -> bool:
    return type(error).__module__ == "torch._dynamo.exc"


def _is_forced_eager() -> bool:
    return bool(sys.modules["torch._dynamo.eval_frame"]._stance.stance == "force_eager")


def never_compile(patches: Patches) -> None:
    """Have compiled functions run as they are written, from the moment that the program imports the compiler."""

    def attach(module: ModuleType) -> None:
        module._set_stance(module.DynamoStance("force_eager"))

    patches.on_undo(AfterImport("torch._dynamo.eval_frame", attach).cancel)


def around_compiled_calls(
    patches: Patches, enter: Callable[[], Callable[[], None]], guarded: Callable[..., object]
) -> None:
    """Call `enter` before each call of a compiled function, and what it returns afterwards.

    Hooking may happen inside the program's own import of Dynamo, so it runs through `guarded`.
    """
    watching = True

    def hook() -> Callable[[], None]:
        return enter() if watching and not _is_forced_eager() else lambda: None

    def stop() -> None:
        nonlocal watching
        watching = False

    def attach(module: ModuleType) -> None:
        context = module.OptimizeContext
        original = context.__init__

        @hidden_alone
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if watching:
                self.enter_exit_hooks.append(hook)

        patches.set(context, "__init__", __init__)
        if any(module.cached_backends.values()):
            for existing in gc.get_referrers(context):
                if type(existing) is context:
                    existing.enter_exit_hooks.append(hook)
                    patches.on_undo(lambda hooks=existing.enter_exit_hooks: hooks.remove(hook))  # type: ignore[misc]

    patches.on_undo(stop)
    patches.on_undo(AfterImport("torch._dynamo.eval_frame", lambda module: guarded(attach, module)).cancel)
