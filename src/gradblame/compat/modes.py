"""Putting a function mode on PyTorch's stack and taking it off, at any moment and unnoticed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils._device import DeviceContext

from gradblame.compat.imports import AfterImport
from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import Args, Leave, wrap
from gradblame.source.sites import STAND_IN

_C: Any = torch._C
_dispatch_modes = _C._len_torch_dispatch_stack
transforms_active = _C._are_functorch_transforms_active
_jit_tracing = _C._is_tracing
_profiling = _C._autograd._profiler_enabled


def is_plain_eager() -> bool:
    """False where an extra operation would be traced, counted, profiled, transformed or captured."""
    return not (_dispatch_modes() or transforms_active() or _jit_tracing() or _profiling() or is_capturing())


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured. One wait for the device spoils that, even if its error is caught."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


@contextmanager
def plain_arithmetic() -> Iterator[None]:
    """For gradblame's own computations: no function mode sees them, autocast is off, and they make no graph."""
    with _C.DisableTorchFunction(), _C._DisableAutocast(), torch.no_grad():
        yield


def is_being_traced() -> bool:
    """Whether a pass runs on fake tensors, as it does while `torch.compile` works."""
    return bool(_dispatch_modes() and _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE))


def place_mode(mode: object, present: bool) -> None:
    """The mode goes below the user's modes, which are popped in order, but above the default device."""
    stack = _stack()
    others = [each for each in stack if each is not mode]
    if present == (len(others) < len(stack)):
        return
    if present:
        # `with torch.device(...)` makes a mode of the same class, which comes off the top like any other.
        is_default = bool(others) and type(others[0]) is DeviceContext and hasattr(others[0], "old_device")
        others.insert(int(is_default), mode)
        default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        if default is not None and not is_default:
            # This is inside the default device's own handler, after which it would come back on top.
            _instead_of_pushing(default, lambda: _set_stack([default, *_stack()]))
    _set_stack(others)


def keep_mode_off(mode: object) -> None:
    """Call from the mode's handler. `handle_torch_function` would otherwise push the mode again when that returns."""
    _instead_of_pushing(mode, lambda: None)


@contextmanager
def no_function_modes() -> Iterator[None]:
    """The program's own modes see nothing of what runs inside. Its default device still holds."""
    stack = _stack()
    _set_stack([each for each in stack if type(each) is DeviceContext])
    try:
        yield
    finally:
        _set_stack(stack)


def _stack() -> list[object]:
    return [_C._get_function_stack_at(index) for index in range(_C._len_torch_function_stack())]


def _set_stack(modes: list[object]) -> None:
    for _ in range(_C._len_torch_function_stack()):
        _C._pop_torch_function_stack()
    for each in modes:
        _C._push_on_torch_function_stack(each)


def _instead_of_pushing(mode: object, action: Callable[[], None]) -> None:
    overrides: Any = torch.overrides
    original = overrides._push_mode

    def push(pushed: object) -> None:
        if pushed is mode:
            overrides._push_mode = original
            action()
        else:
            original(pushed)

    overrides._push_mode = push


_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_FAST_PATH_CODES = frozenset(id(getattr(cls.forward, "__code__", None)) for cls in _FAST_PATHS)


def around_fast_paths(patches: Patches, enter: Callable[[], Leave]) -> None:
    """Call `enter` before a module in eval mode that skips its fast path under any mode, and what it returns after."""
    for cls in _FAST_PATHS:
        wrap(patches, cls, "__call__", around=lambda args: None if args[0].training else enter())


class FastPathHider:
    """For `layer.forward(x)`, which skips `__call__`. Hides a mode only while the fast path asks if there is one."""

    def __init__(self, enter: Callable[[], Leave]) -> None:
        self._enter = enter
        self._patches = Patches()
        self.is_hiding = False

    def called_from(self, frame: FrameType) -> None:
        """Call for `dim`, which each fast path asks for first, and then for every call while `is_hiding`."""
        self.stop()
        if id(frame.f_code) in _FAST_PATH_CODES:
            self.is_hiding = True
            wrap(self._patches, torch.overrides, "has_torch_function", around=self._hide_once)

    def _hide_once(self, _: Args) -> Leave:
        self._patches.undo()
        return self._enter()

    def stop(self) -> None:
        self.is_hiding = False
        self._patches.undo()


Relay = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
relay: Relay = lambda function, args, kwargs: function(*args, **kwargs)  # noqa: E731


def aimed_past_mode(kwargs: dict[str, Any]) -> dict[str, Any]:
    """`F.softmax` and others warn `_stacklevel` frames up. A mode and its stand-in put four more in between."""
    return {**kwargs, "_stacklevel": kwargs["_stacklevel"] + 4} if kwargs["_stacklevel"] > 3 else kwargs


class StandIns:
    """Functions that pass a call on and have the caller's file and line, so that a warning still names that line."""

    def __init__(self, on_new: Callable[[FrameType], None]) -> None:
        self._on_new = on_new
        # Code objects, as functions would keep the globals of an `exec` alive. The caller's is kept to reserve its id.
        self._codes: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}

    def posing_as(self, frame: FrameType) -> Relay:
        code = frame.f_code
        entry = self._codes.get((id(code), frame.f_lasti))
        if entry is None:
            posing = relay.__code__.replace(
                co_filename=code.co_filename, co_firstlineno=frame.f_lineno or 1, co_name=STAND_IN, co_qualname=STAND_IN
            )
            entry = self._codes[id(code), frame.f_lasti] = code, posing
            self._on_new(frame)
        return relay if sys.gettrace() is not None and _is_debugging() else FunctionType(entry[1], frame.f_globals)

    def clear(self) -> None:
        self._codes.clear()


def around_mode_counts(patches: Patches, enter: Callable[[], Callable[[], None]]) -> None:
    """PyTorch's own `TestCase` counts the modes before and after each test, and fails it if the number differs."""

    def attach(module: ModuleType) -> None:
        for name in ("setUp", "tearDown"):
            wrap(patches, module.TestCase, name, around=lambda _: enter())

    patches.on_undo(AfterImport("torch.testing._internal.common_utils", attach).cancel)


def _is_debugging() -> bool:
    """A debugger would stop at a breakpoint a second time, in the stand-in."""
    bdb = sys.modules.get("bdb")
    return bdb is not None and isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb)
