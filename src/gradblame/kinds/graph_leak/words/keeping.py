"""Finds the line that keeps the graphs. Storing a tensor makes no node, so only the source can show it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gradblame.kinds.graph_leak.words.causes import GraphsKept
from gradblame.source.files import SourceFile
from gradblame.source.flow import Flow, arguments_of, nodes_in, user_calls
from gradblame.source.syntax import SourceNode, callee_name, last_name, operands_of, source_at, source_nodes


@dataclass
class Keeping:
    # The user's statement or call, and the library's line beneath it.
    place: SourceNode | None = None
    in_library: SourceNode | None = None
    # What could be detached, best first, each with the path to its tensor, such as `["loss"]`.
    values: list[tuple[SourceNode, str]] = field(default_factory=list)


def where_kept(cause: GraphsKept) -> Keeping:
    return _Search(cause).keeping()


class _Search:
    def __init__(self, cause: GraphsKept) -> None:
        self._cause = cause
        self._flow = Flow()
        for stack in cause.tail:
            self._flow.start(user_calls(stack))
        self._in_training = {source_at(site) for site in cause.training}

    def keeping(self) -> Keeping:
        cause = self._cause
        made = user_calls(cause.made)
        is_librarys = cause.made is not None and bool(cause.made.inner)
        if not cause.is_container and not is_librarys:
            value = _added(made[-1].statement, cause.words) if made else None
            values = [*self._as_passed(value, made), (value, "")] if value else []
            return Keeping(made[-1] if made else None, None, values)
        stores = list(stores_in(cause.files, cause.words)) if cause.is_container else []
        for store, value in stores:
            if self._carries(value):
                return Keeping(store, None, self._tensors_in(value, cause.inside))
        possible = [(store, value) for store, value in stores if callee_name(value.node) not in ("detach", "item")]
        if len({store for store, _ in possible}) == 1:
            return Keeping(possible[-1][0], None, self._tensors_in(possible[-1][1], cause.inside))

        # A library stores it, so the user's line is the call that passes it in.
        inside = next((store for store, value in stores_in(cause.library_files, cause.words) if value.variables), None)
        if not cause.is_container and cause.made is not None:
            inside = source_at(cause.made.origin)
        calls = [call for stack in reversed(cause.tail) if stack.inner for call in user_calls(stack)[-1:]]
        handed = [(call, value) for call in calls for value in _arguments(call)]
        for call, value in (*handed, *stores_in(cause.files, cause.owners)):
            if call not in self._in_training and self._carries(value):
                return Keeping(call, inside, self._tensors_in(value, ""))
        if inside is not None and made and (returned := self._returned_to_library(made[-1])):
            return Keeping(returned, inside, [(returned, "")])
        return Keeping(made[-1] if made else None, inside)

    def _returned_to_library(self, made: SourceNode) -> SourceNode | None:
        """The result of a function that the library calls, such as a metric, unless some loss needs its graph."""
        frames = self._cause.made.frames if self._cause.made else ()
        is_callback = len(frames) > 1 and frames[-2].file.in_library and not frames[-1].file.in_library
        is_returned = isinstance(made.file.parents.get(made.node), ast.Return)
        return made if is_callback and is_returned and self._cause.backward and made not in self._in_training else None

    def _carries(self, value: SourceNode) -> bool:
        return value.text in self._cause.ways or self._flow.carries(value.node, value.scope)

    def _tensors_in(self, value: SourceNode, inside: str) -> list[tuple[SourceNode, str]]:
        if not isinstance(value.node, ast.Tuple | ast.List | ast.Dict | ast.Subscript | ast.BinOp):
            return [(value, self._cause.ways.get(value.text, inside))]
        parts = (part for part in self._flow.mentions(value) if last_name(part.node) not in self._cause.words)
        if isinstance(value.node, ast.Tuple | ast.List | ast.Dict) or _mentions(value.node, self._cause.words):
            return [(part, self._cause.ways.get(part.text, "")) for part in parts][:1]
        return [(value, inside)]

    def _as_passed(self, value: SourceNode, calls: list[SourceNode]) -> list[tuple[SourceNode, str]]:
        """`loss` in `meter.update(loss)`. A detach inside `update` would fail where another caller passes a number."""
        if len(calls) < 2 or calls[-2] in self._in_training:
            return []
        argument = arguments_of(calls[-2].node, value.scope).get(value.text)
        return [(calls[-2].at(argument), "")] if argument else []


def _arguments(call: SourceNode) -> list[SourceNode]:
    node = call.node
    given = [*node.args, *(keyword.value for keyword in node.keywords)] if isinstance(node, ast.Call) else []
    spread = (getattr(value.value, "elts", []) if isinstance(value, ast.Starred) else [value] for value in given)
    return [call.at(value) for values in spread for value in values if not isinstance(value, ast.Constant)]


def _mentions(node: ast.AST, names: frozenset[str]) -> bool:
    return any(last_name(part) in names for part in ast.walk(node))


def stores_in(files: Iterable[SourceFile], names: frozenset[str]) -> Iterator[tuple[SourceNode, SourceNode]]:
    """Each place that stores a value in something of one of these names, with the value: `losses.append(loss)`."""
    for piece in (piece for file in files for piece in source_nodes(file)):
        match piece.node:
            case ast.Call(func=ast.Name(id=alias)) if alias not in names:
                bindings = (node for node in nodes_in(piece.scope) if isinstance(node, ast.Assign))
                if any(last_name(each.targets[0]) == alias and _mentions(each.value, names) for each in bindings):
                    yield from ((piece, value) for value in _arguments(piece))
            case ast.Call(func=receiver) if _mentions(receiver, names):
                yield from ((piece, value) for value in _arguments(piece))
            case ast.AugAssign(target, _, value) | ast.Assign([ast.Subscript() as target], value):
                if last_name(target) in names:
                    yield piece, piece.at(value)
            case ast.Assign([target], value) if last_name(target) in names and _mentions(value, names):
                if any(isinstance(part, ast.List | ast.Tuple | ast.Dict) for part in ast.walk(value)):
                    yield piece, piece.at(value)


def _added(statement: SourceNode, total: frozenset[str]) -> SourceNode | None:
    """What is added to a running total: `loss * n` in `total = total + loss * n`."""
    node = getattr(statement.node, "value", None)
    if not isinstance(node, ast.expr):
        return None
    value = statement.at(node)
    sides = [node.left, node.right] if isinstance(node, ast.BinOp) else []
    for part in (value, *map(value.at, sides), *_arguments(value)):
        operands = operands_of(part)
        if operands and all(last_name(operand.node) not in total for operand in operands):
            # In `total += model(x)`, the graph is not that of `x`.
            is_argument = any(isinstance(each, ast.Call) and each.args for each in ast.walk(part.node))
            return operands[0] if len(operands) == 1 and part is value and not is_argument else part
    return None
