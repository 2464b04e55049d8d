"""Reports and pictures as HTML that needs no network and runs no script."""

from __future__ import annotations

import shlex
import zlib
from collections.abc import Mapping, Sequence

from gradblame.render.learning import bad_news
from gradblame.render.replayed import tables_of, verdict_sentences
from gradblame.render.svg import NO_GRAPHVIZ, Link, can_draw, render_svg
from gradblame.render.tables import reach_headline, reach_table
from gradblame.render.templates import fill
from gradblame.render.terminal import rerun_help, summary_sentences
from gradblame.render.text import shortened
from gradblame.render.training import render_losses, render_modules
from gradblame.report.model import Event, Finding, Report
from gradblame.report.picture import Picture
from gradblame.report.reach import Reach

# More pictures than this would make a page that is slow to build and that nobody reads.
_MOST_PICTURES = 30
# How much of a very long line is kept around the underline, and under it.
_CONTEXT, _LONGEST_MARK = 100, 200


def render_page(report: Report) -> str:
    return fill("page.html", title=shlex.join(report.run.program) or "report", body=render_report(report))


def render_report(report: Report) -> str:
    """All of a page's content, which also suits a notebook's cell."""
    opening, *others = (verdict_sentences if report.replayed else summary_sentences)(report, notes=True)
    faults = report.faults
    needs_a_look = bad_news(report) or (report.replayed and (report.has_new_stops or not report.is_wholly_checked))
    verdict = f"{faults[0].severity}: {faults[0].message}" if faults else opening
    return fill(
        "findings.html",
        heading=shlex.join(report.run.program),
        verdict=verdict,
        mood=faults[0].severity if faults else "warning" if needs_a_look else "note",
        summary=" ".join([opening, *others] if faults else others),
        # `check` runs too few steps for a curve.
        losses="" if report.replayed else render_losses(report),
        cards=_cards(report.findings, report.run.program, report.run.launched),
        modules=fill("replayed.html", tables=tables_of(report)) + render_modules(report),
    )


def render_fragment(findings: Sequence[Finding]) -> str:
    """For a notebook cell: every style is scoped to the fragment."""
    return fill("findings.html", cards=_cards(findings, (), False), verdict="", losses="", modules="")


def render_reach(reach: Reach, whole_page: bool) -> str:
    svg = _drawn(reach.picture, {})
    body = fill("reach.html", reach=reach, headline=reach_headline(reach), table=reach_table(reach), svg=svg)
    return fill("page.html", title=reach.loss or "loss", body=body) if whole_page else body


def _cards(findings: Sequence[Finding], program: Sequence[str], launched: bool) -> list[dict[str, object]]:
    cards: list[dict[str, object]] = []
    for position, finding in enumerate(findings):
        # Several fragments share a notebook's page, so an anchor depends on the finding that it is in.
        stem = f"gb{zlib.crc32(ascii((finding.message, finding.events)).encode()):x}-{position}"
        links: dict[tuple[str, int], Link] = {}
        for number, event in enumerate(finding.events, 1):
            if event.blamed or (event.file, event.line) not in links:
                links[event.file, event.line] = Link(number, f"{stem}-{number}", event.blamed)
        svg = _drawn(finding.graph, links) if position < _MOST_PICTURES else None
        pieces, rerun = list(map(_pieces, finding.events)), rerun_help(finding, program, launched)
        cards.append({"finding": finding, "stem": stem, "pieces": pieces, "rerun": rerun, "svg": svg})
    return cards


def _drawn(picture: Picture | None, links: Mapping[tuple[str, int], Link]) -> str | None:
    if picture is None or not picture.boxes:
        return None
    return render_svg(picture, links) if can_draw() else NO_GRAPHVIZ


def _pieces(event: Event) -> tuple[str, str, str]:
    """Its line before, under and after the underline."""
    code, start, end = event.underlined
    before = shortened(code[:start].lstrip(), _CONTEXT, keep_end=True)
    return before, shortened(code[start:end], _LONGEST_MARK), shortened(code[end:], _CONTEXT)
