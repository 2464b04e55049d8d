"""A lower learning rate, where the rate is a number in the user's code."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradblame.repair.candidate import Candidate, Promise
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Replace
from gradblame.repair.recipes import code
from gradblame.report import remedies
from gradblame.report.model import Finding
from gradblame.source.syntax import SourceNode, source_nodes


def lower_rate(remedy: remedies.LowerRate, project: Project, finding: Finding) -> Iterator[Candidate]:
    """The highest rate whose trial runs clean is offered."""
    number = _number_behind(project.piece(remedy.at))
    if number is None:
        return
    for divisor in (1, 10, 100):
        new = f"{remedy.rate / divisor:.2g}"
        title = f"lower the learning rate from `{number.text}` to `{new}` at {code.line_of(number)}"
        yield Candidate(title, [Replace(number.span, new)], Promise(), "the updates are smaller")


def _number_behind(piece: SourceNode) -> SourceNode | None:
    """The piece itself, or the `0.5` of `LR = 0.5` if nothing else in the file assigns `LR`."""
    if isinstance(piece.node, ast.Name):
        name = piece.node.id
        nodes = [each.node for each in source_nodes(piece.file)]
        stores = [each for each in nodes if isinstance(each, ast.Name) and each.id == name]
        stores = [each for each in stores if isinstance(each.ctx, ast.Store)]
        statement = piece.file.parents[stores[0]] if len(stores) == 1 else None
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            piece = piece.at(statement.value)
    return piece if isinstance(piece.node, ast.Constant) else None
