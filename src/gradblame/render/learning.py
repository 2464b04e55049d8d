"""The summary's sentences on whether a run learns."""

from __future__ import annotations

from gradblame.render.text import counted, harmless
from gradblame.report.model import LossCurve, Report, short_file

_MOST_LOSSES, _SELDOM = 3, 0.2
# A loss at this share of the guess's is no better than it. A shorter run may simply not have begun to learn.
_AS_GOOD, _LONG_RUN = 0.97, 200
# A loss below this share of the guess's has clearly learned something.
_CLEARLY_BETTER = 0.5
# When a signal ends a run, the losses of its last steps may not have been read yet.
_MOST_LAG = 64
# In a run of so many steps, the last tenth is more than one. A loss that begins late belongs to a later stage.
_AVERAGED_FROM, _LATE_START = 10, 10
_PEAK, _RUINOUS = 10, 1000
GUESSING = {"label frequencies": "guessing the label frequencies", "mean target": "always predicting the mean target"}


def bad_news(report: Report) -> str | None:
    """What is wrong with a run in which no fault was found. The summary opens with it."""
    run, curves = report.run, _current(report)
    steps = counted(run.steps, "step")
    if run.weights and run.moved == 0 and run.ended != "exception":
        return f"no weight moved in {steps}."
    if since := min((curve.bad_since for curve in curves if curve.bad_since), default=None):
        return f"the loss has been NaN or Inf since step {since:,}, of {run.steps:,}."
    # Several losses may work against each other, as a GAN's do.
    if len(curves) != 1:
        return None
    curve = curves[0]
    if curve.start is None or curve.now is None or not curve.means.values:
        return None
    if curve.guess is None or curve.constant is None:
        has_grown = min(curve.values, default=0) > 0 and curve.now > _RUINOUS * max(curve.start, curve.means.values[0])
        return f"the loss grew more than {_RUINOUS:,} times in {steps}." if has_grown else None
    had_learned = len(curve.steps) > _LONG_RUN / 4 and _best(curve)[0] < _CLEARLY_BETTER * curve.guess
    is_late = curve.steps[-1] - curve.steps[0] + 1 >= _LONG_RUN or had_learned or curve.now > _RUINOUS * curve.guess
    if curve.now >= _AS_GOOD * curve.guess and is_late:
        return f"after {steps}, the model is no better than {GUESSING[curve.constant]}."
    return None


def loss_sentences(report: Report, says_guess: bool) -> list[str]:
    """`says_guess` is whether the summary has already said that the model is no better than a guess."""
    curves = [curve for curve in _current(report) if curve.start is not None and report.run.steps > 1]
    # With gradient caching, two lines backpropagate the same loss.
    curves = list({_course(curve): curve for curve in curves}.values())
    # The training's own loss comes before one that runs now and then, such as a saliency map's score.
    curves.sort(key=lambda curve: len(curve.steps) < _SELDOM * max(len(each.steps) for each in report.losses))
    if len(curves) != 1:
        return [f"The loss at {place_of(curve)} {_course(curve)}." for curve in curves[:_MOST_LOSSES]]
    curve, guessing = curves[0], ""
    if curve.guess is not None and curve.constant is not None and curve.now is not None:
        how = GUESSING[curve.constant]
        if curve.now >= _AS_GOOD * curve.guess and not says_guess:
            guessing = f", which is no better than {how} ({number(curve.guess)})"
        else:
            guessing = f"; {how} gives {number(curve.guess)}"
    return [f"The loss {_course(curve)}{guessing}.", *_turns(curve)]


def place_of(curve: LossCurve) -> str:
    return f"{harmless(short_file(curve.place.file))}:{curve.place.line}"


def number(value: float) -> str:
    """`0.0912`, `1,234` or `2.5e12`."""
    if not value or 1e-3 <= abs(value) < 999.5:
        return f"{value:.3g}"
    if 1 < abs(value) < 1e5:
        return f"{value:,.0f}"
    digits, _, power = f"{value:.1e}".partition("e")
    return f"{digits.removesuffix('.0')}e{int(power)}" if power else digits


def _current(report: Report) -> list[LossCurve]:
    """Without the losses of an earlier stage of the training."""

    def end(curve: LossCurve) -> int:
        return report.run.steps if curve.bad_since else max(curve.steps, default=0)

    last = max(report.run.steps - _MOST_LAG, *map(end, report.losses), 0)
    return [curve for curve in report.losses if end(curve) >= 0.9 * last]


def _course(curve: LossCurve) -> str:
    start = number(curve.start or 0)
    if curve.now is None:
        return f"went from {start} to NaN or Inf" + (f" in step {curve.bad_since:,}" if curve.bad_since else "")
    now = number(curve.now)
    if len(curve.steps) == 1:
        return f"was {now}"
    # The end is an average over the last steps, so it may not be the number that the program prints last.
    about = "about " if len(curve.steps) >= _AVERAGED_FROM else ""
    start += f" in step {curve.steps[0]:,}" if curve.steps[0] > _LATE_START else ""
    return f"was {start} at the start and at the end" if now == start else f"went from {start} to {about}{now}"


def _best(curve: LossCurve) -> tuple[float, int]:
    """The lowest mean over a twentieth of the run, and its step."""
    values, size = curve.means.values, len(curve.means.values) // 20 + 1
    means = [sum(values[at : at + size]) / size for at in range(len(values) - size + 1)]
    return min(zip(means, curve.means.steps[size // 2 :], strict=False), default=(curve.now or 0, 0))


def _turns(curve: LossCurve) -> list[str]:
    """What the start and the end don't show."""
    if min(curve.values, default=0) <= 0 or curve.start is None:
        return []
    parts, (best, near) = [], _best(curve)
    if len(curve.steps) > _LONG_RUN / 4 and best < _CLEARLY_BETTER * min(curve.start, curve.now or curve.start):
        parts.append(f"was {number(best)} near step {near:,}")
    peak, step = max(zip(curve.values, curve.steps, strict=False), default=(0, 0))
    if peak > _PEAK * max(curve.start, curve.now or 0):
        parts.append(f"peaked at {number(peak)} in step {step:,}")
    return [f"It {', and '.join(parts)}."] if parts else []
