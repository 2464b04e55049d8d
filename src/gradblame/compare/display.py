"""A comparison for the terminal, and as a page with a plot."""

from __future__ import annotations

import shlex

from gradblame.compare.comparison import RunComparison
from gradblame.compare.divergence import figure
from gradblame.compare.failures import failing_in_one_line
from gradblame.compare.figures import ModuleGaps, merged
from gradblame.render.html import render_fragment
from gradblame.render.plots import Curve, render_plot
from gradblame.render.tables import aligned
from gradblame.render.templates import fill
from gradblame.render.terminal import WIDTH, format_finding
from gradblame.render.text import wrap
from gradblame.report.outline import outline

_MOST_ROWS = 24
_SERIES = ("output", "gradient", "update")
_COLUMNS = ("gradient", "allowed", "update", "allowed")
# The plot's axis goes no further than these.
_SMALLEST, _LARGEST = 1e-17, 1e3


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
    is_masked = any("***" in text for text in (*parts, *comparison.notes, comparison.verdict))
    masks = ["`***` stands for text that may be secret, which a recording leaves out."] if is_masked else []
    closing = [
        *(paragraph("note:", note) for note in (*comparison.notes, *masks)),
        paragraph("gradblame:", comparison.verdict + more),
    ]
    return "\n\n".join([*parts, "\n".join(closing)])


def _plot(comparison: RunComparison) -> str:
    modules = comparison.modules

    def curve(name: str, field: str, style: str = "") -> Curve:
        shares = {at: share for at, each in enumerate(modules) if (share := getattr(each, field)) is not None}
        points = [(at, share and min(max(share, _SMALLEST), _LARGEST)) for at, share in shares.items()]
        tips = {at: f"{modules[at].name}: {name} {figure(share)}" for at, share in shares.items() if not style}
        return Curve(name, points, style, tips)

    shaded = [at for at, each in enumerate(modules) if not each.agrees]
    title = f"Relative differences along the model, in step {comparison.shown_step}"
    return render_plot(
        title + (". Modules that differ, or may, are shaded." if shaded else ""),
        [*(curve(name, name) for name in _SERIES), curve("the tolerance for a gradient", "gradient_allowed", "dashed")],
        is_log=True,
        has_legend=True,
        names=[each.name for each in modules],
        shaded=shaded,
        label=figure,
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
        plot=_plot(comparison),
        tables=[_table(comparison, 10 * _MOST_ROWS), [["step", "precision", *_COLUMNS, "result"], *steps]],
    )
    return fill("page.html", title=f"diff {shlex.join(comparison.program)}", body=body)
