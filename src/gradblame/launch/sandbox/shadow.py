"""A copy-on-write view of the file system.

A *logical* path is what the script means. What the script has written lies in the shadow folder; all
else is read where it really is. Removing or renaming a real file only changes a table.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from types import SimpleNamespace

# The functions as they are before any is replaced.
real = SimpleNamespace(**{name: value for name, value in vars(os).items() if callable(value)})
_MOST_LINKS = 40
_CHUNK_BYTES = 1 << 20
_BINARY = getattr(os, "O_BINARY", 0)


def fail(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _mode(path: str | None) -> int:
    """0 where nothing is there."""
    try:
        return int(real.lstat(path).st_mode) if path else 0
    except OSError:
        return 0


class Shadow:
    def __init__(self, root: str, temporary: str, shared: Sequence[str] = ()) -> None:
        self._root = os.path.realpath(root)
        self._shared = [*map(os.path.realpath, shared), "/proc", "/dev/fd", "/dev/stdout", "/dev/stderr"]
        # The real temporary folder gets a short stand-in, as the paths of sockets are limited to 108 bytes.
        self._real_temporary = os.path.realpath(temporary)
        self.temporary_folder = os.path.join(self._root, "tmp")
        self._rest = os.path.join(self._root, "all")
        os.makedirs(self.temporary_folder, exist_ok=True)
        os.makedirs(self._rest, exist_ok=True)
        # Logical path -> the real file or tree that now shows there; None where it was removed.
        self._moved: dict[str, str | None] = {}

    def upper(self, path: str) -> str:
        """Where the script's version of a logical path lies, or would lie."""
        if self._is_shared(path):
            return path
        if _within(path, self._real_temporary):
            return self.temporary_folder + path[len(self._real_temporary) :]
        drive, rest = os.path.splitdrive(path)
        return self._rest + (os.sep + drive.strip(":\\") if drive else "") + rest

    def _is_shared(self, path: str) -> bool:
        return any(_within(path, folder) for folder in self._shared)

    def is_scratch(self, path: str) -> bool:
        """Whether a write to this very path, with no redirection, would leave the user's files alone."""
        full = os.path.normpath(os.path.join(real.getcwd(), path))
        return self._is_shared(full) or stat.S_ISCHR(_mode(full))

    def _lower(self, path: str) -> str | None:
        nearest = max((each for each in list(self._moved) if _within(path, each)), key=len, default=None)
        if nearest is None:
            return path
        origin = self._moved[nearest]
        return origin and origin + path[len(nearest) :]

    def _unshadowed(self, path: str) -> str:
        """The script meets paths in the shadow folder as its temporary and working folders."""
        if _within(path, self.temporary_folder):
            return self._real_temporary + path[len(self.temporary_folder) :]
        if _within(path, self._rest):
            rest = path[len(self._rest) :]
            return f"{rest[1]}:{rest[2:]}" if os.name == "nt" else rest or os.sep
        return path

    def logical(self, path: str, follow: bool = True) -> str:
        """The absolute path, with links resolved as the script sees them; the last one only if `follow`."""
        drive, rest = os.path.splitdrive(path if os.path.isabs(path) else os.path.join(real.getcwd(), path))
        pending, links = self._parts(drive + rest), 0
        done = os.path.splitdrive(self._unshadowed(drive + rest))[0] + os.sep
        while pending:
            part = pending.pop(0)
            here = os.path.dirname(done) if part == os.pardir else os.path.join(done, part)
            if (pending or follow) and not self._is_shared(here) and stat.S_ISLNK(_mode(found := self.find(here))):
                links += 1
                if links > _MOST_LINKS:
                    raise fail(errno.ELOOP, path)
                target = real.readlink(found)
                pending[:0] = self._parts(target)
                here = (os.path.splitdrive(target)[0] + os.sep) if os.path.isabs(target) else done
            done = here
        return done

    def _parts(self, path: str) -> list[str]:
        rest = os.path.splitdrive(self._unshadowed(path))[1].replace("/", os.sep)
        return [part for part in rest.split(os.sep) if part not in ("", os.curdir)]

    def find(self, path: str) -> str | None:
        """Where to read a logical path. A folder that is in both places is the real one."""
        upper, lower = self.upper(path), self._lower(path)
        above, below = _mode(upper), _mode(lower)
        if above and not (stat.S_ISDIR(above) and stat.S_ISDIR(below)):
            return upper
        return lower if below else None

    def existing(self, path: str) -> str:
        found = self.find(path)
        if found is None:
            raise fail(errno.ENOENT, path)
        return found

    def is_untouched(self, folder: str) -> bool:
        if self._is_shared(folder):
            return True
        moved_within = any(os.path.dirname(each) == folder for each in list(self._moved))
        return not moved_within and self._lower(folder) == folder and not _mode(self.upper(folder))

    def names_in(self, folder: str) -> list[str]:
        if not stat.S_ISDIR(_mode(self.existing(folder))):
            raise fail(errno.ENOTDIR, folder)
        places = [place for place in (self._lower(folder), self.upper(folder)) if stat.S_ISDIR(_mode(place))]
        names = [name for place in places for name in real.listdir(place)]
        names += [os.path.basename(each) for each in list(self._moved) if os.path.dirname(each) == folder]
        return [name for name in dict.fromkeys(names) if self.find(os.path.join(folder, name))]

    def writable(self, path: str, keep: bool) -> str:
        """Where to write a logical path; with `keep`, the present contents are there."""
        found, upper = self.find(path), self.upper(path)
        mode = _mode(found)
        if found and mode and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
            # A device or a pipe.
            return found
        if found == upper:
            return upper
        self._make_folder(os.path.dirname(path))
        if stat.S_ISDIR(mode):
            self._make_folder(path)
        elif stat.S_ISLNK(mode):
            real.symlink(real.readlink(found), upper)
        elif found:
            _copy(found if keep else os.devnull, upper, stat.S_IMODE(mode))
        return upper

    def vacant(self, path: str) -> str:
        """Where to create a logical path that must not exist yet."""
        if self.find(path):
            raise fail(errno.EEXIST, path)
        return self.writable(path, keep=False)

    def _make_folder(self, path: str) -> None:
        if not stat.S_ISDIR(_mode(self.existing(path))):
            raise fail(errno.ENOTDIR, path)
        missing = [self.upper(path)]
        while not _mode(missing[-1]):
            missing.append(os.path.dirname(missing[-1]))
        for folder in reversed(missing[:-1]):
            try:
                real.mkdir(folder)
            except FileExistsError:
                continue

    def remove(self, path: str, folder: bool) -> None:
        if stat.S_ISDIR(_mode(self.existing(path))) != folder:
            raise fail(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.names_in(path):
            raise fail(errno.ENOTEMPTY, path)
        if _mode(upper := self.upper(path)):
            (real.rmdir if folder else real.unlink)(upper)
        self._show(path, None)

    def rename(self, source: str, target: str) -> None:
        is_folder = stat.S_ISDIR(_mode(self.existing(source)))
        if source == target:
            return
        if _within(target, source):
            raise fail(errno.EINVAL, target)
        self._make_folder(os.path.dirname(target))
        if self.find(target):
            self.remove(target, is_folder)
        origin = None if self._is_shared(source) else self._lower(source)
        inside = {each: value for each, value in list(self._moved.items()) if _within(each, source) and each != source}
        if _mode(self.upper(source)):
            _move(self.upper(source), self.upper(target))
        self._show(source, None)
        self._show(target, origin if _mode(origin) else None)
        self._moved.update({target + each[len(source) :]: value for each, value in inside.items()})

    def _show(self, path: str, origin: str | None) -> None:
        for each in [each for each in list(self._moved) if _within(each, path)]:
            self._moved.pop(each, None)
        # Files that the trial made need no entry, which keeps the table small.
        if not self._is_shared(path) and (origin or _mode(self._lower(path))):
            self._moved[path] = origin


def _move(source: str, target: str) -> None:
    try:
        real.replace(source, target)
    except OSError as error:
        # The first release of Landlock lets nothing move between folders.
        if error.errno != errno.EXDEV:
            raise
        mode = _mode(source)
        if stat.S_ISDIR(mode):
            real.mkdir(target)
            for name in real.listdir(source):
                _move(os.path.join(source, name), os.path.join(target, name))
        elif stat.S_ISLNK(mode):
            real.symlink(real.readlink(source), target)
        else:
            _copy(source, target, stat.S_IMODE(mode))
        (real.rmdir if stat.S_ISDIR(mode) else real.unlink)(source)


def _copy(source: str, target: str, mode: int) -> None:
    reader = real.open(source, os.O_RDONLY | _BINARY)
    try:
        writer = real.open(target, os.O_WRONLY | os.O_CREAT | _BINARY, mode | stat.S_IWUSR)
        try:
            while chunk := real.read(reader, _CHUNK_BYTES):
                while chunk:
                    chunk = chunk[real.write(writer, chunk) :]
        finally:
            real.close(writer)
    finally:
        real.close(reader)
