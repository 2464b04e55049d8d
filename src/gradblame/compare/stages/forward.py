"""The runs are given different data, or compute different values from the same."""

from __future__ import annotations

import math

from gradblame.compare.divergence import Divergence, StepPair, by_up_to, figure
from gradblame.compare.flows import SLIGHT, is_scalar, moment_gap, order_gap
from gradblame.compare.forward import ForwardCulprit
from gradblame.compare.recording import Value
from gradblame.compare.tolerance import rounding_of
from gradblame.compat.operations import DRAWS, Ops, canonical
from gradblame.render.text import counted

RANDOM = Ops("dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax", DRAWS)
_ACROSS_SAMPLES = Ops("batch_norm")


def in_inputs(at: StepPair) -> Divergence | None:
    culprit = at.flows.in_inputs()
    if culprit is None or culprit.old is None:
        return None
    old, new = culprit.old, culprit.new
    if old.summary.count != new.summary.count:
        how = f"{new.summary.count:,} numbers in this step, where the old run had {old.summary.count:,}"
        advice = "give each step as many samples as before, over all micro-batches and ranks"
    elif culprit.is_reordered:
        how = "the same numbers in another order"
        advice = "keep each sample with its target, and its axes in the same order"
    else:
        how = f"other numbers ({_statistics(new)}; before, {_statistics(old)})"
        advice = (
            "if the data should be the same, check its preparation, and draw it with a generator of its own, as in "
            "`DataLoader(..., generator=torch.Generator().manual_seed(0))`: any other use of the global one affects it"
        )
    out = Divergence(at, "inputs", f"the runs get different data: an input of shape {new.shape} holds {how}")
    flow = at.flows.new
    updaters = flow.step.updaters
    # The micro-batches have the same size, and there are more or fewer of them.
    if old.summary.calls != new.summary.calls and old.shape == new.shape and updaters and len(at.olds) == len(at.news):
        passes = counted(new.summary.calls, "backward pass", "backward passes")
        out.show("updated", updaters[0].stack, f"this comes after {passes}, and came after {old.summary.calls}", True)
    out.show("made", new.stack, "this input differs", not out.events)
    if users := next(users for value, users in zip(flow.values, flow.consumers, strict=True) if value is new):
        user = flow.values[users[0]]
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
    culprit = flows.in_forward()
    if culprit is None:
        return None
    culprit = _earliest(at, culprit)
    old, new = culprit.old, culprit.new
    is_same_call = old is not None and canonical(old.operation) == canonical(new.operation)
    out = Divergence(at, "forward", names=[new.module])
    out.message = f"the forward pass first differs at {title_of(new)}{_how(culprit, is_same_call)}"
    out.notes.append(f"the gradients differ {by_up_to(at.gaps.gradients.values())} as a result")
    arguments = [each for each in new.arguments if is_same_call and old and each not in old.arguments]
    if arguments and old and (before := [each for each in old.arguments if each not in new.arguments]):
        out.notes.append(f"it is called with `{', '.join(arguments)}`, where the old run had `{', '.join(before)}`")
    if old is not None:
        out.recall(f"the old run computes `{old.operation.strip('_')}`", old.stack)
    _blame(out, culprit, is_other_layer=bool(arguments) or not is_same_call)
    if new.operation in RANDOM and not arguments:
        out.help.append(
            "it draws random numbers, and the runs draw different ones: compare with dropout at 0, or with noise from "
            "a generator of its own"
        )
    elif new.operation in _ACROSS_SAMPLES and old is not None and old.shape != new.shape:
        out.help.append("batch statistics depend on how a batch is divided; GroupNorm and LayerNorm don't")
    return out


def _earliest(at: StepPair, culprit: ForwardCulprit) -> ForwardCulprit:
    """A slight difference may have grown from one that passed for rounding, so look again more closely."""
    old, new, tolerance = culprit.old, culprit.new, at.gaps.tolerance
    gap = order_gap(old.summary, new.summary, old.shape, new.shape) if old else None
    finer = max(tolerance.values / 16, 16 * (rounding_of(tolerance.precision) + at.gaps.drift))
    if gap is None or gap > SLIGHT * tolerance.values or finer >= tolerance.values:
        return culprit
    return at.flows_within(finer).in_forward() or culprit


def _how(culprit: ForwardCulprit, is_same_call: bool) -> str:
    old, new = culprit.old, culprit.new
    if culprit.is_reordered:
        return ": it gives the old run's numbers in another order"
    if culprit.last is not None:
        return ", or in what follows it: the old run computes this in another way, with another result"
    if culprit.is_shared:
        return ": the old run has this value too, and computes more from it to make its loss"
    if culprit.given is not None:
        return ": the old run did more to its input before this call"
    if old is None or not is_same_call:
        return ": the old run computes no value like it"
    if is_scalar(old) and is_scalar(new):
        before, after = (each.summary.moments[0] / each.summary.count for each in (old, new))
        return f": it gives {after:.6g}, and gave {before:.6g}"
    gap = order_gap(old.summary, new.summary, old.shape, new.shape)
    if gap is not None:
        return f": its result differs by about {figure(max(gap, moment_gap(old.summary, new.summary)))}"
    return ": its result differs"


def _blame(out: Divergence, culprit: ForwardCulprit, is_other_layer: bool) -> None:
    at, new = out.at, culprit.new
    here = "the first value that differs"
    was_training = culprit.old is not None and culprit.old.module and culprit.old.evaluated is None
    if new.evaluated is not None and was_training:
        mode = f"`{new.module}` is put in eval mode here, and the old run trains it in training mode"
        out.show_one_of(
            ("written", new.evaluated, mode), ("made", new.stack, here), blamed=at.changed(new.evaluated, new.stack)
        )
        out.help.append("call `.train()` again before the next training step")
    elif culprit.given is not None:
        out.show("made", culprit.given.stack, "the old run did more to this", True)
        out.show("used", new.stack, here)
    elif culprit.is_shared:
        out.show("made", new.stack, "this is the whole loss now", True)
    elif culprit.last is not None:
        called = new.module_called if at.new.line(new.module_called) else None
        out.show("made", new.stack, "from here on, the old run has nothing to compare with")
        out.show("made", culprit.last.stack, "by here the result differs", called is None)
        out.show("used", called, f"`{new.module}` gives another result than before", True)
    elif is_other_layer and at.is_new(new.layer_made) and _is_layers_fault(at, new, culprit.old):
        out.show("made", new.layer_made, f"`{new.module}` is made here", True)
        out.show("made", new.stack, here)
    else:
        out.show("made", new.stack, here, True)


def _is_layers_fault(at: StepPair, new: Value, old: Value | None) -> bool:
    """Whether the layer itself has changed, and not what it is given."""
    return old is not None and (canonical(old.operation) == canonical(new.operation) or not at.is_new(new.stack))
