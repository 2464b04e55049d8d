"""The line plots of the HTML pages: over the steps of a training, or along the modules of a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gradblame.render.learning import number
from gradblame.render.templates import fill
from gradblame.render.text import shortened

_MOST_NAMES, _LONGEST_NAME = 40, 26
# Values that span this factor get a log axis.
WIDE_RANGE = 30
_CHARACTER_WIDTH = 7


class Curve(NamedTuple):
    name: str
    points: Sequence[tuple[int, float]]
    # "", "dashed", "level" for a value to compare with, or "faint" for the single steps behind the next curve.
    style: str = ""
    # By x. A point that has a tooltip gets a dot.
    tips: Mapping[int, str] = {}


class StepMark(NamedTuple):
    step: int
    text: str
    severity: str


def render_plot(
    title: str,
    curves: Sequence[Curve],
    *,
    is_log: bool | None = None,
    has_legend: bool = False,
    names: Sequence[str] = (),
    shaded: Sequence[int] = (),
    label: Callable[[float], str] | None = None,
    marks: Sequence[StepMark] = (),
    is_wide: bool = False,
) -> str:
    """A `<figure>`, or nothing if there are no points. A curve's place in the list gives its colour.

    x is a step. With `names` it is an index into those, as each of `shaded` is. `label` formats values on a log axis,
    which by default is used where the values need it.
    """
    curves = [each._replace(points=[point for point in each.points if abs(point[1]) < 1e150]) for each in curves]
    xs, values = ([point[axis] for each in curves for point in each.points] for axis in (0, 1))
    if not xs:
        return ""
    if is_log is None:
        is_log = min(values) >= 0 and max(values) > WIDE_RANGE * min(filter(None, values), default=math.inf)
    if names:
        left, width, height, first, last = 130, 900, 280, -0.5, len(names) - 0.5
        ticks = list(enumerate(shortened(name, _LONGEST_NAME, keep_end=True) for name in names))
        ticks = ticks[:: math.ceil(len(names) / _MOST_NAMES)]
    else:
        left, width, height = (64, 1000, 230) if is_wide else (64, 440, 170)
        xs += [mark.step for mark in marks]
        first, last = min(xs), max(*xs, min(xs) + 1)
        ticks = step_ticks(int(first), int(last), width // 100)
    levels, scaled = _y_axis(values, is_log, height // 28, label)
    bottom, top = min(levels), max(levels)

    def x(position: float) -> float:
        return round(left + (position - first) / (last - first) * width, 1)

    def y(level: float) -> float:
        return round((top - level) / (top - bottom) * height, 1)

    colours = [sum(each.style != "faint" for each in curves[:place]) for place in range(len(curves))]
    return fill(
        "plot.html",
        title=title + (" (log scale)" if is_log and not names else ""),
        curves=[
            (each, colour, [(x(at), y(scaled(value)), each.tips.get(at)) for at, value in each.points])
            for each, colour in zip(curves, colours, strict=True)
        ],
        ticks=[(x(at), text) for at, text in ticks],
        levels=[(y(level), text) for level, text in levels.items()],
        bands=[(x(at - 0.5), x(at + 0.5)) for at in shaded],
        marks=[(x(each.step), x(each.step) + _CHARACTER_WIDTH * len(each.text) > left + width, each) for each in marks],
        frame={"left": left, "right": left + width, "height": height},
        has_names=bool(names),
        is_wide=is_wide or bool(names),
        has_legend=has_legend,
    )


def step_ticks(first: int, last: int, most: int) -> list[tuple[int, str]]:
    """Round steps, and their labels."""
    stride = max(round(_round_stride((last - first) / most)), 1)
    return [(step, f"{step:,}") for step in range(math.ceil(first / stride) * stride, last + 1, stride)]


def _round_stride(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _y_axis(
    values: list[float], is_log: bool, most_lines: int, label: Callable[[float], str] | None
) -> tuple[dict[float, str], Callable[[float], float]]:
    """The level and text of each grid line, and the function that gives a value's level."""
    powers = [math.log10(value) for value in values if value > 0]
    if not (is_log and powers):
        bottom, top = min(values), max(values)
        # At least a tenth of the values' size, so that a flat loss looks flat.
        margin = max(max(abs(bottom), abs(top), 1e-30) / 10 - (top - bottom), 0) / 2
        spacing = _round_stride((top - bottom + 2 * margin) / (most_lines - 1))
        places = range(math.floor((bottom - margin) / spacing), math.ceil((top + margin) / spacing) + 1)
        return {place * spacing: number(place * spacing) for place in places}, float
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    stride = math.ceil((high - low) / most_lines)
    lines = range(low, high + stride, stride)[::-1]
    levels = {float(power): (label or number)(10.0**power) for power in lines}
    # Zero has no logarithm, so it gets a line of its own at the bottom.
    zero = float(low - stride)
    if len(powers) < len(values):
        levels[zero] = "0"
    return levels, lambda value: math.log10(value) if value > 0 else zero
