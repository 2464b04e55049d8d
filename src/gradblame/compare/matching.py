"""Pairs each weight of the old run with its counterpart in the new one. Values decide, and names only break ties."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, permutations

from gradblame.compare.recording import RecordedWeight
from gradblame.compare.runs import Group, RecordedRun
from gradblame.compare.sketches import Layout, Vector
from gradblame.compare.tolerance import rounding_of

# Weights may be made in turns, as in q0, k0, v0, q1, k1, v1. Every n-th one is a strand, for n up to this.
_MOST_STRANDS = 4
_ALIKE = 1e-3


@dataclass(frozen=True)
class Pair:
    old: Group
    new: Group
    starts_equal: bool = True


@dataclass(frozen=True)
class Matching:
    # In the order of the new run's weights.
    pairs: list[Pair]
    # Weights that a loss depends on, and that have no counterpart.
    only_old: list[int]
    only_new: list[int]
    # Whether those hold the same numbers, in an arrangement that could not be worked out.
    is_rearranged: bool


def match(old: RecordedRun, new: RecordedRun) -> Matching:
    return _Matcher(old, new).run()


class _Matcher:
    def __init__(self, old: RecordedRun, new: RecordedRun) -> None:
        self._old, self._new = old, new
        self._left = set(range(len(old.weights))), set(range(len(new.weights)))
        self._pairs: list[Pair] = []
        self._start = cache(RecordedRun.start)
        self._gradient = cache(lambda run, group: run.vector(group, 1, "gradient"))

    def run(self) -> Matching:
        runs = self._old, self._new
        trained = [run.trained for run in runs]
        in_use = [run.trained | {index for index, each in enumerate(run.weights) if each.used} for run in runs]
        # A model that was only made to copy weights from has the same values, so what is trained goes first.
        for olds, news in (trained, in_use, (trained[0], self._left[1]), (self._left[0], trained[1])):
            self._take_best(pair for pair in self._same_names(olds, news) if self._rank(pair)[0] == 0)
            self._take_best(self._one_to_one(olds, news))
            self._take_best(self._regrouped(olds, news))
        is_rearranged = _hold_the_same(*(self._unmatched(run, among) for run, among in zip(runs, trained, strict=True)))
        if not is_rearranged:
            self._pair_off(in_use, lambda weight: (weight.name, weight.size))
            self._pair_off(in_use, lambda weight: tuple(weight.shape))
        only_old, only_new = (sorted(left & among) for left, among in zip(self._left, in_use, strict=True))
        return Matching(sorted(self._pairs, key=lambda pair: pair.new.members), only_old, only_new, is_rearranged)

    def _unmatched(self, run: RecordedRun, among: set[int]) -> list[RecordedWeight]:
        return [run.weights[index] for index in among & self._left[run is self._new]]

    def _take_best(self, pairs: Iterable[Pair]) -> None:
        for pair in sorted(pairs, key=self._rank):
            self._take(pair)

    def _take(self, pair: Pair) -> None:
        if self._left[0].issuperset(pair.old.members) and self._left[1].issuperset(pair.new.members):
            self._left[0].difference_update(pair.old.members)
            self._left[1].difference_update(pair.new.members)
            self._pairs.append(pair)

    def _rank(self, pair: Pair) -> tuple[float, ...]:
        """Among weights that start equal, as LayerNorms do, the first gradient tells which is which."""
        old, new = self._gradient(self._old, pair.old), self._gradient(self._new, pair.new)
        gap = new.distance(old) / (max(old.norm, new.norm) or 1)
        cosine = old.cosine(new)
        has_same_name = self._old.members(pair.old)[0].name == self._new.members(pair.new)[0].name
        apart = abs(pair.old.members[0] / len(self._old.weights) - pair.new.members[0] / len(self._new.weights))
        is_transposed = "transposed" in (pair.old.layout, pair.new.layout)
        return (
            gap > _ALIKE,
            cosine < 1 - _ALIKE,
            not has_same_name,
            -cosine if cosine > 0.6 else 0,
            is_transposed,
            apart,
        )

    def _starts_equal(self, pair: Pair) -> bool:
        weights = [*self._old.members(pair.old), *self._new.members(pair.new)]
        old: Vector = self._start(self._old, pair.old)
        new: Vector = self._start(self._new, pair.new)
        # A weight that appears later may have been computed from others, with their rounding.
        share = _share(weights) if all(each.step == 1 for each in weights) else max(_share(weights), _ALIKE)
        return abs(old.norm - new.norm) <= share * old.norm and new.distance(old) <= share * old.norm

    def _same_names(self, olds: set[int], news: set[int]) -> Iterator[Pair]:
        candidates = self._by(olds, news, lambda weight: (weight.name, weight.size))
        return filter(self._starts_equal, (Pair(Group((old,)), Group((new,))) for old, new in candidates))

    def _by(
        self, olds: set[int], news: set[int], key: Callable[[RecordedWeight], Hashable]
    ) -> Iterator[tuple[int, int]]:
        found = defaultdict(list)
        for index in sorted(olds & self._left[0]):
            found[key(self._old.weights[index])].append(index)
        return ((old, new) for new in sorted(news & self._left[1]) for old in found[key(self._new.weights[new])])

    def _one_to_one(self, olds: set[int], news: set[int]) -> Iterator[Pair]:
        for old, new in self._by(olds, news, lambda weight: weight.size):
            pairs = [Pair(Group((old,)), Group((new,)))]
            if len(shape := self._old.weights[old].shape) == 2 and shape[::-1] == self._new.weights[new].shape:
                pairs.append(Pair(Group((old,), "rows"), Group((new,), "transposed")))
            yield from filter(self._starts_equal, pairs)

    def _regrouped(self, olds: set[int], news: set[int]) -> Iterator[Pair]:
        old_left, new_left = sorted(olds & self._left[0]), sorted(news & self._left[1])
        fused = (Pair(parts, whole) for whole, parts in _fusions(self._new, new_left, self._old, old_left))
        split = (Pair(whole, parts) for whole, parts in _fusions(self._old, old_left, self._new, new_left))
        return filter(self._starts_equal, chain(fused, split))

    def _pair_off(self, among: Sequence[set[int]], key: Callable[[RecordedWeight], Hashable]) -> None:
        for old, new in self._by(among[0], among[1], key):
            self._take(Pair(Group((old,)), Group((new,)), starts_equal=False))


def _share(weights: Iterable[RecordedWeight]) -> float:
    return max(4 * rounding_of(*(each.dtype for each in weights)), 1e-12)


def _hold_the_same(olds: Sequence[RecordedWeight], news: Sequence[RecordedWeight]) -> bool:
    if not olds or sum(each.size for each in olds) != sum(each.size for each in news):
        return False
    old_norm, new_norm = (math.hypot(*(each.start.norm for each in side)) for side in (olds, news))
    old_total, new_total = (sum(each.start.total for each in side) for side in (olds, news))
    return max(abs(old_norm - new_norm), abs(old_total - new_total)) <= _share([*olds, *news]) * old_norm


def _fusions(
    run: RecordedRun, wholes: list[int], other: RecordedRun, parts: list[int]
) -> Iterator[tuple[Group, Group]]:
    """For each fused weight, such as `qkv`: the groups of smaller weights that add up to its size and norm."""
    for index in wholes:
        whole = run.weights[index]
        smaller = [each for each in parts if other.weights[each].size < whole.size]
        shapes: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for each in smaller:
            shapes[tuple(other.weights[each].shape)].append(each)
        ways: list[tuple[Layout, Layout, list[int]]] = [("flat", "flat", each) for each in (smaller, *shapes.values())]
        fitting: list[tuple[Layout, Layout, slice, list[int]]] = [("flat", "flat", slice(1, None), whole.shape[1:])]
        if len(whole.shape) == 2:
            fitting += [
                ("rows", "columns", slice(1), whole.shape[:1]),
                ("transposed", "rows", slice(1, None), whole.shape[:1]),
                ("transposed", "columns", slice(1), whole.shape[1:]),
            ]
        for own, theirs, axes, shared in fitting:
            ways.append((own, theirs, [each for each in smaller if other.weights[each].shape[axes] == shared]))
        found = {
            (Group((index,), own), Group(order, theirs)): None
            for own, theirs, candidates in ways
            for window in _windows(whole, other, candidates)
            for order in _orders(window)
        }
        yield from found


def _windows(whole: RecordedWeight, run: RecordedRun, candidates: list[int]) -> Iterator[list[int]]:
    strands = (candidates[first::count] for count in range(1, _MOST_STRANDS + 1) for first in range(count))
    for strand in strands:
        end = size = 0
        for start in range(len(strand)):
            while end < len(strand) and size < whole.size:
                size += run.weights[strand[end]].size
                end += 1
            if size == whole.size:
                parts = [run.weights[each] for each in strand[start:end]]
                norm = math.hypot(*(each.start.norm for each in parts))
                if abs(norm - whole.start.norm) <= _share([whole, *parts]) * norm:
                    yield strand[start:end]
            size -= run.weights[strand[start]].size


def _orders(window: list[int]) -> Iterator[tuple[int, ...]]:
    for count in range(1, _MOST_STRANDS + 1):
        if len(window) % count == 0:
            for strands in permutations(window[first::count] for first in range(count)):
                yield tuple(chain(*strands))
                yield tuple(chain(*zip(*strands, strict=True)))
