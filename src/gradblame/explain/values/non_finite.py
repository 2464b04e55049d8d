"""The words for non-finite."""

from __future__ import annotations

import ast

from gradblame.causes.values import Birth, Fate, NonFinite
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.explain.values.reasons import reason_for
from gradblame.source.flow import assigned_names, parameters_of, user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, operands_of, source_at

_FATES: dict[Fate, str] = {
    "loss": "reaches the loss",
    "gradients": "reaches the gradients",
    "every pass": "spoils the gradients of every pass",
    "update": "reaches the weights",
    "weights": "is in the weights",
    "anomaly": "makes anomaly mode raise",
    "refused": "is refused by PyTorch",
}


def add_fate(out: FindingBuilder, fate: Fate, at: CallStack | None, subject: str) -> None:
    out.add_event(
        "failed" if fate in ("anomaly", "refused") else "passed", at, f"{subject} {_FATES[fate]} here", out.step
    )


@describe.register
def _(cause: NonFinite, out: FindingBuilder) -> None:
    birth, step, fate = cause.birth, cause.born_in, _FATES[cause.fate]
    value = "a NaN" if birth and birth.is_nan else "an Inf"
    if birth is None:
        out.message = f"a NaN or Inf {fate}; its birth was not seen"
        out.add_event("saved", cause.saved_at, "the first NaN that the graph saved is here", cause.step)
    elif birth.phase == "weight":
        out.message = f"a weight holds {value}, and its birth was not seen"
        out.add_event("used", birth.stack, "the weight is non-finite by here", step, blamed=not birth.update_count)
    elif birth.phase in ("input", "data", "constant"):
        _arrival(out, birth, value, step)
    elif birth.phase == "compiled":
        out.name(*assigned_names(birth.stack)[:1])
        out.message = f"{value} comes out of a call whose inside is not watched, and {fate}"
        out.add_event("born", birth.stack, "it comes out of this call", step, blamed=True)
        out.help.append(
            "to find the operation, or an input that already holds it, run this call once with no `torch.compile` "
            "(set TORCHDYNAMO_DISABLE=1) and no `torch.func` transform."
        )
    else:
        out.message = f"{value} from {_operation(out, birth, step)} {fate}"
    add_fate(out, cause.fate, cause.at, "it")
    if out.severity == "note":
        out.notes.append("no update was made with those gradients.")


def _operation(out: FindingBuilder, birth: Birth, step: int | None) -> str:
    what, cure = reason_for(birth)
    out.name(*assigned_names(birth.stack)[:1], *_operands(source_at(birth.stack and birth.stack.site)))
    out.add_event("made", birth.source, "an operand has been non-finite since here", step)
    labels = {"backward": "born here, in this operation's backward", "update": "born in this update"}
    out.add_event("born", birth.stack, labels.get(birth.phase, "born here"), step, blamed=True)
    out.add_library_event("born", birth.stack, "by this line", step)
    turn = "it comes back in this backward" if birth.discarded else "it becomes a NaN here"
    if birth.turned and birth.stack and birth.turned.site is not birth.stack.site:
        out.add_event("used", birth.turned, turn, step)
    out.help.append(cure)
    if birth.discarded:
        out.notes.append(
            "the loss is finite because the value is masked out, as by `where`. That is too late: backward "
            "multiplies the unused branch's NaN by zero. Make the input safe before the operation."
        )
    return what


def _arrival(out: FindingBuilder, birth: Birth, value: str, step: int | None) -> None:
    entry = _entry(birth.stack) if birth.phase == "data" else source_at(birth.stack and birth.stack.site)
    operands = _operands(entry)
    out.name(*operands, *assigned_names(birth.stack)[:1])
    if birth.phase == "constant":
        out.message = f"{value} that the program sets on purpose is not masked out before the loss"
        out.help.append("leave the masked positions out before they are summed or multiplied.")
    else:
        out.message = f"the input {out.subject + ' ' if operands else ''}already holds {value} when it reaches PyTorch"
        out.help.append("look at how this data is loaded and scaled; a constant sample divided by its range gives 0/0.")
    out.add_event("born", entry or birth.stack, "it comes in here", step, blamed=True)


def _operands(piece: SourceNode | None) -> list[str]:
    return [operand.text for operand in operands_of(piece)[:2]] if piece else []


def _entry(stack: CallStack | None) -> SourceNode | None:
    """The outermost call that was handed the data as a mere argument."""
    pieces = user_calls(stack)
    while len(pieces) > 1:
        names = [each.node.id for each in operands_of(pieces[-1]) if isinstance(each.node, ast.Name)]
        if not names or not set(names) <= set(parameters_of(pieces[-1].scope)):
            break
        pieces.pop()
    return pieces[-1] if pieces else None
