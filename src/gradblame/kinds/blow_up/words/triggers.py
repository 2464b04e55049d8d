"""The line to blame, and the advice, for what set off a blow-up or killed a layer."""

from __future__ import annotations

import ast

from gradblame.kinds.blow_up.words.causes import Growth, HighRate, LargeData, LargeWeights, OddBatch, Trigger
from gradblame.report.remedies import LowerRate
from gradblame.source.flow import user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, source_at, source_nodes, targets_of
from gradblame.wording.batches import add_samples, numbered
from gradblame.wording.builder import FindingBuilder


def number(value: float) -> str:
    return f"{value:,.0f}" if 10 <= value < 1e6 else f"{value:.2g}"


def blame_trigger(out: FindingBuilder, trigger: Trigger, step: int | None) -> str:
    """Adds the blamed event and the advice. Returns the reason, as a clause."""
    if isinstance(trigger, OddBatch):
        return _odd_batch(out, trigger, step)
    if isinstance(trigger, LargeData):
        return _large_data(out, trigger)
    if isinstance(trigger, LargeWeights):
        return _large_weights(out, trigger)
    if isinstance(trigger, Growth):
        return _growth(out, trigger)
    return _high_rate(out, trigger, step)


def _odd_batch(out: FindingBuilder, batch: OddBatch, step: int | None) -> str:
    text = f"the batch's {batch.what} are {number(batch.factor)} times as large as usual"
    out.add_event("used", _outside_the_model(batch.stack), text, step, blamed=True)
    out.help.append("look at how this batch is loaded: another unit, or a marker for missing values such as -9999.")
    out.help.append("to limit what one batch can do, clip the gradients with `torch.nn.utils.clip_grad_norm_`.")
    if batch.rows:
        out.notes.append(f"the large values are in {numbered('row', batch.rows, batch.row_count)} (from 0).")
    add_samples(out, batch.samples)
    return "an odd batch came in"


def _large_data(out: FindingBuilder, data: LargeData) -> str:
    text = f"the {data.what} come in here, with a size of about {number(data.size)}"
    out.add_event("used", _outside_the_model(data.stack), text, blamed=True)
    out.help.append(f"standardise the {data.what}: subtract the training set's mean, and divide by its `std`.")
    return f"the {data.what} are not scaled"


def _large_weights(out: FindingBuilder, weights: LargeWeights) -> str:
    text = f"the weights start here, with a size of about {number(weights.size)}"
    out.add_event("made", weights.stack, text, blamed=True)
    out.help.append(
        f"start smaller: with a mean of 0 and a size of {number(weights.usual)}, or keep PyTorch's default."
    )
    return "the first weights are too large"


def _growth(out: FindingBuilder, growth: Growth) -> str:
    text = f"this layer gets values of about {number(growth.size)}, and a later one of {number(growth.peak)}"
    out.add_event("used", growth.stack, text, blamed=True)
    out.help.append(
        "the weights have their usual size, so look at what each block adds or multiplies. Normalise between the "
        "blocks, divide a sum by its number of terms, or start each block's last layer at zero."
    )
    return "the values grow from layer to layer"


def _high_rate(out: FindingBuilder, rate: HighRate, step: int | None) -> str:
    if rate.rate is None:
        out.add_event("updated", rate.update, "this update is too large", step, blamed=True)
        out.help.append("make the learning rate of this update ten times smaller, or less.")
        return "the updates are too large"
    loop, now = out.terms.loop_at(rate.optimizer or rate.update), number(rate.rate)
    is_scheduled = rate.earlier is not None and not rate.is_new_optimizer
    schedule = (rate.scheduler or _rate_assignment(rate.update)) if is_scheduled else None
    if schedule is not None:
        out.add_event("written", schedule, f"this has raised the learning rate to {now}", step, blamed=True)
        out.help.append(f"keep the rate well under {now}: lower the schedule's peak, or end its warm-up earlier.")
    else:
        out.add_event("made", rate.optimizer or rate.update, f"the learning rate is {now}", blamed=True)
        lower = rate.earlier if rate.earlier and rate.is_new_optimizer else rate.rate / 10
        if not loop and (argument := _rate_argument(rate.optimizer)):
            out.remedies.append(LowerRate(argument.span, argument.text, lower))
        else:
            given = f" that {loop.name} is given" if loop else ""
            out.help.append(f"lower the learning rate{given}: try {number(lower)} or less.")
    if rate.earlier is None:
        return f"the updates are too large at a learning rate of {now}"
    return f"the learning rate rose from {number(rate.earlier)} to {now}"


def _outside_the_model(stack: CallStack | None) -> SourceNode | CallStack | None:
    """`model(batch)`, and not the `self.fc(x)` inside its `forward`."""
    calls = [call for call in user_calls(stack) if getattr(call.scope, "name", "") != "forward"]
    return calls[-1] if calls else stack


def _rate_argument(optimizer: CallStack | None) -> SourceNode | None:
    """The `0.1` of `SGD(params, lr=0.1)` or `SGD(params, 0.1)`."""
    call = source_at(optimizer.site) if optimizer and not optimizer.library else None
    if call is None or not isinstance(call.node, ast.Call):
        return None
    return call.keyword("lr") or (call.at(call.node.args[1]) if len(call.node.args) > 1 else None)


def _rate_assignment(update: CallStack) -> SourceNode | None:
    """The `group["lr"] = ...` of a schedule that is written by hand, if the file that updates has only one."""
    if update.site is None or update.site.file.tree is None:
        return None
    found = [each for each in source_nodes(update.site.file) if any(map(_is_rate, targets_of(each.node)))]
    return found[0] if len(found) == 1 else None


def _is_rate(target: ast.expr) -> bool:
    return isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant) and target.slice.value == "lr"
