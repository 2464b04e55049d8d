"""How far apart two runs are at each step, weight by weight, and whether rounding explains that."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from gradblame.compare.matching import Pair
from gradblame.compare.recording import Hyperparameter, Updater
from gradblame.compare.runs import Group, RecordedRun
from gradblame.compare.sketches import Vector, common_factor
from gradblame.compare.tolerance import Tolerance, rounding_of, tolerance_for

# An update may differ this many times as much as the gradients that it came from.
_MAGNIFICATION = 10
# Shares of an update's norm: the least that is allowed; for one of PyTorch's optimizers that is set the same in both
# runs, some of which magnify rounding in ways of their own; for one that is set differently; and with nothing to go by.
_LEAST, _SAME_RULE, _OTHER_SETTINGS, _LOOSE = 2e-4, 0.05, 1e-5, 0.3
# A gradient of up to this many times the floor may be only rounding noise, if it is unlike the other run's.
_NOISE = 30
# Weights may drift apart this many times more than their gradient-weighted updates differ.
_UNSEEN = 200
# Gradients this far apart are not called the same, whatever the tolerance.
WIDEST = 0.25
# Below this, a difference within the tolerance needs no explaining.
_SLIGHT = 0.01


@dataclass(frozen=True)
class Gap:
    old: Vector
    new: Vector
    distance: float
    allowed: float
    # `allowed` is this share of its own size, plus a floor for what is nearly zero.
    relative: float = 0.0

    @property
    def size(self) -> float:
        return max(self.old.norm, self.new.norm)

    @property
    def is_real(self) -> bool:
        return self.distance > self.allowed

    @property
    def is_finite(self) -> bool:
        return self.old.finite and self.new.finite

    @property
    def share(self) -> float:
        return self.distance / self._base if self._base else self.distance

    @property
    def allowed_share(self) -> float:
        """The floor counts only where it is needed: it can be many times the norm."""
        return self.relative if self.share <= self.relative or not self._base else self.allowed / self._base

    @property
    def _base(self) -> float:
        """The old run's norm, unless that is zero but for rounding."""
        return self.old.norm if self.old.norm > max(self.allowed - self.relative * self.size, 0) else self.size

    @property
    def is_noise(self) -> bool:
        """Whether it is only rounding, as for a bias before BatchNorm: 1e-9 and -1e-9 are 200% apart."""
        return not self.is_real and self.share > min(max(2 * self.relative, _SLIGHT), WIDEST)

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
    if abs(factor) < 1e-30 or not all(each.is_finite for each in gaps):
        return None
    whole = math.hypot(*(each.old.norm for each in gaps))
    rest = (each.with_factor(factor) for each in gaps)
    return factor if all(each.distance <= each.allowed + 1e-5 * whole for each in rest) else None


@dataclass
class StepGaps:
    step: int
    tolerance: Tolerance
    # How far apart the earlier steps have left the weights, as a share of their norm.
    drift: float
    gradients: dict[Pair, Gap] = field(default_factory=dict)
    updates: dict[Pair, Gap] = field(default_factory=dict)
    # Weights with other gradients, from which another rule makes the same updates.
    compensated: list[Pair] = field(default_factory=list)
    # If the runs differ before the step's last update: how many backward passes each had made by then.
    passes: tuple[float, float] = math.inf, math.inf

    @property
    def are_real(self) -> bool:
        return any(gap.is_real for gap in (*self.gradients.values(), *self.updates.values()))


class GapMeter:
    """Measures one step after another, and tracks the rounding error that each leaves to the next."""

    def __init__(self, old: RecordedRun, new: RecordedRun, pairs: list[Pair]) -> None:
        self._old, self._new, self._pairs = old, new, pairs
        # For each weight: the largest relative difference in its gradients, how far apart it is, and how large.
        self._noise: dict[Pair, float] = defaultdict(float)
        self._apart: dict[Pair, float] = defaultdict(float)
        self._extent = {pair: old.start(pair.old).norm for pair in pairs}

    def steps(self) -> Iterator[StepGaps]:
        for step in range(1, min(len(self._old.process.steps), len(self._new.process.steps)) + 1):
            # A GAN's generator learns from the discriminator as this step has left it, so updates are taken in turn.
            turns: dict[float, list[Pair]] = defaultdict(list)
            for pair in self._pairs:
                turns[_passes_before(self._new, pair.new, step)].append(pair)
            gaps = StepGaps(step, self._tolerance(step), self._drift())
            for passes, pairs in sorted(turns.items()):
                if any(_has_gradients(self._old, self._new, pair, step) for pair in pairs):
                    gaps.tolerance = self._tolerance(step)
                self._measure(pairs, gaps)
                if gaps.are_real and passes < len(self._new.step(step).passes):
                    gaps.passes = max(_passes_before(self._old, pair.old, step) for pair in pairs), passes
                    break
            yield gaps

    def _drift(self) -> float:
        size = math.hypot(*(self._extent[pair] for pair in self._apart))
        return math.hypot(*self._apart.values()) / size if size else 0.0

    def _tolerance(self, step: int) -> Tolerance:
        return tolerance_for(self._old, self._new, step, self._drift())

    def _measure(self, pairs: list[Pair], gaps: StepGaps) -> None:
        old, new, step, noise = self._old, self._new, gaps.step, self._noise
        vectors = {
            pair: (old.vector(pair.old, step, "gradient"), new.vector(pair.new, step, "gradient"))
            for pair in pairs
            if _has_gradients(old, new, pair, step)
        }
        gaps.gradients |= gradient_gaps(vectors, gaps.tolerance)
        # A weight that follows the others, as a moving average does, has their noise.
        trained = (plain_update(old, new, pair, step) for pair in gaps.gradients)
        worst = max((share_of([each]) for each in trained if each), default=0.0)
        for pair in pairs:
            gradient, plain = gaps.gradients.get(pair), plain_update(old, new, pair, step, _LEAST + 3 * worst)
            if gradient and (update := _compensated(old, new, pair, step, gradient)):
                gaps.compensated.append(pair)
                gaps.gradients[pair] = Gap(gradient.old, gradient.old, share_of([update]) * gradient.old.norm, math.inf)
            elif gradient and gradient.size:
                noise[pair] = max(noise[pair], gradient.distance / gradient.size)
                update = plain and _update_gap(old, new, pair, step, noise[pair])
            else:
                update = plain
            if plain and update:
                gaps.updates[pair] = update
                self._extent[pair] += plain.old.norm
                # Where the gradient is nothing but rounding, the weight has no effect on the loss.
                if noise[pair] < _LOOSE:
                    self._apart[pair] += min(plain.distance, _UNSEEN * share_of([update]) * plain.size)


def _passes_before(run: RecordedRun, group: Group, step: int) -> float:
    """A weight that nothing updates goes with the step's last update."""
    updaters = run.updaters(group, step) or run.step(step).updaters
    return max((each.passes for each in updaters), default=math.inf)


def gradient_gaps(vectors: dict[Pair, tuple[Vector, Vector]], tolerance: Tolerance) -> dict[Pair, Gap]:
    floor = tolerance.floor * math.hypot(*(old.norm for old, _ in vectors.values()))
    gaps = {}
    for pair, (old, new) in vectors.items():
        size = max(old.norm, new.norm)
        is_noise = min(old.norm, new.norm) > 0 and size < min(_NOISE, 1e-3 / tolerance.floor) * floor
        relative = tolerance.for_weights(pair.old.members, pair.new.members)
        allowed = 4 * size if is_noise and abs(old.cosine(new)) < 0.9 else relative * size + floor
        gaps[pair] = Gap(old, new, new.distance(old), allowed, relative)
    return gaps


def _has_gradients(old: RecordedRun, new: RecordedRun, pair: Pair, step: int) -> bool:
    """False if neither run applied a gradient, or if the update was not seen and so its gradient is unknown."""
    updaters = [*old.updaters(pair.old, step), *new.updaters(pair.new, step)]
    if any(not each.kind and each.stack is None for each in updaters):
        return False
    nothing_updates = not (old.step(step).updaters and new.step(step).updaters)
    changes = [*old.changes(pair.old, step), *new.changes(pair.new, step)]
    return bool(updaters or nothing_updates) and any(each.gradient for each in changes)


def _weight_rounding(old: RecordedRun, new: RecordedRun, pair: Pair, weight: float, update: float) -> float:
    """How much of an update is lost as it is added to the weight. If only one run loses most, they differ."""
    formats = {each.dtype for each in (*old.members(pair.old), *new.members(pair.new))}
    lost = 2 * rounding_of(*formats) * (weight + update)
    return min(lost, update / 2) if len(formats) > 1 and rounding_of(*formats) > rounding_of("float32") else lost


def plain_update(old: RecordedRun, new: RecordedRun, pair: Pair, step: int, share: float = 0.0) -> Gap | None:
    before, after = old.vector(pair.old, step, "update"), new.vector(pair.new, step, "update")
    size = max(before.norm, after.norm)
    if not size and before.finite and after.finite:
        return None
    rounding = _weight_rounding(old, new, pair, old.start(pair.old).norm, size)
    return Gap(before, after, after.distance(before), share * size + rounding, share)


def _update_gap(old: RecordedRun, new: RecordedRun, pair: Pair, step: int, noise: float) -> Gap:
    changes = [*old.changes(pair.old, step), *new.changes(pair.new, step)]
    olds, news = old.updaters(pair.old, step), new.updaters(pair.new, step)
    share = _LEAST + _MAGNIFICATION * noise
    if olds and news and not any(each.written for each in changes):
        if other_settings(olds, news) and noise < _LOOSE:
            share = _OTHER_SETTINGS
        elif all(each.is_builtin and (each.kind, each.age) == (olds[0].kind, olds[0].age) for each in (*olds, *news)):
            share = max(share, _SAME_RULE)
    # The update can be compared directly only if the gradients are the same bit for bit, or it is linear in them.
    is_exact = noise < 1e-12 or all(each.kind == "SGD" and each.is_builtin for each in (*olds, *news))
    has_descent = all(each.descent for each in changes if each.gradient)
    plain = plain_update(old, new, pair, step, share if is_exact or not (olds and news) else max(share, _LOOSE))
    assert plain is not None
    if not has_descent or not (olds and news) or (is_exact and plain.is_real):
        return plain
    before, after = old.vector(pair.old, step, "descent"), new.vector(pair.new, step, "descent")
    size = max(before.norm, after.norm)
    rounding = _weight_rounding(old, new, pair, math.hypot(*(each.descent_scale for each in changes)), size)
    return Gap(before, after, after.distance(before), share * size + rounding, share)


def other_settings(olds: list[Updater], news: list[Updater]) -> list[tuple[Hyperparameter, Hyperparameter]]:
    """What is set differently, where both runs use the same class of optimizer."""
    found = []
    for old, new in product(olds, news):
        for before, after in product(old.settings, new.settings):
            is_equal = all(map(partial(math.isclose, rel_tol=1e-6), before.numbers, after.numbers))
            if (old.kind, before.name) == (new.kind, after.name) and not is_equal:
                found.append((before, after))
    return found


def _compensated(old: RecordedRun, new: RecordedRun, pair: Pair, step: int, gradient: Gap) -> Gap | None:
    """The updates, if they agree though the gradients don't, because something has moved from the loss to the update.

    A penalty may become weight decay, and a factor may go into SGD's learning rate. A factor that Adam merely hides
    doesn't count.
    """
    if not gradient.is_real or not gradient.size:
        return None
    update = plain_update(old, new, pair, step, gradient.allowed / gradient.size)
    if update is None or update.is_real or 4 * update.allowed * gradient.size > gradient.distance * update.size:
        return None
    olds, news = old.updaters(pair.old, step), new.updaters(pair.new, step)
    if any(setting.name in ("weight_decay", "maximize") for setting, _ in other_settings(olds, news)):
        return update
    sides = (olds, update.old, gradient.old), (news, update.new, gradient.new)
    is_linear = all(
        updaters and all(each.kind == "SGD" or (not each.kind and moved.cosine(given) < -0.999) for each in updaters)
        for updaters, moved, given in sides
    )
    return update if is_linear and gradient.old.norm and gradient.new.norm else None
