"""Whether a `detach` or `no_grad` is in a function that has other callers, which may need it."""

from __future__ import annotations

import ast
from os.path import basename

from gradblame.repair.candidate import Rejected
from gradblame.repair.drafts import Project
from gradblame.repair.recipes import code, guards
from gradblame.report.model import Finding
from gradblame.source.syntax import SourceNode, contexts_around
from gradblame.trials.outcome import Measures

_SWITCHES = ("no_grad", "inference_mode")
_MOST_SHOWN = 4


def function_around(cut: SourceNode) -> SourceNode | None:
    """For a decorator, the function that it is on."""
    return next((cut.at(node) for node in cut.around() if isinstance(node, ast.FunctionDef)), None)


def runs_the_pass(function: SourceNode, finding: Finding) -> bool:
    """Whether the backward pass that failed is in that function too. Then no caller can do with the cut."""
    lines = range(function.line, (function.node.end_lineno or function.line) + 1)
    failed = (event for event in finding.events if event.role == "failed")
    return any(event.file == function.file.name and event.line in lines for event in failed)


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
        if not any((call.file.filename, line) in ran for line in lines) and not any(contexts_around(call, _SWITCHES)):
            ways.append(((call.file.filename, call.line),))
    if len(ways) > 1:
        name = getattr(function.node, "name", "")
        places = list(dict.fromkeys(f"{basename(way[0][0])}:{way[0][1]}" for way in ways if way))
        seen = f" (from {', '.join(places[:_MOST_SHOWN])})" if len(places) > 1 else ""
        raise Rejected(
            f"`{name}` at {code.line_of(function)} is called in {len(ways)} ways{seen}, and the others may need the "
            "cut. If they don't, make this edit by hand"
        )
