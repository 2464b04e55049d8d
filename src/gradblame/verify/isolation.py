"""Runs the program's code again, and leaves no trace of it.

A profile function follows it. Changes to Python objects, such as `self.calls += 1`, are undone. Other effects, such as
writing a file, are refused before they happen.
"""

from __future__ import annotations

import gc
import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor

from gradblame.compat.interception import in_function_forward
from gradblame.compat.nodes import custom_function, running_node
from gradblame.compat.objects import is_a
from gradblame.compat.precision import Fence, SideEffect
from gradblame.source.ownership import PACKAGE_FOLDER
from gradblame.source.sites import frames_from
from gradblame.verify.native import NativeCode, enters_native_code, is_foreign_operator, is_trusted, takes_address
from gradblame.verify.state import SavedState

_OUTWARD = re.compile(r"(torch.distributed|torch.serialization|logging|multiprocessing|queue|socket|subprocess)\b")
_HARMLESS_SYSTEM_CALLS = ("_path_normpath", "fspath", "getcwd", "getpid", "lstat", "stat")


class Follower:
    """For `check_gradients`. It stops a run before native code, and saves the state that custom Functions use."""

    def __init__(self, is_followed: Callable[[CodeType], bool], given: Sequence[object] = ()) -> None:
        self.state = SavedState(is_followed, given)
        self._is_followed = is_followed
        self._refusal: SideEffect | None = None
        # An import or a signal handler that is running. Its effects are not ours to undo.
        self._aside: FrameType | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        with ExitStack() as stack:
            if gc.isenabled():
                # A finaliser that happened to run now would be taken for part of the code.
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            sys.setprofile(self._profile)
            try:
                yield
            finally:
                # Before Python 3.12, cProfile puts an object there that is no function.
                sys.setprofile(profiler) if profiler is None or callable(profiler) else profiler.enable()
                self.repeat_refusal()

    def repeat_refusal(self) -> None:
        """Raises it again: a bare `except` may have caught it, and Python removes a profile function that raises."""
        if self._refusal is not None:
            raise self._refusal

    def refuse(self, refusal: SideEffect) -> NoReturn:
        self._refusal = refusal
        raise refusal

    def _profile(self, frame: FrameType, event: str, builtin: Any) -> None:
        if self._aside is not None:
            self._aside = None if event == "return" and frame is self._aside else self._aside
        elif event == "call" and self._interrupts(frame):
            self._aside = frame
        elif event == "call" or event == "c_call":
            if takes_address(frame, event, builtin) or (enters_native_code(frame, event, builtin) and self._is_due()):
                self.refuse(NativeCode(_place(frame, self._is_followed)))
            self._look(frame, event, builtin)

    def _interrupts(self, frame: FrameType) -> bool:
        code = frame.f_code
        return "importlib._bootstrap" in code.co_filename or (self._is_followed(code) and _handles_signal(frame))

    def _is_due(self) -> bool:
        """Only inside custom Functions. Elsewhere, native code is more often a tokenizer than a kernel."""
        return in_function_forward() or custom_function(running_node()) is not None

    def _look(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call" and self._is_programs(frame) and self._is_due():
            for obstacle in self.state.save_for(frame, with_locals=False):
                if isinstance(obstacle, NativeCode):
                    self.refuse(NativeCode(_place(frame, self._is_followed)))

    def _is_programs(self, frame: FrameType) -> bool:
        return self._is_followed(frame.f_code) and not is_trusted(frame.f_globals.get("__name__"))


class _StrictFollower(Follower):
    """For a watch. The user has not asked for a second run, so it refuses every effect that it can't undo."""

    def _is_due(self) -> bool:
        return True

    def _look(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "c_call":
            owner = builtin.__self__
            is_system = owner is not None and owner is sys.modules.get("posix")
            writes = builtin is print or builtin is open or is_a(owner, io.IOBase.__base__)
            if writes or (is_system and builtin.__name__ not in _HARMLESS_SYSTEM_CALLS):
                self._refuse_call(frame, builtin.__name__)
            return
        module = frame.f_globals.get("__name__") or ""
        if _OUTWARD.match(module) and frame.f_back and self._is_followed(frame.f_back.f_code):
            self.refuse(SideEffect(f"it uses `{module}`"))
        elif self._is_programs(frame):
            for obstacle in self.state.save_for(frame, with_locals=True):
                self.refuse(obstacle)

    def _refuse_call(self, frame: FrameType, name: str) -> None:
        """Refuses the program's calls, but not gradblame's own, such as reading a source file."""
        for caller in frames_from(frame):
            if self._is_followed(caller.f_code):
                self.refuse(SideEffect(f"it calls `{name}`"))
            if caller.f_code.co_filename.startswith(PACKAGE_FOLDER):
                return


class _OperatorFence(Fence):
    """Also refuses a custom operator, whose kernel may write what its schema doesn't declare."""

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self._follower = follower

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._follower.repeat_refusal()
        if is_foreign_operator(func):
            self._follower.refuse(NativeCode())
        return super().__torch_dispatch__(func, types, args, kwargs)


@contextmanager
def isolated(
    function: Any, args: Sequence[object], is_followed: Callable[[CodeType], bool]
) -> Iterator[Callable[[], None]]:
    """For a custom Function. Gives a function that puts everything back, and raises `SideEffect` at what can't be."""
    if sys.getprofile() is not None:
        raise SideEffect("a profiler is running")
    # Tensors are copied for each run, but an object among the arguments may be the real one.
    given = [function.forward, function.backward, *(arg for arg in args if not is_a(arg, Tensor))]
    follower = _StrictFollower(is_followed, given)

    def put_back() -> None:
        follower.state.put_back()
        follower.state.forget()

    with ExitStack() as stack:
        stack.callback(put_back)
        # A checkpoint around the call would count what is saved here.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved))
        stack.enter_context(_OperatorFence(follower))
        stack.enter_context(follower.following())
        yield put_back


def _place(frame: FrameType, is_followed: Callable[[CodeType], bool]) -> tuple[str, int]:
    """The program's line that is running."""
    frame = next((each for each in frames_from(frame) if is_followed(each.f_code)), frame)
    return frame.f_code.co_filename, frame.f_lineno


def _handles_signal(frame: FrameType) -> bool:
    """A handler is given the frame that it interrupted."""
    values = (part for value in frame.f_locals.values() for part in (value if type(value) is tuple else [value]))
    return any(value is frame.f_back for value in values)
