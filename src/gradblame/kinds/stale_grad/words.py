"""The words for stale-grad."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from gradblame.render.text import counted
from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.report.remedies import ClearGradients, Delay, Span, listed
from gradblame.source.flow import nodes_in, parameters_of
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, callee_name, callee_of, is_reference, source_at
from gradblame.wording.builder import FindingBuilder, describe

_CONTROL_FLOW = ast.For | ast.If


@dataclass(frozen=True, kw_only=True)
class StaleGrad(Cause):
    kind: Kind = "stale-grad"
    severity: Severity = "warning"
    # What the program calls the optimizer; None for an update by hand.
    optimizer: str | None
    update: CallStack
    backward: CallStack
    # The step in which the extra or the missing gradients were computed.
    earlier_step: int | None


@dataclass(frozen=True, kw_only=True)
class AppliedTwice(StaleGrad):
    first_update: CallStack
    clear: CallStack | None
    # Whether no update so far has had more than one new pass.
    one_pass_each: bool


@dataclass(frozen=True, kw_only=True)
class ClearedUnused(StaleGrad):
    clear: CallStack
    # How many of that line's passes were lost, and how many updates lost them.
    passes: int
    updates: int
    # Whether the update was left with no gradient at all.
    emptied: bool = False
    # Whether that pass was the only one made for the update.
    one_pass_each: bool = False
    update_is_early: bool = False


@dataclass(frozen=True, kw_only=True)
class Mixed(StaleGrad):
    other_backward: CallStack
    other_updates: list[CallStack]


class SummedInClosure(StaleGrad):
    """The optimizer calls its closure several times, and nothing clears the gradients in between."""


@describe.register
def _summed_in_closure(cause: SummedInClosure, out: FindingBuilder) -> None:
    out.message = "each call of the optimizer's closure adds its gradient to that of the call before"
    out.add_event("updated", cause.update, "this moves the weights, and calls the closure again", cause.step)
    out.add_event("passed", cause.backward, "this adds to the gradient of the old weights", cause.step, blamed=True)
    if cause.backward.inner and not cause.update.inner:
        # The optimizer runs the pass itself, but the closure is the user's.
        out.help.append(f"call `{cause.optimizer}.zero_grad()` at the start of the closure.")
    elif cause.backward.inner or out.terms.loop_at(cause.backward):
        out.help.append("from outside, override the method that computes the loss, and call `zero_grad()` first in it.")
        out.blame_library(cause.backward.origin, "call `zero_grad()` inside the closure, before its backward pass.")
    else:
        remedy = ClearGradients(cause.optimizer or "optimizer", cause.backward.spans, cause.update.spans, True)
        out.offer(remedy, f"call `{remedy.optimizer}.zero_grad()` at the start of the closure.")
    out.notes.append(f"this concerns {listed(cause.names) or 'the weights of that pass'}.")


@describe.register
def _applied_twice(cause: AppliedTwice, out: FindingBuilder) -> None:
    out.message = "an update applies gradients that an earlier update has already applied"
    loop = out.terms.loop_at(cause.update)
    override = out.terms.override("optimizer_zero_grad") if loop else None
    # A framework also clears gradients before validation. That call is not misplaced.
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
    is_guarded = cause.one_pass_each and _is_conditional(cause.update, cause.backward)
    if is_guarded and cause.optimizer and not (loop or cause.update.inner):
        out.help.append("where several passes are to make one update, clear only before the first of them.")
    _advise(cause, out, clear, before_backward=is_guarded)


@describe.register
def _cleared_unused(cause: ClearedUnused, out: FindingBuilder) -> None:
    if cause.update_is_early:
        return _early_update(cause, out)
    when = "between the backward pass and the update" if cause.emptied else "before any update has used them"
    out.message = f"gradients are cleared {when}"
    out.add_event("passed", cause.backward, "computed here", cause.earlier_step)
    helper = _call_of_helper(cause)
    out.add_event("cleared", helper or cause.clear, "cleared here, unused", cause.step, blamed=True)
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
    if helper is None:
        return _advise(cause, out, cause.clear)
    # A helper may clear other optimizers too. Just after this update, it could wipe out what the next one needs.
    before = cause.one_pass_each and _in_one_function(helper.site, cause.backward.site)
    _advise(cause, out, helper, before, helper=call.text if (call := source_at(helper.site)) else "")


def _call_of_helper(cause: ClearedUnused) -> CallStack | None:
    """The call of a function that only clears gradients, such as `self.reset_grad()`, next to the update.

    That call is what is misplaced. The function itself is right, and its other callers need it as it is.
    """
    clear = cause.clear
    for depth in reversed(range(1, len(clear.frames))):
        inside = source_at(clear.frames[depth])
        if clear.inner or inside is None or not _only_clears(inside):
            return None
        caller = clear.frames[depth - 1]
        if caller in (cause.update.site, cause.backward.site) or _may_be_hook(inside.scope, caller):
            return None
        if _in_one_function(caller, cause.update.site):
            return CallStack(clear.frames[:depth], None, clear.whole)
    return None


def _may_be_hook(function: ast.AST, caller: Site) -> bool:
    """A hook gets its arguments from PyTorch, inside a call with another name, such as `model(x)`."""
    name = callee_name(call.node) if (call := source_at(caller)) else None
    return name not in (None, getattr(function, "name", None)) and bool(set(parameters_of(function)) - {"self"})


def _only_clears(clear: SourceNode) -> bool:
    """Whether the function around this statement does nothing else but call `zero_grad`."""
    statements = (node for node in nodes_in(clear.scope) if isinstance(node, ast.stmt))
    others = (node for node in statements if node is not clear.statement.node and not isinstance(node, _CONTROL_FLOW))
    values = (getattr(node, "value", None) or node for node in others)
    # A constant is the docstring.
    return all(
        isinstance(each, ast.Constant) or is_reference(each) or callee_name(each) == "zero_grad" for each in values
    )


def _in_one_function(one: Site | None, other: Site | None) -> bool:
    return one is not None and other is not None and one.code is other.code


def _early_update(cause: ClearedUnused, out: FindingBuilder) -> None:
    out.message = "the update comes before the backward pass, so it has no gradients to apply"
    out.add_event("updated", cause.update, "this update comes too early", cause.earlier_step, blamed=True)
    out.add_event("passed", cause.backward, "the gradients are computed here", cause.earlier_step)
    out.add_event("cleared", cause.clear, "and cleared here, unused", cause.step)
    words = f"move the update to just after the backward pass on {out.terms.lines(cause.backward.all_spans[-1:])}."
    if cause.update.inner:
        out.blame_library(cause.update.origin, words)
    else:
        out.offer(Delay(cause.update.spans, cause.backward.spans, "the update"), words)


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


def _advise(
    cause: StaleGrad, out: FindingBuilder, misplaced: CallStack | None, before_backward: bool = False, helper: str = ""
) -> None:
    by_hand = "set `.grad = None`, or call `.grad.zero_()`, after each update."
    if not out.terms.loop_at(cause.update):
        anchor = cause.backward if before_backward else cause.update
        is_library = bool(anchor.inner or (misplaced and misplaced.inner))
        backward, update, wrong = (_spans(stack, is_library) for stack in (cause.backward, cause.update, misplaced))
        name = _receiver(cause.update) if is_library else cause.optimizer
        remedy = ClearGradients(name or "optimizer", backward, update, before_backward, wrong, helper)
        if is_library:
            _advise_from_outside(cause, out, misplaced)
            place = misplaced if misplaced and misplaced.inner else anchor
            out.blame_library(place.origin, remedy if cause.optimizer else by_hand)
        elif cause.optimizer:
            out.remedies.append(remedy)
        else:
            out.help.append(by_hand)
    if cause.names:
        out.notes.append(f"this concerns {listed(cause.names)}.")


def _spans(stack: CallStack | None, with_libraries: bool) -> list[Span]:
    if stack is None:
        return []
    return stack.all_spans if with_libraries else stack.spans


def _advise_from_outside(cause: StaleGrad, out: FindingBuilder, misplaced: CallStack | None) -> None:
    if isinstance(cause, AppliedTwice) and cause.optimizer:
        hook = f"{cause.optimizer}.register_step_post_hook(lambda optimizer, *_: optimizer.zero_grad())"
        out.help.append(f"from outside, have the optimizer clear them itself: `{hook}`.")
    elif misplaced is not None and not misplaced.inner:
        out.help.append(f"take out your own call on {out.terms.lines(misplaced.spans[-1:])}.")
    else:
        out.help.append("from outside, write this loop yourself, or override the method that holds it.")


def _receiver(update: CallStack) -> str | None:
    """What the library calls the optimizer: `opt`, in `opt.step()` and `scaler.step(opt)`."""
    call = source_at(update.origin)
    callee = callee_of(call)
    if call is None or callee is None or not isinstance(callee.node, ast.Attribute):
        return None
    return call.at(next(iter(getattr(call.node, "args", ())), callee.node.value)).text


def _is_conditional(update: CallStack, backward: CallStack) -> bool:
    """Whether the update is under an `if` that the pass is not under. A `zero_grad` after it would be skipped too."""
    step, call = source_at(update.origin), source_at(backward.origin)
    tests = [
        {node for node in piece.around() if isinstance(node, ast.If)} if piece else set() for piece in (step, call)
    ]
    # `if step % every == 0` is for accumulation, even if `every` is 1 in this run.
    return any(not any(isinstance(part, ast.Mod) for part in ast.walk(node.test)) for node in tests[0] - tests[1])
