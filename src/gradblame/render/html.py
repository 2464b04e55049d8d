"""Reports and pictures as HTML that needs no network and runs no script."""

from __future__ import annotations

import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from gradblame.render.modules import HEADINGS, fold
from gradblame.render.plots import HEIGHT, WIDTH, plots_of
from gradblame.render.svg import Link, render_svg
from gradblame.render.tables import reach_headline, reach_table
from gradblame.render.templates import fill
from gradblame.render.terminal import format_summary, rerun_advice, rerun_command
from gradblame.report.model import Event, Finding, Report
from gradblame.report.reach import Reach

# Pictures for more findings than this would make a page that is slow to build and that nobody reads.
_MOST_PICTURES = 30
# How much of a very long line is kept around the underline.
_CONTEXT, _LONGEST_MARK = 100, 200


@dataclass(frozen=True)
class _Step:
    event: Event
    anchor: str
    # The line before, under and after the mark; None without the source.
    pieces: tuple[str, str, str] | None


@dataclass(frozen=True)
class _Card:
    finding: Finding
    steps: list[_Step]
    several_steps: bool
    advice: str
    rerun: str | None
    svg: str | None


def render_page(report: Report) -> str:
    program = report.run.program
    summary = format_summary(report, notes=True).split("\n")[0].partition(": ")[2]
    cards, modules = _cards(report.findings, program, report.run.launched), _modules(report)
    body = fill("findings.html", cards=cards, heading=shlex.join(program), summary=summary, modules=modules)
    return fill("page.html", title=shlex.join(program) or "report", body=body)


def _modules(report: Report) -> str:
    rows = fold(report.modules)
    plots = plots_of(report, rows)
    return fill("modules.html", rows=rows, headings=HEADINGS, plots=plots, width=WIDTH, height=HEIGHT) if rows else ""


def render_fragment(findings: Sequence[Finding]) -> str:
    """For a notebook cell: every style is scoped to the fragment."""
    return fill("findings.html", cards=_cards(findings, ()), heading="", summary="", modules="")


def render_reach(reach: Reach, whole_page: bool) -> str:
    svg = render_svg(reach.picture) if reach.picture.boxes else None
    body = fill("reach.html", reach=reach, headline=reach_headline(reach), table=reach_table(reach), svg=svg)
    return fill("page.html", title=reach.loss or "loss", body=body) if whole_page else body


def _cards(findings: Sequence[Finding], program: Sequence[str], launched: bool = False) -> list[_Card]:
    cards = []
    for position, finding in enumerate(findings):
        # Several fragments share a notebook's page, so an anchor depends on what it marks.
        stem = f"gb{zlib.crc32(ascii((finding.message, finding.events)).encode()):x}-{position}"
        steps = [_Step(event, f"{stem}-{number}", _pieces(event)) for number, event in enumerate(finding.events, 1)]
        links: dict[tuple[str, int], Link] = {}
        for number, step in enumerate(steps, 1):
            if step.event.blamed or (step.event.file, step.event.line) not in links:
                links[step.event.file, step.event.line] = Link(number, step.anchor, step.event.blamed)
        picture = finding.graph if position < _MOST_PICTURES else None
        cards.append(
            _Card(
                finding,
                steps,
                len({event.step for event in finding.events} - {None}) > 1,
                rerun_advice(finding, program),
                rerun_command(finding.rerun, program, launched) if finding.rerun else None,
                render_svg(picture, links) if picture and picture.boxes else None,
            )
        )
    return cards


def _pieces(event: Event) -> tuple[str, str, str] | None:
    if event.code is None:
        return None
    code = event.code.rstrip()
    start, end = event.column, event.end_column
    if start is None or end is None or not 0 <= start < min(end, len(code)):
        start, end = len(code) - len(code.lstrip()), len(code)
    before, marked, after = code[:start].lstrip(), code[start:end], code[end:]
    return (
        before if len(before) <= _CONTEXT else "…" + before[-_CONTEXT:],
        marked if len(marked) <= _LONGEST_MARK else marked[:_LONGEST_MARK] + "…",
        after if len(after) <= _CONTEXT else after[:_CONTEXT] + "…",
    )
