"""Reports each node whose backward ran on other values than it had saved."""

from __future__ import annotations

from gradblame.compat.nodes import Node, custom_function, made_at, operation, saves_tensors, sequence
from gradblame.compat.tensors import base_of, memory_of
from gradblame.graph.fold import fold
from gradblame.kinds.hidden_write.evidence.saved_checks import SavedChange, change_in, needed_by
from gradblame.kinds.hidden_write.evidence.snapshots import Snapshot
from gradblame.kinds.hidden_write.evidence.writes import Writes
from gradblame.kinds.hidden_write.words import HiddenWrite, How, WriteInCheckpoint
from gradblame.ledger.records import Update, mark_of
from gradblame.recorder.events import PassFinished, PassStarting, RunEnded, UpdateFinished
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.trackers.bookkeeper import Bookkeeper

# A write that happens in every step is seen within this many more steps.
_STEPS_TO_PLACE = 2


class HiddenWrites(Tracker):
    needs = (Bookkeeper, Writes)

    # A change through NumPy whose line is being looked for.
    _unplaced: HiddenWrite | None = None

    def _is_new(self, *places: object) -> bool:
        return all((HiddenWrite, place) not in self.watch.found for place in places)

    @on(PassStarting)
    def _pass_starting(self, event: PassStarting) -> Found:
        active = event.active
        for update in filter(None, (known.uncounted for known in self.journal.optimizers.values())):
            older = [node for node in active.executed if sequence(node) < update.sequence and saves_tensors(node)]
            stepped = set(map(memory_of, update.optimizer.parameters)) if older else set()
            for node in older:
                # If a later loss reached back into a used graph, that is the root cause.
                if mark_of(node) is None or active.record.root_sequence < update.sequence:
                    for tensor in needed_by(node, active):
                        if memory_of(tensor) in stepped and self._is_new(update.stack):
                            yield self._cause(active, node, update, memory_of(tensor), base_of(tensor).is_leaf)

    def _changed(self, active: ActivePass, node: Node, change: SavedChange) -> Found:
        snapshot = change.snapshot
        if not self._is_new(snapshot.shared_at or snapshot.write):
            return
        if snapshot.write is not None:
            if snapshot.shared_at is not None:
                self._unplaced = None
                self.watch.get(Writes).snapshots.watch_lines(False)
            yield self._cause(active, node, snapshot, change.memory, change.is_leaf)
        elif self._unplaced is None:
            self._unplaced = self._cause(active, node, snapshot, change.memory, change.is_leaf)
            self.watch.get(Writes).snapshots.watch_lines(True)
            self.watch.keep_tracing(self.journal.step + _STEPS_TO_PLACE + 1)

    def _cause(self, active: ActivePass, node: Node, by: Snapshot | Update, memory: int, is_leaf: bool) -> HiddenWrite:
        holders, journal = self.watch.names.holders(), self.journal
        held = sorted(holders.where(lambda each: memory_of(each) == memory), key=lambda each: not each.modules)
        write, shared_at = (by.stack, None) if isinstance(by, Update) else (by.write, by.shared_at)
        is_numpy = shared_at is not None and (write is None or memory not in self.watch.get(Writes).aliased.entries)
        how: How = "numpy" if is_numpy else "data"
        if isinstance(by, Update) or by.is_update:
            how = "optimizer"
        # A library's own Function may count on the change, or undo it, as reversible blocks do.
        may_be_intended = isinstance(by, Snapshot) and write and write.library and custom_function(node)
        return HiddenWrite(
            kind="hidden-write",
            step=journal.step,
            severity="note" if may_be_intended else "error",
            names=[holder.name for holder in held],
            key=(HiddenWrite, shared_at or write),
            graph=fold(active.graph, holders.models, stale=[node], culprits=[node]),
            how=how,
            write=write,
            written_in=journal.step_at(by.update_count),
            shared_at=shared_at if is_numpy else None,
            saved_by=operation(node),
            saved_at=made_at(node),
            saved_in=journal.step_of(node),
            backward=active.record.stack,
            in_pass=isinstance(by, Snapshot) and by.in_pass is not None,
            is_leaf=is_leaf,
            is_attribute=any(holder.attribute for holder in held),
            holder_keys={holder.key for holder in held},
        )

    @on(PassFinished)
    def _pass_finished(self, event: PassFinished) -> Found:
        active, writes, step = event.active, self.watch.get(Writes), self.journal.step
        if writes.changed_in is active.record:
            for node in active.executed:
                if change := change_in(node):
                    yield from self._changed(active, node, change)
        for write in filter(self._is_new, writes.in_checkpoints):
            key = HiddenWrite, write
            yield WriteInCheckpoint(
                write, active.record.stack, kind="hidden-write", step=step, severity="warning", key=key
            )

    @on(UpdateFinished)
    @on(RunEnded)
    def _stop_looking(self, event: UpdateFinished | RunEnded) -> Found:
        cause = self._unplaced
        if cause and (isinstance(event, RunEnded) or self.journal.steps > (cause.step or 0) + _STEPS_TO_PLACE):
            self._unplaced = None
            self.watch.get(Writes).snapshots.watch_lines(False)
            yield cause


RULES = [HiddenWrites]
