"""Finding the line to blame where that isn't the line that ran: a `no_grad`, or a backward's formula."""

from __future__ import annotations

import ast

from gradblame.source.flow import all_calls, nodes_in
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, callee_name, last_name, written_name

_GRAD_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")


def grad_switch_around(stack: CallStack) -> SourceNode | None:
    """The innermost `with` or decorator that sets gradient recording."""
    for piece in reversed(all_calls(stack)):
        for node in piece.around():
            headers = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
            for header in (*headers, *getattr(node, "decorator_list", ())):
                if (callee_name(header) or last_name(header)) in _GRAD_SWITCHES:
                    return piece.at(header)
            if isinstance(node, ast.FunctionDef):
                break
    return None


def formula_in(backward: SourceNode, argument: int | None = None) -> SourceNode:
    """The last statement that computes an argument's gradient; with no argument, the only gradient.

    Where there are several it is the `return`, and where there are several of those, the `def`.
    """
    returns = [node for node in nodes_in(backward.node) if isinstance(node, ast.Return)]
    if len(returns) != 1 or (value := returns[0].value) is None:
        return backward
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    chosen = (
        [each for each in parts if not isinstance(each, ast.Constant)] if argument is None else parts[argument:][:1]
    )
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
