"""From the live record of a rank's weights to the plain data that its report holds."""

from __future__ import annotations

from typing import Literal

from gradblame.kinds.split_replicas.evidence.averaging import Exchanged
from gradblame.kinds.split_replicas.evidence.replicas import Reading, Replicas
from gradblame.ledger.weights import Weight
from gradblame.report.model import Place
from gradblame.report.replicas import Copy, Exchange, Forward, Replica, SavedLine, UpdateChecksums, Wrapper, packed
from gradblame.source.events import event_at
from gradblame.source.ignores import ignored_at
from gradblame.source.sites import CallStack, Locator, Site


def exported(replicas: Replicas, locator: Locator) -> list[Replica]:
    """Empty outside a distributed job. Checksums that still lie on a device are left out, so this never waits."""
    return [_Export(replicas, locator).replica(*replicas.membership)] if replicas.membership else []


class _Export:
    def __init__(self, replicas: Replicas, locator: Locator) -> None:
        self._replicas = replicas
        self._locator = locator
        self._wrappings = list(replicas.averaging.wrappings)
        self._sites: dict[Site, int] = {}
        self._key_lists: dict[tuple[int | None, ...], int] = {}

    def replica(self, job: str, rank: int, world_size: int) -> Replica:
        replicas, averaging = self._replicas, self._replicas.averaging
        all_series = list(replicas.series.copy().values())
        readings = [(index, reading) for index, series in enumerate(all_series) for reading in list(series.readings)]
        readings = [(index, reading) for index, reading in readings if reading.is_fetched]
        weights = dict.fromkeys(weight for _, reading in readings for weight in reading.weights)
        spreads = (pair for some, gaps in replicas.spreads for pair in zip(some, gaps.values, strict=True))
        constant = {weight for weight, gap in spreads if not gap}
        last_exchanges = averaging.exchanged(averaging.traffic(), [(None, each) for each in weights])
        replica = Replica(
            job,
            rank,
            world_size,
            wrappers=[Wrapper(each.name, self._at(each.made), each.ranks, each.comparable) for each in self._wrappings],
            weights=[self._copy(each, each.key, each in constant) for each in weights if each.key is not None],
            optimizers=[self._at(series.made) for series in all_series],
            snapshots=[self._snapshot(index, reading) for index, reading in readings],
            last_exchanges=list(map(self._exchange, last_exchanges)),
        )
        replica.key_lists.extend(map(list, self._key_lists))
        replica.lines.extend(map(self._line, self._sites))
        return replica

    def _copy(self, weight: Weight, key: int, constant: bool) -> Copy:
        standing: Literal["outside", "averaged", "ignored", "late"] = "outside"
        wrapper = None
        for index, each in enumerate(self._wrappings):
            if weight in each.averaged:
                wrapper, standing = index, "averaged"
            elif standing != "averaged" and (weight in each.ignored or weight in each.late):
                wrapper, standing = index, "ignored" if weight in each.ignored else "late"
        made = self._at(_outside_constructors(weight.made)) if standing in ("outside", "late") else None
        return Copy(key, list(weight.shape), self._replicas.names.get(weight), made, wrapper, standing, constant)

    def _snapshot(self, optimizer: int, reading: Reading) -> UpdateChecksums:
        keys = self._key_lists.setdefault(tuple(weight.key for weight in reading.weights), len(self._key_lists))
        before, gradients, after = (packed(each.values) for each in (reading.before, reading.gradients, reading.after))
        forwards = [
            # If the wrapper was first bypassed in an untraced step, the line comes from the traced steps after it.
            Forward(self._wrappings.index(wrapping), sync, self._at(at or wrapping.bypass_at), self._at(no_sync))
            for wrapping, sync, at, no_sync in reading.forwards
        ]
        return UpdateChecksums(
            reading.step,
            optimizer,
            reading.count,
            keys,
            before,
            gradients,
            after,
            self._at(reading.update),
            self._at(reading.backward),
            forwards,
            list(map(self._exchange, reading.exchanges)),
            self._at(reading.written),
            self._at(reading.reworked),
        )

    def _exchange(self, sent: Exchanged) -> Exchange:
        keys, line = sorted({weight.key for weight in sent.weights if weight.key is not None}), sent.traffic
        return Exchange(self._at(line.at), line.operation, sent.payload, line.ranks, line.after_backward, keys)

    def _at(self, site: Site | None) -> int | None:
        return None if site is None else self._sites.setdefault(site, len(self._sites))

    def _line(self, site: Site) -> SavedLine:
        event = event_at("made", site, "")
        silenced = "split-replicas" in ignored_at(Place(event.file, event.line), self._locator)
        return SavedLine(event.file, event.line, event.code, event.column, event.end_column, silenced)


def _outside_constructors(stack: CallStack | None) -> Site | None:
    """The line that makes the module, `head = Head()`, and not the one in its `__init__`."""
    calls = stack.calls if stack else ()
    outside = (site for site in reversed(calls) if "__init__" not in site.code.co_qualname)
    return next(outside, calls[0] if calls else None)
