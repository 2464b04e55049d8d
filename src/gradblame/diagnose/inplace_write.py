"""inplace-write and early-step: something that backward needs was written over."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass

from torch import Tensor, nn

from gradblame.compat.errors import Outdated, outdated_tensor
from gradblame.compat.nodes import (
    Node,
    Saved,
    is_freed,
    made_at,
    operation,
    producer,
    saved_by,
    saves_tensors,
    sequence,
    written_tensor,
)
from gradblame.compat.tensors import memory_of, shape_of, version
from gradblame.diagnose.seams import EarlierPasses, assigned_names
from gradblame.diagnose.stale_graph import explain_outdated
from gradblame.diagnose.story import FindingBuilder, Scene, called
from gradblame.graph.fold import fold
from gradblame.names.holders import Holder, Holders
from gradblame.record.journal import Pass, Update
from gradblame.record.passes import ActivePass
from gradblame.record.writes import Write
from gradblame.report.remedies import CloneSaved, Delay, OutOfPlace, listed
from gradblame.source import repairs
from gradblame.source.sites import CallStack
from gradblame.source.syntax import operands_of, source_at, written_by, written_name

_RETAIN_IS_USELESS = "retain_graph=True won't help: the graph is still there, but a value in it was written over."


@dataclass
class _Victim:
    """The saved tensor that PyTorch complains of, as far as it can be found."""

    said: Outdated
    node: Node | None
    saved: Saved | None
    tensor: Tensor | None

    @property
    def memory(self) -> int | None:
        return None if self.tensor is None else memory_of(self.tensor)

    @property
    def since(self) -> int:
        return sequence(self.node) if self.node is not None else -1


def explain_outdated_tensor(scene: Scene, active: ActivePass, message: str) -> FindingBuilder | None:
    said = outdated_tensor(message)
    if said is None:
        return None
    victim = _find_victim(active, said)
    write = _find_write(scene, victim)
    update = None if write else _find_update(scene, victim)
    by_hand = update is None and _is_update_by_hand(scene, active, victim, write)
    if victim.node is not None:
        earlier = EarlierPasses(scene.journal, active.record, must_keep_graph=True)
        if _reaches_back(active.record, earlier.of(victim.node), update or write, by_hand or update is not None):
            builder = explain_outdated(scene, active, earlier, victim.node)
            if builder is not None:
                return builder
    builder = scene.builder("early-step" if update or by_hand else "inplace-write")
    holders = scene.holders(builder)
    held = _holders_of(holders, victim)
    if update or by_hand:
        _tell_early_step(scene, builder, active, victim, held, update or write)
    else:
        _tell_write(scene, builder, active, victim, held, write)
        _name_inplace_layers(builder, holders, write)
    if victim.tensor is None and (write or update):
        builder.notes.append(
            "the saved tensor could not be read; it was matched by the size and version in PyTorch's error."
        )
    builder.add_event("failed", active.record.stack, "fails here", builder.step)
    scene.ask_for_focus(builder)
    if victim.node is not None:
        builder.graph = fold(active.graph, holders.models, stale=[victim.node], culprits=[victim.node])
    return builder


def explain_compiled_write(scene: Scene, message: str, stack: CallStack) -> FindingBuilder:
    """`torch.compile` meets this error as it traces the backward pass, on tensors that are not the program's."""
    builder, said = scene.builder("inplace-write"), outdated_tensor(message)
    subject = said.description if said else "a tensor"
    builder.message = f"inside a compiled call, {subject} is written in place after it has been saved for backward"
    builder.add_event("failed", stack, "the write is inside this call", builder.step, blamed=True)
    builder.help.append("to find the line, run once with no `torch.compile` (set TORCHDYNAMO_DISABLE=1).")
    return builder


def _reaches_back(current: Pass, earlier: Pass | None, change: Update | Write | None, is_update: bool) -> bool:
    """Whether a later loss reached into a graph that had had its pass, so that waiting would not have helped."""
    if earlier is None or earlier.parent is not None:
        return False
    if current.root_sequence < (change or earlier).sequence:
        # In a loop, the very same loss coming round again is no matter of order either.
        return earlier.same_call(current) and earlier.root_sequence == current.root_sequence
    return is_update or earlier.same_call(current) or earlier.update_count < current.update_count


def _find_victim(active: ActivePass, said: Outdated) -> _Victim:
    # The engine goes from the newest node to the oldest, and frees as it goes unless told to keep the graph.
    saving = sorted((node for node in active.executed if saves_tensors(node)), key=sequence, reverse=True)
    # Asking a freed node costs an exception, so start where the freeing seems to have stopped.
    start = 0 if active.record.keeps_graph else bisect_left(saving, True, key=lambda node: not is_freed(node))
    for node in (*saving[start:], *saving[:start]):
        for saved in saved_by(node):
            found = outdated_tensor(saved.complaint) if saved.complaint else None
            if found == said:
                return _Victim(said, node, saved, written_tensor(node, saved))
    return _Victim(said, None, None, None)


def _find_write(scene: Scene, victim: _Victim) -> Write | None:
    """The write that first moved the tensor on from the version that was saved."""
    log = [
        w
        for w in scene.tracer.writes.log
        if w.sequence > victim.since and w.versions[0] <= victim.said.expected < w.versions[1]
    ]
    if victim.tensor is not None:
        return next((write for write in log if write.memory == memory_of(victim.tensor)), None)
    alike = [write for write in log if math.prod(write.shape) == math.prod(victim.said.shape)]
    recent = [write for write in alike if write.update_count == alike[-1].update_count]
    return recent[-1] if len({write.stack.site for write in recent}) == 1 else None


def _find_update(scene: Scene, victim: _Victim) -> Update | None:
    def is_victim(weight: Tensor) -> bool:
        if victim.tensor is not None:
            return memory_of(weight) == memory_of(victim.tensor)
        return version(weight) == victim.said.version and sorted(shape_of(weight)) == sorted(victim.said.shape)

    updates = [each for each in scene.journal.updates if each.sequence > victim.since]
    guilty = {each for each in {update.optimizer for update in updates} if any(map(is_victim, each.parameters))}
    found = [each for each in updates if each.optimizer in guilty]
    return next(iter(found if victim.node is not None else found[-1:]), None)


def _is_update_by_hand(scene: Scene, active: ActivePass, victim: _Victim, write: Write | None) -> bool:
    """A write to a weight is an update if gradients were computed between the forward and it."""
    if write is None:
        to_weight = any(memory_of(leaf) == victim.memory for leaf in active.graph.leaves.values())
    else:
        to_weight = write.to_weight and not write.recorded
    passes = write.passes if write else active.record.index
    return to_weight and any(victim.since < each.sequence and each.index < passes for each in scene.journal.passes)


def _holders_of(holders: Holders, victim: _Victim) -> list[Holder]:
    memory = memory_of(victim.tensor) if victim.tensor is not None else 0
    held = holders.where(lambda tensor: memory_of(tensor) == memory) if memory else []
    return sorted(held, key=lambda holder: not holder.modules)


def _tell_saved(scene: Scene, builder: FindingBuilder, victim: _Victim) -> None:
    if victim.node is not None:
        text = f"{operation(victim.node)} saves it for backward here"
        builder.add_event("saved", made_at(victim.node), text, scene.journal.step_of(victim.node))


def _tell_early_step(
    scene: Scene,
    builder: FindingBuilder,
    active: ActivePass,
    victim: _Victim,
    held: list[Holder],
    change: Update | Write | None,
) -> None:
    builder.name(*(holder.name for holder in held))
    subject = builder.subject if builder.names else f"a weight, {victim.said.description},"
    builder.message = f"{subject} was updated between a forward pass and its backward pass"
    _tell_saved(scene, builder, victim)
    builder.notes.append(
        "retain_graph=True won't help: the graph is still there, but it needs the weights as they were."
    )
    if change is None:
        return
    builder.add_event(
        "updated", change.stack, "updated here, too early", scene.journal.step_at(change.update_count), blamed=True
    )
    if change.stack.library is not None:
        builder.add_library_event("updated", change.stack, "by this call")
    builder.remedies.append(Delay(change.stack.spans, active.record.stack.spans, called(change.stack, "the update")))
    builder.help.append("or compute this loss after the update, from a new forward pass.")


def _tell_write(
    scene: Scene, builder: FindingBuilder, active: ActivePass, victim: _Victim, held: list[Holder], write: Write | None
) -> None:
    stack = write.stack if write else _recorded_write(active, victim) or _write_behind(held, victim)
    piece = source_at(stack.site) if stack else None
    is_output = victim.saved is not None and victim.saved.slot.startswith("result")
    builder.name(written_name(piece), *(holder.name for holder in held))
    saved_at = made_at(victim.node) if victim.node is not None else None
    # Within one call of a stack of layers, the tensor may well have no name.
    is_inside_call = stack is not None and saved_at is not None and stack.site is saved_at.site
    if is_output and not is_inside_call:
        builder.name(*assigned_names(saved_at))
    if not builder.names and piece is not None and not is_inside_call:
        builder.name(*(each.text for each in operands_of(piece)[:1]))
    nameless = f"the output of {operation(victim.node)}" if is_output else victim.said.description
    subject = builder.subject if builder.names else nameless
    builder.message = f"{subject} was written in place after it had been saved for backward"
    _tell_saved(scene, builder, victim)
    builder.notes.append(_RETAIN_IS_USELESS)
    if stack is None:
        return
    step = scene.journal.step_at(write.update_count) if write else builder.step
    builder.add_event("written", stack, "written over here", step, blamed=True)
    builder.add_library_event("written", stack, "by this line", step)
    name = builder.names[0] if builder.names else "x"
    out_of_place = OutOfPlace(stack.spans, name, write.operation if write else "")
    lasting = any(holder.attribute is not None for holder in held) or (write is not None and not write.recorded)
    clone = clone_where_saved(victim.node, held, builder.names)
    delay = Delay(stack.spans, active.record.stack.spans, "the write")
    if lasting:
        builder.remedies += [*clone, delay] if clone else [delay, out_of_place]
    else:
        builder.remedies.append(out_of_place)


def _name_inplace_layers(builder: FindingBuilder, holders: Holders, write: Write | None) -> None:
    """A write that the user's line does not show comes from a layer's setting."""
    piece = source_at(write.stack.site) if write else None
    if write is None or piece is None or written_by(piece) is not None:
        return
    kind = write.operation.replace("_", "")
    layers = [
        f"{name}.{path}".rstrip(".")
        for name, model in holders.models.items()
        for path, layer in nn.Module.named_modules(model)
        if type(layer).__name__.lower().startswith(kind) and (vars(layer).get("inplace") or vars(layer).get("max_norm"))
    ]
    if layers:
        setting = "`max_norm`, which rescales its weight in place" if "embedding" in kind else "`inplace=True`"
        builder.notes.insert(
            0, f"the write is a layer's: {listed(layers)} {'has' if len(layers) == 1 else 'have'} {setting}."
        )
        builder.name(*layers)


def clone_where_saved(node: Node | None, held: list[Holder], names: list[str]) -> list[CloneSaved]:
    return repairs.clone_where_saved(made_at(node) if node else None, {each.key for each in held}, names)


def _recorded_write(active: ActivePass, victim: _Victim) -> CallStack | None:
    """With no log of writes: one that autograd tracked has left a node, whose line shows that it writes."""
    node, graph = victim.node, active.graph
    if node is None or victim.saved is None:
        return None
    producers = [node] if victim.saved.slot.startswith("result") else graph.inputs[node]
    writers = {
        stack
        for source in producers
        for each in graph.consumers[source]
        if sequence(each) > sequence(node)
        and each.next_functions[0][0] is source
        and (stack := made_at(each)) is not None
        and (piece := source_at(stack.site)) is not None
        and written_by(piece) is not None
    }
    return writers.pop() if len(writers) == 1 else None


def _write_behind(held: list[Holder], victim: _Victim) -> CallStack | None:
    """A tracked write that the loss does not use is still the history of the tensor that it wrote."""
    for holder in held if victim.node is not None else ():
        node, first = producer(holder.thing), None
        while node is not None and node.next_functions and sequence(node) > victim.since:
            node, first = node.next_functions[0][0], made_at(node)
        if first is not None and (piece := source_at(first.site)) is not None and written_by(piece) is not None:
            return first
    return None
