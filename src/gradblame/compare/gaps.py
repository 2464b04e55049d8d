"""How far apart two runs are at each step, weight by weight, and whether rounding explains it. This decides."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gradblame.compare.matching import Pair
from gradblame.compare.recording import Hyperparameter, Updater
from gradblame.compare.runs import RecordedRun
from gradblame.compare.sketches import Vector, common_factor
from gradblame.compare.tolerance import Tolerance, rounding_of, tolerance_for

# An update may differ this many times as much as the gradients that it came from.
_MAGNIFICATION = 10
# Shares of an update's norm: the least that is allowed; for one of PyTorch's optimizers that is set the same in both
# runs, some of which magnify rounding in ways of their own; for one that is set differently; and with nothing to go by.
_LEAST, _SAME_RULE, _OTHER_SETTINGS, _LOOSE = 2e-4, 0.05, 1e-5, 0.3
# A gradient this many times the floor, and unlike the other run's, may still be nothing but rounding.
_NOISE = 30
# How many times more an update may matter for later steps than its descent shows.
_UNSEEN = 30


@dataclass(frozen=True)
class Gap:
    old: Vector
    new: Vector
    distance: float
    allowed: float

    @property
    def size(self) -> float:
        return max(self.old.norm, self.new.norm)

    @property
    def is_real(self) -> bool:
        return self.distance > self.allowed

    def with_factor(self, factor: float) -> Gap:
        """With the new run divided by `factor`."""
        share = self.allowed / self.size if self.size else 0.0
        return Gap(self.old, self.new, self.new.distance(self.old, factor) / abs(factor), share * self.old.norm)


def share_of(gaps: Iterable[Gap]) -> float:
    """The difference over the old run's norm, for several weights together."""
    gaps = list(gaps)
    size = math.hypot(*(each.old.norm for each in gaps)) or math.hypot(*(each.new.norm for each in gaps))
    distance = math.hypot(*(each.distance for each in gaps))
    return distance / size if size else distance


def uniform_factor(gaps: Iterable[Gap]) -> float | None:
    """The one number by which the new run is the old one multiplied, if there is one."""
    gaps = [each for each in gaps if each.size]
    factor = common_factor((each.old, each.new) for each in gaps)
    if abs(factor) < 1e-30 or not all(each.old.finite and each.new.finite for each in gaps):
        return None
    whole = math.hypot(*(each.old.norm for each in gaps))
    rest = (each.with_factor(factor) for each in gaps)
    return factor if all(each.distance <= each.allowed + 1e-5 * whole for each in rest) else None


@dataclass(frozen=True)
class StepGaps:
    step: int
    tolerance: Tolerance
    gradients: dict[Pair, Gap]
    updates: dict[Pair, Gap]


def gaps_by_step(old: RecordedRun, new: RecordedRun, pairs: list[Pair]) -> Iterator[StepGaps]:
    noise: dict[Pair, float] = defaultdict(float)
    apart: dict[Pair, float] = defaultdict(float)
    extent: dict[Pair, float] = {pair: old.start(pair.old).norm for pair in pairs}
    for step, steps in enumerate(zip(old.process.steps, new.process.steps, strict=False), 1):
        size = math.hypot(*(extent[pair] for pair in apart))
        drift = math.hypot(*apart.values()) / size if size else 0.0
        tolerance = tolerance_for(*steps, drift)
        applied = [pair for pair in pairs if _has_gradients(old, new, pair, step)]
        vectors = {
            pair: (old.vector(pair.old, step, "gradient"), new.vector(pair.new, step, "gradient")) for pair in applied
        }
        gradients = gradient_gaps(vectors, tolerance)
        for pair, gap in gradients.items():
            noise[pair] = max(noise[pair], gap.distance / gap.size if gap.size else 0.0)
        # A weight that follows the others, as a moving average does, has their noise.
        worst = max((share_of([each]) for pair in applied if (each := plain_update(old, new, pair, step))), default=0.0)
        updates = {}
        for pair in pairs:
            plain = plain_update(old, new, pair, step, _LEAST + 3 * worst)
            if plain is not None:
                gradient = gradients.get(pair)
                updates[pair] = _update_gap(old, new, pair, step, noise[pair]) if gradient and gradient.size else plain
                extent[pair] += plain.old.norm
                # Where the gradient is nothing but rounding, the weight has no effect on the loss.
                if noise[pair] < _LOOSE:
                    apart[pair] += min(plain.distance, _UNSEEN * share_of([updates[pair]]) * plain.size)
        _forgive_folded_factors(old, new, step, gradients, updates, noise)
        yield StepGaps(step, tolerance, gradients, updates)


def gradient_gaps(vectors: dict[Pair, tuple[Vector, Vector]], tolerance: Tolerance) -> dict[Pair, Gap]:
    floor = tolerance.floor * math.hypot(*(old.norm for old, _ in vectors.values()))
    gaps = {}
    for pair, (old, new) in vectors.items():
        size = max(old.norm, new.norm)
        is_noise = min(old.norm, new.norm) > 0 and size < min(_NOISE, 1e-3 / tolerance.floor) * floor
        allowed = 4 * size if is_noise and abs(old.cosine(new)) < 0.9 else tolerance.relative * size + floor
        gaps[pair] = Gap(old, new, new.distance(old), allowed)
    return gaps


def _has_gradients(old: RecordedRun, new: RecordedRun, pair: Pair, step: int) -> bool:
    """Not where neither run applied one, nor where an update went unseen, and its gradient with it."""
    updaters = [*old.updaters(pair.old, step), *new.updaters(pair.new, step)]
    if any(not each.kind and each.stack is None for each in updaters):
        return False
    nothing_updates = not (old.process.steps[step - 1].updaters and new.process.steps[step - 1].updaters)
    changes = [*old.changes(pair.old, step), *new.changes(pair.new, step)]
    return bool(updaters or nothing_updates) and any(each.gradient for each in changes)


def _weight_rounding(old: RecordedRun, new: RecordedRun, pair: Pair) -> float:
    return 2 * rounding_of(*(each.dtype for each in (*old.members(pair.old), *new.members(pair.new))))


def plain_update(old: RecordedRun, new: RecordedRun, pair: Pair, step: int, share: float = 0.0) -> Gap | None:
    before, after = old.vector(pair.old, step, "update"), new.vector(pair.new, step, "update")
    size = max(before.norm, after.norm)
    if not size and before.finite and after.finite:
        return None
    rounding = _weight_rounding(old, new, pair) * (old.start(pair.old).norm + size)
    return Gap(before, after, after.distance(before), share * size + rounding)


def _update_gap(old: RecordedRun, new: RecordedRun, pair: Pair, step: int, noise: float) -> Gap:
    changes = [*old.changes(pair.old, step), *new.changes(pair.new, step)]
    olds, news = old.updaters(pair.old, step), new.updaters(pair.new, step)
    share = _LEAST + _MAGNIFICATION * noise
    if olds and news and not any(each.written for each in changes):
        if other_settings(olds, news) and noise < _LOOSE:
            share = _OTHER_SETTINGS
        elif all(each.is_builtin and (each.kind, each.age) == (olds[0].kind, olds[0].age) for each in (*olds, *news)):
            share = max(share, _SAME_RULE)
    # The update itself is only as exact as the gradients where they are the same bit for bit, or it is linear in them.
    is_exact = noise < 1e-12 or all(each.kind == "SGD" and each.is_builtin for each in (*olds, *news))
    has_descent = all(each.descent for each in changes if each.gradient)
    plain = plain_update(old, new, pair, step, share if is_exact or not (olds and news) else max(share, _LOOSE))
    assert plain is not None
    if not has_descent or not (olds and news) or (is_exact and plain.is_real):
        return plain
    before, after = old.vector(pair.old, step, "descent"), new.vector(pair.new, step, "descent")
    size = max(before.norm, after.norm)
    rounding = _weight_rounding(old, new, pair) * (math.hypot(*(each.descent_scale for each in changes)) + size)
    return Gap(before, after, after.distance(before), share * size + rounding)


def other_settings(olds: list[Updater], news: list[Updater]) -> list[tuple[Hyperparameter, Hyperparameter]]:
    """What is set differently, where both runs use the same class of optimizer."""
    return [
        (before, after)
        for old in olds
        for new in news
        if old.kind == new.kind
        for before in old.settings
        for after in new.settings
        if before.name == after.name
        and not all(
            math.isclose(*numbers, rel_tol=1e-6) for numbers in zip(before.numbers, after.numbers, strict=False)
        )
    ]


def _forgive_folded_factors(
    old: RecordedRun,
    new: RecordedRun,
    step: int,
    gradients: dict[Pair, Gap],
    updates: dict[Pair, Gap],
    noise: dict[Pair, float],
) -> None:
    """In `p -= lr / 4 * p.grad`, nothing tells the 4 from the learning rate. So there the update alone decides."""
    for pair, gap in gradients.items():
        runs = (old, pair.old), (new, pair.new)
        by_hand = [(run, group) for run, group in runs if any(not each.kind for each in run.updaters(group, step))]
        plain = (
            plain_update(old, new, pair, step, gap.allowed / gap.size) if by_hand and gap.is_real and gap.size else None
        )
        if plain is not None and not plain.is_real:
            cosines = (
                run.vector(group, step, "update").cosine(run.vector(group, step, "gradient")) for run, group in by_hand
            )
            if all(each < -0.999 for each in cosines):
                gradients[pair] = Gap(gap.old, gap.old, plain.distance / plain.size * gap.old.norm, math.inf)
                updates[pair], noise[pair] = plain, plain.distance / plain.size
