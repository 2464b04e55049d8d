"""The history of a watch, as a report holds it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from statistics import fmean, median, stdev

from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.series import Series, StepSpan
from gradblame.recorder.watch import Watch
from gradblame.report.model import LossCurve, Place, Points, UpdateCurves
from gradblame.trackers.guesses import Guesses
from gradblame.trackers.history import History, Loss

# The spans of steps that all losses share, and all optimizers. These keep a report small.
_LOSS_SPANS, _UPDATE_SPANS, _MEANS = 1024, 256, 128
_MOST_LAST_STEPS, _GROUPS = 100, 5
# A loss is compared with the guess only if its noise is below this share of the guess.
_MOST_NOISE = 0.1


def loss_curves(watch: Watch) -> list[LossCurve]:
    losses = [loss for loss in list(watch.get(History).losses.values()) if loss.steps]
    return [curve for loss in losses if (curve := _loss_curve(watch, loss, _LOSS_SPANS // len(losses)))]


def update_curves(watch: Watch, names: Mapping[OptimizerRef, str]) -> list[UpdateCurves]:
    updaters = list(watch.get(History).updaters.values())
    most = _UPDATE_SPANS // (len(updaters) or 1)
    return [
        UpdateCurves(
            names.get(each.optimizer, "optimizer"),
            _shorter(_extremes(each.rate, most)),
            _shorter(_extremes(each.gradient, most)),
            _means(each.gradient, min(most, _MEANS)),
        )
        for each in updaters
    ]


def rounded(value: float | None) -> float | None:
    """JSON has no NaN, and more digits would only make the report long."""
    return float(f"{value:.4g}") if value is not None and math.isfinite(value) else None


def _loss_curve(watch: Watch, loss: Loss, most: int) -> LossCurve | None:
    series, site = loss.values, loss.stack.site or loss.stack.origin or loss.stack.library
    if site is None or series.start is None:
        return None
    count = min(loss.steps // 10 + 1, _MOST_LAST_STEPS)
    last = [value for _, value in list(series.recent)[-count:] if math.isfinite(value)]
    # The median of some means, so that one spike doesn't count.
    size = len(last) // _GROUPS or 1
    now = median(fmean(last[at : at + size]) for at in range(0, len(last), size)) if last else None
    guess = watch.get(Guesses).of(loss)
    if guess and len(last) > 1 and now is not None:
        noise = stdev(last) / math.sqrt(len(last))
        guess = guess if noise < _MOST_NOISE * max(guess.loss, 2 * abs(now - guess.loss)) else None
    points = _extremes(series, most)
    return LossCurve(
        Place(site.file.name, site.line),
        points.steps,
        points.values,
        _means(series, _MEANS),
        start=rounded(series.start[1]),
        now=None if series.bad_since else rounded(now),
        bad_since=series.bad_since,
        guess=rounded(guess.loss) if guess else None,
        constant=guess.of if guess else None,
    )


def _spans(series: Series, most: int) -> list[StepSpan]:
    spans = list(series.spans)
    size = math.ceil(len(spans) / most) or 1
    return [reduce(StepSpan.joined, spans[at : at + size]) for at in range(0, len(spans), size)]


def _extremes(series: Series, most: int) -> Points:
    points = sorted({(step, value) for each in _spans(series, most) for value, step in (each.low, each.high)})
    return Points([step for step, _ in points], [value for _, value in points])


def _means(series: Series, most: int) -> Points:
    spans = [each for each in _spans(series, most) if math.isfinite(each.mean)]
    return _shorter(Points([(each.first + each.last) // 2 for each in spans], [each.mean for each in spans]))


def _shorter(points: Points) -> Points:
    return Points(points.steps, [rounded(value) or 0.0 for value in points.values])
