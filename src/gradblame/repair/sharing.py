"""Whether a cut lies in code that other callers use too, and may be there for their sake."""

from __future__ import annotations

import ast

from gradblame.repair.candidate import Rejected
from gradblame.repair.drafts import Project
from gradblame.repair.recipes import code, guards
from gradblame.source.syntax import SourceNode, callee_name
from gradblame.trials.outcome import Measures

_SWITCHES = ("no_grad", "inference_mode")


def function_around(cut: SourceNode) -> SourceNode | None:
    """For a decorator, the function that it is on."""
    return next((cut.at(node) for node in cut.around() if isinstance(node, ast.FunctionDef)), None)


def first_line(function: SourceNode) -> int:
    """As its code object gives it."""
    return min(node.lineno for node in [function.node, *getattr(function.node, "decorator_list", ())])


def check_unshared(function: SourceNode, project: Project, run: Measures) -> None:
    """Raises `Rejected` if there is more than one way to the function with recording on."""
    ways = [way for way, records in run.callers.items() if records]
    ran = {way[0] for way in run.callers if way}
    # A generator starts where its first value is asked for, which is not where it is called.
    is_generator = any(isinstance(node, ast.Yield) for node in ast.walk(function.node))
    for call in guards.calls_of(function, project)[is_generator:]:
        lines = range(call.line, (call.node.end_lineno or call.line) + 1)
        if not any((call.file.filename, line) in ran for line in lines) and not _is_unrecorded(call):
            ways.append(((call.file.filename, call.line),))
    if len(ways) > 1:
        name = getattr(function.node, "name", "")
        raise Rejected(
            f"`{name}` at {code.line_of(function)} is reached in {len(ways)} ways, and the others may rely on the cut"
        )


def _is_unrecorded(call: SourceNode) -> bool:
    for node in call.around():
        switches = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
        if any(callee_name(each) in _SWITCHES for each in [*switches, *getattr(node, "decorator_list", ())]):
            return True
    return False
