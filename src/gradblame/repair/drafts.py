"""The user's files as they would be after some edits. Nothing here writes to disk."""

from __future__ import annotations

import ast
import io
import os
import tokenize
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from functools import cached_property
from importlib.util import decode_source

from gradblame.report.remedies import Span
from gradblame.source.files import SourceFile
from gradblame.source.ownership import Owner, Ownership
from gradblame.source.syntax import SourceNode, innermost_at, source_nodes


class CannotEdit(Exception):
    """Why an edit can't be made. The message is shown to the user."""


class FileVersion(SourceFile):
    """One version of a file."""

    def __init__(self, path: str, start_folder: str, data: bytes, original: FileVersion | None = None) -> None:
        self.data = data
        self.original = original or self
        self._start_folder = start_folder
        super().__init__(path, start_folder)

    def _read(self) -> str | None:
        try:
            return decode_source(self.data)
        except (ValueError, SyntaxError):
            return None

    @cached_property
    def encoding(self) -> str:
        return tokenize.detect_encoding(io.BytesIO(self.data).readline)[0]

    @cached_property
    def exact_text(self) -> str:
        """With the line endings as they are."""
        text = self.data.decode(self.encoding)
        if text.encode(self.encoding) != self.data:
            raise CannotEdit(f"{self.name} can't be written back unchanged in {self.encoding}")
        return text

    def revised(self, text: str) -> FileVersion:
        try:
            data = text.encode(self.encoding)
        except UnicodeError:
            raise CannotEdit(f"the edit can't be written in {self.encoding}") from None
        version = FileVersion(self.filename, self._start_folder, data, self.original)
        if version.tree is None:
            raise CannotEdit(f"the edit would leave {self.name} with a syntax error")
        return version

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """In the order of the text."""
        found = (node for node in self.parents if isinstance(node, ast.stmt))
        return sorted(found, key=lambda node: (node.lineno, node.col_offset))

    def first_wording(self, line: int) -> str:
        """A line's text before any edit. Unlike its number, this is the same in every version."""
        text, before = (self.line(line) or "").strip(), [each.strip() for each in self.original.lines]
        if text not in before:
            now = [each.strip() for each in self.lines]
            for tag, start, end, new_start, new_end in SequenceMatcher(None, before, now, False).get_opcodes():
                if tag == "replace" and new_start < line <= new_end:
                    return before[min(start + line - 1 - new_start, end - 1)]
        return text


class Project:
    """All the user's files, some of them edited. Each is read from disk once, when first asked for."""

    def __init__(self, ownership: Ownership, folder: str | None = None) -> None:
        self.folder = folder or os.getcwd()
        self.edited: Mapping[str, FileVersion] = {}
        self._ownership = ownership
        self._originals: dict[str, FileVersion] = {}

    def with_versions(self, versions: list[FileVersion]) -> Project:
        project = Project(self._ownership, self.folder)
        project._originals = self._originals
        merged = {**self.edited, **{version.filename: version for version in versions}}
        project.edited = {
            path: version for path, version in sorted(merged.items()) if version.data != version.original.data
        }
        return project

    def file(self, name: str) -> FileVersion:
        path = os.path.realpath(os.path.join(self.folder, name))
        if path not in self._originals:
            if self._ownership.of(path) is not Owner.USER:
                raise CannotEdit(f"{name} belongs to a library")
            try:
                with open(path, "rb") as file:
                    self._originals[path] = FileVersion(path, self.folder, file.read())
            except OSError as error:
                raise CannotEdit(f"{name} cannot be read: {error.strerror}") from None
        return self.edited.get(path, self._originals[path])

    def files(self) -> Iterator[FileVersion]:
        """Those that have been asked for."""
        return (self.file(path) for path in list(self._originals))

    def nodes(self) -> Iterator[SourceNode]:
        """Every expression and statement in those files."""
        return (piece for file in self.files() for piece in source_nodes(file))

    def piece(self, span: Span) -> SourceNode:
        """The smallest expression or statement that covers the span."""
        file = self.file(span.file)
        ends = (span.line, span.column), (span.end_line, span.end_column)
        start, end = ((line, len((file.line(line) or "")[:column].encode())) for line, column in ends)
        if (found := innermost_at(file, start, end)) is None:
            raise CannotEdit(f"line {span.line} of {span.file} is no longer what ran")
        return found

    @property
    def overlay(self) -> dict[str, bytes]:
        return {path: version.data for path, version in self.edited.items()}
