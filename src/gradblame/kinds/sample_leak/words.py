"""The words for sample-leak."""

from __future__ import annotations

from dataclasses import dataclass, field

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.remedies import listed
from gradblame.source.sites import CallStack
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


@dataclass(frozen=True)
class SeesItsTarget(Cause):
    """A language model's prediction depends on the next input, which is its target."""

    loss: CallStack
    inputs: CallStack
    position: int
    kind: Kind = field(default="sample-leak", kw_only=True)


@describe.register
def _(cause: SeesItsTarget, out: FindingBuilder) -> None:
    out.message = "the model can read the token that it is to predict"
    call = next((site for site in cause.inputs.calls if site not in cause.loss.calls), cause.inputs.site)
    seen = f"its prediction at position {cause.position} depends on input {cause.position + 1}"
    out.add_event("made", call, seen, cause.step, blamed=True)
    out.add_event("used", cause.loss, "that input is the prediction's target here", cause.step)
    out.help += [
        _WORDS["causal"][1],
        "`gradblame.check_gradients(model, tokens, causal_dim=1)` names the operation that lets it through.",
    ]
    if cause.severity == "note":
        out.notes.append("an autoencoder does that on purpose.")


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
