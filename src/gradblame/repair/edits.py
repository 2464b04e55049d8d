"""The few kinds of change that every repair is made of, and how they are applied.

Changes within a statement are spliced into the text. Whole statements go through libcst, which
re-indents them and takes their comments along.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import libcst as cst

from gradblame.repair.drafts import CannotEdit, FileVersion, Project
from gradblame.report.remedies import Span
from gradblame.source.syntax import SourceNode


@dataclass(frozen=True)
class Replace:
    """New text for part of one statement. An empty span makes it an insertion."""

    at: Span
    text: str


@dataclass(frozen=True)
class Insert:
    """New statements beside an old one. `code` is indented by spaces, from column 0."""

    anchor: SourceNode
    code: str
    after: bool = True


@dataclass(frozen=True)
class Move:
    statement: SourceNode
    anchor: SourceNode
    after: bool = True


@dataclass(frozen=True)
class Remove:
    statement: SourceNode


@dataclass(frozen=True)
class Wrap:
    """Put a statement under a `with`, along with any that follow it directly."""

    statement: SourceNode
    context: str
    along: tuple[SourceNode, ...] = ()


@dataclass(frozen=True)
class Decorate:
    """Exchange a function's decorators."""

    statement: SourceNode
    decorators: tuple[str, ...]


Edit = Replace | Insert | Move | Remove | Wrap | Decorate
_Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
_Node = TypeVar("_Node", bound=cst.CSTNode)


def apply(project: Project, edits: Iterable[Edit]) -> Project:
    """The project with all the edits made at once. Their positions all refer to the text before any of them."""
    by_file: dict[FileVersion, list[Edit]] = defaultdict(list)
    for edit in dict.fromkeys(edits):
        parts: list[Edit] = [edit]
        if isinstance(edit, Move) and edit.statement.file is not edit.anchor.file:
            parts = [Remove(edit.statement), Insert(edit.anchor, edit.statement.text, edit.after)]
        for part in parts:
            by_file[project.file(_file_of(part))].append(part)
    return project.with_versions([_revise(version, own) for version, own in by_file.items()])


def _file_of(edit: Edit) -> str:
    if isinstance(edit, Replace):
        return edit.at.file
    return (edit.anchor if isinstance(edit, Insert) else edit.statement).file.filename


def _revise(version: FileVersion, edits: list[Edit]) -> FileVersion:
    text = _splice(version.exact_text, [edit for edit in edits if isinstance(edit, Replace)])
    rest = [edit for edit in edits if not isinstance(edit, Replace)]
    return version.revised(_rearrange(text, version.statements, rest) if rest else text)


def _splice(text: str, edits: list[Replace]) -> str:
    starts = [0, 0, *(ending.end() for ending in re.finditer(r"\r\n|\r|\n", text))]
    places = [(starts[e.at.line] + e.at.column, starts[e.at.end_line] + e.at.end_column, e.text) for e in edits]
    parts, done = [], 0
    for start, end, new in sorted(places, key=lambda place: place[:2]):
        if start < done:
            raise CannotEdit("two edits overlap")
        parts += [text[done:start], new]
        done = end
    return "".join([*parts, text[done:]])


def _rearrange(text: str, statements: list[ast.stmt], edits: Sequence[Edit]) -> str:
    try:
        module = cst.parse_module(text)
        listed = _StatementList()
        module.visit(listed)
        if module.code != text or len(listed.statements) != len(statements):
            raise CannotEdit("the file's layout could not be kept")
        cst_nodes: dict[ast.AST, cst.CSTNode] = dict(zip(statements, listed.statements, strict=True))
        return module.visit(_Rearranger(edits, cst_nodes, listed.lines)).code
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        raise CannotEdit("the edited file could not be parsed") from None


class _StatementList(cst.CSTVisitor):
    """Lists statements in the order of the text, which pairs them with the AST's."""

    def __init__(self) -> None:
        self.statements: list[cst.CSTNode] = []
        self.lines: dict[cst.CSTNode, cst.SimpleStatementLine] = {}

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.BaseSmallStatement | cst.BaseCompoundStatement):
            self.statements.append(node)
        if isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            self.lines.update(zip(node.body, _one_to_a_line(node), strict=True))
        return not isinstance(node, cst.BaseSmallStatement | cst.BaseExpression)


def _one_to_a_line(line: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> list[cst.SimpleStatementLine]:
    bare = [small.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for small in line.body]
    lines = [cst.SimpleStatementLine([small]) for small in bare]
    lines[0] = lines[0].with_changes(leading_lines=getattr(line, "leading_lines", ()))
    lines[-1] = lines[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
    return lines


def _split_leading(statement: _Statement) -> tuple[list[cst.EmptyLine], list[cst.EmptyLine]]:
    """The blank lines before a statement, and the comments directly above it, which move with it."""
    lines = list(statement.leading_lines)
    cut = max((index + 1 for index, line in enumerate(lines) if line.comment is None), default=0)
    return lines[:cut], lines[cut:]


class _NativeIndent(cst.CSTTransformer):
    def leave_IndentedBlock(self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock) -> cst.BaseSuite:
        return updated_node.with_changes(indent=None)


class _Rearranger(cst.CSTTransformer):
    def __init__(
        self,
        edits: Sequence[Edit],
        cst_nodes: dict[ast.AST, cst.CSTNode],
        lines: dict[cst.CSTNode, cst.SimpleStatementLine],
    ) -> None:
        self._lines = lines
        self._beside: dict[tuple[cst.CSTNode, bool], list[_Statement]] = defaultdict(list)
        self._changes: dict[cst.CSTNode, Edit] = {}
        # For the first statement under each new `with`, the others.
        self._along: dict[cst.CSTNode, list[Any]] = {}
        for edit in edits:
            if isinstance(edit, Insert):
                module = cst.parse_module(edit.code + "\n").visit(_NativeIndent())
                first, *rest = module.body
                first = first.with_changes(leading_lines=[cst.EmptyLine(indent=False) for _ in module.header])
                self._beside[cst_nodes[edit.anchor.node], edit.after] += [first, *rest]
            elif not isinstance(edit, Replace):
                node = cst_nodes[edit.statement.node]
                self._changes[node] = edit
                if isinstance(edit, Wrap):
                    self._along[node] = [lines.get(cst_nodes[each.node], cst_nodes[each.node]) for each in edit.along]
                    self._changes.update({cst_nodes[each.node]: edit for each in edit.along})
                if isinstance(edit, Move):
                    moved: Any = lines.get(node, node)
                    moved = moved.with_changes(leading_lines=_split_leading(moved)[1])
                    self._beside[cst_nodes[edit.anchor.node], edit.after].append(moved)
        self._touched = {*self._changes, *(node for node, _ in self._beside)}

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, cst.BaseSmallStatement | cst.BaseExpression)

    def on_leave(self, original_node: _Node, updated_node: _Node) -> Any:
        if isinstance(original_node, cst.SimpleStatementSuite) and self._touched.intersection(original_node.body):
            body, left = self._block([(small, self._lines[small]) for small in original_node.body])
            return cst.IndentedBlock(body, footer=left)
        if isinstance(original_node, cst.Module | cst.IndentedBlock):
            updated: Any = updated_node
            pairs: list[tuple[cst.CSTNode, _Statement]] = []
            for old, new in zip(original_node.body, updated.body, strict=True):
                if isinstance(old, cst.SimpleStatementLine) and self._touched.intersection(old.body):
                    pairs += [(small, self._lines[small]) for small in old.body]
                else:
                    pairs.append((old, new))
            if self._touched.intersection(old for old, _ in pairs):
                body, left = self._block(pairs)
                return updated.with_changes(body=body, footer=[*left, *updated.footer])
        return updated_node

    def _block(self, pairs: list[tuple[cst.CSTNode, _Statement]]) -> tuple[list[_Statement], list[cst.EmptyLine]]:
        """The block's new statements, and the comments of removed statements that are left over at its end."""
        body: list[_Statement] = []
        loose: list[cst.EmptyLine] = []
        for old, statement in pairs:
            change = self._changes.get(old)
            if isinstance(change, Wrap) and old not in self._along:
                continue
            gap, comments = _split_leading(statement)
            if not (loose and loose[-1].comment is None and not any(line.comment for line in gap)):
                loose += gap
            gone = isinstance(change, Move | Remove)
            kept = [] if gone else [_changed(statement, comments, change, self._along.get(old, []))]
            if isinstance(change, Remove):
                trailing = getattr(getattr(statement, "trailing_whitespace", None), "comment", None)
                loose += [*comments, cst.EmptyLine(comment=trailing)] if trailing else comments
            for each in [*self._beside.get((old, False), ()), *kept, *self._beside.get((old, True), ())]:
                body.append(each.with_changes(leading_lines=[*loose, *each.leading_lines]))
                loose = []
        return body, [line for line in loose if line.comment]


def _changed(statement: _Statement, comments: list[cst.EmptyLine], change: Edit | None, along: list[Any]) -> _Statement:
    if isinstance(change, Wrap):
        inside = cst.IndentedBlock([statement.with_changes(leading_lines=()), *along])
        return cst.With([cst.WithItem(cst.parse_expression(change.context))], inside, leading_lines=comments)
    if isinstance(change, Decorate) and isinstance(statement, cst.FunctionDef):
        known = {cst.Module([]).code_for_node(each.decorator): each for each in statement.decorators}
        decorators = [known.get(text) or cst.Decorator(cst.parse_expression(text)) for text in change.decorators]
        statement = statement.with_changes(decorators=decorators)
    return statement.with_changes(leading_lines=comments)
