"""What the system says about other processes. Without Linux's /proc it only knows whether one exists."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass

_HAS_PROC = os.path.exists("/proc/self/stat")
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
# Places in /proc/PID/stat, counted from after the name.
_STATE, _PARENT, _FLAGS, _STARTED = 0, 1, 6, 19
_FORKED_WITHOUT_EXEC = 0x40


@dataclass(frozen=True)
class Process:
    pid: int
    # Tells it from a later process with the same id.
    started: str = ""

    @classmethod
    def of(cls, pid: int) -> Process:
        fields = _stat(pid)
        return cls(pid, fields[_STARTED] if fields else "")

    @property
    def is_alive(self) -> bool:
        if _HAS_PROC:
            fields = _stat(self.pid)
            return bool(fields) and fields[_STARTED] == self.started and fields[_STATE] not in "ZX"
        try:
            # On Windows this call would end the process.
            return os.name != "posix" or os.getpgid(self.pid) >= 0
        except OSError:
            return False

    @property
    def command(self) -> list[str]:
        return os.fsdecode(_read(f"{self.pid}/cmdline")).rstrip("\0").split("\0")

    @property
    def is_fork(self) -> bool:
        """Whether it still runs its parent's program."""
        fields = _stat(self.pid)
        return not fields or bool(int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC)

    @property
    def has_torch(self) -> bool:
        return b"/libtorch_python." in _read(f"{self.pid}/maps")

    def send(self, number: int) -> None:
        if self.is_alive:
            with suppress(OSError):
                os.kill(self.pid, number)


def descendants() -> dict[Process, list[int]]:
    """Each process beneath this one, parents first, with the ids of those in between."""
    parents = {} if _LISTS_CHILDREN else {int(pid): _stat(int(pid)) for pid in _listed("") if pid.isdecimal()}

    def children(pid: int) -> list[int]:
        if not _LISTS_CHILDREN:
            return [child for child, fields in parents.items() if fields and int(fields[_PARENT]) == pid]
        return [int(child) for task in _listed(f"{pid}/task") for child in _read(f"{pid}/task/{task}/children").split()]

    found: list[tuple[int, list[int]]] = [(child, []) for child in children(os.getpid())]
    for pid, above in found:
        found += [(child, [*above, pid]) for child in children(pid)]
    return {Process.of(pid): above for pid, above in found}


def _stat(pid: int) -> list[str]:
    return _read(f"{pid}/stat").rpartition(b")")[2].decode().split()


def _read(path: str) -> bytes:
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _listed(path: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{path}")
    except OSError:
        return []
