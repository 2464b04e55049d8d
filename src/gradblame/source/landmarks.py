"""Lines to blame that are not the line that ran: a `no_grad` around it, or the formula in a custom backward."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradblame.source.flow import all_calls, nodes_in
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, contexts_around, last_name, written_name

_GRAD_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")


def grad_switch_around(stack: CallStack, names: Sequence[str] = _GRAD_SWITCHES) -> SourceNode | None:
    """The innermost `with torch.no_grad():` or similar switch around any of the stack's calls."""
    switches = (switch for call in reversed(all_calls(stack)) for switch in contexts_around(call, names))
    return next(switches, None)


def formula_in(backward: SourceNode, argument: int | None = None) -> SourceNode:
    """The last statement that computes an argument's gradient; with no argument, the only gradient.

    Where there are several it is the `return`, and where there are several of those, the `def`.
    """
    returns = [node for node in nodes_in(backward.node) if isinstance(node, ast.Return)]
    if len(returns) != 1 or (value := returns[0].value) is None:
        return backward
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    if argument is None:
        chosen = [each for each in parts if not isinstance(each, ast.Constant)]
    else:
        chosen = parts[argument : argument + 1]
    if len(chosen) != 1:
        return backward.at(value)
    if not isinstance(chosen[0], ast.Name):
        return backward.at(chosen[0])
    pieces = [backward.at(node) for node in nodes_in(backward.node) if isinstance(node, ast.stmt | ast.Call)]
    writers = [
        piece.statement
        for piece in pieces
        if chosen[0].id in (written_name(piece), *(last_name(target.node) for target in assigned_to(piece)))
    ]
    return max(writers, key=lambda piece: piece.line, default=backward.at(chosen[0]))
