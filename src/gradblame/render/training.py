"""The parts of a page that show how the training went: the plots, the heat maps and the table."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import TypeVar

from gradblame.render.heat import render_heat_map
from gradblame.render.learning import GUESSING
from gradblame.render.modules import table_of
from gradblame.render.plots import WIDE_RANGE, Curve, StepMark, render_plot
from gradblame.render.templates import fill
from gradblame.report.model import LayerRow, LossCurve, Points, Report

_FEWEST_POINTS, _MOST_MARKS = 3, 8
_Value = TypeVar("_Value")


def render_losses(report: Report) -> str:
    """A plot for each loss, since their scales may differ."""
    curves = [curve for curve in report.losses if len(curve.steps) >= _FEWEST_POINTS]
    plots = [_loss_plot(curve, _marks(report), len(curves) == 1) for curve in curves]
    return fill("training.html", heading="", plots=plots, table=None) if plots else ""


def render_modules(report: Report) -> str:
    if not report.modules:
        return ""
    marks, updates = _marks(report), report.updates
    gradients = [curve for each in updates for curve in _with_means(each.optimizer, each.grad_norm, each.grad_means)]
    rates = [Curve(each.optimizer, _pairs(each.lr.steps, each.lr.values)) for each in updates]
    # A rate that never changes is in the table.
    titled = [
        (title, curves)
        for title, curves in (("norm of the whole gradient", gradients), ("learning rate", rates))
        if any(len(each.points) >= _FEWEST_POINTS and len({value for _, value in each.points}) > 1 for each in curves)
    ]
    plots = [
        render_plot(
            title,
            curves,
            is_log=False if curves is rates and _is_schedule(report) else None,
            has_legend=len(updates) > 1,
            marks=marks,
            is_wide=len(titled) == 1,
        )
        for title, curves in titled
    ]
    layers = report.layers or _layers_of_first_release(report)
    for title, figure in (("gradient norm of each layer", "grad_norms"), ("update / norm of weights", "update_ratios")):
        plots.append(
            render_heat_map(title, [(row.name, _pairs(row.steps, getattr(row, figure))) for row in layers], marks)
        )
    return fill("training.html", heading="How the modules trained", plots=plots, table=table_of(report))


def _is_schedule(report: Report) -> bool:
    """A warm-up and a decay are known by their shapes on a linear axis. Rates that differ much need a log axis."""
    rates = [each.lr.values for each in report.updates if each.lr.values]
    return max(map(max, rates)) <= WIDE_RANGE * min(map(median, rates))


def _loss_plot(loss: LossCurve, marks: list[StepMark], is_alone: bool) -> str:
    curves = _with_means("the loss", Points(loss.steps, loss.values), loss.means)
    if loss.guess is not None and loss.constant is not None:
        curves.append(Curve(GUESSING[loss.constant], [(loss.steps[at], loss.guess) for at in (0, -1)], "level"))
    if loss.bad_since and all(mark.step != loss.bad_since for mark in marks):
        marks = [*marks, StepMark(loss.bad_since, f"NaN or Inf from step {loss.bad_since:,}", "error")]
    title = f"loss at {loss.place.file}:{loss.place.line}"
    return render_plot(title, curves, has_legend=loss.guess is not None, marks=marks, is_wide=is_alone)


def _with_means(name: str, points: Points, means: Points) -> list[Curve]:
    single = _pairs(points.steps, points.values)
    if not means.steps or len(means.steps) >= len(single):
        return [Curve(name, single)]
    return [Curve(name, single, "faint"), Curve(name, _pairs(means.steps, means.values))]


def _pairs(steps: Sequence[int], values: Sequence[_Value | None]) -> list[tuple[int, _Value]]:
    return [(step, value) for step, value in zip(steps, values, strict=False) if value is not None]


def _marks(report: Report) -> list[StepMark]:
    found = [
        StepMark(each.step, f"{each.kind}, step {each.step:,}", each.severity) for each in report.findings if each.step
    ]
    return list(dict.fromkeys(found))[:_MOST_MARKS]


def _layers_of_first_release(report: Report) -> list[LayerRow]:
    return [
        LayerRow(
            row.name, *([getattr(each, key) for each in row.samples] for key in ("step", "grad_norm", "update_ratio"))
        )
        for row in report.modules
    ]
