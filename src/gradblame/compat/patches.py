"""Replacing attributes, and putting them back."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Self

COMPAT_FOLDER = os.path.dirname(__file__) + os.sep
_ABSENT = object()


class Patches:
    """A replacement must go on working after `undo`, because other code may have wrapped it or kept it."""

    def __init__(self) -> None:
        self._undos: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def set(self, owner: object, name: str, value: object) -> None:
        """A function takes on the name, signature and attributes of the one that it replaces."""
        original = vars(owner).get(name, _ABSENT)
        function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if type(function) is FunctionType and callable(replaced := getattr(owner, name, None)):
            update_wrapper(function, getattr(replaced, "__func__", replaced))

        def undo() -> None:
            if vars(owner).get(name) is not value:
                return
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        setattr(owner, name, value)
        self._undos.append(undo)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undos.append(action)

    def undo(self) -> None:
        """Undoes all, even if one action fails or is interrupted."""
        while self._undos:
            try:
                self._undos.pop()()
            except BaseException:
                self.undo()
                raise


def drop_own_frame(error: BaseException) -> None:
    """Call in an `except` block before a bare `raise`. It drops this frame, and the wrappers that this frame called."""
    entry = error.__traceback__ and error.__traceback__.tb_next
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(COMPAT_FOLDER):
        entry = entry.tb_next
    # Not an assignment, which a frozen dataclass would refuse.
    BaseException.with_traceback(error, entry)
