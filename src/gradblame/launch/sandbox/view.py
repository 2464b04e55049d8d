"""A copy-on-write view of the file system.

A *path* is what the program asks for, and a *place* is where that is on disk. What the program writes goes to the
upper folder; all else is read where it really is. Removing or renaming a real file only changes a table.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gradblame.launch.sandbox.syscalls import fail

SHARED_MEMORY = "/dev/shm"
_MOST_LINKS = 40


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def mode_of(place: str | None) -> int:
    """0 where nothing is there."""
    try:
        return os.lstat(place).st_mode if place else 0
    except (FileNotFoundError, NotADirectoryError):
        return 0


class View:
    """Writes under `writable` are real. The rest go to `folder`, or for /dev/shm to `memory`, which is in RAM."""

    def __init__(self, folder: str, memory: str, writable: Sequence[str]) -> None:
        self._scratch = [folder, memory]
        self._upper, self._memory = (os.path.join(each, "files") for each in self._scratch)
        self._writable = [*self._scratch, *writable]
        # For a folder and a name in it: the real file or tree that now shows there, or None if that was removed.
        self._moved: dict[str, dict[str, str | None]] = {}
        # The other way round, for those that were renamed.
        self._new_names: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        # Paths that are known to be at their own place. Emptied whenever that may have changed.
        self.untouched: set[str] = set()

    def upper(self, path: str) -> str:
        """The place of the program's own version of a path, whether or not it has one."""
        return self._memory + path[len(SHARED_MEMORY) :] if within(path, SHARED_MEMORY) else self._upper + path

    def is_own(self, place: str) -> bool:
        """Whether the program may change what is there."""
        return any(within(place, folder) for folder in self._writable)

    def path_of(self, place: str) -> str:
        """For a place that the kernel names, such as the working directory."""
        if within(place, self._upper):
            return place[len(self._upper) :] or "/"
        if within(place, self._memory):
            return SHARED_MEMORY + place[len(self._memory) :]
        if self._new_names:
            for folder in _upwards(place):
                if folder in self._new_names:
                    return self._new_names[folder] + place[len(folder) :]
        return place

    def resolve(self, path: str, follow: bool, pid: int) -> str:
        """An absolute path without links, `.` or `..`, as process `pid` sees it. The last link only if `follow`."""
        for _ in range(_MOST_LINKS):
            folder, _, name = path.rpartition("/")
            folder = self._folder(folder, pid)
            if name in ("", ".", ".."):
                return os.path.dirname(folder) if name == ".." else folder
            path = os.path.join(folder, name)
            if not follow or (target := self._link_target(path, pid)) is None:
                return path
            path = os.path.join(folder, target)
        raise fail(errno.ELOOP)

    def _folder(self, path: str, pid: int) -> str:
        if path not in self._folders:
            found = self.resolve(path, True, pid) if path else "/"
            if not stat.S_ISDIR(mode_of(self.existing(found))):
                raise fail(errno.ENOTDIR)
            if path.startswith(("/proc", "/dev")):
                # These lead somewhere else for each process.
                return found
            self._folders[path] = found
        return self._folders[path]

    def _link_target(self, path: str, pid: int) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            return str(pid)
        place = self.find(path)
        if place is None or not stat.S_ISLNK(mode_of(place)):
            return None
        target = os.readlink(place)
        if not path.startswith("/proc/"):
            return target
        # An open pipe, or a file that has no name any more, can be reached only through its link.
        if target.endswith(" (deleted)") or target.partition(":")[0] in ("pipe", "socket", "anon_inode"):
            return None
        return self.path_of(target)

    def _lower(self, path: str) -> str | None:
        if self._moved:
            for each in _upwards(path):
                folder, name = os.path.split(each)
                if name in self._moved.get(folder, ()):
                    origin = self._moved[folder][name]
                    return origin and origin + path[len(each) :]
        return path

    def find(self, path: str) -> str | None:
        """Where to read a path. A folder that is in both places is the real one."""
        upper, lower = self.upper(path), self._lower(path)
        above = mode_of(upper)
        if above and not stat.S_ISDIR(above):
            return upper
        below = mode_of(lower)
        if above and not stat.S_ISDIR(below):
            return upper
        return lower if below else None

    def existing(self, path: str) -> str:
        if (place := self.find(path)) is None:
            raise fail(errno.ENOENT)
        return place

    def entries(self, folder: str) -> list[tuple[str, int, int]]:
        """The name, inode and file type of all that is in a folder."""
        moved = self._moved.get(folder, {})
        found: dict[str, tuple[str, int, int]] = {}
        for place in (self._lower(folder), self.upper(folder)):
            if place and stat.S_ISDIR(mode_of(place)):
                with os.scandir(place) as listing:
                    found |= {each.name: (each.name, each.inode(), _file_type(each)) for each in listing}
        for name in moved:
            if place := self.find(os.path.join(folder, name)):
                status = os.lstat(place)
                found[name] = name, status.st_ino, stat.S_IFMT(status.st_mode)
            else:
                found.pop(name, None)
        for each in self._scratch:
            # Or a program that copies or empties its temporary folder would copy or remove ours too.
            if os.path.dirname(each) == folder:
                found.pop(os.path.basename(each), None)
        return list(found.values())

    def is_real(self, path: str) -> bool:
        """Whether writes to a path go to the real file system."""
        is_allowed = any(within(path, folder) for folder in self._writable)
        return is_allowed and self._lower(path) == path and os.path.isdir(os.path.dirname(path))

    def vacant(self, path: str) -> str:
        """Where to create a path that must not exist yet."""
        if self.find(path):
            raise fail(errno.EEXIST)
        if self.is_real(path):
            return path
        self.own_folder(os.path.dirname(path))
        return self.upper(path)

    def own_folder(self, path: str) -> str:
        """Where to create things in a folder."""
        self._require_access(self.existing(path))
        os.makedirs(self.upper(path), exist_ok=True)
        return self.upper(path)

    def own_copy(self, path: str, keep: bool = True) -> str:
        """Where to change a file. Without `keep`, it may be empty."""
        place, upper = self.existing(path), self.upper(path)
        if place == upper or self.is_real(path):
            return place
        self.untouched.discard(path)
        os.makedirs(os.path.dirname(upper), exist_ok=True)
        try:
            shutil.copyfile(place if keep else os.devnull, upper, follow_symlinks=False)
        except OSError:
            with suppress(OSError):
                os.unlink(upper)
            raise
        # Some file systems have attributes that others refuse.
        with suppress(OSError):
            shutil.copystat(place, upper, follow_symlinks=False)
        return upper

    def show(self, path: str, place: str | None) -> None:
        """Let a real file or tree appear at a path, or nothing."""
        folder, name = os.path.split(path)
        self._forget()
        self._moved.pop(path, None)
        # Files that the program made need no entry, which keeps the table small.
        if place or mode_of(self._lower(path)):
            self._moved.setdefault(folder, {})[name] = place

    def replace(self, path: str, content: bytes | None, mode: int) -> None:
        """Before the program starts: give a file other content, or a link another target. None hides it."""
        self.show(path, None)
        if content is None:
            return
        upper = self.upper(path)
        os.makedirs(os.path.dirname(upper), exist_ok=True)
        if stat.S_ISLNK(mode):
            os.symlink(content, upper)
            return
        with open(upper, "wb") as file:
            file.write(content)
        os.chmod(upper, stat.S_IMODE(mode))

    def remove(self, path: str, is_folder: bool) -> None:
        self._require_removable(path, is_folder)
        if self.is_real(path) and mode_of(path):
            (os.rmdir if is_folder else os.unlink)(path)
        if mode_of(upper := self.upper(path)):
            (shutil.rmtree if is_folder else os.unlink)(upper)
        self.show(path, None)

    def rename(self, source: str, target: str) -> None:
        place = self.existing(source)
        is_folder = stat.S_ISDIR(mode_of(place))
        if source == target:
            return
        if within(target, source):
            raise fail(errno.EINVAL)
        if self.find(target):
            self._require_removable(target, is_folder)
        self._forget()
        if self.is_real(source) and self.is_real(target):
            os.replace(source, target)
        elif self.is_real(source) or self.is_real(target):
            if is_folder:
                raise fail(errno.EXDEV)
            self._move_by_copying(source, target)
        else:
            self._move_in_view(source, target)

    def _move_by_copying(self, source: str, target: str) -> None:
        if self.find(target):
            self.remove(target, False)
        shutil.copy2(self.existing(source), self.vacant(target), follow_symlinks=False)
        self.remove(source, False)

    def _move_in_view(self, source: str, target: str) -> None:
        self._require_access(self.existing(os.path.dirname(source)))
        self.own_folder(os.path.dirname(target))
        origin = self._lower(source)
        if mode_of(self.upper(source)):
            os.replace(self.upper(source), self.upper(target))
        elif self.find(target):
            self.remove(target, stat.S_ISDIR(mode_of(self.find(target))))
        inside = {folder: self._moved.pop(folder) for folder in list(self._moved) if within(folder, source)}
        self.show(source, None)
        self.show(target, origin if mode_of(origin) else None)
        self._moved |= {target + folder[len(source) :]: names for folder, names in inside.items()}
        if mode_of(origin) or inside:
            shown = ((folder, *each) for folder, names in self._moved.items() for each in names.items())
            self._new_names = {place: os.path.join(folder, name) for folder, name, place in shown if place}

    def _forget(self) -> None:
        self._folders.clear()
        self.untouched.clear()

    def _require_removable(self, path: str, is_folder: bool) -> None:
        if stat.S_ISDIR(mode_of(self.existing(path))) != is_folder:
            raise fail(errno.ENOTDIR if is_folder else errno.EISDIR)
        if is_folder and self.entries(path):
            raise fail(errno.ENOTEMPTY)
        self._require_access(self.existing(os.path.dirname(path)))

    @staticmethod
    def _require_access(place: str) -> None:
        """Programs try one folder after another until they can write, and must pick the one that they always do."""
        if not os.access(place, os.W_OK):
            raise fail(errno.EACCES)


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _file_type(entry: os.DirEntry[str]) -> int:
    """0 is unknown. These three need no `stat`, which counts in a folder of a million images."""
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
