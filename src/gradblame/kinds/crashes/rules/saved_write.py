"""inplace-write and early-step: a tensor that was saved for backward was changed before backward ran."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import replace

from torch import Tensor

from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, Outdated, message_of, outdated_tensor
from gradblame.compat.nodes import Node, born, is_freed, made_at, operation, saved_by, saves_tensors, written_tensor
from gradblame.compat.tensors import base_of, memory_of, shape_of, version
from gradblame.graph.fold import fold
from gradblame.graph.walk import reach
from gradblame.kinds.crashes.evidence import Layers
from gradblame.kinds.crashes.rules.old_edges import EarlierPasses, settle_clock
from gradblame.kinds.crashes.rules.stale_graph import freed_graph, outdated_graph
from gradblame.kinds.crashes.rules.writers import callers_name, describe_layer, handed_over, is_inner_layer, local_name
from gradblame.kinds.crashes.words.causes import CompiledWrite, Crash, Overwritten, Spot, Writer
from gradblame.kinds.hidden_write.evidence.writes import Write, Writes, first_write_to
from gradblame.ledger.records import Pass, Update
from gradblame.names.holders import Holder, Holders
from gradblame.recorder.events import Failed
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.update_hooks import UpdateHooks
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.report.remedies import Delay, OutOfPlace, Remedy
from gradblame.source.flow import assigned_names, is_read_after
from gradblame.source.repairs import clone_where_made, clone_where_saved
from gradblame.source.sites import CallStack
from gradblame.source.syntax import operands_of, source_at, written_by
from gradblame.trackers.bookkeeper import Bookkeeper


class SavedWrites(Tracker):
    needs = (UpdateHooks, Bookkeeper, Writes, Layers)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        message = message_of(event.error)
        said = outdated_tensor(message)
        if event.failure is Failure.OUTDATED and is_compiler_error(event.error):
            # `torch.compile` meets this error as it traces the backward pass, on tensors that are not the program's.
            tensor = said.description if said else None
            yield CompiledWrite(kind="inplace-write", step=self.journal.step, failed=event.stack, description=tensor)
        # Of a saved view, PyTorch only says that its base was written.
        elif event.active and (said if event.failure is Failure.OUTDATED else event.failure is Failure.BASE_WRITTEN):
            settle_clock(self.journal, event.active)
            yield _SavedTensor(self.watch, event.active, said).cause()


class _SavedTensor:
    """The saved tensor in PyTorch's error and what changed it, as far as they can be found."""

    def __init__(self, watch: Watch, active: ActivePass, said: Outdated | None) -> None:
        self.watch, self.journal, self.active, self.said = watch, watch.journal, active, said
        self.node, self.is_output, tensor = _find_saved(active, said)
        self.memory = None if tensor is None else memory_of(tensor)
        self.since = -1 if self.node is None else born(self.node)
        self.write = self._find_write()
        self.change = self.write or self._find_update()
        self.is_update = isinstance(self.change, Update) or self._is_update_by_hand()

    def _find_write(self) -> Write | None:
        """The write that first moved the tensor on from the version that was saved."""
        later = (each for each in self.watch.get(Writes).log if each.sequence > self.since)
        said = self.said
        log = [each for each in later if not said or each.versions[0] <= said.expected < each.versions[1]]
        if self.memory is not None or not said:
            return next((write for write in log if write.memory == self.memory), None)
        alike = [write for write in log if math.prod(write.shape) == math.prod(said.shape)]
        recent = [write for write in alike if write.update_count == alike[-1].update_count]
        return recent[-1] if len({write.stack.origin for write in recent}) == 1 else None

    def _find_update(self) -> Update | None:
        def is_saved(weight: Tensor) -> bool:
            if self.memory is not None or not self.said:
                return memory_of(weight) == self.memory
            return version(weight) == self.said.version and sorted(shape_of(weight)) == sorted(self.said.shape)

        updates = [each for each in self.journal.updates if each.sequence > self.since]
        holding = {each for each in {update.optimizer for update in updates} if any(map(is_saved, each.parameters))}
        found = [each for each in updates if each.optimizer in holding]
        return next(iter(found if self.node is not None else found[-1:]), None)

    def _is_update_by_hand(self) -> bool:
        """A write to a weight is an update if gradients were computed between the forward and it."""
        if write := self.write:
            to_weight, passes = write.to_weight and not write.recorded, write.passes
        else:
            to_weight = any(memory_of(leaf) == self.memory for leaf in self.active.graph.leaves.values())
            passes = self.active.record.index
        return to_weight and any(self.since < each.sequence and each.index < passes for each in self.journal.passes)

    def _reaches_back(self, passes: EarlierPasses) -> bool:
        """Whether a later loss reached a graph that an earlier pass had used. Then a later write would not help."""
        current, earlier = self.active.record, passes.of(self.node)
        if earlier is None or earlier.parent is not None:
            return False
        if current.root_sequence < (self.change or earlier).sequence:
            # The loss is older than the change. That is a stale graph only if a loop backpropagates it again.
            return earlier.same_call(current) and earlier.root_sequence == current.root_sequence
        return self.is_update or earlier.same_call(current) or earlier.update_count < current.update_count

    def _old_node(self, passes: EarlierPasses) -> Node | None:
        """The node by which the loss reaches a graph that an earlier pass used, if that is the fault."""
        node, current = self.node, self.active.record
        if node is None or self._reaches_back(passes):
            return node
        if not self.is_update or passes.of(node) or self.change is None or current.root_sequence < self.change.sequence:
            return None
        # The last state of a recurrence may have been computed after the output, so that no pass ran its nodes.
        inputs, freeing = self.active.graph.inputs, EarlierPasses(self.journal, current, must_keep_graph=False)
        for each in reach([node], inputs.__getitem__):
            by = inputs[each] and (passes.of(each) or (is_freed(each) and freeing.of(each)))
            if by and by.same_call(current):
                return each
        return None

    def cause(self) -> Crash:
        watch, journal, active, node, change = self.watch, self.journal, self.active, self.node, self.change
        passes = EarlierPasses(journal, active.record, must_keep_graph=True)
        if old := self._old_node(passes):
            freed = freed_graph(watch, active) if old is not node else None
            if stale := freed or outdated_graph(watch, active, passes, old):
                return stale
        holders = watch.names.holders()
        held = holders.where(lambda tensor: memory_of(tensor) == self.memory) if self.memory else []
        held.sort(key=lambda holder: (holder.in_library, not holder.modules))
        cause = Overwritten(
            kind="early-step",
            step=journal.step,
            names=[holder.name for holder in held],
            focus=watch.focus_for(journal.step),
            graph=node and fold(active.graph, holders.models, stale=[node], culprits=[node]),
            failed=active.record.stack,
            description=self.said.description if self.said else "a view",
            saver=operation(node) if node else "",
            saved=Spot(made_at(node), journal.step_of(node)) if node else Spot(),
            is_output=self.is_output,
            writer=Writer(change.stack if change else None),
            written_in=journal.step_at(change.update_count) if change else journal.step,
            is_inferred=self.memory is None and change is not None,
            is_same_loss=any(_has_same_loss(each, active.record) for each in journal.passes),
        )
        return cause if self.is_update else self._as_write(cause, held, holders)

    def _as_write(self, cause: Overwritten, held: list[Holder], holders: Holders) -> Overwritten:
        write, saved = self.write, made_at(self.node) if self.node else None
        stack = write.stack if write else self._tracked_write(held)
        line, name, passed = source_at(stack.origin) if stack else None, local_name(stack), callers_name(stack, held)
        layer = self.watch.get(Layers).writer_of(write.memory, write.versions[1]) if write else None
        handed = attribute = None
        if stack and stack.inner:
            handed = handed_over(stack, held)
            attribute = next((each.name for each in held if each.attribute and not each.in_library), None)
        names = [*filter(None, [handed, attribute, passed, name]), *cause.names]
        # Within one call of a stack of layers, the tensor may well have no name.
        if not (stack and saved and stack.origin is saved.origin):
            names += assigned_names(saved, bool(stack and stack.inner)) if self.is_output and not names else []
            names = names or ([] if is_inner_layer(holders, layer) else [each.text for each in operands_of(line)[:1]])
        if stack is None:
            return replace(cause, kind="inplace-write", names=names)
        operation = write.operation if write else ""
        remedies: list[Remedy] = [OutOfPlace(stack.all_spans, name or (names or ["x"])[0], operation)]
        shared, hits_weight = passed or _base_name(name, held), bool(write and write.to_weight)
        clone = clone_where_saved(saved, {each.key for each in held}, names, bool(stack.inner))
        if any(holder.attribute for holder in held) or (write and not write.recorded):
            # The new values are needed later, as in a buffer, so the write should stay in place.
            delay = Delay(stack.all_spans, cause.failed.all_spans if stack.inner else cause.failed.spans, "the write")
            if clone and layer:
                remedies = [*clone]
            elif not hits_weight and is_read_after(line, name):
                # A later write would come too late for the rest of this function.
                remedies[:0] = clone
            elif clone or hits_weight:
                remedies = [*clone, delay]
            else:
                remedies.insert(0, delay)
        elif passed and not self.is_output and not stack.inner:
            remedies[:0] = clone
        elif shared and self.is_output and not (stack.inner or layer):
            # Out of place, the write would no longer reach the tensor under its other name.
            remedies[:0] = clone_where_made(saved, shared)
        layer_facts = describe_layer(self.watch, holders, layer, stack)
        writer = Writer(stack, name, layer_facts, shared, handed, hits_weight=hits_weight)
        return replace(cause, kind="inplace-write", names=names, writer=writer, remedies=remedies)

    def _tracked_write(self, held: list[Holder]) -> CallStack | None:
        """Find the write without the log: if autograd tracked it, it left a node whose line writes in place."""
        if self.node is None:
            return None
        graph = self.active.graph
        sources = [self.node] if self.is_output else graph.inputs[self.node]
        nodes = [each for source in sources for each in graph.consumers[source] if each.next_functions[0][0] is source]
        # A write that the loss does not use is still in the history of the tensor that it wrote.
        nodes += filter(None, (first_write_to(each.thing, lambda node: born(node) > self.since) for each in held))
        stacks = {made_at(node) for node in nodes if born(node) > self.since}
        writers = [each for each in stacks if each and (piece := source_at(each.origin)) and written_by(piece)]
        return writers[0] if len(writers) == 1 else None


def _has_same_loss(earlier: Pass, current: Pass) -> bool:
    return earlier is not current and earlier.fills_grad and earlier.root_sequence == current.root_sequence


def _find_saved(active: ActivePass, said: Outdated | None) -> tuple[Node, bool, Tensor | None]:
    """The failing node, whether it saved its own output, and the tensor."""
    # The engine goes from the newest node to the oldest, and frees as it goes unless told to keep the graph.
    saving = sorted(filter(saves_tensors, active.executed), key=born, reverse=True)
    # Reading a freed node raises, which is slow, so start where the freeing seems to have stopped.
    start = 0 if active.record.keeps_graph else bisect_left(saving, True, key=lambda node: not is_freed(node))
    for node in (*saving[start:], *saving[:start]):
        for saved in saved_by(node):
            if saved.complaint and outdated_tensor(saved.complaint) == said:
                tensor = written_tensor(node, saved) if said else next(iter(saved.tensors), None)
                return node, saved.slot.startswith("result"), tensor
    return None, False, None


def _base_name(name: str | None, held: list[Holder]) -> str | None:
    """The tensor that the named one is a view of."""
    bases = [base_of(each.thing) for each in held if each.expression == name and base_of(each.thing) is not each.thing]
    return next((each.name for each in held for base in bases if each.thing is base), None)
