"""Avoids copying large files that are opened for writing and only read, as `np.memmap` and SQLite do by default.

Such a file is opened read-only where it is, and its mappings are read-only too. Should the program write to it after
all, the run is started again with a copy. So the program never sees anything but a whole, current file.
"""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Callable, Collection

from gradblame.launch.sandbox.ptrace import StoppedCall
from gradblame.launch.sandbox.syscalls import fail

# Files are simply copied until they add up to this much, and small ones always.
_COPIED_AT_ONCE, _SMALL = 64 << 20, 64 << 10
# A program that has written to this many is likely to write to the rest.
_MOST_RESTARTS = 3


class LargeFiles:
    """`written` are those that earlier runs wrote to. `on_write` gets the next, and ends the run."""

    def __init__(self, written: Collection[str], on_write: Callable[[str], None]) -> None:
        self._written, self._on_write = written, on_write
        self._allowance = _COPIED_AT_ONCE
        self._in_place: set[str] = set()

    def is_large(self, place: str) -> bool:
        """If not, the caller is expected to copy it."""
        size = os.lstat(place).st_size
        if size > max(self._allowance, _SMALL):
            return True
        self._allowance -= size
        return False

    def keeps_in_place(self, place: str) -> bool:
        """Whether to open this file read-only where it is, and make no copy."""
        if place not in self._written and len(self._written) < _MOST_RESTARTS and self.is_large(place):
            self._in_place.add(place)
        return place in self._in_place

    def before_change(self, place: str) -> None:
        if place in self._in_place:
            self._on_write(place)
            raise fail(errno.EROFS)

    def write(self, call: StoppedCall) -> None:
        if self._in_place:
            self.before_change(call.opened(call.integer("fd")))

    def mmap(self, call: StoppedCall) -> None:
        if not call["flags"] & mmap.MAP_ANONYMOUS and self._is_in_place(call):
            call["protection"] &= ~mmap.PROT_WRITE

    def control(self, call: StoppedCall) -> None:
        """`fcntl` and `flock` must find the file writable, and take no lock that other programs would see."""
        if not self._is_in_place(call):
            return
        command = call.integer("command", fcntl.F_SETLK)
        if command == fcntl.F_GETFL:
            call.afterwards = lambda flags: flags | os.O_RDWR
        elif command in (fcntl.F_SETLK, fcntl.F_SETLKW, fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW):
            call.answer = 0
        elif command in (fcntl.F_GETLK, fcntl.F_OFD_GETLK):
            call.write(call["lock"], struct.pack("h", fcntl.F_UNLCK))
            call.answer = 0

    def _is_in_place(self, call: StoppedCall) -> bool:
        return bool(self._in_place) and call.opened(call.integer("fd")) in self._in_place

    def faulted(self, tid: int, address: int) -> None:
        """A write through a mapping shows as a segmentation fault there."""
        if not self._in_place:
            return
        with open(f"/proc/{tid}/maps", "rb") as mappings:
            for line in mappings:
                span, *_, name = line.rstrip(b"\n").split(maxsplit=5)
                start, end = (int(each, 16) for each in span.split(b"-"))
                if start <= address < end and os.fsdecode(name) in self._in_place:
                    self._on_write(os.fsdecode(name))
