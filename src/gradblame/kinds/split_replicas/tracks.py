"""The checksums in the ranks' reports, arranged by weight. Imports no torch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from gradblame.report.replicas import Copy, Exchange, Forward, Replica, SavedLine, UpdateChecksums, Wrapper, unpacked

_T = TypeVar("_T")
# Machines may add up in different orders.
_ROUNDING = 1e-11
# A gap below this share of a weight's movement is the rounding of sums that were made in another order.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Point:
    """One weight around one update."""

    snapshot: UpdateChecksums
    before: float
    gradient: float
    after: float


@dataclass
class Track:
    """One weight on one rank."""

    replica: Replica
    copy: Copy
    # By the optimizer's count of updates.
    points: dict[int, Point] = field(default_factory=dict)

    @property
    def first(self) -> Point:
        return next(iter(self.points.values()))

    @property
    def wrapper(self) -> Wrapper | None:
        return item(self.replica.wrappers, self.copy.wrapper)

    @property
    def owner(self) -> str:
        """The variable that holds it."""
        return ".".join((self.copy.name or "").split(".")[: 2 if (self.copy.name or "").startswith("self.") else 1])

    @property
    def layer(self) -> str:
        return (self.copy.name or "").rpartition(".")[0] or f"#{self.copy.key}"

    def line(self, index: int | None) -> SavedLine | None:
        return item(self.replica.lines, index)

    def forward(self, point: Point) -> Forward | None:
        return next((each for each in point.snapshot.forwards if each.wrapper == self.copy.wrapper), None)

    def exchanges(self) -> Iterator[tuple[Point, Exchange]]:
        """The program's own collectives on anything like weights, once the training has begun."""
        for point in self.points.values():
            for exchange in point.snapshot.exchanges:
                if exchange.after_backward or point is not self.first:
                    yield point, exchange

    def is_in(self, exchange: Exchange) -> bool:
        return not exchange.keys or self.copy.key in exchange.keys

    def changed_before(self, point: Point) -> bool | None:
        """Whether it changed between the update before and this one. None is unknown."""
        earlier = self.points.get(point.snapshot.count - 1)
        return differ(earlier.after, point.before) if earlier else None


class TrackPair:
    """One weight on two ranks."""

    def __init__(self, mine: Track, theirs: Track) -> None:
        self.mine, self.theirs = mine, theirs
        self.points = [(point, theirs.points[count]) for count, point in mine.points.items() if count in theirs.points]
        looks = [
            (index, is_after, differ(a.after, b.after) if is_after else differ(a.before, b.before))
            for index, (a, b) in enumerate(self.points)
            for is_after in (False, True)
        ]
        known = [look for look in looks if look[2] is not None]
        first = next((position for position, look in enumerate(known) if look[2]), None)
        self.started_apart = first == 0 and not known[0][1]
        # They differed and later became equal again, as in local SGD.
        self.rejoined = first is not None and not all(look[2] for look in known[first:])
        self.is_split = first is not None and not self.rejoined
        self.is_together = bool(known) and first is None
        # Where they first differ, whether that is after the update, and the step at which they were last equal.
        self.index, self.in_update, _ = known[first] if first is not None else (0, False, None)
        self.equal_at = self.points[known[first - 1][0]][0].snapshot.step if first else None
        # An update that is written by hand shows only at the next pass.
        if first and not self.in_update and self.points[self.index - 1][0].snapshot.update is None:
            self.index, self.in_update = self.index - 1, True

    @property
    def is_one_sided(self) -> bool:
        """Whether only one of the two ranks ever gives it a gradient, as when each rank trains its own head."""
        mine, theirs = (any(abs(point.gradient) > 0 for point in side) for side in zip(*self.points, strict=True))
        return mine != theirs

    @property
    def is_negligible(self) -> bool:
        start = self.points[0][0].before
        ends = [(a.after, b.after) if math.isfinite(a.after) else (a.before, b.before) for a, b in self.points[-3:]]
        return all(abs(a - b) <= _NEGLIGIBLE * max(abs(a - start), abs(b - start)) for a, b in ends)

    @property
    def shares_gradients(self) -> bool:
        seen = [differ(a.gradient, b.gradient) for a, b in self.points if a.gradient or b.gradient]
        return False in seen and True not in seen


def tracks_of(replica: Replica) -> dict[object, Track]:
    """One rank's tracks, by a key that a weight has on every rank. Raises `ValueError` for damaged checksums."""
    tracks = {copy.key: Track(replica, copy) for copy in replica.weights}
    for snapshot in replica.snapshots:
        numbers = map(unpacked, (snapshot.before, snapshot.gradients, snapshot.after))
        for key, *checksums in zip(item(replica.key_lists, snapshot.keys) or [], *numbers, strict=True):
            track = tracks.get(key) if key is not None else None
            if track and (not track.points or track.first.snapshot.optimizer == snapshot.optimizer):
                track.points[snapshot.count] = Point(snapshot, *checksums)
    return {(key, tuple(each.copy.shape), each.copy.name): each for key, each in tracks.items() if each.points}


def differ(first: float, second: float) -> bool | None:
    """None where either is unknown."""
    if math.isfinite(first) and math.isfinite(second):
        return not math.isclose(first, second, rel_tol=_ROUNDING, abs_tol=1e-300)
    return None


def item(items: list[_T], index: int | None) -> _T | None:
    return items[index] if index is not None and 0 <= index < len(items) else None
