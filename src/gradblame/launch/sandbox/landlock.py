"""Asks the kernel to refuse writes too, where it can, so that a bug in the tracer can't damage the user's files."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from gradblame.launch.sandbox.syscalls import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# Removing, making and moving an entry of any type.
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    return int(libc.syscall(*words))


def confine_writes(paths: Iterable[str]) -> None:
    """Allow writes only to these files and folders, for this thread and all that it starts."""
    version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        # The kernel has no Landlock, or the first version, which forbids links and renames between folders.
        return
    of_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", of_files | _CHANGE_FOLDER), 8, 0)
    for path in paths:
        with suppress(OSError):
            handle = os.open(path, os.O_PATH)
            rights = of_files | (_CHANGE_FOLDER if os.path.isdir(path) else 0)
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
            os.close(handle)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
