"""The words for non-finite."""

from __future__ import annotations

import math

from gradblame.compat.operations import DISCARDS
from gradblame.kinds.non_finite.words.causes import Birth, Extent, NonFinite
from gradblame.kinds.non_finite.words.reasons import reason_for, shown
from gradblame.source.flow import assigned_names
from gradblame.source.syntax import SourceNode, operands_of, source_at
from gradblame.wording.batches import add_samples, entry_of, numbered
from gradblame.wording.builder import FindingBuilder, describe
from gradblame.wording.fate import FATES, Fate, add_fate

_AFTERMATHS: dict[Fate, str] = {
    "harmless": "it sent no gradient, so the weights are unharmed. Only the loss is NaN, and any average of it.",
    "passing": "the device's losses are read some steps late. By then the weights were still finite.",
    "gradients": "no update was made with those gradients.",
}


@describe.register
def _(cause: NonFinite, out: FindingBuilder) -> None:
    birth, step, fate = cause.birth, cause.born_in, FATES[cause.fate]
    value = "a NaN" if birth and birth.is_nan else "an Inf"
    if birth is None:
        out.message = f"a NaN or Inf {fate}; its birth was not seen"
    elif birth.stack is None:
        _suspects(out, birth, value, fate, step)
    elif birth.phase == "weight":
        out.message = f"a weight holds {value}, and its birth was not seen"
        _add_suspects(out, birth, None)
        out.add_event("used", birth.stack, "the weight is non-finite by here", step, blamed=not birth.update_count)
    elif birth.phase in ("input", "data", "unseen", "constant"):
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
    if birth is not None and birth.suspects and any(event.blamed for event in out.events):
        out.notes.append(
            "this step was not traced, so the line was found by elimination: nothing else on the way is likely to make "
            f"one. `--focus {cause.focus or step}` shows it directly."
        )
    if birth is not None and birth.extent is not None and math.prod(birth.extent.shape) > 1:
        out.notes.append(_extent(birth.extent, birth.operand_shapes))
    add_samples(out, cause.samples)
    if cause.seen_in is not None:
        out.notes.append(
            f"a device's losses are read late, so this is from step {cause.seen_in}, whose loss was bad too."
        )
    if out.severity == "note":
        out.notes.append(_AFTERMATHS[cause.fate])


def _suspects(out: FindingBuilder, birth: Birth, value: str, fate: str, step: int | None) -> None:
    source = "the backward pass" if birth.phase == "backward" else "the forward pass"
    names = list(
        dict.fromkeys(f"`{shown(each.operation)}`" for each in birth.suspects if each.operation not in DISCARDS)
    )
    out.message = f"{value} from {source} {fate}" + (f"; {' or '.join(names)} can have made it" if names else "")
    _add_suspects(out, birth, step)


def _add_suspects(out: FindingBuilder, birth: Birth, step: int | None) -> None:
    for suspect in birth.suspects:
        can = "can have brought it in" if suspect.phase == "input" else "can have made it"
        if suspect.operation in DISCARDS:
            can = "can hide a NaN from the loss, but not from the gradients"
        out.add_event("born", suspect.stack, f"this `{shown(suspect.operation)}` {can}", step)


def _extent(extent: Extent, operands: tuple[tuple[int, ...], ...]) -> str:
    if extent.row_count == extent.shape[0]:
        rows = "every row"
    else:
        rows = f"{numbered('row', extent.rows, extent.row_count)} (from 0)"
    computed = f", computed from {' and '.join(str(list(shape)) for shape in operands)}" if operands else ""
    return f"it is in {rows} of a tensor of shape {list(extent.shape)}{computed}."


def _operation(out: FindingBuilder, birth: Birth, step: int | None) -> str:
    what, cure = reason_for(birth)
    out.name(*assigned_names(birth.stack)[:1], *_operands(source_at(birth.stack and birth.stack.site)))
    in_library = any(each.stack and each.stack.inner for each in (birth, *birth.suspects))
    is_placed = birth.stack is not None and bool(birth.stack.inner)
    if in_library:
        out.name(*assigned_names(birth.stack, in_library=True)[:1])
    out.add_event("made", birth.source, "an operand has been non-finite since here", step)
    labels = {"backward": "born here, in this operation's backward", "update": "born in this update"}
    out.add_event("made", birth.optimizer, "the optimizer gets its settings here")
    out.add_event("born", birth.stack, labels.get(birth.phase, "born here"), step, blamed=True)
    for suspect in birth.suspects if in_library and not is_placed else ():
        out.add_event("born", suspect.stack and suspect.stack.origin, "this line can have made it", step)
    turn = "it comes back in this backward" if birth.discarded else "it becomes a NaN here"
    if birth.turned and birth.stack and birth.turned.origin is not birth.stack.origin:
        out.add_event("used", birth.turned, turn, step)
    if birth.entered and birth.stack and birth.entered.site is not birth.stack.site:
        out.add_event("used", birth.entered, "it joins the graph here", step)
    if in_library and birth.phase != "update":
        # In a branch that the library itself masks out, the caller's values are valid ones.
        if not (birth.discarded and birth.turned and birth.turned.inner and "zero" not in birth.facts):
            out.help.append(
                "keep what you hand this call away from the values that lead to this: clamp them, or start from small "
                "random ones in place of zeros."
            )
        if is_placed:
            out.blame_library(birth.stack, cure)
        else:
            out.help.append(f"to patch the library: {cure}")
    else:
        out.help.append(cure)
    if birth.discarded:
        out.notes.append(
            "the loss is finite because the value is masked out, as by `where`. That is too late: backward "
            "multiplies the unused branch's NaN by zero. Make the input safe before the operation."
        )
    return what


def _arrival(out: FindingBuilder, birth: Birth, value: str, step: int | None) -> None:
    entry = entry_of(birth.stack) if birth.phase in ("data", "unseen") else source_at(birth.stack and birth.stack.site)
    operands = _operands(entry)
    out.name(*operands, *assigned_names(birth.stack)[:1])
    if birth.phase == "constant":
        out.message = f"{value} that the program sets on purpose is not masked out before the loss"
        out.help.append("leave the masked positions out before they are summed or multiplied.")
    elif birth.phase == "unseen":
        out.message = f"{value} comes in with a tensor that has no graph, such as a batch or its labels"
        _add_suspects(out, birth, step)
        out.help.append("look at how this data is loaded and computed; operations with no graph leave no record.")
    else:
        out.message = f"the input {out.subject + ' ' if operands else ''}already holds {value} when it reaches PyTorch"
        out.help.append("look at how this data is loaded and scaled; a constant sample divided by its range gives 0/0.")
    out.add_event("born", entry or birth.stack, "it comes in here", step, blamed=birth.phase != "unseen")


def _operands(piece: SourceNode | None) -> list[str]:
    return [operand.text for operand in operands_of(piece)[:2]] if piece else []
