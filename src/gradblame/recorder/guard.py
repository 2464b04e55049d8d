"""A bug in gradblame never reaches the user's training."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from gradblame.compat.tensors import is_device_failure
from gradblame.compat.tracebacks import InternalError
from gradblame.source.ownership import PACKAGE_FOLDER
from gradblame.source.sites import entries

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Guard:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._places: set[tuple[str, int]] = set()

    @property
    def errors(self) -> int:
        """How many different places have failed."""
        return len(self._places)

    @staticmethod
    def pass_on(error: Exception) -> None:
        """Raise again what a signal handler of the program's raised, even if the signal came inside gradblame."""
        handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
        frames = (entry.tb_frame for entry in entries(error.__traceback__))
        if any(frame.f_code in handlers or _was_handed_its_caller(frame) for frame in frames):
            raise error

    def caught(self, error: Exception) -> None:
        self.pass_on(error)
        # Not a bug of ours. If the program's own kernel failed, its next call raises the same error.
        if is_device_failure(error):
            return
        if os.environ.get("GRADBLAME_RAISE"):
            raise InternalError(repr(error)) from error
        places = [(entry.tb_frame.f_code.co_filename, entry.tb_lineno) for entry in entries(error.__traceback__)]
        file, line = place = places[-1] if places else ("?", 0)
        first = not self._places
        self._places.add(place)
        if first:
            where = f"{os.path.basename(file)}:{line}"
            self._say(
                f"internal error ({type(error).__name__} at {where}). Training goes on, but findings may be missed. "
                "GRADBLAME_RAISE=1 shows the traceback."
            )

    def call(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self.caught(error)
            return None


def _was_handed_its_caller(frame: FrameType) -> bool:
    """A signal handler gets its caller's frame as an argument. This finds methods too, and replaced handlers."""
    if frame.f_code.co_filename.startswith(PACKAGE_FOLDER) or frame.f_back is None:
        return False
    values = [part for value in frame.f_locals.values() for part in (value if type(value) is tuple else [value])]
    return any(value is frame.f_back for value in values)
