"""loss-misuse, in words."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Literal

from gradblame.compat.operations import canonical
from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.report.remedies import Rewrite
from gradblame.source.flow import assigned_names, parameters_of
from gradblame.source.libraries import hints_on
from gradblame.source.sites import CallStack
from gradblame.source.syntax import (
    SourceNode,
    callee_name,
    callee_of,
    operand_names,
    operands_of,
    source_at,
    source_nodes,
)
from gradblame.wording.builder import FindingBuilder, describe

Loss = Literal["cross entropy", "with logits", "binary", "nll", "kl", "distribution"]
Flaw = Literal["positive", "axis", "log target", "binary target", "soft target"]


@dataclass(frozen=True)
class AccidentalTable(Cause):
    """Each element is paired with every other, where one was to be paired with one."""

    stack: CallStack
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    result: tuple[int, ...]
    # Where the table is added up into a term of the loss.
    total: CallStack | None


@dataclass(frozen=True)
class ActivatedTwice(Cause):
    activation: Literal["softmax", "sigmoid"]
    activated: CallStack | None
    loss: Loss
    used: CallStack | None
    # Whether every activation of this kind in the graph goes to such a loss, and nowhere else.
    is_only_use: bool


@dataclass(frozen=True, kw_only=True)
class _Misuse(Cause):
    kind: Kind = "loss-misuse"
    severity: Severity = "warning"


@dataclass(frozen=True)
class OutsideDomain(_Misuse):
    stack: CallStack
    loss: str
    flaw: Flaw
    value: float


@dataclass(frozen=True)
class WrongShift(_Misuse):
    """Target t is input t + `offset`, and should be input t + 1."""

    stack: CallStack
    embedded: CallStack
    offset: int
    # The lines that shifted the targets by one, or else the inputs.
    shifts: tuple[CallStack, ...]
    of_inputs: bool


@dataclass(frozen=True)
class UnevenMeans(_Misuse):
    stack: CallStack
    update: CallStack
    # The number of targets in each micro-batch of one update.
    counts: list[int]


_TAKES = {
    "cross entropy": "a cross-entropy, which takes logits and applies a softmax itself",
    "with logits": "a loss that takes logits and applies a sigmoid itself",
    "binary": "a second sigmoid before the loss",
    "nll": "`nll_loss`, which takes log-probabilities",
    "kl": "`kl_div` as its input, which must be log-probabilities",
    "distribution": "a distribution as its logits, and so through a second softmax",
}
_TAKE_LOGARITHMS = ("nll", "kl")
_WITHOUT_LOGITS = {"binary_cross_entropy_with_logits": "binary_cross_entropy", "BCEWithLogitsLoss": "BCELoss"}


def _enclosed(piece: SourceNode) -> str:
    is_primary = isinstance(piece.node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return piece.text if is_primary else f"({piece.text})"


def _pair(piece: SourceNode | None) -> list[SourceNode]:
    """The two operands, if the syntax shows which they are."""
    node = piece.node if piece else None
    if piece and isinstance(node, ast.BinOp):
        return [piece.at(node.left), piece.at(node.right)]
    if piece and isinstance(node, ast.Call) and len(node.args) >= 2:
        return [piece.at(arg) for arg in node.args[:2] if not isinstance(arg, ast.Starred)]
    return []


@describe.register
def _(cause: AccidentalTable, out: FindingBuilder) -> None:
    stack, (first, second) = cause.stack, map(list, cause.shapes)
    piece = source_at(stack.origin)
    operands = _pair(piece)
    out.name(*(name.text for operand in operands for name in operands_of(operand)[:1]), *assigned_names(stack)[:1])
    out.message = (
        f"shapes {first} and {second} broadcast to {list(cause.result)}, so the loss pairs each sample with every other"
    )
    out.add_event("used", stack, f"{first} against {second}", cause.step, blamed=True)
    if cause.total is not None and cause.total.origin is not stack.origin:
        out.add_event("used", cause.total, "all of the pairs are added up here", cause.step)
    out.notes.append("the model then learns the batch's average, and not each sample's own value.")
    wide = int(len(second) > len(first))
    long, short = cause.shapes[wide], cause.shapes[1 - wide]
    axis = next((axis for axis in range(len(long)) if long[:axis] + long[axis + 1 :] == short), None)
    if piece is not None and piece.file.in_library:
        if len(operands) == 2 and not any(each.variables & set(parameters_of(piece.scope)) for each in operands):
            # It computes both sides itself.
            out.blame_library(piece, "give the two the same shape, with `squeeze` or `unsqueeze`.")
        else:
            out.help.append(f"give {out.called(stack, 'that call')} tensors of the same shape.")
    elif len(operands) == 2 and axis is not None and stack.library is None:
        # Later lines may expect either shape, so offer both. A trial of `fix` shows which works.
        for operand, method, shape in ((operands[wide], "squeeze", short), (operands[1 - wide], "unsqueeze", long)):
            new = f"{_enclosed(operand)}.{method}({axis})"
            remedy = Rewrite(operand.span, operand.text, new, f"both are then {list(shape)}")
            out.offer(remedy, f"{'or ' * (method == 'unsqueeze')}write `{new}` for `{operand.text}`: {remedy.why}.")
    else:
        out.help.append("give the two the same shape, with `squeeze` or `unsqueeze`.")


def _only_call(stack: CallStack | None, *callees: str) -> SourceNode | None:
    """The one place in the files on the way that calls any of these."""
    files = dict.fromkeys(site.file for site in stack.calls) if stack else {}
    calls = [piece for file in files for piece in source_nodes(file) if callee_name(piece.node) in callees]
    return calls[0] if len(calls) == 1 else None


def _without_activation(call: SourceNode) -> str | None:
    """`x`, for `F.softmax(x, -1)` or `x.softmax(-1)`."""
    node = call.node
    if not isinstance(node, ast.Call):
        return None
    receiver = call.at(node.func.value) if isinstance(node.func, ast.Attribute) else None
    is_method = receiver is not None and receiver.text.rpartition(".")[2] not in ("torch", "F", "functional", "special")
    operand = receiver if is_method else call.at(node.args[0]) if node.args else None
    return _enclosed(operand) if operand else None


def _rewrite(cause: ActivatedTwice, call: SourceNode | None, layer: SourceNode | None) -> Rewrite | None:
    # Changing the loss keeps the model's output a probability, for any line such as `output > 0.5`.
    is_sigmoid = (cause.loss, cause.activation) == ("with logits", "sigmoid")
    loss = _only_call(cause.used, *_WITHOUT_LOGITS) if is_sigmoid else None
    if loss and (function := callee_of(loss)) and not loss.keyword("pos_weight") and cause.is_only_use:
        name = callee_name(loss.node) or ""
        if function.text != name:
            new = function.text.removesuffix(name) + _WITHOUT_LOGITS[name]
            return Rewrite(function.span, function.text, new, "it takes probabilities")
    target = call or layer
    if not cause.is_only_use or target is None or (function := callee_of(target)) is None:
        return None
    if cause.loss in _TAKE_LOGARITHMS:
        new = function.text[: -len("softmax")] + ("log_softmax" if call else "LogSoftmax")
        return Rewrite(function.span, function.text, new, "the loss takes log-probabilities") if "." in new else None
    owner = function.text.rpartition(".")[0]
    plain = _without_activation(target) if call else f"{owner or 'torch.nn'}.Identity()"
    why = f"the loss takes logits. Apply the {cause.activation} where probabilities are needed"
    return Rewrite(target.span, target.text, plain, why) if plain else None


@describe.register
def _(cause: ActivatedTwice, out: FindingBuilder) -> None:
    name, stack = cause.activation, cause.activated
    piece = source_at(stack.origin) if stack else None
    # `self.softmax(x)` calls a layer, which is built elsewhere.
    is_call = piece is not None and canonical(callee_name(piece.node) or "") == name
    is_own_layer = piece is not None and piece.text.lower().startswith(f"self.{name}(")
    call = piece if is_call and not is_own_layer else None
    layer = None if call or (stack and stack.inner) else _only_call(stack, name.title())
    out.name(*operand_names(cause.used.site if cause.used else None)[:1], *assigned_names(stack)[:1])
    out.name(name.title() if layer else None)
    out.message = f"the output of a {name} goes into {_TAKES[cause.loss]}"
    out.add_event("made", layer, f"the {name} is built here", blamed=True)
    # A library's model and a library's loss may each be right. The user's call that joins them is then the fault.
    in_library = stack is not None and bool(stack.inner)
    is_one_call = stack is not None and cause.used is not None and stack.site is cause.used.site
    is_joined = in_library and not is_one_call and cause.used is not None and bool(cause.used.inner)
    out.add_event("made", stack, f"the {name} makes probabilities here", cause.step, blamed=not (layer or is_joined))
    taken_for = "their logarithms" if cause.loss in _TAKE_LOGARITHMS else "logits"
    out.add_event("used", cause.used, f"they are treated as {taken_for} here", cause.step, blamed=is_joined)
    if in_library and is_one_call:
        out.help.append("from outside, compute the loss yourself, or override the method that does.")
        out.blame_library(stack, f"pass the loss the values from before the {name}.")
    elif in_library:
        undo = (
            "torch.logit(p, eps=1e-6)"
            if name == "sigmoid" or cause.loss in ("with logits", "binary")
            else "p.clamp_min(1e-12).log()"
        )
        out.help.append(f"ask the library for logits, or pass the loss `{undo}` in place of the probabilities `p`.")
    elif rewrite := _rewrite(cause, call, layer):
        out.remedies.append(rewrite)
    elif cause.loss in _TAKE_LOGARITHMS:
        out.help.append("pass the loss the logarithm of the probabilities, from `log_softmax`.")
    else:
        out.help.append(f"pass the loss the values from before the {name}.")
    out.notes.append(
        "the model then learns only the target's most likely class, and not the target's distribution."
        if cause.loss == "kl"
        else "the loss can't fall to zero, and the samples that are most wrong get the least gradient."
    )


# The headline, the evidence, the advice and the effect.
_FLAWS = {
    "positive": (
        "`{}` takes log-probabilities, and is given values above 0",
        "its input reaches {:.3g}",
        "apply `log_softmax` to the scores first, over the axis of the classes.",
        "the loss falls without limit as the scores grow, whether or not the predictions are right.",
    ),
    "axis": (
        "`{}` is given a `log_softmax` over an axis that is not the classes'",
        "the probabilities of one sample add up to {:.3g}",
        "take the `log_softmax` over the axis of the classes. For this loss, that must be axis 1.",
        "the loss then compares the scores of different samples, and not those of different classes.",
    ),
    "log target": (
        "`{}` with `log_target=True` takes log-probabilities as its targets, and is given values above 0",
        "one target is {:.3g}",
        "if the targets are probabilities, take out `log_target=True`. If they are logits, apply `log_softmax`.",
        "as it is, the loss is not the divergence from the target's distribution.",
    ),
    "binary target": (
        "`{}` takes targets between 0 and 1, and is given others",
        "one target is {:.3g}",
        "map the targets to the range from 0 to 1, and leave out those that mark a missing label.",
        "for such a target, the loss falls without limit as the logit moves away from 0.",
    ),
    "soft target": (
        "`{}` takes probabilities as its targets, and is given negative values",
        "one target is {:.3g}",
        "if the targets are logits, apply `softmax` to them first.",
        "with a negative target, the loss can fall without limit.",
    ),
}
_SHOWN_COUNTS = 8


@describe.register
def _(cause: OutsideDomain, out: FindingBuilder) -> None:
    headline, evidence, cure, effect = _FLAWS[cause.flaw]
    out.message = headline.format(cause.loss)
    out.name(*operand_names(cause.stack.site)[:2])
    out.add_event("used", cause.stack, evidence.format(cause.value), cause.step, blamed=True)
    out.help.append(cure)
    if (cause.loss, cause.flaw) == ("nll_loss", "positive"):
        out.help.append("or use `cross_entropy` or `nn.CrossEntropyLoss`, which take logits.")
    out.notes.append(effect)


@describe.register
def _(cause: WrongShift, out: FindingBuilder) -> None:
    if not cause.offset:
        out.message = "the targets are not shifted, so the model is asked for the token that it has just been given"
        out.add_event("used", cause.embedded, "the inputs are read here", cause.step)
        out.add_event("used", cause.stack, "target t is input t here, and not input t + 1", cause.step, blamed=True)
        out.help.append("shift once: compare the predictions at positions `:-1` with the tokens at positions `1:`.")
        out.notes.append("the loss will fall to almost 0, but the model learns only to copy its input.")
        return
    what, how = "inputs" if cause.of_inputs else "targets", "twice" if cause.shifts else "by two"
    out.message = f"the {what} are shifted {how}, so the model learns the token after the next one"
    own = [shift for shift in cause.shifts if shift.library is None]
    for shift in cause.shifts:
        out.add_event("made", shift, f"the {what} are shifted by one here", blamed=shift in own[:1])
        out.name(*operand_names(shift.site)[:1] if shift in own else ())
    out.add_event("used", cause.stack, "target t is input t + 2 here", cause.step, blamed=not own)
    if not cause.of_inputs and any(shift.inner for shift in cause.shifts):
        out.help.append("the model shifts its labels itself. Give it the same tokens as its inputs, not shifted.")
    else:
        out.help.append("shift only once: either where the batch is made, or in the model and its loss.")


@describe.register
def _(cause: UnevenMeans, out: FindingBuilder) -> None:
    ratio = max(cause.counts) / min(cause.counts)
    out.message = f"each micro-batch takes its own mean, so some targets weigh {ratio:.3g} times as much as others"
    out.name(*assigned_names(cause.stack)[:1])
    counts = ", ".join(map(str, cause.counts[:_SHOWN_COUNTS])) + (", ..." if cause.counts[_SHOWN_COUNTS:] else "")
    out.add_event("used", cause.stack, f"the means of one update are over {counts} targets", blamed=True)
    out.add_event("updated", cause.update, "this update gives each mean the same weight", cause.step)
    loop = out.terms.loop_at(cause.update)
    out.help += (loop and hints_on("uneven means", loop)) or [
        'sum the losses of each micro-batch (`reduction="sum"`), and divide by the number of targets in all '
        "micro-batches of the update. Don't also divide by the number of micro-batches."
    ]
    out.notes.append("as it is, the gradient differs from that of one large batch, and depends on how that is divided.")
