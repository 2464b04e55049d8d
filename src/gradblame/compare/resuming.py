"""Lines up a run that starts late, as a resumed one does, with the step of the other that has the same weights."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gradblame.compare.recording import RecordedRank, RecordedWeight, Sketch
from gradblame.compare.sketches import difference, scaled

# A share of a weight's norm. Adding up the sketches of updates loses far less.
_EQUAL = 1e-7


class Aligned(NamedTuple):
    olds: list[RecordedRank]
    news: list[RecordedRank]
    # "old" or "new", if that run takes up in its first step what the other does in a later one.
    resumed: str = ""
    # Why they can't be compared.
    obstacle: str = ""


def aligned(olds: list[RecordedRank], news: list[RecordedRank]) -> Aligned:
    forward, back = _agreement(olds[0], news[0]), _agreement(news[0], olds[0])
    if max(forward) > forward[0] and max(forward) >= max(back):
        olds = [_advanced(each, forward.index(max(forward)), news[0]) for each in olds]
    elif max(back) > back[0]:
        news = [_advanced(each, back.index(max(back)), olds[0]) for each in news]
    old, new = (side[0].steps[0].number or 1 for side in (olds, news))
    # GradScaler's skipped updates also make a recording start at a later step.
    if old == new or olds[0].first_step == news[0].first_step:
        return Aligned(olds, news)
    if not any(forward + back):
        why = f"the old recording starts at step {old} and the new one at step {new}, and in no step do they have the "
        return Aligned(olds, news, obstacle=f"{why}same weights; if one is resumed, check its step and what it loads")
    if old > new:
        return Aligned(olds, [_renumbered(each, old - new) for each in news], "new")
    return Aligned([_renumbered(each, new - old) for each in olds], news, "old")


def _starts(process: RecordedRank, steps: int) -> list[Sketch]:
    """The weights after so many steps. Their norms are estimates."""
    starts = [weight.start for weight in process.weights]
    for change in (each for step in process.steps[:steps] for each in step.changes):
        if change.update:
            starts[change.weight] = difference(starts[change.weight], scaled(change.update, -1))
    return starts


def _equal_start(weight: RecordedWeight, start: Sketch, others: list[RecordedWeight]) -> Sketch | None:
    """The start of the other run's weight that has these values. Its name may differ, as under a wrapper."""
    sketches = (each.start for each in others if each.shape == weight.shape)
    near = (each for each in sketches if abs(each.flat[0] - start.flat[0]) <= 10 * _EQUAL * each.norm)
    return next((each for each in near if difference(each, start).norm <= _EQUAL * each.norm), None)


def _agreement(process: RecordedRank, late: RecordedRank) -> list[int]:
    """For each step: how many of the weights that the recording updates are then as `late` has them at its start."""
    moved = {each.weight for step in process.steps for each in step.changes if each.update and each.update.norm}
    others = [each for each in late.weights if each.step == 1]
    counts, rest = list[int](), process
    while rest.steps and (not counts or counts[-1] < len(moved)):
        counts.append(sum(bool(_equal_start(rest.weights[each], rest.weights[each].start, others)) for each in moved))
        weights = [replace(each, start=start) for each, start in zip(rest.weights, _starts(rest, 1), strict=True)]
        rest = replace(rest, weights=weights, steps=rest.steps[1:])
    return counts


def _advanced(process: RecordedRank, steps: int, late: RecordedRank) -> RecordedRank:
    """Without its first steps."""
    weights = [
        replace(each, start=_equal_start(each, start, late.weights) or start, step=max(each.step - steps, 1))
        for each, start in zip(process.weights, _starts(process, steps), strict=True)
    ]
    numbered = _renumbered(process, 0).steps
    rest = numbered[steps:] or numbered[-1:]
    return replace(process, weights=weights, steps=rest, first_step=rest[0].number or 1)


def _renumbered(process: RecordedRank, later: int) -> RecordedRank:
    steps = [replace(step, number=(step.number or number) + later) for number, step in enumerate(process.steps, 1)]
    return replace(process, steps=steps)
