"""The words for a backward that autograd refuses."""

from __future__ import annotations

from gradblame.kinds.wrong_backward.words.causes import MalformedBackward
from gradblame.render.text import counted
from gradblame.report.remedies import listed
from gradblame.wording.builder import FindingBuilder, describe


@describe.register
def _(cause: MalformedBackward, out: FindingBuilder) -> None:
    backward = f"`{cause.function}.backward`"
    argument = f"`{cause.arguments[cause.argument]}`" if cause.argument is not None else "an argument"
    order = f"one gradient for each argument of the forward, in order ({listed(cause.arguments, most=8)})"
    if cause.fault == "count":
        given = counted(int(cause.expected), "argument")
        out.message = f"{backward} returns {counted(int(cause.got), 'gradient')}, but the forward was given {given}"
        label, cure = "returned here", f"return {order}, with None for those that need none."
    elif cause.fault == "shape":
        out.message = f"{backward} returns a gradient of {cause.got} for {argument}, which has {cause.expected}"
        label = "the gradient comes from here"
        cure = f"give each gradient its argument's shape, and return {order}."
    elif cause.fault == "not a tensor":
        out.message = f"{backward} returns a gradient for {argument}, which is not a tensor"
        label = "the gradient comes from here"
        cure = (
            f"return {order}, with None for {argument}. Tensors in a list or a dict get no gradient: pass them singly."
        )
    elif cause.fault == "signature":
        out.message = f"{backward} doesn't take the {counted(int(cause.expected), 'gradient')} that it is given"
        label, cure = "defined here", "take `ctx`, and then one gradient for each output of the forward."
    else:
        out.message = f"`{cause.function}` has no backward"
        label, cure = "only the forward is defined", "define `backward`, or apply the Function to detached tensors."
    in_library = cause.formula is not None and cause.formula.file.in_library
    if not in_library:
        out.add_event("made", cause.applied, "applied here", cause.step, blamed=cause.formula is None)
    out.add_event("born", cause.formula, label, blamed=True, via=cause.applied)
    if in_library:
        out.blame_library(cause.formula, cure)
    else:
        out.help.append(cure)
