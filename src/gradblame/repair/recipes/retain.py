"""Adding `retain_graph=True`, and taking it out."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress

from gradblame.repair.candidate import Candidate, Promise, SameLosses
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.edits import Edit
from gradblame.repair.recipes import code
from gradblame.report.model import Finding
from gradblame.report.remedies import DropRetain, RetainGraph, Span
from gradblame.source.syntax import callee_name, source_nodes

# A key for a call that stays the same through edits: the file, and the text of what is called.
CallKey = tuple[str, str]


def retain_graph(remedy: RetainGraph, project: Project, finding: Finding) -> Iterator[Candidate]:
    call = project.piece(remedy.at)
    if callee_name(call.node) == "grad" and not code.keyword_of(call.node, "create_graph"):
        # With the graph merely retained, a penalty on this gradient would run and train nothing.
        yield Candidate(
            f"pass `create_graph=True` at {code.line_of(call)}",
            code.with_keyword(call, "create_graph", "True"),
            Promise(retains=True),
            "the later loss also trains through this gradient, as a gradient penalty or MAML needs",
            is_costly=True,
        )
    if isinstance(call.node, ast.Call):
        yield Candidate(
            f"pass `retain_graph=True` at {code.line_of(call)}",
            code.with_keyword(call, "retain_graph", "True"),
            Promise(retains=True),
            "both passes go through the one forward pass, and each gives its whole gradient",
        )


def drop_retain(remedy: DropRetain, project: Project, finding: Finding) -> Iterator[Candidate]:
    """Alone only where it is all that the finding asks; otherwise the search tries it on top of a repair."""
    if len(finding.remedies) == 1 and (edits := without_retain(project, calls_at(project, remedy.at))):
        meaning = "each pass frees its graph as it goes"
        yield Candidate("take out `retain_graph=True`", edits, Promise(SameLosses.ALWAYS), meaning)


def calls_at(project: Project, spans: list[Span]) -> list[CallKey]:
    calls = []
    for span in spans:
        with suppress(CannotEdit):
            piece = project.piece(span)
            nodes = (node for node in [*piece.around(), *ast.walk(piece.node)] if isinstance(node, ast.Call))
            calls += [(span.file, ast.unparse(node.func)) for node in nodes if _retains(node)][:1]
    return calls


def without_retain(project: Project, calls: list[CallKey]) -> list[Edit]:
    return [
        edit
        for file, callee in calls
        for piece in source_nodes(project.file(file))
        if isinstance(piece.node, ast.Call) and ast.unparse(piece.node.func) == callee
        if (argument := _retains(piece.node))
        for edit in code.without_argument(piece, argument)
    ]


def _retains(call: ast.AST) -> ast.keyword | None:
    """Only a literal `retain_graph=True`. One with a condition is probably intended."""
    keyword = code.keyword_of(call, "retain_graph") if callee_name(call) else None
    return keyword if keyword and isinstance(keyword.value, ast.Constant) and keyword.value.value is True else None
