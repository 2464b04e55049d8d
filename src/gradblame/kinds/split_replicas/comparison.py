"""Compares the ranks' checksums, and finds why weights differ and whether that is intended. Imports no torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradblame.kinds.split_replicas.tracks import Point, Track, TrackPair, differ, item, tracks_of
from gradblame.kinds.split_replicas.words import Drift, SplitReplicas
from gradblame.report.replicas import Exchange, Replica

_WRITING = ("all_reduce", "broadcast", "recv")


@dataclass(frozen=True)
class _Verdict:
    drift: Drift
    # The weight on the rank where the cause was seen, and the number of the line to blame there.
    track: Track
    point: Point
    blamed: int | None
    is_doubtful: bool = False
    may_be_own: bool = False
    operation: str = ""


class _Comparison:
    """All the weights that two ranks have in common."""

    def __init__(self, mine: dict[object, Track], theirs: dict[object, Track], rank: int) -> None:
        pairs = (TrackPair(track, theirs[key]) for key, track in mine.items() if key in theirs)
        self._pairs = [pair for pair in pairs if pair.points and _may_be_peers(pair.mine, rank)]
        own = [pair.mine for pair in self._pairs if pair.started_apart and pair.mine.copy.standing != "averaged"]
        # Layers and variables with a weight that started differently on each rank, or has another shape there.
        self._own_holders = {name for track in own for name in (track.layer, track.owner)}
        self._uneven = {track.owner for key, track in mine.items() if key not in theirs and track.copy.name}
        shared = [pair.mine for pair in self._pairs if pair.shares_gradients or pair.mine.copy.standing == "averaged"]
        # The optimizers and the backward lines of the weights that the ranks do share.
        self._shared_optimizers = {track.first.snapshot.optimizer for track in shared}
        self._shared_passes = {track.first.snapshot.backward for track in shared}
        self._averages_weights = any(pair.rejoined for pair in self._pairs)

    def verdicts(self) -> Iterator[tuple[TrackPair, _Verdict]]:
        for pair in self._pairs:
            track = pair.mine
            if not pair.is_split or track.copy.standing == "ignored" or pair.is_negligible:
                continue
            is_exchanged = _is_exchanged(track)
            verdict = self._wrapped(pair) if track.copy.standing == "averaged" else self._unwrapped(pair)
            if verdict is not None and not is_exchanged:
                is_doubtful = verdict.is_doubtful or self._averages_weights or is_exchanged is None
                yield pair, replace(verdict, is_doubtful=is_doubtful)

    def _wrapped(self, pair: TrackPair) -> _Verdict | None:
        mine, theirs = pair.points[pair.index]
        if not all(track.wrapper and track.wrapper.comparable for track in (pair.mine, pair.theirs)):
            return None
        if not pair.in_update and (rewritten := _rewritten(pair)):
            return rewritten
        # Check every update since the weights were last equal, since a rank may not have read each one.
        since = pair.points[pair.index - 1][0].snapshot.count if pair.index else 0
        suspects = [
            _unaveraged(track, point)
            for track in (pair.mine, pair.theirs)
            for count, point in track.points.items()
            if since < count <= mine.snapshot.count
        ]
        if unaveraged := min(filter(None, suspects), key=lambda verdict: verdict.point.snapshot.count, default=None):
            return unaveraged
        if differ(mine.gradient, theirs.gradient):
            track, point = (pair.mine, mine) if mine.snapshot.reworked is not None else (pair.theirs, theirs)
            snapshot = point.snapshot
            blamed = snapshot.backward if snapshot.reworked is None else snapshot.reworked
            return _Verdict(Drift.REWORKED_GRADIENTS, track, point, blamed)
        return _Verdict(Drift.UPDATED_APART, pair.mine, mine, mine.snapshot.update)

    def _unwrapped(self, pair: TrackPair) -> _Verdict | None:
        track, (point, theirs) = pair.mine, pair.points[pair.index]
        if pair.is_one_sided or track.owner in self._uneven:
            return None
        optimizer = point.snapshot.optimizer
        made = item(track.replica.optimizers, optimizer) if track.copy.made is None else track.copy.made
        averages = [(at, each) for at, each in track.exchanges() if each.payload != "weights"]
        averaging = next((each for _, each in averages if track.is_in(each)), None)
        is_own = pair.started_apart or (
            track.copy.constant and not self._own_holders.isdisjoint([track.layer, track.owner])
        )
        if is_own:
            is_averaged = any(each.payload == "gradients" and track.is_in(each) for _, each in averages)
            if pair.started_apart and averaging and (pair.shares_gradients or is_averaged):
                return _Verdict(Drift.STARTED_APART, track, point, made, operation=averaging.operation)
            if averaging or optimizer not in self._shared_optimizers or not track.replica.wrappers:
                return None
            return self._outside(track, point, made, may_be_own=True)
        if not pair.in_update and (verdict := _rewritten(pair)):
            return verdict
        if averaging and pair.in_update and point.gradient and differ(point.gradient, theirs.gradient) is False:
            return _Verdict(Drift.UPDATED_APART, track, point, point.snapshot.update)
        # A flat buffer doesn't show whose gradients it holds. If some weights stay equal, assume that it held theirs.
        if averaging and (averaging.keys or not self._shared_optimizers):
            return _wrong_average(track, point, averages)
        # A head for each rank has random weights, unlike a temperature, and shares the model's pass, unlike a
        # discriminator.
        is_head = self._has_random_start(track) and point.snapshot.backward in self._shared_passes
        may_be_own = is_head and optimizer not in self._shared_optimizers
        if self._shared_optimizers and track.replica.wrappers:
            return self._outside(track, point, made, may_be_own)
        if self._shared_optimizers and averages:
            exchange = averages[0][1]
            return _Verdict(Drift.LEFT_OUT, track, point, exchange.at, may_be_own, may_be_own, exchange.operation)
        return _Verdict(Drift.NEVER_AVERAGED, track, point, point.snapshot.backward, is_doubtful=True)

    def _has_random_start(self, track: Track) -> bool:
        return any(not pair.mine.copy.constant for pair in self._pairs if pair.mine.owner == track.owner)

    @staticmethod
    def _outside(track: Track, point: Point, made: int | None, may_be_own: bool) -> _Verdict:
        if track.copy.standing == "late" and track.wrapper is not None:
            # A weight that is older than the wrapper was frozen at that time, so blame the wrapping.
            lines = track.line(made), track.line(track.wrapper.made)
            is_older = lines[0] and lines[1] and (lines[0].file != lines[1].file or lines[0].line <= lines[1].line)
            blamed = track.wrapper.made if is_older else made
            return _Verdict(Drift.ADDED_LATE, track, point, blamed, may_be_own, may_be_own)
        return _Verdict(Drift.OUTSIDE, track, point, made, may_be_own, may_be_own)


def splits(replicas: Sequence[Replica]) -> list[SplitReplicas]:
    """The drifts among the ranks of one job. Raises `ValueError` for damaged checksums."""
    ranks = {replica.rank: tracks_of(replica) for replica in sorted(replicas, key=lambda replica: replica.rank)}
    found: list[tuple[_Verdict, set[int], int | None]] = []
    for rank, tracks in ranks.items():
        # Each weight is compared with its copy on the lowest rank that should have the same.
        by_peer: dict[int, dict[object, Track]] = {}
        for key, track in tracks.items():
            peer = next((other for other in ranks if key in ranks[other] and _may_be_peers(track, other)), rank)
            by_peer.setdefault(peer, {})[key] = track
        for peer, shared in by_peer.items():
            if peer != rank:
                verdicts = _Comparison(ranks[peer], shared, rank).verdicts()
                found += [(verdict, {peer, rank}, pair.equal_at) for pair, verdict in verdicts]
        if len(ranks) == 1:
            found += [(verdict, {rank}, None) for verdict in filter(None, map(_alone, tracks.values()))]
    return _causes(found)


def _alone(track: Track) -> _Verdict | None:
    """With only one rank's report: an update from gradients that were never averaged."""
    wrapper, points = track.wrapper, [point for point in track.points.values() if abs(point.gradient) > 0]
    if track.copy.standing != "averaged" or not (wrapper and wrapper.comparable and len(wrapper.ranks) > 1):
        return None
    if track.replica.last_exchanges or any(track.exchanges()):
        return None
    return next(filter(None, (_unaveraged(track, point) for point in points)), None)


def _unaveraged(track: Track, point: Point) -> _Verdict | None:
    forward = track.forward(point)
    if forward is None or forward.sync == "averaged" or point.gradient == 0:
        return None
    if forward.sync == "bypassed":
        return _Verdict(Drift.BYPASSED, track, point, point.snapshot.backward if forward.at is None else forward.at)
    return _Verdict(Drift.NO_SYNC, track, point, forward.at if forward.no_sync is None else forward.no_sync)


def _rewritten(pair: TrackPair) -> _Verdict | None:
    both = list(zip((pair.mine, pair.theirs), pair.points[pair.index], strict=True))
    changed = [(track, point) for track, point in both if pair.started_apart or track.changed_before(point)]
    changed.sort(key=lambda found: found[1].snapshot.written is None)
    return _Verdict(Drift.REWRITTEN, *changed[0], changed[0][1].snapshot.written) if changed else None


def _wrong_average(track: Track, point: Point, averages: list[tuple[Point, Exchange]]) -> _Verdict:
    relevant = [(at, each) for at, each in averages if track.is_in(each)]
    at, exchange = min(relevant, key=lambda found: (found[0] is not point, not found[1].after_backward))
    if point.snapshot.update is None:
        # With no optimizer, neither the gradients nor the moment of the update were seen.
        return _Verdict(Drift.AVERAGE_FAILED, track, point, exchange.at, True, operation=exchange.operation)
    if not exchange.after_backward or at is not point:
        drift = Drift.AVERAGED_LATE
    else:
        drift = Drift.AVERAGE_FAILED if exchange.payload == "gradients" else Drift.AVERAGED_COPY
    # A flat buffer that is gathered, or passed along a pipeline, need not be an average at all.
    is_doubtful = exchange.payload == "copies" and not exchange.keys and "reduce" not in exchange.operation
    return _Verdict(drift, track, point, exchange.at, is_doubtful, operation=exchange.operation)


def _may_be_peers(track: Track, rank: int) -> bool:
    if track.copy.standing == "averaged" and track.wrapper is not None:
        return rank in track.wrapper.ranks
    groups = [each.ranks for _, each in track.exchanges() if each.keys and track.is_in(each)]
    groups = groups or [
        *(each.ranks for each in track.replica.wrappers),
        *(each.ranks for _, each in track.exchanges()),
    ]
    return not groups or any(rank in ranks for ranks in groups)


def _is_exchanged(track: Track) -> bool | None:
    """Whether the ranks exchange the weight itself, between updates or at the end. None if that is unknown."""
    last = [each for each in track.replica.last_exchanges if each.operation in _WRITING and track.is_in(each)]
    between = [(at, each) for at, each in track.exchanges() if not each.after_backward and each.payload != "gradients"]
    changes = {track.changed_before(at) for at, each in between if track.is_in(each)}
    if True in changes or any(each.payload == "weights" for each in last):
        return True
    return None if changes == {None} or (last and not any(track.exchanges())) else False


def _causes(found: list[tuple[_Verdict, set[int], int | None]]) -> list[SplitReplicas]:
    groups: dict[object, list[tuple[_Verdict, set[int], int | None]]] = {}
    for each in found:
        line = each[0].track.line(each[0].blamed)
        groups.setdefault((line.file, line.line) if line else each[0].drift, []).append(each)
    causes = []
    for group in groups.values():
        verdict, _, equal_at = min(group, key=lambda each: (each[0].is_doubtful, each[0].point.snapshot.step))
        track, snapshot = verdict.track, verdict.point.snapshot
        copies = {each.track.copy.key: each.track.copy.name for each, _, _ in group}
        weights = [name for _, name in sorted(copies.items()) if name]
        wrapper = track.wrapper or item(track.replica.wrappers, 0)
        holder = wrapper.name if wrapper and track.copy.standing == "averaged" else track.owner
        forward = track.forward(verdict.point)
        causes.append(
            SplitReplicas(
                kind="split-replicas",
                step=snapshot.step,
                severity="note" if verdict.is_doubtful else "warning",
                names=[*weights[:1], *filter(None, [holder]), *weights[1:]],
                drift=verdict.drift,
                weights=weights,
                count=len(copies),
                ranks=sorted({rank for _, ranks, _ in group for rank in ranks}),
                equal_at=equal_at,
                last_step=max(point.snapshot.step for point in track.points.values()),
                blamed=track.line(verdict.blamed),
                wrapper=wrapper.name if wrapper else None,
                wrapped=track.line(wrapper.made) if wrapper else None,
                forward=track.line(forward.at) if forward else None,
                update=track.line(snapshot.update),
                operation=verdict.operation,
                may_be_own=verdict.may_be_own,
            )
        )
    causes.sort(key=lambda cause: cause.step or 0)
    return [cause for cause in causes if not (cause.blamed and cause.blamed.silenced)]
