"""Reports on disk: read within a size limit, written whole or not at all, and never written over the user's files."""

from __future__ import annotations

import errno
import os
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from gradblame.report.atomic import staged
from gradblame.report.codec import ReportError, from_json
from gradblame.report.model import Report

MOST_BYTES = 32 * 1024 * 1024
STDOUT = "-"
Form = Literal["json", "html", "sarif", "svg", "recording"]
# What each form is called, and how its file begins in every release.
_FORMS: dict[Form, tuple[str, bytes]] = {
    "json": ("JSON report", rb'\{\s*"schema": \d+,\s*"run": \{\s*"level": "(light|normal|deep)"'),
    "html": ("HTML page", rb"<!doctype html>.*<title>gradblame: "),
    "sarif": ("SARIF file", rb'\{.*"driver":\s*\{\s*"name":\s*"gradblame"'),
    "svg": ("SVG picture", rb'<svg [^>]*class="gb-picture'),
    "recording": ("recording", rb'\{"format":"gradblame recording"'),
}
_START_BYTES = 4096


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


def destinations(
    paths: Mapping[Form, str | None], inputs: Sequence[str] = (), rank: int | None = None
) -> dict[Form, Destination]:
    """A command's outputs, checked before its work begins. `inputs` are the files it reads and its command line."""
    given = {form: path for form, path in paths.items() if path is not None}
    # A path may be part of a word, as in `--config=a.json` and `sh -c "python train.py a.json"`.
    words = {part for word in inputs for part in (word, word.partition("=")[2], *re.split(r"[\s=,;'\"<>]", word))}
    read = {os.path.realpath(word) for word in words if word and given}
    found: dict[Form, Destination] = {}
    for form, path in given.items():
        new = Destination(path, form, rank, read)
        for other, earlier in found.items():
            if new.path == earlier.path != os.devnull:
                raise ReportError(f"--{other} and --{form} name the same file")
        found[form] = new
    return found


class Destination:
    """A path that was writable when it was chosen, and that a later `os.chdir` doesn't move.

    `STDOUT` takes over stdout: whatever else this process or its children print there then goes to stderr.
    """

    def __init__(self, path: str, form: Form, rank: int | None = None, inputs: Collection[str] = ()) -> None:
        # Renaming a file onto a pipe or a device would destroy it.
        is_special = os.path.exists(path) and not os.path.isfile(path)
        self.is_stream = path == STDOUT or path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/")) or is_special
        if rank is not None and not self.is_stream:
            stem, suffix = os.path.splitext(path)
            path = f"{stem}.rank{rank}{suffix}"
        self._shown, self._form = path, form
        self.path = os.path.abspath(path) if self.is_stream else os.path.realpath(path)
        try:
            if path == STDOUT:
                self._take_stdout()
            else:
                self._check(inputs)
        except OSError as error:
            raise self._refusal(error) from None

    def _take_stdout(self) -> None:
        # If stderr is closed, the copy would get its number.
        os.fstat(2)
        self._stdout, self._stdout_status = os.dup(1), os.fstat(1)
        os.dup2(2, 1)

    def _check(self, inputs: Collection[str]) -> None:
        if os.path.isdir(self.path) or self._shown.endswith(os.sep):
            raise OSError(errno.EISDIR, "it is a folder")
        if self.path.endswith(".py"):
            # As in `--json train.py config.yaml`, with the path forgotten.
            raise OSError(errno.EINVAL, "that is the name of a Python file")
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not self.is_stream:
            if self.path in inputs:
                raise OSError(errno.EINVAL, "it is also an input of this command")
            self._check_replaceable()
            with staged(self.path, b""):
                pass

    def _check_replaceable(self) -> None:
        noun, pattern = _FORMS[self._form]
        try:
            with open(self.path, "rb") as file:
                start = file.read(_START_BYTES)
        except FileNotFoundError:
            return
        if not start:
            return
        if self._form == "recording":
            with suppress(zlib.error):
                start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, _START_BYTES)
        if re.match(pattern, start, re.DOTALL):
            return
        if self._form == "json":
            # A committed baseline may have been through a formatter.
            with suppress(ReportError):
                read_report(self.path)
                return
        raise OSError(errno.EEXIST, f"it exists, and is not gradblame's {noun}; choose another path, or remove it")

    def write(self, content: str | bytes) -> None:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        try:
            if self._shown == STDOUT:
                self._print(data)
            elif self.is_stream:
                with open(self.path, "ab") as file:
                    file.write(data)
            else:
                # Check again: the program may have saved a file of its own there by now.
                self._check_replaceable()
                with staged(self.path, data) as draft:
                    os.replace(draft, self.path)
        except OSError as error:
            # With no errno, it is a TimeoutError from the program's own signal handler, which the program must get.
            if error.errno is None:
                raise
            raise self._refusal(error) from None

    def _print(self, data: bytes) -> None:
        # The program may have closed it, and opened a file of its own under that number.
        if not os.path.samestat(self._stdout_status, os.fstat(self._stdout)):
            raise OSError(errno.EBADF, "the program has closed it")
        with suppress(BrokenPipeError), open(self._stdout, "wb", closefd=False) as file:
            file.write(data)

    def _refusal(self, error: OSError) -> ReportError:
        return ReportError(f"cannot write {'to stdout' if self._shown == STDOUT else self._shown}: {error.strerror}")
