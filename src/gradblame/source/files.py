"""Source text as it was when the program loaded it."""

from __future__ import annotations

import ast
import linecache
import os
import time
import warnings
from collections.abc import Iterator
from functools import cached_property
from importlib.util import decode_source
from types import CodeType

_IMPORTED_AT = time.time()
# Notebook cells are compiled under made-up file names; this maps them to `In[3]`.
cell_names: dict[str, str] = {}


class SourceFile:
    """A snapshot of one file, taken at first sight so that later edits don't matter."""

    def __init__(self, filename: str, start_folder: str) -> None:
        self.filename = filename
        self._shown = _relative(filename, start_folder)
        self._edited_lately = False
        self._verdicts: dict[CodeType, bool] = {}
        self.text = self._read()

    @property
    def name(self) -> str:
        """The file as a report names it."""
        return cell_names.get(self.filename, self._shown)

    def _read(self) -> str | None:
        try:
            with open(self.filename, "rb") as file:
                self._edited_lately = os.fstat(file.fileno()).st_mtime > _IMPORTED_AT
                return decode_source(file.read())
        except (OSError, ValueError, SyntaxError):
            # Cells live in linecache alone, with no modification time.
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
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text) if self.text is not None else None
        except (SyntaxError, ValueError, RecursionError):
            return None

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        nodes = ast.walk(self.tree) if self.tree else ()
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def is_source_of(self, code: CodeType) -> bool:
        """False if the file went missing or was edited between its import and the snapshot."""
        if self.text is None:
            return False
        if not self._edited_lately or self.filename in cell_names:
            return True
        if code not in self._verdicts:
            rewritten_by_pytest = any(name.startswith("@py") for name in code.co_names)
            self._verdicts[code] = rewritten_by_pytest or _outline(code) in self._outlines
        return self._verdicts[code]

    @cached_property
    def _outlines(self) -> set[object]:
        if self.tree is None:
            return set()
        try:
            with warnings.catch_warnings(action="ignore"):
                module = compile(self.tree, self.filename, "exec", dont_inherit=True)
        except SyntaxError:
            return set()
        return {_outline(code) for code in _with_nested(module)}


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
    path = os.path.abspath(filename)
    for full, base in ((path, folder), (os.path.realpath(path), os.path.realpath(folder))):
        if full.startswith(base.rstrip(os.sep) + os.sep):
            return os.path.relpath(full, base)
    return path
