"""A term of the loss that `gradblame check` measured to give no gradient."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, operands_of
from gradblame.wording.builder import FindingBuilder, describe

_LONGEST_QUOTE = 48


@dataclass(frozen=True, kw_only=True)
class DeadTerm(Cause):
    kind: Kind = "cut-gradient"
    text: str
    value: float
    why: Literal["cut", "cancels", "idle"]
    # Where it is added, and the stop or the call from which on it is constant. Each has the calls that led there.
    added: Site | SourceNode | None
    added_by: CallStack
    origin: Site | SourceNode | None
    origin_by: CallStack


@describe.register
def _(cause: DeadTerm, out: FindingBuilder) -> None:
    term = f"the term `{cause.text}`" if 0 < len(cause.text) <= _LONGEST_QUOTE else "a term"
    if isinstance(cause.added, SourceNode):
        out.name(*(each.text for each in operands_of(cause.added)))
    if cause.why == "idle":
        out.message = f"{term} of the loss gave no gradient in the checked steps"
        out.add_event("used", cause.added, "it goes into the loss here", blamed=True, via=cause.added_by)
        out.help.append(
            "that is normal for a hinge that is satisfied, or for a weight that starts at 0. "
            "To look at a later step, add `--focus STEP`."
        )
        return
    if cause.why == "cut":
        out.message = f"{term} of the loss trains nothing, because it has no graph"
        out.add_event("cut", cause.origin, "the gradient stops here", blamed=True, via=cause.origin_by)
        cure = "compute the term with gradients on, and without `detach()`, `.data` or `.item()`."
    else:
        out.message = f"{term} of the loss trains nothing, because it is the same whatever the weights"
        said = "its operands change with the weights, but its result does not"
        out.add_event("cut", cause.origin, said, blamed=True, via=cause.origin_by)
        cure = (
            "check the axis and the operands of that call: it may undo a normalisation, or compare a value with itself."
        )
        out.notes.append(f"its value is {cause.value:.4g}, also in a replay with other weights.")
    out.add_event("used", cause.added, "so the loss gets a constant here", via=cause.added_by)
    if cause.origin is not None and cause.origin.file.in_library:
        out.blame_library(cause.origin, cure)
    else:
        out.help.append(cure)
    out.help.append("if the term is only there to be logged, take it out of the loss.")
