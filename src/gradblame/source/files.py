"""Source text as it was when the program loaded it."""

from __future__ import annotations

import ast
import linecache
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import decode_source
from types import CodeType


def _process_start() -> float:
    """When this process started. Without `/proc`, as on macOS, it is taken to be now."""
    with suppress(OSError, ValueError, IndexError, AttributeError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
        return time.time() - max(time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"), 0)
    return time.time()


_STARTED_AT = _process_start()
_OWN_FILENAME = "<gradblame>"
_OWN_WARNINGS = ("ignore", None, Warning, re.compile("<?gradblame[.>]"), 0)
# Notebook cells are compiled under made-up file names; this maps them to `In[3]`.
cell_names: dict[str, str] = {}


@contextmanager
def own_warnings_ignored() -> Iterator[None]:
    """Hide the warnings that gradblame causes. `catch_warnings` would also affect the program's own."""
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, _OWN_WARNINGS)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_OWN_WARNINGS)


class SourceFile:
    """A snapshot of one file, taken when it is first needed, so that later edits don't matter."""

    def __init__(self, filename: str, start_folder: str, in_library: bool = False) -> None:
        self.filename = filename
        self.in_library = in_library
        self._shown = _relative(filename, start_folder)
        self._path = os.path.join(start_folder, filename)
        self._modified = _modified(self._path)
        self._matches: dict[CodeType, bool] = {}
        self.text = self._read()

    @property
    def name(self) -> str:
        """The file as a report names it."""
        return cell_names.get(self.filename, self._shown)

    def _read(self) -> str | None:
        if self._modified is not None:
            with suppress(OSError, ValueError, SyntaxError, LookupError), open(self._path, "rb") as file:
                return decode_source(file.read())
        # A notebook's cell is only in linecache, with no modification time.
        entry = linecache.cache.get(self.filename, ())
        return "".join(entry[2]) if len(entry) == 4 and entry[1] is None else None

    @cached_property
    def lines(self) -> list[str]:
        # Not splitlines(): Python does not count a form feed as the end of a line.
        return (self.text or "").split("\n")

    def line(self, number: int) -> str | None:
        return self.lines[number - 1] if self.text is not None and 0 < number <= len(self.lines) else None

    def characters(self, line: int, utf8_offset: int) -> int:
        """A column in characters; code objects and the AST count UTF-8 bytes."""
        return len((self.line(line) or "").encode()[:utf8_offset].decode(errors="ignore"))

    @cached_property
    def tree(self) -> ast.Module | None:
        try:
            with own_warnings_ignored():
                return ast.parse(self.text, _OWN_FILENAME) if self.text is not None else None
        except (SyntaxError, ValueError, RecursionError):
            return None

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        nodes = ast.walk(self.tree) if self.tree else ()
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def is_source_of(self, code: CodeType) -> bool:
        """False if the code was compiled from an older text than the snapshot, or reloaded from a newer one."""
        if self.text is None:
            return False
        if self._modified is None or self.filename in cell_names:
            return True
        if code not in self._matches:
            untouched = self._modified < _STARTED_AT and self._modified == _modified(self._path)
            rewritten_by_pytest = any(name.startswith("@py") for name in code.co_names)
            self._matches[code] = untouched or rewritten_by_pytest or _outline(code) in self._outlines
        return self._matches[code]

    @cached_property
    def _outlines(self) -> set[object]:
        if self.tree is None:
            return set()
        try:
            with own_warnings_ignored():
                module = compile(self.tree, _OWN_FILENAME, "exec", dont_inherit=True)
        except (SyntaxError, RecursionError):
            return set()
        return {_outline(code) for code in _with_nested(module)}


def _modified(path: str) -> float | None:
    """None for all but a regular file. Reading a pipe would block, or consume the program's input."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime if stat.S_ISREG(status.st_mode) else None


def _outline(code: CodeType) -> object:
    return code.co_name, code.co_names, code.co_varnames, frozenset(code.co_positions())


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _relative(filename: str, folder: str) -> str:
    if filename.startswith("<"):
        return filename
    path = os.path.normpath(os.path.join(folder, filename))
    for full, base in ((path, folder), (os.path.realpath(path), os.path.realpath(folder))):
        if full.startswith(base.rstrip(os.sep) + os.sep):
            return os.path.relpath(full, base)
    return path
