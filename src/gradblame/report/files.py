"""Reports on disk: read within a size limit, and written whole or not at all."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from gradblame.report.atomic import staged
from gradblame.report.codec import ReportError, from_json
from gradblame.report.model import Report

MOST_BYTES = 32 * 1024 * 1024


def read_report(path: str | os.PathLike[str]) -> Report:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ReportError(f"larger than the limit of {MOST_BYTES >> 20} MiB")
        return from_json(data)
    except OSError as error:
        raise ReportError(f"cannot read {path}: {error.strerror}") from None
    except ReportError as error:
        raise ReportError(f"{path}: {error}") from None


class Destination:
    """A path that was writable when it was chosen, and that a later `os.chdir` doesn't move."""

    def __init__(self, path: str, rank: int | None = None) -> None:
        # Renaming a file onto a pipe or a device would destroy it.
        self.is_stream = path.startswith(("/dev/std", "/dev/fd/")) or os.path.exists(path) and not os.path.isfile(path)
        if rank is not None and not self.is_stream:
            stem, suffix = os.path.splitext(path)
            path = f"{stem}.rank{rank}{suffix}"
        self._shown = path
        self.path = os.path.abspath(path) if self.is_stream else os.path.realpath(path)
        try:
            self._check()
        except OSError as error:
            raise self._refusal(error) from None

    def _check(self) -> None:
        if os.path.isdir(self.path) or self._shown.endswith(os.sep):
            raise OSError(errno.EISDIR, "it is a folder")
        if self.path.endswith(".py"):
            # As in `--json train.py config.yaml`, with the path forgotten.
            raise OSError(errno.EINVAL, "that is the name of a Python file")
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not self.is_stream:
            with suppress(FileNotFoundError):
                os.stat(self.path)
            with staged(self.path, b""):
                pass

    def write(self, content: str | bytes) -> None:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        try:
            if self.is_stream:
                with open(self.path, "ab") as file:
                    file.write(data)
            else:
                with staged(self.path, data) as draft:
                    os.replace(draft, self.path)
        except OSError as error:
            # Then it is not the system's, but a TimeoutError from the program's own signal handler.
            if error.errno is None:
                raise
            raise self._refusal(error) from None

    def _refusal(self, error: OSError) -> ReportError:
        return ReportError(f"cannot write {self._shown}: {error.strerror}")
