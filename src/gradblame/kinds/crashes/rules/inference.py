"""Finds where an inference tensor was made. It has no node to record that, so the source has to show it."""

from __future__ import annotations

import ast
from dataclasses import replace

from torch import Tensor

from gradblame.kinds.crashes.words.causes import Refusal
from gradblame.names.holders import Holder, Holders
from gradblame.recorder.watch import Watch
from gradblame.source.flow import all_calls, key_of, parameters_of, stored_keys
from gradblame.source.syntax import SourceNode, callee_name, contexts_around, operands_of, source_at, source_nodes

_MODE = ["inference_mode"]


def about_inference(cause: Refusal, watch: Watch) -> Refusal:
    holders = watch.names.holders()
    held = holders.where(Tensor.is_inference)
    used = {key_of(each.node) for call in all_calls(cause.failed) for each in operands_of(call)}
    held = [each for each in held if each.key in used] or [each for each in held if each.modules] or held
    held.sort(key=lambda holder: holder.in_library)
    keys = {each.key for each in held}

    files = dict.fromkeys([*watch.locator.user_files(), *(site.file for site in cause.failed.frames)])
    pieces = [piece for file in files for piece in source_nodes(file)]
    makers = [piece for piece in pieces if keys & stored_keys(piece.node)]
    # A constructor gives the first value, which a later call replaces with an inference tensor.
    later = [each for each in makers if getattr(each.scope, "name", "") != "__init__"]
    direct = [each for each in makers if any(contexts_around(each, _MODE))]
    inside = direct or _calls_leading_to(later, pieces, _layer_names(held, holders))
    modes = _modes_around(inside) or _modes_around(pieces)
    # The making of a layer's weight was seen, also inside a library.
    weight = watch.accounts.get(held[0].thing) if held else None
    built = weight.made if weight else None
    if seen := [mode for call in all_calls(built) for mode in contexts_around(call, _MODE)]:
        return replace(cause, names=[each.name for each in held], source=seen[-1], via=built)

    makers = direct or later
    # A variable's name may be used for other values too, so only an attribute's assignment is shown by itself.
    is_certain = len(makers) == 1 and (direct or all(each.attribute for each in held))
    local = (each.text for each in operands_of(source_at(cause.failed.origin)) if key_of(each.node) in keys)
    operand = "" if cause.failed.inner else next(local, "")
    return replace(
        cause,
        names=[each.name for each in held],
        source=modes[0] if len(modes) == 1 else None,
        made=makers[0] if is_certain else None,
        detail=operand,
    )


def _modes_around(pieces: list[SourceNode]) -> list[SourceNode]:
    modes = (mode for piece in pieces if not piece.file.in_library for mode in contexts_around(piece, _MODE))
    return list(dict.fromkeys(modes))


def _layer_names(held: list[Holder], holders: Holders) -> set[str]:
    """The names by which the modules that hold the tensor may be called."""
    return {"self", *(str(alias.step[1]) for each in held for link in each.modules for alias in holders.aliases(link))}


def _calls_leading_to(makers: list[SourceNode], pieces: list[SourceNode], layers: set[str]) -> list[SourceNode]:
    """The calls that may run a maker. `model(x)` may run any `forward`, if `model` is a layer or a parameter."""
    calls = [piece for piece in pieces if isinstance(piece.node, ast.Call)]

    def callee(call: SourceNode) -> str | None:
        name = callee_name(call.node)
        return "forward" if name in layers or name in parameters_of(call.scope) else name

    found: list[SourceNode] = []
    while True:
        functions = {getattr(each.scope, "name", "") for each in (*makers, *found)}
        callers = [call for call in calls if callee(call) in functions]
        if len(callers) == len(found):
            return found
        found = callers
