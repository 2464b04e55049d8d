"""inplace-write, where PyTorch refuses at once: a write to a leaf, or to a view that it cannot track."""

from __future__ import annotations

from torch import Tensor, nn

from gradblame.causes.crashes import RefusedWrite, Spot, StaleView
from gradblame.compat.errors import Failure, message_of, viewed_operation
from gradblame.compat.tensors import base_of, memory_of, version
from gradblame.record.events import Failed
from gradblame.report.remedies import OutOfPlace, Remedy, UseNoGrad
from gradblame.rules.base import Found, Rule, on
from gradblame.source.syntax import operands_of, source_at, written_name


class RefusedWrites(Rule):
    @on(Failed)
    def _refused(self, event: Failed) -> Found:
        if event.failure not in (Failure.LEAF_WRITTEN, Failure.VIEW_WRITTEN):
            return
        message, stack, holders = message_of(event.error), event.stack, self.evidence.holders()
        piece, maker = source_at(stack.site), viewed_operation(message)
        name = written_name(piece) or next((each.text for each in (operands_of(piece) if piece else ())), None)
        base = next((base_of(each.thing) for each in holders.tensors if name in (each.name, each.expression)), None)
        remedies: list[Remedy] = [OutOfPlace(stack.spans, name or "the tensor")]
        if is_leaf := event.failure is Failure.LEAF_WRITTEN:
            is_weight = base is None or isinstance(base, nn.Parameter) or base.grad is not None
            # In a module's forward pass, a write to a weight is more likely arithmetic than an update.
            in_forward = any(site.code.co_name == "forward" for site in stack.calls)
            is_update = (is_weight or id(base) in self.journal.trained_parameters()) and not in_forward
            remedies = [*([] if is_update else remedies), UseNoGrad(stack.spans)]
        is_inference = "inference" in message.lower() and not maker
        yield RefusedWrite(
            kind="inplace-write",
            step=self.journal.step,
            names=[*filter(None, [name]), *holders.names_by_id([id(base)]).values()],
            failed=stack,
            remedies=remedies,
            target=("leaf view" if "view of a leaf" in message else "leaf")
            if is_leaf
            else "inference"
            if is_inference
            else "view",
            maker=maker,
        )

    @on(Failed)
    def _stale_view(self, event: Failed) -> Found:
        if event.failure is not Failure.BASE_WRITTEN:
            return
        journal, piece = self.journal, source_at(event.stack.site)
        views = self.evidence.holders().where(_refuses)
        views.sort(key=lambda holder: not (piece and holder.variable.step[1] in piece.variables))
        names, write, update, remedies = [each.name for each in views], Spot(), Spot(), []
        for view in (each.thing for each in views[:1]):
            state = memory_of(view), version(view)
            if last := next(
                (w for w in reversed(self.evidence.writes.log) if (w.memory, w.versions[1]) == state), None
            ):
                names[:0] = filter(None, [written_name(source_at(last.stack.site))])
                write = Spot(last.stack, journal.step_at(last.update_count))
                remedies.append(OutOfPlace(last.stack.spans, names[0], last.operation))
            elif step := next(
                (u for u in reversed(journal.updates) if state[0] in map(memory_of, u.optimizer.parameters)), None
            ):
                update = Spot(step.stack, journal.step_at(step.update_count))
        yield StaleView(
            kind="inplace-write",
            step=journal.step,
            names=names,
            focus=self.evidence.focus_for(journal.step),
            failed=event.stack,
            remedies=remedies,
            view=views[0].name if views else None,
            maker=viewed_operation(message_of(event.error)),
            write=write,
            update=update,
        )


def _refuses(view: Tensor) -> bool:
    try:
        return base_of(view) is not view and view.grad_fn is NotImplemented
    except RuntimeError:
        return True
