"""The layers agree, and the loss is scaled or put together in another way."""

from __future__ import annotations

from gradblame.compare.backward import BackwardCulprit
from gradblame.compare.divergence import Divergence, times
from gradblame.compare.flows import is_scalar
from gradblame.compare.gaps import plain_update, share_of, uniform_factor
from gradblame.compare.stages.gradients import Gradients
from gradblame.compat.operations import canonical


def scaled_loss(gradients: Gradients) -> Divergence | None:
    """All gradients differ by one factor. The loss differs as well, but the factor tells the user more."""
    factor = uniform_factor(gradients.raw.values())
    if factor is None or not any(each.is_real for each in gradients.raw.values()):
        return None
    applied = uniform_factor(gradients.gaps.values())
    is_passed_on = applied is not None and abs(applied / factor - 1) < 0.01
    if not is_passed_on and any(map(gradients.at.is_new, gradients.handled)):
        return None
    flows, backward = gradients.at.flows, gradients.backward()
    if (culprit := backward.in_values()) and (culprit.how in ("function", "hook") or backward.factor == 1):
        return None
    # Where the loss itself is what it was, the factor can only come from a backward.
    functions = [value for value in flows.new.values if value.backward]
    if functions and flows.can_tell and flows.totals_agree:
        return gradients.in_backward(BackwardCulprit(functions[-1], "function", factor))
    out = gradients.opened(f"every gradient is {times(factor)}{'' if is_passed_on else ' as backward leaves it'}")
    out.names = []
    _blame_loss(gradients, out)
    calls = _calls(gradients)
    if calls[0] != calls[1] and all(calls):
        out.help.append(
            f"a step now has {calls[1]} backward passes over all ranks, and had {calls[0]}: gradients add up over "
            "micro-batches and DDP averages them over ranks, so divide each loss by the number of micro-batches"
        )
    else:
        out.help.append("look for a sum in place of a mean, or a factor on the loss that is not taken out again")
    _note_updates(gradients, out)
    return out


def weighting(gradients: Gradients) -> Divergence | None:
    """Every layer agrees, but the batch is divided in another way, and its micro-batches get the wrong weights."""
    flows = gradients.at.flows
    if not flows.can_tell or flows.losses_agree or flows.in_layers() or _calls(gradients)[0] == _calls(gradients)[1]:
        return None
    culprit = flows.in_forward()
    if culprit is None or not is_scalar(culprit.new):
        return None
    out = gradients.opened(f"the layers agree, but the parts' losses don't add up to the batch's: {gradients.extent}")
    out.show("made", culprit.new.stack, "over all parts, this is not what the old run has", True)
    if canonical(culprit.new.operation) == "add":
        out.help.append("a term that every part adds, such as a penalty on the weights, must be divided among them")
        return out
    out.help.append("a mean of means is the batch's mean only if all parts have as many terms: weigh each by its count")
    return out


def _calls(gradients: Gradients) -> list[int]:
    """How many backward passes each run makes, over all ranks."""
    flows = gradients.at.flows
    return [sum(flow.values[chain[0]].summary.calls for chain in flow.losses) for flow in (flows.old, flows.new)]


def _blame_loss(gradients: Gradients, out: Divergence) -> None:
    at, flows = gradients.at, gradients.at.flows
    chain = [flows.new.values[each].stack for each in (flows.new.losses or [[]])[-1]]
    first = [value.stack for value in flows.in_loss()] if flows.can_tell and not flows.losses_agree else []
    blamed = at.changed(*first, *chain, *reversed(gradients.passes))
    if blamed not in gradients.passes:
        out.show("made", blamed, "the loss gets its scale here", True)
    for stack in gradients.passes[-2:]:
        out.show("passed", stack, "its gradients are added up here", stack == blamed)


def _note_updates(gradients: Gradients, out: Divergence) -> None:
    at = gradients.at
    updates = [gap for pair in gradients.wrong if (gap := plain_update(at.old, at.new, pair, at.step))]
    if updates and share_of(updates) < 0.01:
        out.notes.append("this step's update hides the factor, as Adam's does; clipping and weight decay may not")
