"""Sends a program's calls on files through a `View`. Each public method is an action of `syscalls.py`."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from gradblame.launch.sandbox import refusals
from gradblame.launch.sandbox.large_files import LargeFiles
from gradblame.launch.sandbox.ptrace import StoppedCall
from gradblame.launch.sandbox.syscalls import AT_EMPTY_PATH, fail
from gradblame.launch.sandbox.view import View, mode_of, within

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW = -100, 0x100, 0x200, 0x400
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_RENAME_NOREPLACE = 1
_LONGEST_FIRST_LINE = 256


class Argument(NamedTuple):
    """A path that a call was given."""

    name: str
    given: str
    # Where the kernel would look by itself.
    literal: str
    # What it leads to in the view, from `View.resolve`.
    path: str


class Files:
    def __init__(self, view: View, large: LargeFiles) -> None:
        self._view, self._large = view, large
        self._streams = [os.fstat(descriptor) for descriptor in (1, 2)]
        # For each folder that is being listed, by process and descriptor: the entries that are still to come.
        self._listings: dict[tuple[int, int], deque[tuple[str, int, int]]] = {}
        # All the paths that were opened or executed.
        self.opened: set[str] = set()

    def resolved(self, call: StoppedCall, given: str, follow: bool, folder: int = AT_FDCWD, name: str = "") -> Argument:
        if not given:
            raise fail(errno.ENOENT)
        literal = whole = given
        if not given.startswith("/"):
            start = os.readlink(f"/proc/{call.tid}/cwd") if folder == AT_FDCWD else call.opened(folder)
            if not start.startswith("/"):
                raise fail(errno.ENOTDIR)
            literal, whole = os.path.join(start, given), os.path.join(self._view.path_of(start), given)
        try:
            path = self._view.resolve(whole.rstrip("/") or "/", follow, call.pid)
        except RecursionError:
            raise fail(errno.ELOOP) from None
        return Argument(name, given, literal, path)

    def _argument(self, call: StoppedCall, follow: bool = True) -> Argument:
        name = "path" if "path" in call else "link"
        given = call.text(name)
        follow = follow and name == "path" and not call.integer("at") & AT_SYMLINK_NOFOLLOW
        if given.endswith("/") and call.syscall.action in ("open", "look"):
            follow = True
        return self.resolved(call, given, follow, call.integer("dir", AT_FDCWD), name)

    def _new(self, call: StoppedCall) -> Argument:
        return self.resolved(call, call.text("new"), False, call.integer("newdir", AT_FDCWD), "new")

    @staticmethod
    def _redirect(call: StoppedCall, argument: Argument, place: str) -> None:
        if argument.given.endswith("/"):
            place += "/"
        if place != argument.literal:
            call[argument.name] = call.copy_in(place)

    def look(self, call: StoppedCall) -> None:
        # Importing torch makes 27,000 of these calls, mostly on the same few folders.
        if call.text("path" if "path" in call else "link") in self._view.untouched:
            return
        argument = self._argument(call)
        place = self._view.existing(argument.path)
        self._redirect(call, argument, place)
        if argument.given == argument.path == place and not stat.S_ISLNK(mode_of(place)):
            self._view.untouched.add(place)

    def open(self, call: StoppedCall) -> None:
        flags = call.integer("flags", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
        is_exclusive = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        argument = self._argument(call, not is_exclusive and not flags & os.O_NOFOLLOW)
        view, path = self._view, argument.path
        place = view.find(path)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            place = path if view.is_real(path) else view.own_folder(path)
        elif is_exclusive or (flags & os.O_CREAT and not place):
            place = view.vacant(path)
        elif not place:
            raise fail(errno.ENOENT)
        elif flags & _WRITES and not view.is_real(path) and place != view.upper(path):
            place = self._open_for_writing(call, path, place, flags)
        self.opened.add(path)
        self._redirect(call, argument, place)

    def _open_for_writing(self, call: StoppedCall, path: str, place: str, flags: int) -> str:
        status = os.lstat(place)
        is_about_itself = path.startswith("/proc/") and path.split("/")[2] == str(call.pid)
        if is_about_itself or any(os.path.samestat(status, stream) for stream in self._streams):
            return place
        # The kernel itself refuses the last three.
        if stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFSOCK):
            return place
        if not os.access(place, os.W_OK):
            raise fail(errno.EACCES)
        if not stat.S_ISREG(status.st_mode) or within(path, "/proc") or within(path, "/sys"):
            refusals.announce(refusals.of_write(path, "it is not an ordinary file"))
            raise fail(errno.EACCES)
        if flags & _WRITES == os.O_RDWR and self._large.keeps_in_place(place):
            call["flags"] = flags & ~(os.O_RDWR | os.O_CREAT)
            return place
        return self._copy(path, keep=not flags & os.O_TRUNC)

    def _copy(self, path: str, keep: bool = True) -> str:
        if keep:
            self._large.before_change(self._view.existing(path))
        try:
            return self._view.own_copy(path, keep)
        except OSError as error:
            refusals.announce(refusals.of_write(path, f"it could not be copied ({error.strerror})"))
            raise

    def truncate(self, call: StoppedCall) -> None:
        argument = self._argument(call)
        mode = mode_of(self._view.existing(argument.path))
        if not stat.S_ISREG(mode):
            raise fail(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL)
        self._redirect(call, argument, self._copy(argument.path, keep=call["size"] > 0))

    def make(self, call: StoppedCall) -> None:
        argument = self._argument(call)
        self._redirect(call, argument, self._view.vacant(argument.path))

    def remove(self, call: StoppedCall) -> None:
        is_folder = call.syscall.name == "rmdir" or bool(call.integer("at") & AT_REMOVEDIR)
        self._view.remove(self._argument(call).path, is_folder)
        call.answer = 0

    def rename(self, call: StoppedCall) -> None:
        source, target = self._argument(call).path, self._new(call).path
        if call.integer("flags") & ~_RENAME_NOREPLACE:
            # As from a file system that can't exchange two files.
            raise fail(errno.EINVAL)
        if call.integer("flags") and self._view.find(target):
            raise fail(errno.EEXIST)
        self._view.rename(source, target)
        call.answer = 0

    def link(self, call: StoppedCall) -> None:
        view, flags, new = self._view, call.integer("at"), self._new(call)
        folder = call.integer("dir", AT_FDCWD)
        given = call.text("link") or f"/proc/self/fd/{folder}"
        old = self.resolved(call, given, bool(flags & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)), folder, "link")
        place, new_place = view.existing(old.path), view.vacant(new.path)
        if stat.S_ISDIR(mode_of(place)):
            raise fail(errno.EPERM)
        # A link to the real file would be a way to write to it.
        if not view.is_own(place) and not within(place, "/proc"):
            if self._large.is_large(place) and not view.is_real(new.path):
                view.show(new.path, place)
                call.answer = 0
                return
            place = self._copy(old.path)
        call["link"], call["new"] = call.copy_in(place), call.copy_in(new_place)

    def describe(self, call: StoppedCall) -> None:
        """For a call that changes a mode, owner, time or attribute. Only a small file is worth a copy for that."""
        has_no_path = "path" in call and "dir" in call and not (call["path"] and call.text("path"))
        if "fd" in call or has_no_path:
            descriptor = call.integer("fd" if "fd" in call else "dir")
            place = call.opened(descriptor) if descriptor != AT_FDCWD else os.readlink(f"/proc/{call.tid}/cwd")
            if not self._view.is_own(place) and mode_of(place):
                call.answer = 0
            return
        argument = self._argument(call)
        place = self._view.existing(argument.path)
        if place == self._view.upper(argument.path) or self._view.is_real(argument.path):
            self._redirect(call, argument, place)
        elif stat.S_ISREG(mode_of(place)) and not self._large.is_large(place):
            self._redirect(call, argument, self._copy(argument.path))
        else:
            call.answer = 0

    def execute(self, call: StoppedCall) -> None:
        if call.integer("at") & AT_EMPTY_PATH and not call.text("path"):
            return
        argument = self._argument(call)
        place = self._view.existing(argument.path)
        self.opened.add(argument.path)
        with suppress(OSError):
            if os.path.samefile(place, argument.literal):
                return
        if words := _interpreter(place):
            # The kernel would give the interpreter the place, and the script would see that as its `$0`.
            old, new = _pointers(call, call["argv"]), [call.copy_in(word) for word in (*words, argument.given)]
            pointers = [*new, *old[1:], 0]
            call["argv"] = call.copy_in(struct.pack(f"{len(pointers)}Q", *pointers))
            place = self._view.existing(self.resolved(call, words[0], True).path)
        call["path"] = call.copy_in(place)

    def getcwd(self, call: StoppedCall) -> None:
        place = os.readlink(f"/proc/{call.tid}/cwd")
        if (path := self._view.path_of(place)) != place:
            data = os.fsencode(path) + b"\0"
            if len(data) > call["size"]:
                raise fail(errno.ERANGE)
            call.answer_with(data)

    def readlink(self, call: StoppedCall) -> None:
        if not call.text("link"):
            return
        argument = self._argument(call)
        place = self._view.existing(argument.path)
        if within(place, "/proc") and (path := self._view.path_of(target := os.readlink(place))) != target:
            call.answer_with(os.fsencode(path)[: call.integer("size")])
        else:
            self._redirect(call, argument, place)

    def listdir(self, call: StoppedCall) -> None:
        descriptor = call.integer("fd")
        place = call.opened(descriptor)
        if not place.startswith("/") or within(place, "/proc") or within(place, "/sys"):
            return
        key, buffer, size = (call.pid, descriptor), call["buffer"], call.integer("size")

        def fill(position: int) -> int:
            if position < 0:
                return position
            if position == 1:
                dots = [(name, 1, stat.S_IFDIR) for name in (".", "..")]
                self._listings[key] = deque(dots + self._view.entries(self._view.path_of(place)))
            left, data = self._listings.get(key, deque()), bytearray()
            while left and len(data) + len(record := _record(call, *left[0], position)) <= size:
                data += record
                left.popleft()
            call.write(buffer, bytes(data))
            return len(data)

        # The folder's position counts the calls. So the kernel tells us when a listing is new, or has been rewound.
        call.become("lseek", descriptor, 1, os.SEEK_CUR)
        call.afterwards = fill


def _record(call: StoppedCall, name: str, inode: int, file_type: int, position: int) -> bytes:
    """An entry of a folder, as `man getdents` gives it."""
    text, kind = os.fsencode(name), bytes([file_type >> 12])
    length = (len(text) + 27) // 8 * 8
    padded = text.ljust(length - 19, b"\0")
    body = kind + padded if call.syscall.name == "getdents64" else padded + kind
    return struct.pack("=QqH", inode, position, length) + body


def _interpreter(place: str) -> list[str]:
    """The words of an executable script's `#!` line."""
    if not os.path.isfile(place) or not os.access(place, os.X_OK | os.R_OK):
        return []
    with open(place, "rb") as file:
        line = file.readline(_LONGEST_FIRST_LINE)
    return os.fsdecode(line[2:]).strip().split(maxsplit=1) if line.startswith(b"#!") else []


def _pointers(call: StoppedCall, address: int) -> list[int]:
    found: list[int] = []
    while pointer := struct.unpack("Q", call.read(address + 8 * len(found), 8))[0]:
        found.append(pointer)
    return found
