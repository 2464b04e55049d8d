"""The line plots of the HTML pages: over the steps of a training, or along the modules of a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gradblame.render.templates import fill
from gradblame.render.text import shortened

_MOST_NAMES, _LONGEST_NAME = 40, 26


class Curve(NamedTuple):
    name: str
    points: Sequence[tuple[int, float]]
    # "", "bold" or "dashed".
    style: str = ""
    # By x. A point that has a tooltip gets a dot.
    tips: Mapping[int, str] = {}


def render_plot(
    title: str,
    curves: Sequence[Curve],
    *,
    is_log: bool = False,
    has_legend: bool = False,
    names: Sequence[str] = (),
    shaded: Sequence[int] = (),
    label: Callable[[float], str] | None = None,
) -> str:
    """A `<figure>`, or nothing if there are no points. A curve's place in the list gives its colour.

    x is a step. With `names` it is an index into those, as each of `shaded` is. `label` formats values on a log axis.
    """
    curves = [each._replace(points=[point for point in each.points if abs(point[1]) < 1e150]) for each in curves]
    xs, values = ([point[axis] for each in curves for point in each.points] for axis in (0, 1))
    if not xs:
        return ""
    if names:
        left, width, height, first, last = 130, 900, 280, -0.5, len(names) - 0.5
        ticks = list(enumerate(shortened(name, _LONGEST_NAME, keep_end=True) for name in names))
        ticks = ticks[:: math.ceil(len(names) / _MOST_NAMES)]
    else:
        left, width, height, first, last = 52, 334, 156, min(xs), max(*xs, min(xs) + 1)
        ticks = [(step, f"{step:,}") for step in dict.fromkeys((int(first), int(first + last) // 2, int(last)))]
    levels, scaled = _y_axis(values, is_log, height // 36, label)
    bottom, top = min(levels), max(levels)

    def x(position: float) -> float:
        return round(left + (position - first) / (last - first) * width, 1)

    def y(level: float) -> float:
        return round((top - level) / (top - bottom) * height, 1)

    return fill(
        "plot.html",
        title=title,
        curves=[(each, [(x(at), y(scaled(value)), each.tips.get(at)) for at, value in each.points]) for each in curves],
        ticks=[(x(at), text) for at, text in ticks],
        levels=[(y(level), text) for level, text in levels.items()],
        bands=[(x(at - 0.5), x(at + 0.5)) for at in shaded],
        frame={"left": left, "right": left + width, "height": height},
        has_names=bool(names),
        has_legend=has_legend,
    )


def _y_axis(
    values: list[float], is_log: bool, most_lines: int, label: Callable[[float], str] | None
) -> tuple[dict[float, str], Callable[[float], float]]:
    """The level and text of each grid line, and the function that gives a value's level."""
    powers = [math.log10(value) for value in values if value > 0]
    if not (is_log and powers):
        bottom, top = min(0.0, *values), max(0.0, *values)
        top = top if top > bottom else bottom + 1
        return {value: f"{value:.3g}" for value in (bottom, (bottom + top) / 2, top)}, float
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    stride = math.ceil((high - low) / most_lines)
    lines = range(high, low - stride, -stride)
    levels = {float(power): label(10.0**power) if label else f"1e{power}" for power in lines}
    # Zero has no logarithm, so it gets a line of its own at the bottom.
    zero = float(lines[-1] - stride)
    if len(powers) < len(values):
        levels[zero] = "0"
    return levels, lambda value: math.log10(value) if value > 0 else zero
