"""Lines to blame that are not the line that ran: a `no_grad` around it, or the formula in a custom backward."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradblame.source.flow import all_calls, arguments_of, nodes_in, parameters_of, references_in
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, callee_name, contexts_around, last_name, written_name

_GRAD_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")


def grad_switch_around(stack: CallStack, names: Sequence[str] = _GRAD_SWITCHES) -> SourceNode | None:
    """The innermost `with torch.no_grad():` or similar switch around any of the stack's calls."""
    switches = (switch for call in reversed(all_calls(stack)) for switch in contexts_around(call, names))
    return next(switches, None)


def is_bare_switch(call: SourceNode) -> bool:
    """Whether it is `set_grad_enabled(...)` as a statement, which lasts after its function has returned."""
    return isinstance(call.statement.node, ast.Expr) and callee_name(call.node) == "set_grad_enabled"


def setting_behind(line: SourceNode, stack: CallStack) -> tuple[str, str, object] | None:
    """The function that the user calls, and the name and value of its argument that decides on a library's line.

    For `if hard: y = y.detach()` in the library it is `hard`, under the name that the user's call knows it by.
    """
    calls = all_calls(stack)
    calls = calls[: next((at + 1 for at, call in enumerate(calls) if call.scope is line.scope), 0)]
    tests = [node.test for node in line.around() if isinstance(node, ast.If | ast.IfExp)]
    names = {name for test in tests for name in references_in(test)}
    while len(calls) > 1 and calls[-2].file.in_library:
        callee = calls.pop().scope
        given = arguments_of(calls[-1].node, callee)
        # On the way there, only a choice between two branches says how something is done, and not whether.
        choices = (node.test for node in calls[-1].around() if isinstance(node, ast.If | ast.IfExp) and node.orelse)
        passed = [value for name, value in given.items() if name in names]
        # A name that is no parameter may be that of a function around the callee.
        names -= set(parameters_of(callee))
        names |= {each.id for each in [*passed, *choices] if isinstance(each, ast.Name)}
    if len(calls) < 2 or not isinstance(function := calls[-1].scope, ast.FunctionDef):
        return None
    call = calls[-2].node
    call = call.items[0].context_expr if isinstance(call, ast.With) else call
    if callee_name(call) != function.name:
        return None
    parameters = function.args
    defaults = dict(zip(reversed([each.arg for each in parameters.args]), reversed(parameters.defaults), strict=False))
    defaults |= {
        each.arg: value for each, value in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True) if value
    }
    # A default counts only if it is a switch, whose other value is known.
    switches = {name: value for name, value in defaults.items() if isinstance(getattr(value, "value", None), bool)}
    found = [(name, value) for name, value in (switches | arguments_of(call, function)).items() if name in names]
    return next(((function.name, name, each.value) for name, each in found if isinstance(each, ast.Constant)), None)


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
