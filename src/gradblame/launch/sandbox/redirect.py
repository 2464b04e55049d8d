"""Sends Python's own file operations through a `Shadow`. `pathlib`, `shutil` and NumPy are built on these."""

from __future__ import annotations

import errno
import functools
import io
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from gradblame.launch.sandbox.shadow import Shadow, fail, real

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "access", "chdir", "statvfs", "getxattr", "listxattr")
_LINK_READERS = ("lstat", "readlink")
# These change only what is said about a file. On the user's files they do nothing.
_MARKERS = ("chmod", "chown", "lchown", "lchmod", "utime", "chflags", "setxattr", "removexattr")
_MAKERS = ("mkdir", "mkfifo", "mknod")
# Audit event -> the positions of the paths that it changes.
_AUDITED = {
    "open": (0,),
    "os.rename": (0, 1),
    "os.link": (0, 1),
    "os.symlink": (1,),
    **{f"os.{name}": (0,) for name in ("remove", "rmdir", "mkdir", "truncate", "chmod", "chown", "utime")},
}
_real_open = io.open
_state = threading.local()


def rebind(replacements: dict[int, object]) -> None:
    """Replace objects, given by their ids, in every module: many hold theirs under a name of their own."""
    for name, module in list(sys.modules.items()):
        # The import system must go on seeing real files.
        if name in ("posix", "nt", "_io") or name.startswith(__package__) or not hasattr(module, "__dict__"):
            continue
        for key, value in list(vars(module).items()):
            if id(value) in replacements:
                vars(module)[key] = replacements[id(value)]


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike) and bool(os.fspath(value))


class Redirected:
    """Stands in for a built-in function. Like one, and unlike a Python function, it never becomes a method."""

    def __init__(self, original: Callable[..., Any], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        was_inside, _state.inside = getattr(_state, "inside", False), True
        try:
            return self._function(*args, **kwargs)
        finally:
            _state.inside = was_inside

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def install(shadow: Shadow) -> None:
    files = _Files(shadow)
    table: dict[str, Callable[..., Any]] = {
        **{name: functools.partial(files.read, name) for name in _READERS + _LINK_READERS},
        **{name: functools.partial(files.mark, name) for name in _MARKERS},
        **{name: functools.partial(files.make, name) for name in _MAKERS},
        **{name: getattr(files, name) for name in ("listdir", "scandir", "rmdir", "symlink", "link", "truncate")},
        **dict.fromkeys(("remove", "unlink"), files.remove),
        **dict.fromkeys(("rename", "replace"), files.rename),
        "open": files.descriptor,
    }
    pairs = [(getattr(real, name), function) for name, function in table.items() if hasattr(real, name)]
    pairs += [(_real_open, files.open), (io.open_code, lambda path: files.open(path, "rb"))]
    replacements: dict[int, object] = {id(old): Redirected(old, new) for old, new in pairs}
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([replacements[id(each)] for each in able if id(each) in replacements])  # type: ignore[misc]
    rebind(replacements)
    sys.addaudithook(files.refuse_what_escaped)


class _Files:
    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        # `shutil.rmtree` names files relative to open folders.
        self._opened: dict[int, str] = {}

    def _logical(self, path: Any, folder: int | None = None, follow: bool = True) -> str:
        if isinstance(path, int):
            return self._opened.get(path) or self._shadow.logical(real.readlink(f"/proc/self/fd/{path}"))
        name = os.fsdecode(path)
        if not name:
            raise fail(errno.ENOENT, name)
        return self._shadow.logical(name if folder is None else os.path.join(self._logical(folder), name), follow)

    def open(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        if is_path(file) and len(args) < 7 and not kwargs.get("opener"):
            # Through an opener, the file object keeps the name that the script gave.
            kwargs["opener"] = lambda path, flags: self.descriptor(path, flags, 0o666)
        return _real_open(file, *args, **kwargs)

    def descriptor(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        logical = self._logical(path, dir_fd, follow=not flags & getattr(os, "O_NOFOLLOW", 0))
        try:
            if flags & os.O_CREAT and flags & os.O_EXCL:
                place = self._shadow.vacant(logical)
            elif flags & _WRITE_FLAGS:
                place = self._shadow.writable(logical, keep=not flags & os.O_TRUNC)
            else:
                place = self._shadow.existing(logical)
            handle: int = real.open(place, flags, mode)
        except OSError as error:
            error.filename = os.fspath(path)
            raise
        self._opened[handle] = logical
        return handle

    def read(self, name: str, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        if is_path(path):
            follow = name not in _LINK_READERS and kwargs.get("follow_symlinks", True)
            found = self._shadow.find(self._logical(path, kwargs.pop("dir_fd", None), follow))
            if found is None and name != "access":
                raise fail(errno.ENOENT, os.fsdecode(path))
            path = os.fsencode(found or "") if isinstance(path, bytes) else found or ""
        return getattr(real, name)(path, *args, **kwargs)

    def mark(self, name: str, /, path: Any, *args: Any, **kwargs: Any) -> None:
        follow = not name.startswith("l") and kwargs.get("follow_symlinks", True)
        logical = self._logical(path, kwargs.pop("dir_fd", None), follow)
        if (upper := self._shadow.upper(logical)) == self._shadow.existing(logical):
            getattr(real, name)(upper, *args, **kwargs)

    def make(self, name: str, /, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
        getattr(real, name)(self._shadow.vacant(self._logical(path, dir_fd, follow=False)), *args, **kwargs)

    def remove(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._shadow.remove(self._logical(path, dir_fd, follow=False), folder=False)

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._shadow.remove(self._logical(path, dir_fd, follow=False), folder=True)

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        self._shadow.rename(self._logical(src, src_dir_fd, False), self._logical(dst, dst_dir_fd, False))

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        real.symlink(src, self._shadow.vacant(self._logical(dst, dir_fd, follow=False)), target_is_directory)

    def link(self, src: Any, dst: Any, **kwargs: Any) -> None:
        # A link to the real file would be a way to write to it.
        copy = self._shadow.writable(self._logical(src, kwargs.get("src_dir_fd")), keep=True)
        real.link(copy, self._shadow.vacant(self._logical(dst, kwargs.get("dst_dir_fd"), follow=False)))

    def truncate(self, path: Any, length: int) -> None:
        real.truncate(self._shadow.writable(self._logical(path), keep=length > 0) if is_path(path) else path, length)

    def listdir(self, path: Any = os.curdir) -> list[Any]:
        logical = self._logical(os.curdir if path is None else path)
        names = real.listdir(logical) if self._shadow.is_untouched(logical) else self._shadow.names_in(logical)
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def scandir(self, path: Any = os.curdir) -> Any:
        path = os.curdir if path is None else path
        logical = self._logical(path)
        if self._shadow.is_untouched(logical):
            with suppress(OSError):
                if os.path.samestat(real.stat(path), real.stat(logical)):
                    return real.scandir(path)
        return _Listing([_Entry(path, logical, name) for name in self.listdir(path)])

    def refuse_what_escaped(self, event: str, args: tuple[Any, ...]) -> None:
        """For a write that went round the functions above, such as `io.FileIO(path, "w")`."""
        if event not in _AUDITED or getattr(_state, "inside", False):
            return
        if event == "open" and not args[2] & _WRITE_FLAGS:
            return
        for path in (args[position] for position in _AUDITED[event] if is_path(args[position])):
            if not self._shadow.is_scratch(os.fsdecode(path)):
                raise PermissionError(errno.EACCES, "a trial may not change this file", os.fsdecode(path))


class _Entry:
    """As `os.DirEntry`, which can't be instantiated."""

    def __init__(self, given: Any, logical: str, name: Any) -> None:
        self.name = name
        self.path = name if isinstance(given, int) else os.path.join(given, name)
        self._logical = os.path.join(logical, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._logical, follow_symlinks=follow_symlinks)

    def _is(self, test: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return test(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError:
            return False

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False


class _Listing:
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
