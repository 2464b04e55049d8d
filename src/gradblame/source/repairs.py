"""Remedies that need only the source of a place."""

from __future__ import annotations

import ast
from collections.abc import Collection

from gradblame.report.remedies import CloneSaved, DropRetain, Rewrite
from gradblame.source.flow import Key, all_calls, key_of, nodes_in, user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import (
    SourceNode,
    assigned_to,
    callee_name,
    operands_of,
    source_at,
    targets_of,
    written_name,
)

_ALLOCATIONS = ("torch.empty", "torch.FloatTensor", "torch.Tensor", "torch.empty_like")


def needless_retains(*passes: CallStack) -> DropRetain | None:
    """Those of the calls whose source text has `retain_graph=`."""
    calls = (source_at(stack.site) for stack in passes)
    found = [call.span for call in calls if call is not None and call.keyword("retain_graph")]
    return DropRetain(list(dict.fromkeys(found))) if found else None


def clone_where_saved(
    saved: CallStack | None, keys: Collection[Key], names: Collection[str], inside: bool = False
) -> list[CloneSaved]:
    """Copy those operands of the saving operation that have one of the tensor's names, or a `Holder.key` of it."""
    operands = (operand for call in (all_calls if inside else user_calls)(saved)[-1:] for operand in operands_of(call))
    operands = (_without_transposes(each) for each in operands)
    found = [each for each in operands if each.text in names or key_of(each.node) in keys]
    return [CloneSaved([each.span for each in found], found[0].text)] if found else []


def clone_where_made(made: CallStack | None, names: Collection[str]) -> list[CloneSaved]:
    """Copy the result of a call that saves its own output, if it is given one of the tensor's names."""
    for call in user_calls(made)[-1:]:
        statement = call.statement.node
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call) and statement.value is call.node:
            return [CloneSaved([call.span], call.text)] if ast.unparse(statement.targets[0]) in names else []
    return []


def _without_transposes(operand: SourceNode) -> SourceNode:
    node = operand.node
    return operand.at(node.value) if isinstance(node, ast.Attribute) and node.attr in ("T", "mT") else operand


def initialisers(allocation: SourceNode | None) -> list[Rewrite]:
    """Zeros or noise. Neither is offered for weights, whose scale only the user can choose."""
    if allocation is None or not isinstance(allocation.node, ast.Call):
        return []
    function = allocation.at(allocation.node.func)
    if any(callee_name(node) == "Parameter" for node in allocation.around()):
        return []
    if function.text.endswith(".new_empty"):
        return [Rewrite(function.span, "new_empty", "new_zeros", "it starts from zero")]
    if function.text not in _ALLOCATIONS:
        return []
    like = "_like" if function.text.endswith("_like") else ""
    zeros = Rewrite(function.span, function.text, f"torch.zeros{like}", "it starts from zero")
    noise = Rewrite(function.span, function.text, f"torch.randn{like}", "it is standard normal noise")
    names = {target.text for target in assigned_to(allocation)}
    later = (node for node in nodes_in(allocation.scope) if getattr(node, "lineno", 0) > allocation.line)
    pieces = [allocation.at(node) for node in later if isinstance(node, ast.expr | ast.stmt)]
    is_filled = any(names & {written_name(each), *map(ast.unparse, targets_of(each.node))} for each in pieces)
    # A sum or a state starts from zero; a tensor that is only ever read would be pointless if it were zero.
    is_state = is_filled or any(not name.isidentifier() for name in names)
    return [zeros] if is_state else [noise, zeros]
