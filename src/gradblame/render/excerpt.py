"""A finding's events as source lines with numbered underlines."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gradblame.render.text import columns, harmless, width_of, wrap
from gradblame.report.model import Event, Finding, short_file

# Pieces of one line of output, each with the name of its style; "" is plain.
Line = list[tuple[str, str]]
_CUT = "..."


class _Mark(NamedTuple):
    """An event's underline, in screen columns."""

    event: Event
    label: str
    code: str
    start: int
    end: int


def margin_of(finding: Finding) -> int:
    return max([2, *(len(str(event.line)) for event in finding.events)])


def excerpt_lines(finding: Finding, width: int) -> Iterator[Line]:
    margin = margin_of(finding)
    room = max(width - margin - len(" | "), 20)
    marks = list(_marks(finding))
    indent = _spare_indent(marks, room)
    file = finding.blame.file if finding.blame else None
    for _, same_line in groupby(marks, key=lambda mark: (mark.event.file, mark.event.line, mark.event.code)):
        for group in _fitting_together(list(same_line), room):
            event = group[0].event
            if event.file != file:
                file = event.file
                yield [(f"{'':{margin}}::: ", "margin"), (_file_title(event), "")]
            code, shift = _window(group, indent, room)
            yield [(f"{event.line:>{margin}} | ", "margin"), (code, "")]
            for mark in group:
                style = finding.severity if mark.event.blamed else "margin"
                for text in _underline(mark, shift, code, room):
                    yield [(f"{'':{margin}} | ", "margin"), (text, style)]


def _marks(finding: Finding) -> Iterator[_Mark]:
    for number, event in enumerate(finding.events, 1):
        label = f"{number}. {event.text}" if len(finding.events) > 1 else event.text
        if event.step is not None and finding.spans_steps:
            label += f" (step {event.step})"
        code, start, end = event.underlined
        yield _Mark(event, label, _shown(code), width_of(_shown(code[:start])), width_of(_shown(code[:end])))


def _shown(code: str) -> str:
    return harmless(code.replace("\t", "    "))


def _spare_indent(marks: list[_Mark], room: int) -> int:
    """The indentation that all lines share, if any of them needs that space."""
    if all(width_of(mark.code) <= room for mark in marks):
        return 0
    return min(min(len(mark.code) - len(mark.code.lstrip(" ")), mark.start) for mark in marks if mark.code)


def _fitting_together(marks: list[_Mark], room: int) -> list[list[_Mark]]:
    """Marks on one line share it, unless it is so long that no part that fits the screen shows them all."""
    reach = max(mark.end for mark in marks) - min(mark.start for mark in marks)
    fits = width_of(marks[0].code) <= room or reach <= room - 2 * len(_CUT)
    return [marks] if fits else [[mark] for mark in marks]


def _window(marks: list[_Mark], indent: int, room: int) -> tuple[str, int]:
    """The part of the line to show, and the column at which it starts."""
    code = marks[0].code
    if marks[0].event.code is None:
        return "(source not available)", 0
    total = width_of(code)
    if total - indent <= room:
        return code[indent:], indent
    start, end = min(mark.start for mark in marks), max(mark.end for mark in marks)
    left = min(start - len(_CUT) - max(room - 2 * len(_CUT) - (end - start), 0) // 2, total - room)
    if left <= indent or (end + len(_CUT) <= indent + room):
        return columns(code, indent, indent + room - len(_CUT)) + _CUT, indent
    if left + room >= total:
        return _CUT + columns(code, left + len(_CUT), total), left
    return _CUT + columns(code, left + len(_CUT), left + room - len(_CUT)) + _CUT, left


def _underline(mark: _Mark, shift: int, code: str, room: int) -> list[str]:
    start = max(mark.start - shift, 0)
    length = max(min(mark.end - shift, width_of(code)) - start, 1)
    line = " " * start + ("^" if mark.event.blamed else "-") * length
    beside = room - len(line) - 1
    label = wrap(mark.label, room, room)
    if len(label) == 1 and width_of(label[0]) <= beside:
        return [f"{line} {label[0]}"]
    if beside >= room // 2:
        first, *others = wrap(mark.label, beside, beside)
        return [f"{line} {first}", *(" " * (len(line) + 1) + text for text in others)]
    indent = max(min(start, room - max(map(width_of, label))), 0)
    return [line, *(" " * indent + text for text in label)]


def _file_title(event: Event) -> str:
    if not event.in_library:
        return harmless(event.file)
    return harmless(short_file(event.file)) + " (library)"
