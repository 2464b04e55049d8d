"""inplace-write and early-step: something that backward needs was written over."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import replace

from torch import Tensor, nn

from gradblame.causes.crashes import CompiledWrite, Crash, Overwritten, Spot
from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, Outdated, message_of, outdated_tensor
from gradblame.compat.nodes import (
    Node,
    is_freed,
    made_at,
    operation,
    producer,
    saved_by,
    saves_tensors,
    sequence,
    written_tensor,
)
from gradblame.compat.operations import canonical
from gradblame.compat.tensors import memory_of, shape_of, version
from gradblame.graph.fold import fold
from gradblame.names.holders import Holder, Holders
from gradblame.record.events import Failed
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Update
from gradblame.record.passes import ActivePass
from gradblame.record.writes import Write
from gradblame.report.remedies import Delay, OutOfPlace, Remedy
from gradblame.rules.base import Found, Rule, on
from gradblame.rules.crashes.seams import EarlierPasses
from gradblame.rules.crashes.stale_graph import outdated_graph
from gradblame.source.flow import assigned_names
from gradblame.source.repairs import clone_where_saved
from gradblame.source.sites import CallStack
from gradblame.source.syntax import operands_of, source_at, written_by, written_name


class SavedWrites(Rule):
    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure is not Failure.OUTDATED:
            return
        said = outdated_tensor(message_of(event.error))
        if is_compiler_error(event.error):
            # `torch.compile` meets this error as it traces the backward pass, on tensors that are not the program's.
            description = said.description if said else None
            yield CompiledWrite(
                kind="inplace-write", step=self.journal.step, failed=event.stack, description=description
            )
        elif said and event.active:
            yield _Victim(self.evidence, event.active, said).cause()


class _Victim:
    """The saved tensor that PyTorch complains of and what changed it, as far as they can be found."""

    def __init__(self, evidence: Evidence, active: ActivePass, said: Outdated) -> None:
        self.evidence, self.journal, self.active, self.said = evidence, evidence.journal, active, said
        self.node, self.is_output, tensor = _find_saved(active, said)
        self.memory = None if tensor is None else memory_of(tensor)
        self.since = -1 if self.node is None else sequence(self.node)
        self.write = self._find_write()
        self.change = self.write or self._find_update()
        self.is_update = isinstance(self.change, Update) or self._is_update_by_hand()

    def _find_write(self) -> Write | None:
        """The write that first moved the tensor on from the version that was saved."""
        later = (each for each in self.evidence.writes.log if each.sequence > self.since)
        log = [each for each in later if each.versions[0] <= self.said.expected < each.versions[1]]
        if self.memory is not None:
            return next((write for write in log if write.memory == self.memory), None)
        alike = [write for write in log if math.prod(write.shape) == math.prod(self.said.shape)]
        recent = [write for write in alike if write.update_count == alike[-1].update_count]
        return recent[-1] if len({write.stack.site for write in recent}) == 1 else None

    def _find_update(self) -> Update | None:
        def is_victim(weight: Tensor) -> bool:
            if self.memory is not None:
                return memory_of(weight) == self.memory
            return version(weight) == self.said.version and sorted(shape_of(weight)) == sorted(self.said.shape)

        updates = [each for each in self.journal.updates if each.sequence > self.since]
        guilty = {each for each in {update.optimizer for update in updates} if any(map(is_victim, each.parameters))}
        found = [each for each in updates if each.optimizer in guilty]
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
        """Whether a later loss reached into a graph that had had its pass, so that waiting would not have helped."""
        current, earlier = self.active.record, passes.of(self.node)
        if earlier is None or earlier.parent is not None:
            return False
        if current.root_sequence < (self.change or earlier).sequence:
            # In a loop, the very same loss coming round again is no matter of order either.
            return earlier.same_call(current) and earlier.root_sequence == current.root_sequence
        return self.is_update or earlier.same_call(current) or earlier.update_count < current.update_count

    def cause(self) -> Crash:
        evidence, journal, active, node, change = self.evidence, self.journal, self.active, self.node, self.change
        passes = EarlierPasses(journal, active.record, must_keep_graph=True)
        if node and self._reaches_back(passes) and (stale := outdated_graph(evidence, active, passes, node)):
            return stale
        holders = evidence.holders()
        held = holders.where(lambda tensor: memory_of(tensor) == self.memory) if self.memory else []
        held.sort(key=lambda holder: not holder.modules)
        cause = Overwritten(
            kind="early-step",
            step=journal.step,
            names=[holder.name for holder in held],
            focus=evidence.focus_for(journal.step),
            graph=node and fold(active.graph, holders.models, stale=[node], culprits=[node]),
            failed=active.record.stack,
            description=self.said.description,
            saver=operation(node) if node else "",
            saved=Spot(made_at(node), journal.step_of(node)) if node else Spot(),
            is_output=self.is_output,
            write=change.stack if change else None,
            written_in=journal.step_at(change.update_count) if change else journal.step,
            is_inferred=self.memory is None and change is not None,
        )
        return cause if self.is_update else self._as_write(cause, held, holders)

    def _as_write(self, cause: Overwritten, held: list[Holder], holders: Holders) -> Overwritten:
        write, saved = self.write, made_at(self.node) if self.node else None
        stack = write.stack if write else self._tracked_write(held)
        piece = source_at(stack.site) if stack else None
        names = [*filter(None, [written_name(piece)]), *cause.names]
        # Within one call of a stack of layers, the tensor may well have no name.
        if not (stack and saved and stack.site is saved.site):
            names += assigned_names(saved) if self.is_output else []
            names = names or [each.text for each in (operands_of(piece)[:1] if piece else ())]
        remedies: list[Remedy] = []
        if stack is not None:
            remedies = [OutOfPlace(stack.spans, names[0] if names else "x", write.operation if write else "")]
            if any(holder.attribute for holder in held) or (write and not write.recorded):
                # The write is meant to last, so it must stay in place if it can.
                delay = Delay(stack.spans, cause.failed.spans, "the write")
                clone = clone_where_saved(saved, {each.key for each in held}, names)
                remedies = [*clone, delay] if clone else [delay, *remedies]
        setting, layers = _writing_layers(holders, write) if write and piece and not written_by(piece) else ("", [])
        return replace(
            cause, kind="inplace-write", names=names, write=stack, remedies=remedies, layers=layers, setting=setting
        )

    def _tracked_write(self, held: list[Holder]) -> CallStack | None:
        """With no log of writes: one that autograd tracked has left a node, whose line shows that it writes."""
        if self.node is None:
            return None
        graph = self.active.graph
        sources = [self.node] if self.is_output else graph.inputs[self.node]
        nodes = [each for source in sources for each in graph.consumers[source] if each.next_functions[0][0] is source]
        for holder in held:
            # One that the loss does not use is still the history of the tensor that it wrote.
            node, first = producer(holder.thing), None
            while node is not None and node.next_functions and sequence(node) > self.since:
                node, first = node.next_functions[0][0], node
            nodes += [first] if first else []
        stacks = {made_at(node) for node in nodes if sequence(node) > self.since}
        writers = [each for each in stacks if each and (piece := source_at(each.site)) and written_by(piece)]
        return writers[0] if len(writers) == 1 else None


def _find_saved(active: ActivePass, said: Outdated) -> tuple[Node, bool, Tensor | None]:
    """The failing node, whether it saved its own output, and the tensor."""
    # The engine goes from the newest node to the oldest, and frees as it goes unless told to keep the graph.
    saving = sorted(filter(saves_tensors, active.executed), key=sequence, reverse=True)
    # Asking a freed node costs an exception, so start where the freeing seems to have stopped.
    start = 0 if active.record.keeps_graph else bisect_left(saving, True, key=lambda node: not is_freed(node))
    for node in (*saving[start:], *saving[:start]):
        for saved in saved_by(node):
            if saved.complaint and outdated_tensor(saved.complaint) == said:
                return node, saved.slot.startswith("result"), written_tensor(node, saved)
    return None, False, None


def _writing_layers(holders: Holders, write: Write) -> tuple[str, list[str]]:
    """A write that the user's line does not show comes from a layer's setting. PyTorch names both alike."""
    kind = canonical(write.operation)
    setting = "max_norm" if "embedding" in kind else "inplace"
    return setting, [
        f"{name}.{path}".rstrip(".")
        for name, model in holders.models.items()
        for path, layer in nn.Module.named_modules(model)
        if type(layer).__name__.lower().startswith(kind) and vars(layer).get(setting)
    ]
