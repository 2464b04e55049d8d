"""Makes an event of a finding, with the line of source that it shows."""

from __future__ import annotations

from gradblame.report.model import Event, Role
from gradblame.source.sites import Site
from gradblame.source.syntax import SourceNode, source_at


def event_at(role: Role, where: Site | SourceNode, text: str, step: int | None = None, blamed: bool = False) -> Event:
    if isinstance(where, Site):
        where = source_at(where) or where
    span, file = where.span, where.file
    code = file.line(span.line) if isinstance(where, SourceNode) or where.has_source else None
    column = end = None
    if code is not None:
        column, end = span.column, span.end_column if span.end_line == span.line else len(code.rstrip())
        if end <= column:
            column, end = len(code) - len(code.lstrip()), len(code.rstrip())
    return Event(role, file.name, span.line, step, text, code, column, end, file.in_library, blamed)
