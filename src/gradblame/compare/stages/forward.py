"""The runs are given different data, or compute different values from the same."""

from __future__ import annotations

import math

from gradblame.compare.divergence import Divergence, StepPair, by_up_to, figure
from gradblame.compare.flows import is_scalar, moment_gap, order_gap
from gradblame.compare.parting import Parting
from gradblame.compare.recording import Value
from gradblame.compat.operations import DRAWS, Ops, canonical
from gradblame.render.text import counted

_RANDOM = Ops("dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax", DRAWS)
_ACROSS_SAMPLES = Ops("batch_norm")


def in_inputs(at: StepPair) -> Divergence | None:
    parting = at.flows.in_inputs()
    if parting is None or parting.old is None:
        return None
    old, new = parting.old, parting.new
    if old.summary.count != new.summary.count:
        how = f"{new.summary.count:,} numbers in this step, where the old run had {old.summary.count:,}"
        advice = "give each step as many samples as before, over all micro-batches and ranks"
    elif parting.is_reordered:
        how = "the same numbers in another order"
        advice = "keep each sample with its target, and its axes in the same order"
    else:
        how = f"other numbers ({_statistics(new)}; before, {_statistics(old)})"
        advice = (
            "if the data should be the same, check its preparation, and draw it with a generator of its own, as in "
            "`DataLoader(..., generator=torch.Generator().manual_seed(0))`: any other use of the global one shifts it"
        )
    out = Divergence(at, "inputs", f"the runs get different data: an input of shape {new.shape} holds {how}")
    flow = at.flows.new
    updaters = flow.step.updaters
    # Parts of the same size, and another number of them.
    if old.summary.calls != new.summary.calls and old.shape == new.shape and updaters and len(at.olds) == len(at.news):
        passes = counted(new.summary.calls, "backward pass", "backward passes")
        out.show("updated", updaters[0].stack, f"this comes after {passes}, and came after {old.summary.calls}", True)
    out.show("made", new.stack, "this input differs", not out.events)
    users = [
        flow.values[each]
        for position, value in enumerate(flow.values)
        if value is new
        for each in flow.consumers[position]
    ]
    for user in users[:1]:
        out.show("used", user.stack, "it is first used here", not out.events)
        out.names = [user.module]
    out.help = [advice]
    if at.old.process.world_size != at.new.process.world_size:
        out.help.append("ranks share a batch only if each takes its own part of it, as with `DistributedSampler`")
    out.recall("the old run made it", old.stack)
    return out


def _statistics(value: Value) -> str:
    total, _, squares = (each / value.summary.count for each in value.summary.moments)
    return f"mean {total:.3g} and deviation {math.sqrt(max(squares - total * total, 0)):.3g}"


def title_of(value: Value) -> str:
    """What to call an operation: by its layer, or by its name and the module that it is in."""
    if value.module and value.layer_made is not None:
        return f"`{value.module}`"
    name = "a constant" if value.origin in ("input", "constant") else value.operation.strip("_")
    name = name if " " in name else f"`{name}`"
    return f"{name} in `{value.module}`" if value.module else name


def in_forward(at: StepPair) -> Divergence | None:
    flows = at.flows
    if not flows.can_tell or (flows.losses_agree and not flows.in_layers()):
        return None
    parting = flows.in_forward()
    if parting is None:
        return None
    old, new = parting.old, parting.new
    is_same_call = old is not None and canonical(old.operation) == canonical(new.operation)
    out = Divergence(at, "forward", names=[new.module])
    out.message = f"the forward pass parts at {title_of(new)}{_how(parting, is_same_call)}"
    out.notes.append(f"the gradients differ {by_up_to(at.gaps.gradients.values())} as a result")
    arguments = [each for each in new.arguments if is_same_call and old and each not in old.arguments]
    if arguments and old and (before := [each for each in old.arguments if each not in new.arguments]):
        out.notes.append(f"it is called with `{', '.join(arguments)}`, where the old run had `{', '.join(before)}`")
    if old is not None:
        out.recall(f"the old run computes `{old.operation.strip('_')}`", old.stack)
    _blame(out, parting, is_other_layer=bool(arguments) or not is_same_call)
    if new.operation in _RANDOM and not arguments:
        out.help.append(
            "it draws random numbers, and the runs draw different ones: compare with dropout at 0, or with noise from "
            "a generator of its own"
        )
    elif new.operation in _ACROSS_SAMPLES and old is not None and old.shape != new.shape:
        out.help.append("batch statistics depend on how a batch is divided; GroupNorm and LayerNorm don't")
    return out


def _how(parting: Parting, is_same_call: bool) -> str:
    old, new = parting.old, parting.new
    if parting.is_reordered:
        return ": it gives the old run's numbers in another order"
    if parting.last is not None:
        return ", or in what follows it: the old run takes another way, to another result"
    if parting.is_shared:
        return ": the old run has this value too, and takes it further to make its loss"
    if parting.given is not None:
        return ": it is given a value that the old run took further first"
    if old is None or not is_same_call:
        return ", the first value that the old run doesn't have"
    if is_scalar(old) and is_scalar(new):
        before, after = (each.summary.moments[0] / each.summary.count for each in (old, new))
        return f": it gives {after:.6g}, and gave {before:.6g}"
    gap = order_gap(old.summary, new.summary, old.shape, new.shape)
    if gap is not None:
        return f": its result differs by about {figure(max(gap, moment_gap(old.summary, new.summary)))}"
    return ": its result differs"


def _blame(out: Divergence, parting: Parting, is_other_layer: bool) -> None:
    at, new = out.at, parting.new
    here = "the first value that differs"
    was_training = parting.old is not None and parting.old.module and parting.old.evaluated is None
    if new.evaluated is not None and was_training:
        mode = f"`{new.module}` is put in eval mode here, and the old run trains it in training mode"
        out.show_one_of(
            ("written", new.evaluated, mode), ("made", new.stack, here), blamed=at.changed(new.evaluated, new.stack)
        )
        out.help.append("call `.train()` again before the next training step")
    elif parting.given is not None:
        out.show("made", parting.given.stack, "the old run did more to this", True)
        out.show("used", new.stack, here)
    elif parting.is_shared:
        out.show("made", new.stack, "this is the whole loss now", True)
    elif parting.last is not None:
        called = new.module_called if at.new.line(new.module_called) else None
        out.show("made", new.stack, "from here on, the old run has nothing to compare with")
        out.show("made", parting.last.stack, "by here the result differs", called is None)
        out.show("used", called, f"`{new.module}` gives another result than before", True)
    elif (
        is_other_layer
        and new.layer_made is not None
        and at.is_new(new.layer_made)
        and _only_calls(at, new, parting.old)
    ):
        out.show("made", new.layer_made, f"`{new.module}` is made here", True)
        out.show("made", new.stack, here)
    else:
        out.show("made", new.stack, here, True)


def _only_calls(at: StepPair, new: Value, old: Value | None) -> bool:
    """Whether the layer itself has changed, and not what it is given."""
    return old is not None and (canonical(old.operation) == canonical(new.operation) or not at.is_new(new.stack))
