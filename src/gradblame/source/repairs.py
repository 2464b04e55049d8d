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
    """The remedy that takes `retain_graph=` out of those calls that have it."""
    calls = (source_at(stack.site) for stack in passes)
    found = [call.span for call in calls if call is not None and call.keyword("retain_graph")]
    return DropRetain(list(dict.fromkeys(found))) if found else None


def clone_where_saved(
    saved: CallStack | None, keys: Collection[Key], names: Collection[str], inside: bool = False
) -> list[CloneSaved]:
    """`x @ w.clone()` for `x @ w`, where the saved tensor has one of the `names` or `keys`."""
    calls = all_calls(saved) if inside else user_calls(saved)
    operands = map(_without_transposes, operands_of(calls[-1] if calls else None))
    found = [each for each in operands if each.text in names or key_of(each.node) in keys]
    return [CloneSaved([each.span for each in found], found[0].text)] if found else []


def clone_where_made(made: CallStack | None, name: str) -> list[CloneSaved]:
    """`y = x.exp().clone()` for `y = x.exp()`, where the operation saves its own output and `y` is the `name`."""
    match user_calls(made):
        case [*_, call] if isinstance(call.node, ast.Call) and isinstance(statement := call.statement.node, ast.Assign):
            if statement.value is call.node and ast.unparse(statement.targets[0]) == name:
                return [CloneSaved([call.span], call.text)]
    return []


def _without_transposes(operand: SourceNode) -> SourceNode:
    node = operand.node
    return operand.at(node.value) if isinstance(node, ast.Attribute) and node.attr in ("T", "mT") else operand


def initialisers(allocation: SourceNode | None) -> list[Rewrite]:
    """`torch.zeros` or `torch.randn` for a `torch.empty`. Not for a weight: only the user can choose its scale."""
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
