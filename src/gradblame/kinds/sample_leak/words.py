"""The words for sample-leak."""

from __future__ import annotations

from gradblame.report.remedies import listed
from gradblame.verify.causes import SampleLeak
from gradblame.wording.builder import FindingBuilder, describe

_WORDS = {
    "batch": (
        "mixes the samples of a batch, so one sample's output depends on another's input",
        "check the axis that it works along: a missing `dim` or `batch_first=True`, or a `view` for a `transpose`.",
    ),
    "causal": (
        "lets a position see later ones, so the model can read what it is to predict",
        "mask the later positions, pad a convolution on the left only, and take no statistic over the sequence.",
    ),
}


@describe.register
def _(cause: SampleLeak, out: FindingBuilder) -> None:
    fault, cure = _WORDS[cause.axis]
    operation = cause.operation and cause.operation.strip("_")
    out.name(cause.module, operation)
    culprit = " in ".join(f"`{name}`" for name in (operation, cause.module) if name)
    out.message = f"{culprit or 'the model'} {fault}"
    out.add_event("used", cause.stack, "they first meet here", blamed=True)
    out.help.append(f"{cure} If this is intended, put `# gradblame: ignore[sample-leak]` on the line.")
    changed, moved = ("some samples", "others") if cause.axis == "batch" else ("later positions", "earlier ones")
    out.notes.append(
        f"changing {listed(cause.inputs)} at {changed} changed the output at {moved}. An input that may be seen whole, "
        "such as an encoder's, can be bound in a lambda."
    )
