"""hidden-write: a saved tensor changes, and PyTorch's version check misses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from torch import Tensor

from gradblame.compat.nodes import Node, made_at, operation, saved_by, saves_tensors, sequence, stamp_of
from gradblame.compat.tensors import base_of, identity, is_readable, memory_of, same_values, version
from gradblame.diagnose.inplace_write import clone_where_saved
from gradblame.diagnose.seams import assigned_names
from gradblame.diagnose.story import Detector, FindingBuilder, called
from gradblame.graph.fold import fold
from gradblame.record.evidence import Evidence
from gradblame.record.journal import OptimizerRef, Update, mark_of
from gradblame.record.passes import ActivePass
from gradblame.record.writes import Snapshot
from gradblame.report.remedies import Delay, OutOfPlace, Rewrite
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, callee_of, operands_of, source_at, targets_of, written_by, written_name

# Batch normalisation saves them, but its backward in training does not use them.
_HARMLESS_SLOTS = ("running_mean", "running_var")


class HiddenWrites(Detector):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._versions: dict[int, int] = {}
        # The last update of each optimizer that changes weights without counting it.
        self._uncounted: dict[OptimizerRef, Update] = {}
        self._told: set[CallStack | None] = set()
        # A change through NumPy whose line is being looked for, and the step when the search began.
        self._unplaced: tuple[FindingBuilder, int] | None = None

    def updating(self, update: Update) -> Iterable[FindingBuilder]:
        if self.scene.recorder.tracing:
            moved = next((each for each in update.optimizer.parameters if each.grad is not None), None)
            self._versions = {} if moved is None or not is_readable(moved) else {id(moved): version(moved)}
        return ()

    def updated(self, update: Update) -> Iterable[FindingBuilder]:
        weights = (each for each in update.optimizer.parameters if id(each) in self._versions)
        if any(version(each) == self._versions[id(each)] for each in weights) and not update.had_closure:
            self._uncounted[update.optimizer] = update
        if self._unplaced is not None and self.journal.steps > self._unplaced[1] + 2:
            yield from self.finish(False)

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        snapshots, updates = self.tracer.writes.snapshots, list(self._uncounted.values())
        newest = max((each.sequence for each in (*updates, *([snapshots[-1]] if snapshots else ()))), default=0)
        older = [node for node in active.executed if sequence(node) < newest and saves_tensors(node)]
        if not older:
            return
        oldest = min(map(sequence, older))
        by_memory: dict[object, list[Snapshot]] = defaultdict(list)
        for snapshot in snapshots:
            if snapshot.sequence > oldest and (snapshot.swapped or snapshot.storage() is not None):
                by_memory[("tensor", snapshot.swapped) if snapshot.swapped else snapshot.memory].append(snapshot)
        stepped = {memory_of(each): update for update in updates for each in update.optimizer.parameters}
        for node in older:
            stamp = stamp_of(node)
            if stamp is None or stamp.foreign:
                continue
            for saved in saved_by(node):
                if saved.complaint is None and saved.slot not in _HARMLESS_SLOTS:
                    for tensor in filter(is_readable, saved.tensors):
                        yield from self._check(active, node, tensor, by_memory, stepped.get(memory_of(tensor)))

    def after_pass(self, active: ActivePass, result: object) -> Iterable[FindingBuilder]:
        for write in [each for each in self.tracer.writes.in_checkpoints if each not in self._told]:
            self._told.add(write)
            builder = self.scene.builder("hidden-write", "warning")
            builder.name(written_name(source_at(write.site)))
            builder.message = (
                f"{builder.subject} is written in place inside a checkpoint, after it was saved for backward"
            )
            builder.add_event("written", write, "changed here, with no error", builder.step, blamed=True)
            builder.add_library_event("written", write, "by this line", builder.step)
            builder.add_event("passed", active.record.stack, "this pass goes on with the changed values", builder.step)
            builder.remedies.append(OutOfPlace(write.spans, builder.names[0] if builder.names else "the tensor"))
            builder.notes.append("`use_reentrant=False` switches off PyTorch's check, which would otherwise raise.")
            yield builder

    def _check(
        self,
        active: ActivePass,
        node: Node,
        tensor: Tensor,
        by_memory: dict[object, list[Snapshot]],
        update: Update | None,
    ) -> Iterable[FindingBuilder]:
        if update is not None and sequence(node) < update.sequence and update.stack not in self._told:
            # If a later loss reached back into a used graph, that is the root cause.
            if mark_of(node) is None or active.record.root_sequence < update.sequence:
                self._told.add(update.stack)
                yield self._tell(
                    active, node, tensor, update.stack, update.update_count, "an optimizer that PyTorch does not check"
                )
            return
        found = [*by_memory.get(memory_of(tensor), ()), *by_memory.get(("tensor", identity(tensor)), ())]
        since = [each for each in found if each.sequence > sequence(node)]
        if not since or not since[0].differs_from(tensor):
            return
        # The last moment at which the values were still those that had been saved.
        guilty = [each for each in since if same_values(each.values, since[0].values)][-1]
        if guilty.write is None:
            if self._unplaced is None and guilty.shared_at not in self._told:
                self._unplaced = (
                    self._tell(active, node, tensor, None, guilty.update_count, "NumPy", guilty),
                    self.journal.step,
                )
                self.tracer.writes.trace_lines()
        elif guilty.write not in self._told:
            self._told |= {guilty.write, guilty.shared_at}
            if guilty.shared_at is not None:
                self._unplaced = None
                self.tracer.writes.stop_tracing()
            how = (
                "NumPy"
                if guilty.shared_at is not None and self.tracer.writes.aliased.get(tensor) is None
                else "`.data`"
            )
            yield self._tell(active, node, tensor, guilty.write, guilty.update_count, how, guilty)

    def _tell(
        self,
        active: ActivePass,
        node: Node,
        tensor: Tensor,
        write: CallStack | None,
        update_count: int,
        how: str,
        snapshot: Snapshot | None = None,
    ) -> FindingBuilder:
        builder = self.scene.builder("hidden-write", "note" if snapshot and write and write.library else "error")
        holders = self.scene.holders(builder)
        held = sorted(
            holders.where(lambda each: memory_of(each) == memory_of(tensor)), key=lambda each: not each.modules
        )
        shared_at = snapshot.shared_at if snapshot and how == "NumPy" else None
        sharing = source_at(shared_at.site) if shared_at else None
        writing = _writing(write) if write and snapshot else None
        builder.name(written_name(writing), *(each.name for each in held))
        builder.name(*(each.text for each in (operands_of(sharing) if sharing else ())), *assigned_names(shared_at))
        through = "by" if snapshot is None else "through"
        builder.message = f"{builder.subject} was changed {through} {how} after it had been saved for backward"
        step = self.journal.step_at(update_count)
        builder.add_event("made", shared_at, "its memory is shared with NumPy here", blamed=write is None)
        builder.add_event(
            "saved", made_at(node), f"{operation(node)} saves it for backward here", self.journal.step_of(node)
        )
        builder.add_event(
            "written" if snapshot else "updated", writing or write, "changed here, with no error", step, blamed=True
        )
        builder.add_event(
            "passed", active.record.stack, "this pass computes gradients from the changed values", builder.step
        )
        builder.remedies += _copying(sharing)
        builder.remedies += (
            clone_where_saved(node, held, builder.names)
            if snapshot and (shared_at or any(each.attribute for each in held))
            else []
        )
        if write is None:
            builder.help.append("give PyTorch a copy of the array, or write to it only after backward.")
            builder.notes.append(
                "the line of the NumPy write was not found. That takes one more step, "
                "with no debugger or coverage tool attached."
            )
        elif snapshot is not None and not base_of(tensor).is_leaf:
            # An array has no `clone`.
            names = [each.name for each in held] if shared_at else builder.names
            builder.remedies.insert(0, OutOfPlace(write.spans, names[0] if names else "the tensor"))
        else:
            what = f"the write (line {writing.line})" if shared_at and writing else called(write, "the write")
            builder.remedies.append(Delay(write.spans, active.record.stack.spans, what))
        if snapshot is None:
            builder.notes.append(
                "fused optimizers, and those that write to `.data`, bypass the check that would raise here."
            )
        builder.graph = fold(active.graph, holders.models, stale=[node], culprits=[node])
        return builder

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        if self._unplaced is not None:
            builder, self._unplaced = self._unplaced[0], None
            self.tracer.writes.stop_tracing()
            self._told.update(each.shared_at for each in self.tracer.writes.snapshots)
            yield builder


def _writing(write: CallStack) -> SourceNode | None:
    """Of a write by NumPy only the line is known, so look for the write in its statement."""
    piece = source_at(write.site)
    if piece is None or written_by(piece) is not None:
        return piece
    statement = piece.statement
    parts = (statement.node, *targets_of(statement.node), getattr(statement.node, "value", None))
    return next((each for each in map(statement.at, filter(None, parts)) if written_by(each)), None)


def _copying(sharing: SourceNode | None) -> list[Rewrite]:
    function = callee_of(sharing)
    if function is None or function.text not in ("torch.from_numpy", "torch.as_tensor"):
        return []
    return [Rewrite(function.span, function.text, "torch.tensor", "it copies the array")]
