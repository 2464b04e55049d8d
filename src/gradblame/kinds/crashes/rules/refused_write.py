"""inplace-write, where PyTorch refuses at once: a write to a leaf, or to a view that it cannot track."""

from __future__ import annotations

from torch import Tensor, nn

from gradblame.compat.errors import Failure, message_of, viewed_operation
from gradblame.compat.tensors import base_of, memory_of, version
from gradblame.kinds.crashes.evidence import Layers, writing_layer
from gradblame.kinds.crashes.rules.writers import callers_name, describe_layer, handed_over, is_inner_layer, local_name
from gradblame.kinds.crashes.words.causes import RefusedWrite, Spot, StaleView, Target, Writer
from gradblame.kinds.hidden_write.evidence.writes import Writes
from gradblame.names.holders import Holders
from gradblame.recorder.events import Failed
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.report.remedies import OutOfPlace, Remedy, UseNoGrad
from gradblame.source.syntax import SourceNode, operands_of, source_at


class RefusedWrites(Tracker):
    needs = (Writes, Layers)

    @on(Failed)
    def _refused(self, event: Failed) -> Found:
        if event.failure not in (Failure.LEAF_WRITTEN, Failure.VIEW_WRITTEN):
            return
        message, stack, holders = message_of(event.error), event.stack, self.watch.names.holders()
        line, maker, name = source_at(stack.origin), viewed_operation(message), local_name(stack)
        forwards = (frame for frame in self.watch.names.unwound or () if frame.f_code.co_name == "forward")
        layer = next(map(writing_layer, forwards), None)
        if not (name or is_inner_layer(holders, layer)):
            name = next((each.text for each in operands_of(line)), None)
        # The writing function's own variables before those of the same name elsewhere.
        named = sorted(holders.tensors, key=lambda holder: holder.variable.scope is not stack.origin)
        tensor = next((each.thing for each in named if name and name in (each.name, each.expression)), None)
        base = None if tensor is None else base_of(tensor)
        held = holders.where(lambda each: each is tensor)
        base_name, passed = holders.names_by_id([id(base)]).get(id(base)), callers_name(stack, held)
        handed = handed_over(stack, held) if stack.inner else None
        remedies: list[Remedy] = [OutOfPlace(stack.all_spans, name or "x")]
        is_weight = base is None or isinstance(base, nn.Parameter) or id(base) in self.journal.trained_parameters()
        if is_leaf := event.failure is Failure.LEAF_WRITTEN:
            is_weight = is_weight or (base is not None and base.grad is not None)
            # In a module's forward pass, a write is more likely arithmetic than an update.
            in_forward = any(site.code.co_name == "forward" for site in stack.frames)
            if is_weight or not (in_forward or _has_graph(line, holders, base)):
                remedies = [] if is_weight and not in_forward else remedies
                remedies.append(UseNoGrad(stack.all_spans))
        shared = passed or (base_name if base is not tensor and not is_leaf else None)
        target: Target = "inference" if "inference" in message.lower() and not maker else "view"
        if is_leaf:
            target = "leaf view" if "view of a leaf" in message else "leaf"
        is_parameter = isinstance(tensor, nn.Parameter) and "." in (name or "")
        layer_facts = describe_layer(self.watch, holders, layer, stack)
        yield RefusedWrite(
            kind="inplace-write",
            step=self.journal.step,
            names=list(filter(None, [handed, passed, name, base_name])),
            failed=stack,
            remedies=remedies,
            target=target,
            maker=maker,
            base=base_name,
            writer=Writer(stack, name, layer_facts, shared, handed, is_parameter, is_leaf and is_weight),
            is_scratch=is_leaf and not is_weight,
        )

    @on(Failed)
    def _stale_view(self, event: Failed) -> Found:
        if event.failure is not Failure.BASE_WRITTEN:
            return
        journal, piece = self.journal, source_at(event.stack.origin)
        views = self.watch.names.holders().where(_refuses)
        views.sort(key=lambda holder: not (piece and holder.variable.step[1] in piece.variables))
        names, write, update, remedies = [each.name for each in views], None, Spot(), []
        if views:
            memory, left = memory_of(views[0].thing), version(views[0].thing)
            log = reversed(self.watch.get(Writes).log)
            write = next((each for each in log if (each.memory, each.versions[1]) == (memory, left)), None)
            updates = [each for each in journal.updates if memory in map(memory_of, each.optimizer.parameters)]
            if write:
                names[:0] = filter(None, [local_name(write.stack)])
                remedies.append(OutOfPlace(write.stack.all_spans, names[0], write.operation))
            elif updates:
                update = Spot(updates[-1].stack, journal.step_at(updates[-1].update_count))
        yield StaleView(
            kind="inplace-write",
            step=journal.step,
            names=names,
            focus=self.watch.focus_for(journal.step),
            failed=event.stack,
            remedies=remedies,
            view=views[0].name if views else None,
            maker=viewed_operation(message_of(event.error)),
            writer=Writer(write.stack, local_name(write.stack)) if write else Writer(),
            written_in=journal.step_at(write.update_count) if write else None,
            update=update,
        )


def _has_graph(write: SourceNode | None, holders: Holders, target: Tensor | None) -> bool:
    """Whether the statement reads another tensor or a module that requires grad, whose graph `no_grad` would cut."""
    others = holders.where(lambda tensor: tensor.requires_grad and base_of(tensor) is not target)
    return write is not None and any(each.variable.key in write.statement.variables for each in others)


def _refuses(view: Tensor) -> bool:
    """Whether it is a view whose `grad_fn` raises, since its base was written."""
    try:
        return base_of(view) is not view and view.grad_fn is NotImplemented
    except RuntimeError:
        return True
