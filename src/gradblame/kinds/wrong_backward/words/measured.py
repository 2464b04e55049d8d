"""The words for what finite differences show."""

from __future__ import annotations

from gradblame.kinds.cut_gradient.words.cuts import cutter_and_cure
from gradblame.report.remedies import listed
from gradblame.source.syntax import assigned_to, operands_of, source_at, written_name
from gradblame.verify.causes import Measured, ProvenCut, Purpose, UnexplainedDifference, WrongDerivative
from gradblame.wording.builder import FindingBuilder, describe

PURPOSES: dict[Purpose, str] = {
    "identity": "a change to the gradient alone, since its forward returns an input unchanged here",
    "flat": "a surrogate or ready-made gradient, since it differs only where its forward is flat",
    "steps": "a straight-through estimator, since its forward has steps",
    "feedback": "a made-up gradient, since it is given a tensor that only its backward uses",
    "filter": "a clipping or masking of the incoming gradient, since it is right for a small positive one",
    "rescaling": "a scaling or reversal of the gradient",
    "straight-through": "a straight-through estimator",
    "constraint": "a constraint on a parameter",
    "library": "a library's own stop-gradient on a surrogate",
}
_FLAWS = {
    "constant": "it returns a gradient even when the incoming one is zero, so the chain rule is missing.",
    "missing": "it returns no gradient for it, though the output depends on it.",
    "nested": "that argument holds a tensor which the output depends on, and which gets no gradient.",
    "nonlinear": "it is not even linear in the incoming gradient, as every derivative is.",
}


@describe.register
def _(cause: WrongDerivative, out: FindingBuilder) -> None:
    formula, mismatch = cause.formula, cause.mismatch
    is_users = formula is not None and cause.blamed is formula
    library = formula if formula is not None and formula.file.in_library else None
    is_nested = mismatch is not None and mismatch.flaw == "nested"
    applied = "the hook is registered here" if cause.is_hook else "applied here"
    out.add_event("made", cause.stack, applied, cause.step, blamed=is_nested or not is_users)
    if (is_users or library) and not is_nested:
        out.add_event("born", formula, "the gradient comes from here", blamed=is_users)
    if cause.is_hook:
        _name_operands(cause, out)
        cure = "a hook that only looks must return None and write nothing."
        return _conclude(cause, out, "a hook", "changes the gradient", cure)
    out.name(cause.operation)
    fault = "is not the derivative of its forward" + (f" with respect to `{cause.argument}`" if cause.argument else "")
    if mismatch and not cause.purpose:
        out.notes.append(_FLAWS.get(mismatch.flaw or "", f"it is off by {mismatch.error:.0%} of the measured slope."))
    cure = "correct the formula, then confirm it with `torch.autograd.gradcheck` in float64."
    if cause.is_latent and not cause.purpose:
        is_constant = mismatch is not None and mismatch.flaw == "constant"
        out.notes.append(
            f"no harm so far: {'it has only been given ones' if is_constant else 'no loss used that output'}."
        )
    if is_nested:
        cure = "autograd doesn't look inside a Function's arguments, so pass each tensor as an argument of its own."
    elif library and not cause.purpose:
        out.blame_library(library, cure)
        cure = "compute it with plain operations in its place, or with other arguments: the error may depend on them."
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
        out.add_event("cut", cause.stack, cut, blamed=True)
        out.blame_library(cause.stack, cure)
        cure = "compute that part yourself, or call the library with arguments that avoid its cut."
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
        out.message = f"{subject} is taken to be {PURPOSES[cause.purpose]}"
        out.notes += [f"so {gradient} is not the derivative. With that allowed for, they agree."] if gradient else []
        return
    out.message = f"{subject} {fault}" + (f", so {gradient} is wrong" if gradient else "")
    out.help.append(f"{cure} If this is intended, put `# gradblame: ignore[{cause.kind}]` on the line.")
    if gradient:
        out.notes.append("with this line allowed for, autograd agrees with finite differences; without, it doesn't.")


def _name_operands(cause: Measured, out: FindingBuilder) -> None:
    piece = source_at(cause.stack.site)
    if isinstance(cause, ProvenCut) and not cause.cut:
        out.name(written_name(piece))
    elif piece is not None:
        out.name(*(each.text.removesuffix(".data") for each in (*assigned_to(piece), *operands_of(piece)[:1])))
