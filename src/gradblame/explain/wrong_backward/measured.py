"""The words for what finite differences show."""

from __future__ import annotations

from gradblame.causes.checked import Measured, ProvenCut, Purpose, UnexplainedDifference, WrongDerivative
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.explain.cut_gradient.cuts import cutter_and_cure
from gradblame.report.remedies import listed
from gradblame.source.events import event_at
from gradblame.source.syntax import assigned_to, operands_of, source_at, written_name

_PURPOSES: dict[Purpose, str] = {
    "identity": "a change to the gradient alone, since its forward is the identity",
    "flat": "a surrogate gradient, since it differs only where its forward is flat",
    "steps": "a straight-through estimator, since its forward has steps",
    "feedback": "a made-up gradient, since it is given a tensor that only its backward uses",
    "rescaling": "a scaling or reversal of the gradient",
    "straight-through": "a straight-through estimator",
    "constraint": "a constraint on a parameter",
    "library": "a library's own stop-gradient on a surrogate",
}
_FLAWS = {
    "constant": "it returns a gradient even when the incoming one is zero, so the chain rule is missing.",
    "missing": "it returns no gradient for it, though the output depends on it.",
    "nonlinear": "it is not even linear in the incoming gradient, as every derivative is.",
}


@describe.register
def _(cause: WrongDerivative, out: FindingBuilder) -> None:
    site, formula, mismatch = cause.stack.site, cause.formula, cause.mismatch
    applied = "the hook is registered here" if cause.is_hook else "applied here"
    out.add_event("made", site, applied, cause.step, blamed=cause.blamed is site)
    if formula is not None and (cause.blamed is formula or formula.file is not (site and site.file)):
        is_blamed = cause.blamed is formula
        out.events.append(event_at("born", formula, "the gradient comes from here", None, is_blamed, not is_blamed))
    if cause.is_hook:
        _name_operands(cause, out)
        cure = "a hook that only looks must return None and write nothing."
        return _conclude(cause, out, "a hook", "changes the gradient", cure)
    out.name(cause.operation)
    fault = "is not the derivative of its forward" + (f" with respect to `{cause.argument}`" if cause.argument else "")
    if mismatch and not cause.purpose:
        out.notes.append(_FLAWS.get(mismatch.flaw or "", f"it is off by {mismatch.error:.0%} of the measured slope."))
    cure = "correct the formula, then confirm it with `torch.autograd.gradcheck` in float64."
    _conclude(cause, out, f"the backward of `{cause.operation}`", fault, cure)


@describe.register
def _(cause: ProvenCut, out: FindingBuilder) -> None:
    site, piece = cause.stack.site, source_at(cause.stack.site)
    _name_operands(cause, out)
    written = f"`{cause.operation}`", "compute a new tensor instead of writing this one."
    cutter, cure = cutter_and_cure(cause.cut, cause.operation) if cause.cut else written
    subject = f"`{piece.quote}`" if piece and piece.quote else cutter
    cut = "the path is cut here" if cause.cut else "autograd doesn't see this write"
    if cause.blamed is not site:
        subject = "a computation with gradients switched off"
        out.add_event("cut", cause.blamed, "gradients are switched off here", blamed=True)
        out.add_event("made", site, "so this has no graph, though the loss depends on it")
    elif cause.stack.library:
        subject = f"{cutter} inside a library"
        out.add_event("used", site, "calls the library here", blamed=True)
        out.add_library_event("cut", cause.stack, cut)
    else:
        out.add_event("cut", site, cut, blamed=True)
    _conclude(cause, out, subject, "cuts a path that the loss depends on", cure)


@describe.register
def _(cause: UnexplainedDifference, out: FindingBuilder) -> None:
    out.message = (
        f"the gradient of {listed(cause.names)} is wrong, and no cut, custom backward or tensor hook accounts for it"
    )
    out.help.append(
        "look for a write through `.data` or NumPy to a tensor that backward needs, a module's backward hook, "
        "or a recomputation that differs from the forward. `gradblame run --level deep` watches for such writes."
    )


def _conclude(cause: Measured, out: FindingBuilder, subject: str, fault: str, cure: str) -> None:
    gradient = f"the gradient of {listed(cause.affected)}" if cause.affected else None
    if cause.purpose:
        out.message = f"{subject} is taken to be {_PURPOSES[cause.purpose]}"
        out.notes += [f"so {gradient} is not the derivative. With that allowed for, they agree."] if gradient else []
        return
    out.message = f"{subject} {fault}" + (f", so {gradient} is wrong" if gradient else "")
    out.help.append(f"{cure} If this is meant, put `# gradblame: ignore[{cause.kind}]` on the line.")
    if gradient:
        out.notes.append("with this line allowed for, autograd agrees with finite differences; without, it doesn't.")


def _name_operands(cause: Measured, out: FindingBuilder) -> None:
    piece = source_at(cause.stack.site)
    if isinstance(cause, ProvenCut) and not cause.cut:
        out.name(written_name(piece))
    elif piece is not None:
        out.name(*(each.text.removesuffix(".data") for each in (*assigned_to(piece), *operands_of(piece)[:1])))
