"""Tells that the program is about to enter native code, or to take a tensor's address for it.

Such a kernel may read a float64 copy as float32, and may keep state that nothing in Python can put back.
"""

from __future__ import annotations

import sys
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, WrapperDescriptorType
from typing import Any

from gradblame.compat.objects import bases_of, home_of, is_a, member, members_of
from gradblame.compat.precision import SideEffect

# Their native code respects a dtype, and keeps no state except the random generators.
_TRUSTED = (sys.stdlib_module_names - {"ctypes", "_ctypes"}) | {"torch", "numpy", "scipy", "gradblame"}
_TRUSTED_OPERATORS = ("aten", "prim", "prims", "profiler")
_BUILTINS_FOR_ADDRESS = frozenset({"data_ptr", "const_data_ptr", "_to_dlpack"})
# The last is what NumPy's `array.ctypes` runs.
_METHODS_FOR_ADDRESS = frozenset({"Tensor.__dlpack__", "Tensor.__cuda_array_interface__", "_ctypes.__init__"})


class NativeCode(SideEffect):
    """Raised before the native code runs."""


def is_trusted(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] in _TRUSTED


def takes_address(frame: FrameType, event: str, builtin: Any) -> bool:
    """For an event of a profile function, which sees these calls even where function modes are off."""
    if event == "c_call":
        return builtin.__name__ in _BUILTINS_FOR_ADDRESS and not _runs_trusted(frame)
    return event == "call" and frame.f_code.co_qualname in _METHODS_FOR_ADDRESS and not _runs_trusted(frame.f_back)


def enters_native_code(frame: FrameType, event: str, builtin: Any) -> bool:
    if event == "c_call":
        return not _runs_trusted(frame) and _is_foreign(builtin)
    is_loader = event == "call" and frame.f_globals.get("__name__") in ("ctypes", "cffi.api")
    return is_loader and not _runs_trusted(frame.f_back)


def is_foreign_operator(operator: Any) -> bool:
    return operator.namespace not in _TRUSTED_OPERATORS and "c10d" not in operator.namespace


def is_called_unseen(thing: Any) -> bool:
    """Whether it is native code whose call no profile function sees: ctypes', Cython's, Numba's or a `partial`'s."""
    if type(thing) is partial:
        return type(thing.func) is BuiltinFunctionType and _is_foreign(thing.func)
    call = member(type(thing), "__call__")
    if type(call) is not WrapperDescriptorType:
        return False
    home = home_of(call.__objclass__)
    # Cython's functions have one type, whichever library they are from.
    return not is_trusted(thing.__module__ if home.startswith("_cython") else home)


def _runs_trusted(frame: FrameType | None) -> bool:
    return frame is None or is_trusted(frame.f_globals.get("__name__"))


def _is_foreign(builtin: Any) -> bool:
    if builtin.__module__ is not None:
        return not is_trusted(builtin.__module__)
    # A method, which the program's own class may have inherited.
    owner = builtin.__self__
    classes = (*(bases_of(owner) if is_a(owner, type) else ()), *bases_of(type(owner)))
    definitions = ((cls, members_of(cls).get(builtin.__name__)) for cls in classes)
    native = next((cls for cls, method in definitions if method is not None and type(method) is not FunctionType), None)
    return native is not None and not is_trusted(home_of(native))
