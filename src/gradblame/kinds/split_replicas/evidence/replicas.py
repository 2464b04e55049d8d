"""Checksums of this rank's weights around some of its updates. It does nothing outside a distributed job."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat import collectives, hooks, modes
from gradblame.compat.modes import is_capturing
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import PLAIN_TYPES, quietly
from gradblame.kinds.split_replicas.evidence.averaging import Averaging, Exchanged, Wrapping
from gradblame.kinds.split_replicas.evidence.checksums import Checksums, fetch_all
from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.weights import Weight
from gradblame.names.holders import Holders
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.report.replicas import Sync
from gradblame.source.sites import Site, frames_from

# Each of an optimizer's first updates is read, and then one in so many.
_FIRST_UPDATES, _UPDATES_APART = 20, 20
# An update is also read when the ranks' communication changes: this many times, then once in so many updates.
_FREE_CHANGES, _UPDATES_PER_CHANGE = 16, 200
# The newest readings are all kept. Of older regular ones, one is kept each time that the count doubles.
_NEWEST_KEPT = 4
# To bound the size of a report, a model with many weights keeps fewer.
_MOST_READINGS, _FEWEST_READINGS, _MOST_CHECKSUMS = 400, 40, 100_000
_FETCH_AT_FIRST, _FETCH_EVERY = 4, 32


@dataclass(eq=False)
class Reading:
    """The checksums around one update. It is saved as a `report.replicas.UpdateChecksums`."""

    count: int
    weights: list[Weight]
    before: Checksums
    gradients: Checksums
    after: Checksums
    is_regular: bool
    step: int = 0
    update: Site | None = None
    backward: Site | None = None
    forwards: list[tuple[Wrapping, Sync, Site | None, Site | None]] = field(default_factory=list)
    exchanges: list[Exchanged] = field(default_factory=list)
    written: Site | None = None
    reworked: Site | None = None

    @property
    def is_fetched(self) -> bool:
        return self.before.is_fetched and self.gradients.is_fetched and self.after.is_fetched


@dataclass(eq=False)
class Readings:
    """The updates of one optimizer, or those that are written by hand."""

    made: Site | None
    count: int = 0
    readings: list[Reading] = field(default_factory=list)
    # Each wrapper's count of forward passes at the last update.
    forwards: dict[Wrapping, int] = field(default_factory=dict)
    pattern: object = None
    changes: int = 0
    reads_next: bool = False


class Replicas(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.averaging = Averaging(self.journal, self.locator, watch.catch_up, self._activate)
        # The job, the rank and the number of ranks.
        self.membership: tuple[str, int, int] | None = None
        self.series: dict[OptimizerRef | None, Readings] = {}
        self.names: dict[Weight, str | None] = {}
        # The range of each weight's elements when it was first read. It is 0 for one that starts as a constant.
        self.spreads: list[tuple[list[Weight], Checksums]] = []
        self._before: Checksums | None = None
        self._unfetched: list[Checksums] = []
        self._taken = 0

    def install(self, patches: Patches) -> None:
        collectives.watch_replication(patches, self.averaging, self.guard.call)
        self._activate()

    def _activate(self) -> None:
        if not self.membership:
            self.membership = collectives.membership()
            if self.membership:
                self.watch.catch_up()

    def room(self) -> int:
        return 0 if self.membership else super().room()

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        active = event.active
        self._activate()
        if not self.membership or active.record.parent is not None or not active.record.fills_grad:
            return
        self.averaging.before_pass(active)
        if self.journal.optimizers:
            if not self.series:
                self.averaging.learn_shapes(self.journal.trained_parameters().values())
        else:
            # With no optimizer there is no update to see, so the weights are read before each pass.
            params = [leaf for leaf in active.fed.values() if _is_whole(leaf)]
            series = self.series.setdefault(None, Readings(None))
            series.count += 1
            self._read_before(params)
            self._read(series, params, updated=False)

    @on(events.WatchStopped)
    def _fetch(self, event: object = None) -> None:
        """Bring the checksums from the devices."""
        batch, self._unfetched = self._unfetched, []
        with quietly():
            fetch_all(batch)

    @on(events.UpdateSeen)
    def _before_update(self, event: events.UpdateSeen) -> None:
        if not self.membership or (optimizer := event.update.optimizer.ref()) is None:
            return
        self._before = None
        series = self._series_of(optimizer)
        is_wanted = _is_due(series.count + 1) or series.reads_next or self._has_changed(series, optimizer)
        if is_wanted and modes.is_plain_eager():
            with quietly():
                self._read_before(_whole_parameters(optimizer))

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        if not self.membership or (optimizer := event.update.optimizer.ref()) is None:
            return
        series = self._series_of(optimizer)
        series.count += 1
        # With a closure, the forward pass runs inside the update, after `_before_update` has looked.
        has_changed = self._has_changed(series, optimizer)
        if (self._before is not None or has_changed or series.count == 1) and modes.is_plain_eager():
            with quietly():
                self._read(series, _whole_parameters(optimizer), updated=True)
        forwards = series.readings[-1].forwards if series.readings else []
        if has_changed and any(sync == "bypassed" and not at for _, sync, at, _ in forwards):
            # Only a traced step shows the call that went past the wrapper.
            self.watch.saw_something_new()
        series.changes += has_changed and series.count > _FIRST_UPDATES
        series.pattern, series.reads_next = self._pattern(series, optimizer), has_changed
        self._reset(series)

    def _series_of(self, optimizer: Optimizer) -> Readings:
        ref = self.journal.optimizer_ref(optimizer)
        if ref not in self.series:
            # A loop may make a new optimizer each time round.
            previous = next((old for old in self.series if old and not old.is_alive and old.made is ref.made), None)
            self.series[ref] = self.series.pop(previous) if previous else Readings(ref.made.site if ref.made else None)
        return self.series[ref]

    def _pattern(self, series: Readings, optimizer: Optimizer) -> object:
        """What is trained, and how the ranks have communicated since the last update."""
        with quietly():
            trained = sum(param.requires_grad for param in hooks.parameters_of(optimizer))
        syncs = [each.sync_since(series.forwards.get(each, 0)) for each in self.averaging.wrappings]
        return trained, syncs, [(each.at, each.operation) for each in self.averaging.traffic()]

    def _has_changed(self, series: Readings, optimizer: Optimizer) -> bool:
        is_affordable = series.changes < _FREE_CHANGES + series.count // _UPDATES_PER_CHANGE
        return is_affordable and self._pattern(series, optimizer) != series.pattern

    def _reset(self, series: Readings) -> None:
        series.forwards = {each: each.forwards for each in self.averaging.wrappings}
        self.averaging.traffic(clear=True)

    def _read_before(self, params: list[Tensor]) -> None:
        self._before = Checksums(params)
        new = {weight: param for param in params if (weight := self.journal.accounts.of(param)) not in self.names}
        if new and len(self.spreads) <= _FREE_CHANGES:
            self.spreads.append((list(new), Checksums(list(new.values()), spread=True)))
            self._unfetched.append(self.spreads[-1][1])

    def _read(self, series: Readings, params: list[Tensor], updated: bool) -> None:
        self.watch.catch_up()
        journal, averaging = self.journal, self.averaging
        weights = [journal.accounts.of(param) for param in params]
        if series.readings and weights == series.readings[-1].weights:
            weights = series.readings[-1].weights
        else:
            self._name_weights(params, weights)
        nothing = Checksums([None] * len(params))
        # A closure may have added a group of parameters.
        before = self._before if self._before and len(self._before.values) == len(params) else nothing
        grads = [param.grad for param in params]
        gradients, after = (Checksums(grads), Checksums(params)) if updated else (nothing, nothing)
        reading = Reading(series.count, weights, before, gradients, after, _is_due(series.count))
        reading.step = journal.steps if updated else journal.step
        reading.update = self.locator.stack(sys._getframe(), whole=False).site if updated else None
        reading.backward = journal.passes[-1].stack.site if journal.passes else None
        for each in averaging.wrappings:
            if not each.averaged.isdisjoint(weights):
                sync = each.sync_since(series.forwards.get(each, 0))
                at = each.bypass_at if sync == "bypassed" else each.forward_at
                reading.forwards.append((each, sync, at, each.no_sync_at))
        reading.exchanges = averaging.exchanged(averaging.traffic(), list(zip(grads, weights, strict=True)))
        for weight in weights:
            if weight.written is not None and weight.written is not averaging.old_writes.get(weight):
                is_the_updates = updated and weight.written.stack.site is reading.update
                reading.written = reading.written if is_the_updates else weight.written.stack.site
            if weight.reworked is not None and weight.reworked.passes == journal.pass_count:
                reading.reworked = weight.reworked.stack.site
            averaging.old_writes[weight] = weight.written
        self._keep(series, reading)
        if not updated:
            self._reset(series)

    def _name_weights(self, params: list[Tensor], weights: list[Weight]) -> None:
        """Weights are named when they are first read: by the end of the run their variables are gone."""
        new = {weight: param for param, weight in zip(params, weights, strict=True) if weight not in self.names}
        if not new or len(self.spreads) > _FREE_CHANGES:
            return
        holders = Holders(frames_from(sys._getframe()), self.locator)
        names = holders.names_by_id(map(id, new.values()))
        self.names.update({weight: names.get(id(param)) for weight, param in new.items()})
        models = {id(link.thing): link.name for holder in holders.tensors for link in holder.modules}
        for wrapping in self.averaging.wrappings:
            wrapping.name = wrapping.name or models.get(id(wrapping.ref()))
        self.averaging.learn_shapes(params)
        self.averaging.find_late_weights()

    def _keep(self, series: Readings, reading: Reading) -> None:
        readings = series.readings
        readings.append(reading)
        if len(readings) > _NEWEST_KEPT:
            old = readings[-_NEWEST_KEPT - 1]
            rounds = old.count // _UPDATES_APART
            is_spare = old.is_regular and rounds & (rounds - 1) and rounds > _FREE_CHANGES
            room = max(min(_MOST_CHECKSUMS // max(len(reading.weights), 1), _MOST_READINGS), _FEWEST_READINGS)
            if is_spare or len(readings) > room:
                del readings[-_NEWEST_KEPT - 1]
        self._unfetched += [each for each in (reading.before, reading.gradients, reading.after) if not each.is_fetched]
        self._taken += 1
        if (self._taken == _FETCH_AT_FIRST or not self._taken % _FETCH_EVERY) and not is_capturing():
            self._fetch()


def _is_due(count: int) -> bool:
    return count <= _FIRST_UPDATES or not count % _UPDATES_APART


def _is_whole(param: Tensor) -> bool:
    return type(param) in PLAIN_TYPES and not collectives.is_shard(param)


def _whole_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [param for param in hooks.parameters_of(optimizer) if _is_whole(param)]
