"""The geometry of the line plots on the HTML page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradblame.render.modules import Folded
from gradblame.report.model import Report

WIDTH, HEIGHT = 400, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 10, 24
_FIGURES = {
    "grad_norm": "gradient norm",
    "update_ratio": "update ratio",
    "lr": "learning rate",
    "clipped": "share of steps clipped so far",
}

Points = list[tuple[int, float]]


@dataclass(frozen=True)
class Curve:
    name: str
    # Its place in the legend, which gives its colour.
    number: int
    is_odd: bool
    path: str


@dataclass(frozen=True)
class Plot:
    title: str
    curves: list[Curve]
    # Each label, with its coordinate.
    x_labels: list[tuple[str, float]]
    y_labels: list[tuple[str, float]]
    has_legend: bool


def plots_of(report: Report, rows: Sequence[Folded]) -> list[Plot]:
    losses = [
        (f"{curve.place.file}:{curve.place.line}", False, list(zip(curve.steps, curve.values, strict=False)))
        for curve in report.losses
    ]
    plots = [_plot("loss", losses, False)]
    for figure, title in _FIGURES.items():
        series = [
            (
                each.row.name,
                bool(each.remark),
                [(sample.step, value) for sample in each.row.samples if (value := getattr(sample, figure)) is not None],
            )
            for each in rows
        ]
        plots.append(_plot(title, series, figure in ("grad_norm", "update_ratio")))
    return [plot for plot in plots if plot is not None]


def _plot(title: str, series: list[tuple[str, bool, Points]], is_log: bool) -> Plot | None:
    series = [(name, odd, [point for point in points if abs(point[1]) < 1e150]) for name, odd, points in series]
    steps, values = ([point[axis] for _, _, points in series for point in points] for axis in (0, 1))
    if not steps:
        return None
    positive = [math.log10(value) for value in values if value > 0]
    is_log = is_log and bool(positive)
    if is_log:
        # Zero has no logarithm, so it gets a line of its own at the bottom.
        low, high = math.floor(min(positive)), math.floor(max(positive)) + 1
        stride = math.ceil((high - low) / 4)
        labels = [(f"1e{power}", float(power)) for power in range(high, low - 1, -stride)]
        bottom = float(low - stride if len(positive) < len(values) else low)
        labels, top = labels + [("0", bottom)] * (bottom < low), float(high)
    else:
        bottom, top = min(0.0, *values), max(0.0, *values)
        top = top if top > bottom else bottom + 1
        labels = [(f"{value:.3g}", value) for value in (bottom, (bottom + top) / 2, top)]
    first, last = min(steps), max(max(steps), min(steps) + 1)

    def x(step: float) -> float:
        return round(_LEFT + (step - first) / (last - first) * (WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_TOP + (top - value) / (top - bottom) * (HEIGHT - _TOP - _BOTTOM), 1)

    def scaled(value: float) -> float:
        return value if not is_log else math.log10(value) if value > 0 else bottom

    curves = [
        # The line of no length shows a curve that has one point.
        Curve(name, number, odd, "M" + " L".join(f"{x(step)},{y(scaled(value))}" for step, value in points) + " l0,0")
        for number, (name, odd, points) in enumerate(series)
        if points
    ]
    x_labels = [(f"{step:,.0f}", x(step)) for step in dict.fromkeys((first, (first + last) // 2, last))]
    return Plot(title, curves, x_labels, [(text, y(value)) for text, value in labels], title == "loss")
