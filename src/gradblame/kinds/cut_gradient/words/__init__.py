"""cut-gradient, in words."""

from __future__ import annotations

import re

from gradblame.kinds.cut_gradient.words import refusals  # noqa: F401 (it registers its causes)
from gradblame.kinds.cut_gradient.words.causes import (
    CutCause,
    DroppedResult,
    LostPath,
    NoGraph,
    Replaced,
    Starved,
    UnfinishedReduction,
    UnreachedInput,
    ZeroGradient,
)
from gradblame.kinds.cut_gradient.words.cuts import add_cut
from gradblame.kinds.non_finite.words.reasons import reason_for
from gradblame.report.model import Role
from gradblame.report.remedies import listed
from gradblame.source.flow import user_calls
from gradblame.source.syntax import assigned_to, operand_names, source_at
from gradblame.wording.builder import FindingBuilder, describe

# The headline, and what happens where the value is used.
_SIGNS = {
    "fresh leaf": (
        "{} cuts the path to the weights, and the gradient stops in a new leaf whose `.grad` is never used",
        "it is made a new leaf here",
    ),
    "constant term": (
        "a term of the loss trains nothing, because {} cut it off from the weights",
        "it is added to the loss here, as a constant",
    ),
    "idle term": (
        "a term of the loss trains nothing, because {} cut it off from the weights",
        "it goes into that term here, whose gradient reaches only inputs",
    ),
    "math": (
        "{} turns a weight into a plain number, which passes no gradient back",
        "that number goes into the loss here",
    ),
    "actor": (
        "{} passes no gradient back, so a term of the loss does not train the weights that the sample came from",
        "that term takes the sample here",
    ),
    "gather": ("{} passes no gradient back, and the loss is computed from what it gathered", "its result is used here"),
    "reduce": (
        "{} has no backward, so this rank's values get no gradient from the other ranks' losses",
        "the sum is used here",
    ),
    "sum": (
        "{} has no backward, so DDP averages the ranks' gradients where this loss needs their sum",
        "the sum over the ranks is used here",
    ),
    "overwritten": (
        "{} writes other ranks' values into a tensor of the graph, and sends no gradient back to those ranks",
        "its result is used here",
    ),
    "sample": (
        "{} passes no gradient back, and the sample's probability is not in the loss either",
        "the sample is used here",
    ),
}
_FREEZE = "if they should stay as they are, freeze them with `requires_grad_(False)`."
_UNUSED = "the gradient of {} is asked for, but the output's graph does not lead to it"
_ASKED = "its gradient is asked for here"
# The headline, the blamed event, and the advice.
_UNREACHED: dict[str, tuple[str, Role, str, str]] = {
    "no grad": (
        "{} does not require grad, so the forward pass recorded nothing about it",
        *("used", _ASKED, "call `requires_grad_()` on {} before the forward pass."),
    ),
    "beside": (
        "the output was not computed from {}, which is a separate result",
        *("made", "made here, and not used for the output"),
        "differentiate with respect to the tensor that the forward pass used, then slice or reshape that gradient.",
    ),
    "too late": (
        _UNUSED,
        *("cut", "it starts to require grad only here, after the forward pass", "move this before the forward pass."),
    ),
    "new leaf": (_UNUSED, "cut", "it is made a new leaf here", "compute the output from {} itself."),
    "unused": (_UNUSED, "used", _ASKED, "if {} is unused on purpose, leave it out of the inputs."),
}


def _cutter(cause: CutCause, out: FindingBuilder) -> str | None:
    return add_cut(out, cause, cause.cut) if cause.cut else None


def _subject(cause: CutCause, argument: int, otherwise: str) -> str:
    """The tensor's name, or else the failing call's own text for it."""
    site = cause.at.site if cause.at and cause.at.library is None else None
    names = cause.names or operand_names(site)[argument:]
    return f"`{names[0]}`" if names else otherwise


@describe.register
def _(cause: NoGraph, out: FindingBuilder) -> None:
    loss, weights = _subject(cause, 0, "the loss"), listed(cause.weights)
    if cutter := _cutter(cause, out):
        out.message = f"{loss} has no graph, because {cutter} cut it off from the weights"
        out.name(*cause.names)
        if weights:
            out.notes.append(f"no gradient can reach {weights}.")
    elif cause.birth:
        what, cure = reason_for(cause.birth)
        if cause.birth.stack and cause.birth.stack.inner:
            cure = "scale this step's inputs, or clamp what you hand this call."
        value = "a NaN" if cause.birth.is_nan else "an Inf"
        out.message = f"{loss} is a constant in this step, after {value} from {what}"
        out.name(*cause.names)
        out.add_event("born", cause.birth.stack, f"{value} is born here", cause.step, blamed=True)
        out.help += [
            f"code that puts a constant in place of a loss that is not finite drops its graph. Avoid the {value[-3:]}: "
            + cure,
            "or skip the backward pass and the update when the loss doesn't require grad.",
        ]
    elif cause.is_unseen:
        out.message = f"{loss} has no graph, and no cut was seen"
        out.name(*cause.names)
        out.add_event("made", cause.constant, "the values have no graph by here", cause.step, blamed=True)
        out.help.append(
            "calls on tensor subclasses, in compiled code or under `torch.func` are not watched, and this step has "
            "some. Print `.requires_grad` of each value from the model's output on: the first False follows the cut."
        )
    elif cause.constant:
        out.message = f"{loss} is a constant in this step: no weight was seen to go into it"
        out.name(*cause.names)
        out.add_event("made", cause.constant, "made here, with no graph", cause.step, blamed=True)
        out.help.append(
            "compute the loss from the model's output. For a batch with nothing to learn from, skip the backward pass "
            "and the update, or take that output's `.sum() * 0`, which also keeps DDP's ranks in step."
        )
    else:
        out.message = f"{loss} has no graph: nothing that it was computed from requires grad"
        if weights:
            out.help.append(f"none of the optimizer's tensors ({weights}) has `requires_grad=True`.")
    out.name(*cause.weights[:3])
    out.notes.append(
        "retain_graph=True won't help, and nor will `requires_grad=True` on the result: "
        "it hides the error and trains nothing."
    )
    out.add_event("failed", cause.at, "fails here", cause.step)


@describe.register
def _(cause: UnreachedInput, out: FindingBuilder) -> None:
    subject = _subject(cause, 1, "an input")
    out.name(*cause.names)
    if cause.why == "frozen" and cause.cut and cause.at:
        out.message = f"the gradient of {subject} is asked for, but it is frozen"
        out.add_event("cut", cause.cut.site.stack, "it is frozen here", cause.cut_step, blamed=True)
        if cause.at.inner:
            out.help.append("if it should stay frozen, give the library only the layers that are not.")
        keep = "differentiate only by the weights that require grad: `[p for p in ... if p.requires_grad]`."
        out.advise(cause.at if cause.at.inner else None, keep)
        out.help.append("if it should learn, don't freeze it.")
    elif cutter := _cutter(cause, out):
        out.message = f"{cutter} cut the path between {subject} and the output"
    else:
        headline, role, event, cure = _UNREACHED[cause.why]
        out.message = headline.format(subject)
        out.add_event(role, cause.line, event, cause.cut_step, blamed=True)
        out.help.append(cure.format(subject))
    hides = "`allow_unused=True` only turns the missing gradient into None"
    allowing = hides if cause.input_requires_grad else "nor will `allow_unused=True`"
    out.notes.append(f"retain_graph=True won't help, and {allowing}.")
    out.add_event("failed", cause.at, "fails here", cause.step)


@describe.register
def _(cause: UnfinishedReduction, out: FindingBuilder) -> None:
    weights = listed(cause.weights) or "some parameters"
    out.name(*cause.weights)
    if cutter := _cutter(cause, out):
        out.message = f"{weights} got no gradient, because {cutter} cuts the path to the loss"
        out.notes.append("`find_unused_parameters=True` would stop the error, and leave them untrained.")
    else:
        why = "the loss did not use them" if cause.made else "no cut was seen"
        out.message = f"{weights} got no gradient in the last pass, and DDP is still waiting for them; {why}"
        out.add_event("made", cause.made, "made here, and left out of the loss", blamed=True)
        out.help.append(
            "use them in the loss, freeze them before wrapping the model, or pass `find_unused_parameters=True`."
        )
    out.add_event("passed", cause.last_pass, "this pass gives them no gradient", cause.cut_step)
    out.add_event("failed", cause.at, "DDP notices at the next forward", cause.step)


@describe.register
def _(cause: LostPath, out: FindingBuilder) -> None:
    headline, use = _SIGNS[cause.sign]
    out.message = headline.format(_cutter(cause, out))
    if cause.cut and cause.joined and cause.joined.origin is not cause.cut.site.stack.origin:
        out.add_event("used", cause.joined, use, cause.step)
        out.name(*(target.text for call in user_calls(cause.joined)[-1:] for target in assigned_to(call)))
    lacks = (
        "gets no gradient from the other ranks"
        if cause.sign in ("reduce", "sum", "overwritten")
        else "stops at the cut"
    )
    out.add_event("passed", cause.at, f"this pass {lacks}", cause.step)
    out.name(*cause.weights[:3], *cause.partly[:3])
    if cause.sign == "sum" and cause.cut:
        out.notes.append(f"the gradient through this sum is {len(cause.cut.site.ranks)} times too small.")
        return
    if cause.weights:
        out.notes.append(f"no gradient at all reaches {listed(cause.weights)}.")
    if cause.partly:
        out.notes.append(f"the gradient of {listed(cause.partly)} lacks the part from that path.")


@describe.register
def _(cause: DroppedResult, out: FindingBuilder) -> None:
    out.message = f"the result of `{cause.function}.apply` does not reach the loss, so its backward never runs"
    out.name(cause.function, *operand_names(cause.applied.site))
    out.add_event("cut", cause.applied, "this result is dropped", cause.step, blamed=True)
    out.add_event("updated", cause.at, "so this update lacks what that backward computes", cause.step)
    cure = "keep the result, and use it in place of the input. A Function does not change the tensor that it is given."
    if cause.applied.inner:
        out.blame_library(cause.applied.origin, cure)
    else:
        out.help.append(cure)


@describe.register
def _(cause: Starved, out: FindingBuilder) -> None:
    weights = listed(cause.weights) or "some of the optimizer's tensors"
    if cutter := _cutter(cause, out):
        out.message = f"{weights} never got a gradient, because {cutter} cuts the path to the loss"
        out.add_event("used", cause.joined, "its result goes into the loss here", cause.step)
        if not cause.refused:
            out.help.append(_FREEZE)
    elif cause.refused and cause.focus:
        out.message = f"GradScaler finds no gradient for {weights}: they got none, or it was cleared"
    elif cause.refused:
        out.message = f"{weights} got no gradient: the loss was not computed from this optimizer's weights"
        out.add_event("made", cause.optimizer, "the optimizer is given them here", blamed=True)
        out.help.append("give the optimizer the weights that the loss uses, or skip its step when they are not used.")
    elif cause.used:
        name = f"`{cause.used_name}`" if cause.used_name else "one of them"
        out.message = f"{weights} never got a gradient: no backward pass reaches what is computed from {name}"
        out.add_event("made", cause.used, f"{name} is used here", blamed=True)
        out.help += ["if they should learn, use this result: the code may go on with its input by mistake.", _FREEZE]
    else:
        out.message = f"{weights} never got a gradient; no cut was seen, so the loss may not use them"
    role: Role = "failed" if cause.refused else "updated"
    out.add_event(role, cause.at, "this update finds no gradient for them", cause.step)
    if not cause.run_finished:
        out.notes.append("the run did not finish, so they might have got a gradient later.")
    out.name(*cause.weights)


@describe.register
def _(cause: Replaced, out: FindingBuilder) -> None:
    if line := source_at(cause.replaced):
        out.name(*(target.text for target in assigned_to(line)))
    out.name(*cause.weights)
    out.add_event("made", cause.optimizer, "the optimizer is given the old parameters here", blamed=not cause.replaced)
    out.add_event("cut", cause.replaced, "replaced here", cause.cut_step, blamed=True)
    role: Role = "failed" if cause.severity == "error" else "updated"
    out.add_event(role, cause.at, "this still updates the old ones, which get no gradient", cause.step)
    if cause.replaced:
        out.message = f"{out.subject} was replaced after the optimizer was built, so it is never updated"
        out.help.append(
            "build the optimizer after this line, or copy the new values into the old parameter under `no_grad`."
        )
    else:
        out.message = f"the optimizer holds tensors that the model does not use, so {out.subject} is never updated"
        out.help.append("build the optimizer from the model that runs, after the last line that makes or replaces it.")
    if cause.weights:
        out.notes.append(f"no optimizer holds {listed(cause.weights)}.")


# The end of the headline, and the advice.
_ZEROS = {
    "cancelled": (
        "the gradients that `{}` and the other paths pass back cancel",
        "the result doesn't depend on this value, as in `x - x`. Look for a sum or a comparison over a single element, "
        "such as a batch of one.",
    ),
    "deadlock": ("both factors of a product are zero", "start one of the two from random values."),
    "one element": ("`{}` over a single element is constant", "normalise over another dimension, or not at all."),
    "saturated": (
        "`{}` is flat for every value that it gets",
        "start the values inside the range where it has a slope, or use a function that has one everywhere.",
    ),
    "other": ("`{}` passes back only zeros", "look there for a mask, a factor or an input that is all zeros."),
}


@describe.register
def _(cause: ZeroGradient, out: FindingBuilder) -> None:
    reason, cure = _ZEROS[cause.why]
    weights = listed(cause.weights) or "some of the optimizer's tensors"
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", cause.operation).lower().removeprefix("native_")
    when = "in the first updates" if cause.so_far else "at every update"
    out.message = f"the gradient of {weights} was all zeros {when}, because {reason.format(name)}"
    out.add_event("cut", cause.line, "a gradient arrives here, and only zeros go on", cause.step, blamed=True)
    out.add_event("updated", cause.at, "so this update gets only zeros", cause.step)
    out.help += [cure, _FREEZE]
    out.name(*cause.weights)
