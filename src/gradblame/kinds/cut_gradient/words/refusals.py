"""Calls that PyTorch refuses because of a tensor's place in the graph, in words."""

from __future__ import annotations

from pathlib import PurePath

from gradblame.compat.operations import CONVERSIONS
from gradblame.kinds.cut_gradient.words.causes import NothingToScale, Refused
from gradblame.kinds.cut_gradient.words.cuts import add_cut
from gradblame.kinds.graph_leak.words.keeping import stores_in
from gradblame.report.remedies import LogDetached
from gradblame.source.flow import all_calls, assigned_names
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, callee_name, last_name, operand_names, operands_of
from gradblame.wording.builder import FindingBuilder, describe

_DETACH_IT = "keep only its values: `.detach()` it where it is stored, or delete it after its backward pass."
# The headline and the advice.
_NEEDS = {
    "optimizer": (
        "{} is computed from another tensor, so it is not a leaf, and an optimizer can't train it",
        "compute the starting values first, and make them require grad last: `(...).detach().requires_grad_()`, "
        "or `nn.Parameter(...)`.",
    ),
    "copy": ("{} still has its graph, so it can't be deep-copied", _DETACH_IT),
    "pickle": ("{} still has its graph, so it can't be sent to another process", _DETACH_IT),
    "flag": (
        "{} is computed from weights, so it is not a leaf, and its `requires_grad` can't be set",
        "to stop its gradient, use `.detach()`. To keep it, leave the flag alone: it is on already.",
    ),
    "parameter": (
        "{} is a plain tensor, and the module's attribute is a parameter",
        "to set the values, `copy_` them into the parameter under `no_grad`. To train through them, use "
        "`torch.func.functional_call` or `torch.nn.utils.parametrize`.",
    ),
    "float": (
        "{} holds integers or booleans, which can have no gradient",
        "to train it, convert it with `.float()` first. Indices and labels need no `requires_grad`.",
    ),
    "numpy": (
        "{} has a graph, which a NumPy array can't keep",
        "to log or plot it, call `.detach()` first. If the result goes into the loss, keep the computation in torch: "
        "detaching it would stop the training.",
    ),
    "derivative": (
        "an operation on the way to the loss has no derivative",
        "use a differentiable form of it, or `.detach()` its operand if no gradient should pass.",
    ),
}
_BLAME_THE_MAKER = ("optimizer", "copy", "pickle", "derivative")


@describe.register
def _(cause: Refused, out: FindingBuilder) -> None:
    headline, cure = _NEEDS[cause.need]
    out.name(*cause.names, *assigned_names(cause.made)[:1])
    if cause.need not in _BLAME_THE_MAKER and cause.at:
        out.name(*operand_names(cause.at.site)[:1])
    out.message = headline.format(out.subject)
    if cause.need == "numpy" and cause.had_pass and (logged := _logged(cause.at)):
        return _after_its_pass(cause, out, *logged)
    if cause.cut is not None:
        out.message += f": {add_cut(out, cause, cause.cut)} cut it off from the weights"
    elif cause.need == "optimizer" and cause.operation in CONVERSIONS:
        out.help.append("the conversion makes a copy. Pass `device=` and `dtype=` where the tensor is made instead.")
    elif cause.need == "copy" and (cause.operation or "").startswith("WeightNorm"):
        out.help.append("use `torch.nn.utils.parametrizations.weight_norm`, which stores no computed weight.")
    else:
        out.help.append(cure)
    at_maker = cause.need in _BLAME_THE_MAKER and cause.made is not None
    text = "no derivative is defined for this" if cause.need == "derivative" else "it is computed here"
    out.add_event("made", cause.made, text, blamed=at_maker)
    at_call = not at_maker and cause.cut is None and cause.need != "derivative"
    out.add_event("failed", cause.at, "PyTorch refuses it", cause.step, blamed=at_call)


def _logged(at: CallStack | None) -> tuple[SourceNode, SourceNode | None] | None:
    """The value to detach, and the call that put it in a list if NumPy got the list: `losses.append(loss)`."""
    calls = [call for call in all_calls(at) if "numpy" not in PurePath(call.file.filename).parts]
    operands = operands_of(calls[-1]) if calls else []
    if len(operands) != 1:
        return None
    stores = stores_in([calls[-1].file], frozenset({last_name(operands[0].node) or ""}))
    lists = [(value, store) for store, value in stores if callee_name(store.node) == "append"]
    lists = [pair for pair in lists if "." in operands[0].text or pair[1].scope is calls[-1].scope]
    return (operands[0], None) if not lists else lists[0] if len(lists) == 1 else None


def _after_its_pass(cause: Refused, out: FindingBuilder, value: SourceNode, store: SourceNode | None) -> None:
    """Its gradient has been computed, so a detach loses nothing."""
    out.add_event("made", cause.made, "it is computed here")
    out.add_event("kept", store, "kept here, with its graph", blamed=True, via=cause.at)
    out.add_event("failed", cause.at, "PyTorch refuses it", cause.step, blamed=store is None)
    remedy = LogDetached(value.span, value.text)
    if value.file.in_library:
        out.blame_library(value, remedy)
    else:
        out.offer(remedy, f"use `{value.text}.detach()` on {out.terms.lines([value.span])}.")


# The reason, the blamed event, and the advice.
_NOTHING = {
    "cleared": ("they were cleared first", "they are cleared here", "clear them after the update, not before it."),
    "no pass": ("no backward pass came first", "", "call `scaler.scale(loss).backward()` before this."),
    "frozen": (
        "none of its weights requires grad",
        "the optimizer is given them here",
        "set `requires_grad` back to True on the weights that should learn, or skip this optimizer's step.",
    ),
}


@describe.register
def _(cause: NothingToScale, out: FindingBuilder) -> None:
    reason, event, cure = _NOTHING[cause.why]
    out.message = f"GradScaler finds no gradients in this optimizer, because {reason}"
    if event:
        out.add_event("cleared" if cause.why == "cleared" else "made", cause.line, event, blamed=True)
    out.add_event("failed", cause.at, "this has nothing to unscale", cause.step, blamed=not event)
    out.help.append(cure)
