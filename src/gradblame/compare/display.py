"""A comparison for the terminal, and as a page with a plot."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gradblame.compare.comparison import RunComparison
from gradblame.compare.divergence import figure
from gradblame.compare.failures import failing_in_one_line
from gradblame.compare.figures import ModuleGaps, merged
from gradblame.render.html import render_fragment
from gradblame.render.tables import aligned
from gradblame.render.templates import fill
from gradblame.render.terminal import WIDTH, format_finding
from gradblame.render.text import wrap
from gradblame.report.outline import outline

_MOST_ROWS = 24
_SERIES = ("output", "gradient", "update")
_COLUMNS = ("gradient", "allowed", "update", "allowed")
# The plot's frame, in its own units.
_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 12, 900, 280
_MOST_LABELS, _LONGEST_LABEL = 40, 26
_LOWEST, _HIGHEST = -17, 3


def _cells(row: ModuleGaps) -> list[str]:
    return list(map(_cell, (row.gradient, row.gradient_allowed, row.update, row.update_allowed)))


def _cell(share: float | None) -> str:
    return "" if share is None else figure(share)


def _table(comparison: RunComparison, most: int) -> list[list[str]]:
    modules = comparison.modules
    if not modules:
        return []
    headings = outline([each.name for each in modules], [each.agrees or each.result for each in modules], most)
    rows = [["module", "output", *_COLUMNS, "result"]]
    for heading in sorted(headings, key=lambda each: min(each.members)):
        members = [modules[each] for each in heading.members]
        row = merged(members)
        count = sum(each.result == row.result for each in members)
        some = "" if row.agrees or count == len(members) else f" in {count} of {len(members)}"
        rows.append([heading.label, _cell(row.output), *_cells(row), row.result + some])
    return rows


@failing_in_one_line("show the comparison")
def format_comparison(comparison: RunComparison, width: int = WIDTH, colour: bool = False) -> str:
    def paragraph(title: str, text: str) -> str:
        return f"{title} " + "\n      ".join(wrap(text, width - len(title) - 1, width - 6))

    parts = [format_finding(comparison.finding, width=width, colour=colour)] if comparison.finding else []
    if table := _table(comparison, _MOST_ROWS):
        parts.append(
            f"Relative differences in step {comparison.shown_step}, for the weight that differs most:\n{aligned(table)}"
        )
    more = " More: `gradblame explain divergence`" if comparison.finding else ""
    closing = [
        *(paragraph("note:", note) for note in comparison.notes),
        paragraph("gradblame:", comparison.verdict + more),
    ]
    return "\n\n".join([*parts, "\n".join(closing)])


@dataclass(frozen=True)
class _Dot:
    x: float
    y: float
    title: str


@dataclass(frozen=True)
class _Plot:
    series: dict[str, list[_Dot]]
    tolerance: list[_Dot]
    levels: list[_Dot]
    labels: list[_Dot]
    # Behind each module that differs: where its band starts. All are `band` wide.
    marked: list[float]
    band: float


def _plot(modules: Sequence[ModuleGaps]) -> _Plot | None:
    """The scale is logarithmic, with one more line at the bottom for what doesn't differ at all."""
    shares = [share for each in modules for name in (*_SERIES, "gradient_allowed") if (share := getattr(each, name))]
    exponents = [min(max(math.log10(share), _LOWEST), _HIGHEST) for share in shares if not math.isinf(share)]
    if not exponents:
        return None
    low, high = math.floor(min(exponents)) - 1, max(math.ceil(max(exponents)), 0)
    band = _WIDTH / len(modules)

    def dot(position: float, share: float, title: str) -> _Dot:
        exponent = min(max(math.log10(share), low + 1), high) if share else low
        x, y = _LEFT + (position + 0.5) * band, _TOP + (high - exponent) / (high - low) * _HEIGHT
        return _Dot(round(x, 1), round(y, 1), title)

    def dots(name: str) -> list[_Dot]:
        known = [(position, each.name, getattr(each, name)) for position, each in enumerate(modules)]
        return [dot(at, share, f"{module}: {name} {_cell(share)}") for at, module, share in known if share is not None]

    def shortened(name: str) -> str:
        return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]

    levels = [dot(-0.5, 10.0**each, figure(10.0**each)) for each in range(high, low, -2 if high - low > 12 else -1)]
    every = math.ceil(len(modules) / _MOST_LABELS)
    return _Plot(
        {name: dots(name) for name in _SERIES},
        dots("gradient_allowed"),
        [*levels, dot(-0.5, 0, "0")],
        [dot(position, 0, shortened(each.name)) for position, each in enumerate(modules) if position % every == 0],
        [round(_LEFT + position * band, 1) for position, each in enumerate(modules) if not each.agrees],
        round(band, 2),
    )


@failing_in_one_line("make the page")
def render_comparison(comparison: RunComparison) -> str:
    steps = [[str(each.step), each.precision, *_cells(each.largest), each.largest.result] for each in comparison.steps]
    body = fill(
        "comparison.html",
        heading=shlex.join(comparison.program),
        verdict=comparison.verdict,
        notes=comparison.notes,
        finding=render_fragment([comparison.finding]) if comparison.finding else None,
        step=comparison.shown_step,
        plot=_plot(comparison.modules),
        frame={"left": _LEFT, "top": _TOP, "width": _WIDTH, "height": _HEIGHT},
        tables=[_table(comparison, 10 * _MOST_ROWS), [["step", "precision", *_COLUMNS, "result"], *steps]],
    )
    return fill("page.html", title=f"diff {shlex.join(comparison.program)}", body=body)
