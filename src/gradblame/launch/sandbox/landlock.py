"""Asks the Linux kernel to refuse writes, which also holds for C code and for child processes."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Iterable

# These numbers are the same on every architecture but Alpha and MIPS.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
# Writing a file, and removing or making an entry of any type.
_WRITES = 1 << 1 | sum(1 << bit for bit in range(4, 13))
_MOVE_BETWEEN_FOLDERS, _TRUNCATE = 1 << 13, 1 << 14


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    return int(ctypes.CDLL(None).syscall(*words))


def version() -> int:
    """0 where the kernel has no Landlock."""
    if sys.platform != "linux" or platform.machine().startswith(("alpha", "mips")):
        return 0
    return max(_call(_CREATE_RULESET, None, 0, _ASK_VERSION), 0)


def confine_writes(folders: Iterable[str]) -> bool:
    """Allow writes only beneath the folders, for this thread and all that it starts. False if that can't be done."""
    known = version()
    if not known:
        return False
    rights = _WRITES | (_MOVE_BETWEEN_FOLDERS if known >= 2 else 0) | (_TRUNCATE if known >= 3 else 0)
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if ruleset < 0:
        return False
    try:
        for folder in filter(os.path.isdir, folders):
            handle = os.open(folder, os.O_PATH)
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
            os.close(handle)
        ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        return _call(_RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)
