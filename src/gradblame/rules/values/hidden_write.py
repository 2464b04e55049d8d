"""hidden-write: a saved tensor changes, and PyTorch's version check misses it."""

from __future__ import annotations

from collections import defaultdict

from torch import Tensor

from gradblame.causes.values import HiddenWrite, WriteInCheckpoint
from gradblame.compat.nodes import Node, made_at, operation, saved_by, saves_tensors, sequence, stamp_of
from gradblame.compat.tensors import base_of, identity, is_readable, memory_of, same_values
from gradblame.graph.fold import fold
from gradblame.record.events import PassFinished, PassStarting, RunEnded, UpdateFinished
from gradblame.record.journal import Update, mark_of
from gradblame.record.passes import ActivePass
from gradblame.record.writes import Snapshot, WatchLines
from gradblame.rules.base import Found, Rule, on


class HiddenWrites(Rule):
    # A change through NumPy whose line is being looked for.
    _unplaced: HiddenWrite | None = None

    def _is_new(self, *places: object) -> bool:
        return all((HiddenWrite, place) not in self.evidence.found for place in places)

    @on(PassStarting)
    def _pass_starting(self, event: PassStarting) -> Found:
        active, snapshots = event.active, self.evidence.writes.snapshots
        updates = [known.uncounted for known in list(self.journal.optimizers.values()) if known.uncounted]
        newest = max((each.sequence for each in (*updates, *([snapshots[-1]] if snapshots else ()))), default=0)
        older = [node for node in active.executed if sequence(node) < newest and saves_tensors(node)]
        if not older:
            return
        oldest = min(map(sequence, older))
        by_target: dict[int, list[Snapshot]] = defaultdict(list)
        for snapshot in snapshots:
            if snapshot.sequence > oldest and (snapshot.swapped or snapshot.storage() is not None):
                by_target[snapshot.swapped or snapshot.memory].append(snapshot)
        stepped = {memory_of(param): update for update in updates for param in update.optimizer.parameters}
        for node in older:
            for tensor in _needed_by(node):
                update = stepped.get(memory_of(tensor))
                if update is None or update.sequence <= sequence(node):
                    taken = (*by_target[memory_of(tensor)], *by_target[identity(tensor)])
                    yield from self._compare(active, node, tensor, [s for s in taken if s.sequence > sequence(node)])
                # If a later loss reached back into a used graph, that is the root cause.
                elif self._is_new(update.stack) and (
                    not mark_of(node) or active.record.root_sequence < update.sequence
                ):
                    yield self._cause(active, node, tensor, update)

    def _compare(self, active: ActivePass, node: Node, tensor: Tensor, since: list[Snapshot]) -> Found:
        if not since or not since[0].differs_from(tensor):
            return
        # The last moment at which the values were still those that had been saved.
        guilty = [snapshot for snapshot in since if same_values(snapshot.values, since[0].values)][-1]
        if not self._is_new(guilty.shared_at or guilty.write):
            return
        if guilty.write is not None:
            if guilty.shared_at is not None:
                self._unplaced = None
                yield WatchLines(False)
            yield self._cause(active, node, tensor, guilty)
        elif self._unplaced is None:
            self._unplaced = self._cause(active, node, tensor, guilty)
            yield WatchLines(True)

    def _cause(self, active: ActivePass, node: Node, tensor: Tensor, by: Snapshot | Update) -> HiddenWrite:
        holders, journal = self.evidence.holders(), self.journal
        held = sorted(
            holders.where(lambda each: memory_of(each) == memory_of(tensor)), key=lambda each: not each.modules
        )
        write, shared_at = (by.stack, None) if isinstance(by, Update) else (by.write, by.shared_at)
        is_numpy = shared_at is not None and (write is None or self.evidence.writes.aliased.get(tensor) is None)
        return HiddenWrite(
            kind="hidden-write",
            step=journal.step,
            severity="note" if isinstance(by, Snapshot) and write and write.library else "error",
            names=[holder.name for holder in held],
            key=(HiddenWrite, shared_at or write),
            graph=fold(active.graph, holders.models, stale=[node], culprits=[node]),
            how="optimizer" if isinstance(by, Update) else "numpy" if is_numpy else "data",
            write=write,
            written_in=journal.step_at(by.update_count),
            shared_at=shared_at if is_numpy else None,
            saved_by=operation(node),
            saved_at=made_at(node),
            saved_in=journal.step_of(node),
            backward=active.record.stack,
            is_leaf=base_of(tensor).is_leaf,
            is_attribute=any(holder.attribute for holder in held),
            holder_keys={holder.key for holder in held},
        )

    @on(PassFinished)
    def _pass_finished(self, event: PassFinished) -> Found:
        backward = event.active.record.stack
        for write in filter(self._is_new, self.evidence.writes.in_checkpoints):
            yield WriteInCheckpoint(
                write,
                backward,
                kind="hidden-write",
                step=self.journal.step,
                severity="warning",
                key=(HiddenWrite, write),
            )

    @on(UpdateFinished)
    @on(RunEnded)
    def _stop_looking(self, event: UpdateFinished | RunEnded) -> Found:
        # A write that recurs in each step has been met by the end of the second step after it.
        if (cause := self._unplaced) and (isinstance(event, RunEnded) or self.journal.steps > (cause.step or 0) + 2):
            self._unplaced = None
            yield from (WatchLines(False), cause)


def _needed_by(node: Node) -> list[Tensor]:
    """The saved tensors that its backward reads, and of which PyTorch will not complain itself."""
    stamp = stamp_of(node)
    if stamp is None or stamp.foreign:
        return []
    # In training, batch normalisation saves its running statistics, but uses those of the batch.
    unused = ("running_mean", "running_var") if getattr(node, "_saved_training", False) else ()
    needed = (saved for saved in saved_by(node) if saved.complaint is None and saved.slot not in unused)
    return [tensor for saved in needed for tensor in saved.tensors if is_readable(tensor)]
