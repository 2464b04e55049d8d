"""The words for stale-grad."""

from __future__ import annotations

from gradblame.causes.stale_grad import AppliedTwice, ClearedUnused, Mixed, StaleGrad
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.render.text import counted
from gradblame.report.remedies import ClearGradients, listed
from gradblame.source.sites import CallStack


@describe.register
def _applied_twice(cause: AppliedTwice, out: FindingBuilder) -> None:
    out.message = "an update applies gradients that an earlier update has already applied"
    loop = out.terms.loop_at(cause.update)
    override = out.terms.override("optimizer_zero_grad") if loop else None
    # A framework also clears gradients for its own ends, as before validation. That is no misplaced call.
    clear = None if out.terms.loop_at(cause.clear) else cause.clear
    out.add_event("cleared", clear, "cleared here, but not after each update", blamed=not override)
    out.add_event("updated", cause.first_update, "applied here, and left in `.grad`", cause.earlier_step)
    out.add_event("cleared", override, "this override does not clear them", blamed=True)
    out.add_event("passed", cause.backward, "this pass adds to them", cause.step, blamed=not (clear or override))
    out.add_event("updated", cause.update, "applied again here", cause.step)
    if override:
        out.help.append("call `optimizer.zero_grad()` in `optimizer_zero_grad`, or take the override out.")
    elif loop:
        out.help.append(f"{loop.name}'s call of `zero_grad` leaves these gradients: look for an override of it.")
    _advise(cause, out, clear)


@describe.register
def _cleared_unused(cause: ClearedUnused, out: FindingBuilder) -> None:
    when = "between the backward pass and the update" if cause.emptied else "before any update has used them"
    out.message = f"gradients are cleared {when}"
    out.add_event("passed", cause.backward, "computed here", cause.earlier_step)
    out.add_event("cleared", cause.clear, "cleared here, unused", cause.step, blamed=True)
    effect = "has nothing to apply" if cause.emptied else "never sees them"
    out.add_event("updated", cause.update, f"so this update {effect}", cause.step)
    if not cause.emptied:
        passes, updates = counted(cause.passes, "pass", "passes"), counted(cause.updates, "update")
        out.notes.append(f"so far that happened to {passes} of that line, over {updates}.")
    if (loop := out.terms.loop_at(cause.update)) and cause.clear.site:
        out.help.append(
            f"{loop.name} clears the gradients itself, so take out the call on line {cause.clear.site.line}."
        )
    if out.terms.in_accumulate(cause.clear):
        out.help.append(
            "under `accelerator.accumulate`, `zero_grad` acts only in the batch that updates. Anywhere before "
            "that update, it wipes out what the earlier batches added."
        )
    _advise(cause, out, cause.clear)


@describe.register
def _mixed(cause: Mixed, out: FindingBuilder) -> None:
    out.message = "an update also applies the gradients of a pass that was made for something else"
    then = cause.earlier_step
    out.add_event("passed", cause.other_backward, "this pass leaves gradients on those weights too", then, blamed=True)
    for update in cause.other_updates:
        out.add_event("updated", update, "this is the update that it was for", then)
    out.add_event("passed", cause.backward, "their own loss adds to those", cause.step)
    out.add_event("updated", cause.update, "the sum is applied here", cause.step)
    _advise(cause, out, None, before_backward=True)


def _advise(cause: StaleGrad, out: FindingBuilder, misplaced: CallStack | None, before_backward: bool = False) -> None:
    if cause.optimizer is None:
        out.help.append("set `.grad = None`, or call `.grad.zero_()`, after each update.")
    elif not out.terms.loop_at(cause.update):
        spans = misplaced.spans if misplaced else []
        out.remedies.append(
            ClearGradients(cause.optimizer, cause.backward.spans, cause.update.spans, before_backward, spans)
        )
    if cause.names:
        out.notes.append(f"this concerns {listed(cause.names)}.")
