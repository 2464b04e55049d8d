"""inplace-write, where PyTorch refuses at once: a write to a leaf, or to a view that it cannot track."""

from __future__ import annotations

import ast

from torch import Tensor

from gradblame.compat.errors import Failure, viewed_operation
from gradblame.compat.tensors import base_of, memory_of, version
from gradblame.diagnose.story import FindingBuilder, Scene
from gradblame.names.holders import Holders
from gradblame.report.remedies import OutOfPlace, UseNoGrad
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, operands_of, source_at, written_name


def explain_refused_write(scene: Scene, failure: Failure, message: str, stack: CallStack) -> FindingBuilder:
    """The errors that PyTorch raises at once, at the write or at the next use of a view."""
    builder = scene.builder("inplace-write")
    builder.notes.append("retain_graph=True has nothing to do with this: no backward pass has failed.")
    piece, holders = source_at(stack.site), scene.holders(builder)
    if failure is Failure.BASE_WRITTEN:
        _tell_stale_view(scene, builder, message, stack, piece, holders)
        return builder
    name = written_name(piece) or next((each.text for each in (operands_of(piece) if piece else ())), None)
    held = [holder for holder in holders.tensors if holder.name == name or holder.expression == name][:1]
    bases = holders.names_by_id(id(base_of(holder.thing)) for holder in held)
    builder.name(name, *bases.values())
    also = f" (`{builder.names[1]}`)" if len(builder.names) > 1 else ""
    out_of_place = OutOfPlace(stack.spans, name or "the tensor", "")
    if failure is Failure.LEAF_WRITTEN:
        what = "a view of a leaf" if "view of a leaf" in message else "a leaf"
        builder.message = f"{builder.subject} is {what} that requires grad{also}, and is written while autograd records"
        is_weight = (
            not held
            or id(base_of(held[0].thing)) in scene.journal.trained_parameters()
            or base_of(held[0].thing).grad is not None
        )
        in_forward = piece is not None and getattr(piece.scope, "name", "") == "forward"
        no_grad = UseNoGrad(stack.spans)
        builder.remedies += (
            [out_of_place, no_grad]
            if in_forward
            else [no_grad]
            if is_weight or "Parameter" in type(base_of(held[0].thing)).__name__
            else [out_of_place, no_grad]
        )
    else:
        maker = viewed_operation(message)
        source = f"a view that `{maker}` returned" if maker else "a view made under no_grad"
        source = "an inference tensor" if "inference" in message.lower() and not maker else source
        builder.message = f"{builder.subject} is {source}, which autograd can't let be written in place"
        builder.remedies.append(out_of_place)
        if maker == "BackwardHookFunction":
            builder.notes.insert(0, "a module's full backward hook turns its inputs and outputs into such views.")
    builder.add_event("failed", stack, "PyTorch refuses this write", builder.step, blamed=True)
    builder.add_library_event("written", stack, "which is made here", builder.step)
    return builder


def _tell_stale_view(
    scene: Scene, builder: FindingBuilder, message: str, stack: CallStack, piece: SourceNode | None, holders: Holders
) -> None:
    words = {node.id for node in ast.walk(piece.node) if isinstance(node, ast.Name)} if piece else set()
    views = [h for h in holders.tensors if base_of(h.thing) is not h.thing and _refuses(h.thing)]
    views.sort(key=lambda holder: holder.variable.step[1] not in words)
    memories = {memory_of(holder.thing) for holder in views[:1]}
    writes = [
        each
        for each in scene.tracer.writes.log
        if each.memory in memories and each.versions[1] == version(views[0].thing)
    ]
    builder.name(written_name(source_at(writes[-1].stack.site)) if writes else None, *(holder.name for holder in views))
    maker = viewed_operation(message)
    view = f"`{views[0].name}`" if views else "a view"
    builder.message = (
        f"the tensor behind {view} was written in place after {f'`{maker}`' if maker else 'no_grad'} made that view"
    )
    if writes:
        builder.add_event(
            "written",
            writes[-1].stack,
            "written in place here",
            scene.journal.step_at(writes[-1].update_count),
            blamed=True,
        )
        builder.remedies.append(OutOfPlace(writes[-1].stack.spans, builder.names[0], writes[-1].operation))
    updates = [u for u in scene.journal.updates if any(memory_of(each) in memories for each in u.optimizer.parameters)]
    if updates and not writes:
        builder.add_event("updated", updates[-1].stack, "updated here", scene.journal.step_at(updates[-1].update_count))
        builder.help.append(f"make {view} anew after each update, inside the loop or in `forward`.")
    builder.add_event("failed", stack, "the view is used here", builder.step, blamed=bool(updates and not writes))
    scene.ask_for_focus(builder)


def _refuses(view: Tensor) -> bool:
    try:
        return view.grad_fn is NotImplemented
    except RuntimeError:
        return True
