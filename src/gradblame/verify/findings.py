"""Puts a proven suspect into words, and picks its line."""

from __future__ import annotations

import ast
import dis
from collections.abc import Sequence
from inspect import unwrap
from types import CodeType

from gradblame.report.model import Event, Finding, Kind, Place, Role
from gradblame.report.remedies import listed
from gradblame.source.events import event_at
from gradblame.source.landmarks import formula_in, grad_switch_around
from gradblame.source.sites import Locator, Site
from gradblame.source.syntax import SourceNode, assigned_to, operands_of, source_at, source_nodes, written_name
from gradblame.verify.suspects import Suspect


def kind_of(suspect: Suspect) -> Kind:
    return "wrong-backward" if suspect.way in ("function", "hook") else "cut-gradient"


def blamed_place(suspect: Suspect, locator: Locator) -> Site | SourceNode | None:
    if kind_of(suspect) == "wrong-backward":
        formula = _formula(suspect, locator)
        if formula is not None and locator.is_user(formula.code):
            return _statement_behind(formula)
    return (grad_switch_around(suspect.stack) if suspect.under_no_grad else None) or suspect.stack.site


def finding_for(suspect: Suspect, affected: Sequence[str], locator: Locator) -> Finding:
    """`affected` names the modules whose gradient the suspect changes."""
    place, site, library = blamed_place(suspect, locator), suspect.stack.site, suspect.stack.library
    piece = source_at(site)
    kind = kind_of(suspect)
    events: list[Event] = []

    def add_event(role: Role, where: Site | SourceNode | None, text: str, in_library: bool = False) -> None:
        if where is not None:
            events.append(event_at(role, where, text, blamed=where is place, in_library=in_library))

    if kind == "cut-gradient":
        names = _names(suspect, piece)
        subject = f"`{piece.quote}`" if piece and piece.quote else f"`{suspect.name}`"
        subject = f"`{suspect.name}` inside a library" if library else subject
        if place is not site:
            subject = "a computation with gradients switched off"
            add_event("cut", place, "gradients are switched off here")
            add_event("made", site, "so this has no graph, though the loss depends on it")
        elif library:
            add_event("used", site, "calls the library here")
        else:
            add_event(
                "cut", site, "autograd doesn't see this write" if suspect.way == "write" else "the path is cut here"
            )
        add_event("cut", library if place is site else None, "the path is cut here", in_library=True)
        fault = f"{subject} cuts a path that the loss depends on"
        advice = _advice_for_cut(suspect, place is not site)
    else:
        names = [suspect.name] if suspect.way == "function" else _names(suspect, piece)
        subject = f"`{suspect.name}`" if suspect.way == "function" else "a hook"
        formula = _formula(suspect, locator)
        add_event("made", site, "applied here" if suspect.way == "function" else "the hook is registered here")
        if place is not site:
            add_event("passed", place, "the gradient comes from here")
        elif formula is not None and formula.line != (site and site.line):
            add_event("passed", formula, "the gradient comes from here", in_library=True)
        if suspect.way == "function":
            fault = f"the backward of {subject} disagrees with its forward"
            advice = "correct the formula, or write the forward in plain operations and let autograd derive it"
        else:
            fault, advice = "a hook changes the gradient", "a hook that only looks must return None and write nothing"
    blame = next((Place(event.file, event.line) for event in events if event.blamed), None)
    if suspect.purpose:
        message = f"{subject} is taken to be {suspect.purpose}"
        notes = [f"so the gradient of {listed(affected)} is not the derivative. With that allowed for, they agree."]
        return Finding(kind, "note", message, blame, names, events, notes=notes if affected else [])
    consequence = f", so the gradient of {listed(affected)} is wrong" if affected else ""
    return Finding(
        kind,
        "error",
        fault + consequence,
        blame,
        names,
        events,
        help=[f"{advice}. If this is meant, put `# gradblame: ignore[{kind}]` on the line."],
        notes=["with this line allowed for, autograd agrees with finite differences; without, it doesn't."],
    )


def unexplained(affected: Sequence[str]) -> Finding:
    return Finding(
        "unexplained",
        "error",
        f"the gradient of {listed(affected)} is wrong, and no cut, custom backward or tensor hook accounts for it",
        names=list(affected),
        help=[
            "look for a write through `.data` or NumPy to a tensor that backward needs, a module's backward hook, "
            "or a recomputation that differs from the forward. `gradblame run --level deep` watches for such writes."
        ],
    )


def _advice_for_cut(suspect: Suspect, switched_off: bool) -> str:
    if switched_off or suspect.under_no_grad:
        return "compute it with gradients enabled"
    if suspect.way == "write":
        return "compute a new tensor instead of writing this one"
    return {
        "tensor": "join tensors with `torch.stack`, or copy one with `.clone()`",
        "grad": "pass `create_graph=True`",
        "CheckpointFunction": "pass `use_reentrant=False`: none of this checkpoint's inputs requires a gradient",
    }.get(suspect.name, "use the tensor itself")


def _names(suspect: Suspect, piece: SourceNode | None) -> list[str]:
    if piece is None:
        return []
    if suspect.way == "write":
        return list(filter(None, [written_name(piece)]))
    names = [each.text.removesuffix(".data") for each in (*assigned_to(piece), *operands_of(piece)[:1])]
    return list(dict.fromkeys(names))


def _formula(suspect: Suspect, locator: Locator) -> Site | None:
    """The last `return` of the backward or the hook."""
    function = getattr(suspect.code, "backward", None) if suspect.way == "function" else suspect.code
    code = getattr(unwrap(function), "__code__", None) if function else None
    if not isinstance(code, CodeType):
        return None
    returns = [each.offset for each in dis.get_instructions(code) if each.opname in ("RETURN_VALUE", "RETURN_CONST")]
    return locator.site(code, returns[-1]) if returns else None


def _statement_behind(formula: Site) -> Site | SourceNode:
    if formula.code.co_name == "<lambda>":
        # Its `return` has no position of its own.
        candidates = (each for each in source_nodes(formula.file) if isinstance(each.node, ast.Lambda))
        return next((each for each in candidates if each.line == formula.code.co_firstlineno), formula)
    piece = source_at(formula)
    if piece is None or not isinstance(piece.scope, ast.FunctionDef):
        return formula
    return formula_in(piece.at(piece.scope))
