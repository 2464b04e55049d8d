"""Finds the line that keeps the graphs. Storing a tensor makes no node, so only the source can show it."""

from __future__ import annotations

import ast

from gradblame.causes.graph_leak import GraphsKept
from gradblame.source.flow import Flow, nodes_in, user_calls
from gradblame.source.syntax import SourceNode, callee_name, last_name, operands_of, source_nodes


def where_kept(cause: GraphsKept) -> tuple[SourceNode | None, SourceNode | None]:
    """The statement that keeps the tensors, and what in it brings the graph."""
    made = user_calls(cause.made)
    if not cause.is_container:
        return (made[-1], _added(made[-1].statement, cause.words)) if made else (None, None)
    pieces = (piece for file in cause.files for piece in source_nodes(file))
    stores = [(piece, piece.at(node)) for piece in pieces if (node := _stored(piece, cause.words))]
    flow = Flow()
    flow.start(made)
    reached = [(store, value) for store, value in stores if flow.carries(value.node, value.scope)]
    possible = [(store, value) for store, value in stores if callee_name(value.node) not in ("detach", "item")]
    if not reached and len(possible) != 1:
        return None, None
    store, value = (reached or possible)[0]
    return store, next(iter(flow.sightings(value) if is_literal(value) else ()), value)


def is_literal(piece: SourceNode) -> bool:
    return isinstance(piece.node, ast.Tuple | ast.List | ast.Dict)


def _stored(piece: SourceNode, containers: frozenset[str]) -> ast.expr | None:
    """What the piece hands to a container of one of these names."""
    match piece.node:
        case ast.Call(func=ast.Name(id=alias), args=[*_, value]):
            bindings = (node for node in nodes_in(piece.scope) if isinstance(node, ast.Assign))
            receivers = [node.value for node in bindings if last_name(node.targets[0]) == alias]
        case (
            ast.Call(func=to, args=[*_, value])
            | ast.AugAssign(to, _, value)
            | ast.Assign([ast.Subscript() as to], value)
        ):
            receivers = [to]
        case _:
            return None
    is_named = any(last_name(node) in containers for receiver in receivers for node in ast.walk(receiver))
    return value if is_named and not isinstance(value, ast.Constant) else None


def _added(statement: SourceNode, total: frozenset[str]) -> SourceNode | None:
    """The whole of what is added, unless the total itself is in it."""
    value = statement.at(getattr(statement.node, "value", statement.node))
    sides = [value.at(value.node.left), value.at(value.node.right)] if isinstance(value.node, ast.BinOp) else []
    for part in (value, *sides):
        operands = operands_of(part)
        if operands and all(last_name(operand.node) not in total for operand in operands):
            return operands[0] if len(operands) == 1 and part is value else part
    return None
