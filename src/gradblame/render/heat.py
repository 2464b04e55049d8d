"""A heat map of the layers by step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

from gradblame.render.learning import number
from gradblame.render.modules import without_prefix
from gradblame.render.plots import StepMark, step_ticks
from gradblame.render.templates import fill
from gradblame.render.text import width_of

_WIDTH, _CHARACTER_WIDTH = 1064, 6.7
# Viridis.
_SHADES = (
    "#440154 #481668 #482878 #443983 #3e4a89 #375a8c #31688e #2b758e #26828e #21918c "
    "#1f9e89 #25ab82 #35b779 #4ec36b #6ccd5a #8ed645 #b5de2b #dae319 #fde725"
).split()
# The colours leave out this share of the values at each end, so that one spike doesn't make all others look alike.
_OUTLIERS = 0.02

# A layer's name, and its value in each of some steps. A negative one stands for NaN or Inf.
HeatRow = tuple[str, list[tuple[int, float]]]


def render_heat_map(title: str, rows: Sequence[HeatRow], marks: Sequence[StepMark]) -> str:
    """A `<figure>`, or nothing where a map would show no more than the table."""
    rows = [(name, points) for name, points in rows if points]
    steps = sorted({step for _, points in rows for step, _ in points})
    values = [value for _, points in rows for _, value in points]
    powers = sorted(math.log10(value) for value in values if 0 < value < math.inf)
    if len(rows) < 2 or len(steps) < 3 or not powers:
        return ""
    cut = int(len(powers) * _OUTLIERS)
    low, high = powers[cut], max(powers[-1 - cut], powers[cut] + 1)
    names, prefix = without_prefix([name for name, _ in rows])
    left = max(round(_CHARACTER_WIDTH * max(map(width_of, names))) + 10, 64)
    width, first, last = max(_WIDTH - left, _WIDTH // 2), steps[0] - 0.5, steps[-1] + 0.5
    # Each measurement stands for the steps that are nearest to it.
    edges = [first, *((one + other) / 2 for one, other in pairwise(steps)), last]
    columns = dict(zip(steps, pairwise(edges), strict=True))

    def x(step: float) -> float:
        return round(left + (step - first) / (last - first) * width, 1)

    def shade(value: float | None) -> str | int | None:
        if value is None:
            return None
        if not 0 < value < math.inf:
            return "bad" if value else "zero"
        return min(max(int((math.log10(value) - low) / (high - low) * len(_SHADES)), 0), len(_SHADES) - 1)

    def cells(points: dict[int, float]) -> list[tuple[float, float, str | int, str]]:
        """Neighbours of one shade make one cell."""
        found = []
        for colour, group in groupby(steps, lambda step: shade(points.get(step))):
            run = list(group)
            if colour is not None:
                value = "NaN or Inf" if colour == "bad" else number(max(points[step] for step in run))
                tip = f"steps {run[0]:,} to {run[-1]:,}: up to {value}" if run[1:] else f"step {run[0]:,}: {value}"
                found.append((x(columns[run[0]][0]), x(columns[run[-1]][1]), colour, tip))
        return found

    return fill(
        "heat.html",
        title=title + (f", in {prefix}" if prefix else ""),
        rows=[(name, cells(dict(points))) for name, (_, points) in zip(names, rows, strict=True)],
        ticks=[(x(step), text) for step, text in step_ticks(steps[0], steps[-1], width // 100)],
        marks=[(x(mark.step), mark) for mark in marks if first <= mark.step <= last],
        frame={"left": left, "right": left + width, "row": 18 if len(rows) < 20 else 13},
        scale={"shades": _SHADES, "low": number(10**low), "high": number(10 ** min(high, 308))},
        has_zero=0 in values,
        has_bad=min(values) < 0,
    )
