"""A comparison for the terminal, and as a page with a plot."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gradblame.compare.comparison import ModuleGaps, RunComparison
from gradblame.compare.divergence import figure
from gradblame.render.html import render_fragment
from gradblame.render.tables import aligned
from gradblame.render.templates import fill
from gradblame.render.terminal import WIDTH, format_finding
from gradblame.render.text import counted, wrap
from gradblame.report.outline import outline

_MOST_ROWS = 24
_SERIES = ("output", "gradient", "update")
# The plot's frame, in its own units.
_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 12, 900, 280
_MOST_LABELS, _LONGEST_LABEL = 40, 26
_LOWEST, _HIGHEST = -17, 3


def verdict(comparison: RunComparison) -> str:
    return f"{_answer(comparison)} {comparison.scope}".rstrip()


def _answer(comparison: RunComparison) -> str:
    if comparison.finding:
        return f"different: the runs part in step {comparison.finding.step}, at the stage `{comparison.finding.stage}`."
    if comparison.reason:
        return f"cannot compare: {comparison.reason}."
    steps = comparison.steps
    worst = max(steps, key=lambda each: each.gradient)
    if not any(each.gradient or each.update for each in steps):
        how = "No gradient or update differs at all"
    else:
        how = f"The gradients differ by at most {figure(worst.gradient)}"
    widest = max(each.tolerance for each in steps)
    later = f" in step 1, and up to {figure(widest)} later" if figure(widest) != figure(steps[0].tolerance) else ""
    if (kinks := max(each.kinks for each in steps)) and worst.gradient:
        later += f"; {figure(kinks)} more for layers before a ReLU or its like, where a unit may flip"
    return (
        f"the same up to rounding in {counted(len(steps), 'step')}. {how}; "
        f"the tolerance for {steps[0].precision} is {figure(steps[0].tolerance)}{later}."
    )


def _cell(share: float | None) -> str:
    return "" if share is None else "not finite" if math.isinf(share) else figure(share)


def _table(comparison: RunComparison, most: int) -> list[list[str]]:
    """A row that stands for several modules has the largest of their figures."""
    modules = comparison.modules
    headings = outline([each.name for each in modules], [each.result for each in modules], most) if modules else []
    rows = []
    for heading in sorted(headings, key=lambda each: min(each.members)):
        members = [modules[each] for each in heading.members]
        columns = ([share for each in members if (share := getattr(each, name)) is not None] for name in _SERIES)
        results = dict.fromkeys(each.result for each in members)
        rows.append([heading.label, *(_cell(max(shares, default=None)) for shares in columns), "; ".join(results)])
    return [["module", *_SERIES, "result"], *rows] if rows else []


def format_comparison(comparison: RunComparison, width: int = WIDTH, colour: bool = False) -> str:
    def paragraph(title: str, text: str) -> str:
        return f"{title} " + "\n      ".join(wrap(text, width - len(title) - 1, width - 6))

    parts = [format_finding(comparison.finding, width=width, colour=colour)] if comparison.finding else []
    if table := _table(comparison, _MOST_ROWS):
        parts.append(f"Relative differences in step {comparison.shown_step}:\n{aligned(table)}")
    more = " More: `gradblame explain divergence`" if comparison.finding else ""
    closing = [
        *(paragraph("note:", note) for note in comparison.notes),
        paragraph("gradblame:", verdict(comparison) + more),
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
    shares = [share for each in modules for name in (*_SERIES, "allowed") if (share := getattr(each, name))]
    exponents = [min(max(math.log10(share), _LOWEST), _HIGHEST) for share in shares if not math.isinf(share)]
    if not exponents:
        return None
    low, high = math.floor(min(exponents)) - 1, max(math.ceil(max(exponents)), 0)
    band = _WIDTH / len(modules)

    def dot(position: float, share: float, title: str) -> _Dot:
        exponent = min(max(math.log10(share), low + 1), high) if share else low
        return _Dot(
            round(_LEFT + (position + 0.5) * band, 1),
            round(_TOP + (high - exponent) / (high - low) * _HEIGHT, 1),
            title,
        )

    def dots(name: str) -> list[_Dot]:
        known = [(position, each.name, getattr(each, name)) for position, each in enumerate(modules)]
        return [
            dot(position, share, f"{module}: {name} {_cell(share)}")
            for position, module, share in known
            if share is not None
        ]

    def shortened(name: str) -> str:
        return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]

    levels = [
        dot(-0.5, 10.0**exponent, figure(10.0**exponent)) for exponent in range(high, low, -1 - (high - low > 12))
    ]
    every = math.ceil(len(modules) / _MOST_LABELS)
    return _Plot(
        {name: dots(name) for name in _SERIES},
        dots("allowed"),
        [*levels, dot(-0.5, 0, "0")],
        [dot(position, 0, shortened(each.name)) for position, each in enumerate(modules) if position % every == 0],
        [round(_LEFT + position * band, 1) for position, each in enumerate(modules) if each.result != "same"],
        round(band, 2),
    )


def render_comparison(comparison: RunComparison) -> str:
    steps = [
        [str(each.step), _cell(each.gradient), _cell(each.update), figure(each.tolerance + each.kinks), each.precision]
        for each in comparison.steps
    ]
    body = fill(
        "comparison.html",
        heading=shlex.join(comparison.program),
        verdict=verdict(comparison),
        notes=comparison.notes,
        finding=render_fragment([comparison.finding]) if comparison.finding else None,
        step=comparison.shown_step,
        plot=_plot(comparison.modules),
        frame={"left": _LEFT, "top": _TOP, "width": _WIDTH, "height": _HEIGHT},
        tables=[
            _table(comparison, 10 * _MOST_ROWS),
            [["step", "gradients", "updates", "tolerance", "precision"], *steps],
        ],
    )
    return fill("page.html", title=f"diff {shlex.join(comparison.program)}", body=body)
