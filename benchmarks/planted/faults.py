"""The one-line faults that can be planted in the lines that a program has run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Faults that `run` or `check` should find with no other run to compare with.
VISIBLE = ("cut", "cut-loss", "cache", "move-call", "drop-call")
_OPERATORS = {ast.Add: ("add", "+"), ast.Sub: ("sub", "-"), ast.Mult: ("mul", "*"), ast.Div: ("div", "/")}
_HAVE_IN_PLACE_FORMS = ("sigmoid", "tanh", "exp", "clamp", "abs", "sqrt", "log", "pow", "unsqueeze", "masked_fill")
# A call is moved only past another that lies within so many lines.
_NEAR = 25

Span = tuple[int, int, int, int]


@dataclass(frozen=True)
class Fault:
    type: str
    file: Path
    edits: tuple[tuple[Span, str], ...]
    # The lines that may be blamed. A call that was dropped has none.
    lines: tuple[int, ...]

    def applied_to(self, text: bytes) -> bytes:
        rows = text.split(b"\n")
        for (line, _, start, end), new in self.edits:
            rows[line - 1] = rows[line - 1][:start] + new.encode() + rows[line - 1][end:]
        return b"\n".join(rows)


def _span(node: Any) -> Span:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def _called(node: ast.AST) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


class Faults:
    """`ran` and `flows` come from probe.py."""

    def __init__(self, file: Path, ran: set[tuple[str, int]], flows: dict[tuple[Any, ...], int]) -> None:
        self._file, self._flows, self._text = file, flows, file.read_bytes()
        self._rows, tree = self._text.split(b"\n"), ast.parse(self._text)
        self._parents = {child: parent for parent in ast.walk(tree) for child in ast.iter_child_nodes(parent)}
        nodes = [node for node in ast.walk(tree) if (str(file), getattr(node, "lineno", 0)) in ran]
        self._nodes = [node for node in nodes if node.lineno == node.end_lineno or isinstance(node, ast.With)]

    def __iter__(self) -> Iterator[Fault]:
        for node in self._nodes:
            found = [*self._removed_guards(node), *self._misplaced_calls(node)]
            dims = self._flows.get((str(self._file), *_span(node)))
            if isinstance(node, ast.expr) and dims is not None and type(getattr(node, "ctx", None)) is not ast.Store:
                found += [*self._cuts(node, dims), *self._writes(node, dims), *self._other_values(node)]
            yield from (each for each in found if each.applied_to(self._text) != self._text)

    def _source(self, node: Any) -> str:
        return self._rows[node.lineno - 1][node.col_offset : node.end_col_offset].decode()

    def _operand(self, node: ast.AST) -> str:
        is_tight = isinstance(node, ast.Call | ast.Name | ast.Attribute | ast.Subscript)
        return self._source(node) if is_tight else f"({self._source(node)})"

    def _enclosing(self, node: ast.AST | None, kind: type) -> Any:
        while node is not None and not isinstance(node, kind):
            node = self._parents.get(node)
        return node

    def _fault(self, kind: str, *edits: tuple[ast.AST, str]) -> Fault:
        statements = [self._enclosing(node, ast.stmt) for node, _ in edits if not kind.startswith("drop")]
        ends = [each.body[0].lineno - 1 if hasattr(each, "body") else each.end_lineno for each in statements]
        lines = [n for each, end in zip(statements, ends, strict=True) for n in range(each.lineno, end + 1)]
        return Fault(kind, self._file, tuple((_span(node), new) for node, new in edits), tuple(lines))

    def _cuts(self, node: ast.expr, dims: int) -> Iterator[Fault]:
        kind, parent = "cut" if dims else "cut-loss", self._parents[node]
        yield self._fault(kind, (node, f"{self._operand(node)}.detach()"))
        yield self._fault(kind, (node, f"{self._operand(node)}.data"))
        if not dims and isinstance(parent, ast.BinOp | ast.AugAssign):
            yield self._fault(kind, (node, f"{self._operand(node)}.item()"))
        if isinstance(parent, ast.Assign) and parent.lineno == parent.end_lineno:
            if re.search(rb"^import torch(\.\w+)*$", self._text, re.MULTILINE):
                yield self._fault(kind, (parent, f"with torch.no_grad(): {self._source(parent)}"))
            function = self._enclosing(node, ast.FunctionDef)
            if function and [each.arg for each in function.args.args[:1]] == ["self"]:
                first = f'vars(self).setdefault("_kept", {self._source(node)})'
                yield self._fault("cache", (node, f'self._kept if hasattr(self, "_kept") else {first}'))

    def _writes(self, node: ast.expr, dims: int) -> Iterator[Fault]:
        source, name, parent = self._source(node), _called(node), self._parents[node]
        if isinstance(node, ast.BinOp) and isinstance(node.left, ast.Name) and dims and type(node.op) in _OPERATORS:
            (method, sign), left, right = _OPERATORS[type(node.op)], node.left.id, self._source(node.right)
            if isinstance(parent, ast.Assign) and self._source(parent) == f"{left} = {source}":
                yield self._fault("in-place", (parent, f"{left} {sign}= {right}"))
            else:
                yield self._fault("in-place", (node, f"{left}.{method}_({right})"))
        elif name in ("relu", "leaky_relu", "silu") and source.startswith("F.") and "inplace" not in source:
            yield self._fault("in-place", (node, f"{source[:-1]}, inplace=True)"))
        elif name in _HAVE_IN_PLACE_FORMS:
            yield self._fault("in-place", (node, source.replace(f"{name}(", f"{name}_(", 1)))

    def _other_values(self, node: ast.expr) -> Iterator[Fault]:
        source, name = self._source(node), _called(node)
        if name in ("softmax", "log_softmax"):
            yield self._fault("softmax-dim", (node, re.sub(r"(dim=|, |\()-?\d\)$", r"\g<1>0)", source)))
        if name in ("sum", "mean") and isinstance(node.func, ast.Attribute):
            head, _, tail = source.rpartition(f"{name}(")
            yield self._fault("sum-mean", (node, f"{head}{'mean' if name == 'sum' else 'sum'}({tail}"))
        function = self._enclosing(node, ast.FunctionDef)
        if "loss" in (self._rows[node.lineno - 1].decode() + getattr(function, "name", "")).lower():
            if isinstance(node, ast.UnaryOp):
                yield self._fault("sign", (node, self._operand(node.operand)))
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
                yield self._fault("sign", (node, f"{self._source(node.left)} - {self._operand(node.right)}"))

    def _removed_guards(self, node: ast.AST) -> Iterator[Fault]:
        is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
        if is_sum and re.fullmatch(r"(self\.)?eps(ilon)?|1\.?e-\d+", self._source(node.right)):
            yield self._fault("epsilon", (node, self._operand(node.left)))
        if _called(node) in ("detach", "item", "clone") and not node.args and isinstance(node.func, ast.Attribute):
            yield self._fault("uncut", (node, self._operand(node.func.value)))
        if isinstance(node, ast.With) and (block := self._source(node.items[0].context_expr)).endswith(".no_grad()"):
            yield self._fault("uncut", (node.items[0].context_expr, block.replace("no_grad", "enable_grad")))

    def _misplaced_calls(self, node: ast.AST) -> Iterator[Fault]:
        if not isinstance(node, ast.Expr):
            return
        name = _called(node.value)
        if name in ("zero_grad", "clip_grad_norm_"):
            # Training with no clip is no fault in itself.
            yield self._fault("drop-call" if name == "zero_grad" else "drop-clip", (node, "pass"))
        past = {"zero_grad": "backward", "clip_grad_norm_": "step", "backward": "step"}.get(name)
        others = (each for each in self._nodes if isinstance(each, ast.Expr) and _called(each.value) == past)
        if other := min((each for each in others if 0 < each.lineno - node.lineno < _NEAR), key=_span, default=None):
            yield self._fault("move-call", (node, "pass"), (other, f"{self._source(other)}; {self._source(node)}"))
