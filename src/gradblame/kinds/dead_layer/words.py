"""The words for dead-layer."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.kinds.blow_up.words.causes import Trigger
from gradblame.kinds.blow_up.words.triggers import blame_trigger, number
from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.source.sites import CallStack
from gradblame.wording.builder import FindingBuilder, describe


@dataclass(frozen=True, kw_only=True)
class DeadLayer(Cause):
    kind: Kind = "dead-layer"
    severity: Severity = "warning"
    activation: str | None
    stack: CallStack | None
    # The share of its elements with no slope. None if the gradient shrinks a little in each of many layers.
    flat_share: float | None
    # A product that passes no gradient on, since one of its factors has become all zeros.
    zeros: CallStack | None
    # The last step in which it was seen to work.
    alive: int | None
    trigger: Trigger | None
    backward: CallStack
    # The loss and its step, and the loss of the best constant prediction.
    now: tuple[float, int]
    best: float | None


@describe.register
def _dead_layer(cause: DeadLayer, out: FindingBuilder) -> None:
    layer = f"`{cause.names[0]}`" if cause.names else "a layer"
    since = f"since step {cause.step:,}" if cause.alive else "from the start"
    reason = f": {blame_trigger(out, cause.trigger, cause.step)}" if cause.trigger else ""
    if cause.zeros is not None:
        out.message = f"no gradient passes a product {since}, because one of its factors has become all zeros"
        text = "a factor here is all zeros"
        advice = (
            "print this call's weight and input, and see how the one that is zero is computed. Under "
            "`parametrizations.orthogonal`, weight decay does this: give that layer `weight_decay=0`."
        )
    elif cause.flat_share is None:
        out.message = f"almost no gradient reaches {layer} {since}, and the loss has stopped falling{reason}"
        text = f"the gradient shrinks in this `{cause.activation}`, and again in each layer after it"
        advice = "use ReLU or GELU, PyTorch's default initialisation, and normalisation or skip connections."
    else:
        saturates = cause.activation in ("tanh", "sigmoid", "softmax", "hardtanh", "hardsigmoid")
        state = f"the `{cause.activation}` after {layer} is {'saturated' if saturates else 'dead'} {since}"
        out.message = f"{state}, and the loss has stopped falling{reason}"
        text = f"`{cause.activation}` passes next to no gradient for {cause.flat_share:.0%} of its values"
        advice = f"bring what goes into it near 0: look at the weight and the bias of {layer}, and at its inputs."
    out.add_event("cut", cause.zeros or cause.stack, text, cause.step, blamed=cause.trigger is None)
    now, last = cause.now
    out.add_event("passed", cause.backward, f"the loss is still {number(now)}", last)
    if cause.trigger is None:
        out.help.append(advice)
    if cause.best is not None:
        out.notes.append(f"a constant prediction would have a loss of {number(cause.best)}.")
    if cause.alive:
        out.notes.append(f"only some steps are checked. At step {cause.alive:,} it still worked.")
