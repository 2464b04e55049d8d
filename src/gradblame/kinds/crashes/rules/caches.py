"""Whether an old tensor came from a cache, and where the cache is filled."""

from __future__ import annotations

import ast

import torch

from gradblame.compat.nodes import born, made_at, operation
from gradblame.compat.objects import is_a
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.names.holders import Holder, attributes_of
from gradblame.source.flow import all_calls, key_of, nodes_in, stored_keys
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, contexts_around


def dict_of(reuse: Reuse) -> Holder | None:
    """A dict that still holds the old tensor."""
    parents = (each.parent for each in reuse.tensors.exact)
    return next((each for each in parents if each and is_a(each.thing, dict)), None)


def is_cached(reuse: Reuse) -> bool:
    """Whether the code that computed the old tensor was called again, and returned it without computing it."""
    made, tensors = reuse.made, reuse.tensors
    if reuse.existed or tensors.remade or made is None:
        return False
    if tensors.successors:
        return dict_of(reuse) is not None
    if not made.whole:
        return False
    # Look for a new node from inside one of the calls that made it, below the function that runs the passes.
    depth = max(_shared_depth(made, each.stack) for each in (reuse.earlier, reuse.current))
    new = (node for node in reuse.new_nodes if reuse.graph.inputs[node] and born(node) >= reuse.earlier.sequence)
    if any(each and each.whole and _shared_depth(made, each) > depth for each in set(map(made_at, new))):
        return True
    # A call that only looks the value up leaves no node to show that it ran.
    return reuse.earlier.same_call(reuse.current) and filled_at(reuse) is not None


def is_autocast_copy(reuse: Reuse) -> bool:
    """Whether the old tensor is the 16-bit copy of a weight, which `torch.autocast` keeps until its block ends."""
    graph, source = reuse.graph, reuse.edge.source
    leaves = [graph.leaves[each] for each in graph.inputs[source] if each in graph.leaves]
    is_cast = operation(source) == "ToCopy" and bool(leaves) and not reuse.tensors.held
    used = made_at(reuse.edge.consumer) if reuse.edge.consumer else None
    is_in_block = any(any(contexts_around(call, ["autocast"])) for call in all_calls(used))
    return is_cast and not reuse.existed and (is_in_block or torch.is_autocast_enabled(leaves[0].device.type))


def filled_at(reuse: Reuse) -> SourceNode | None:
    """Of the calls that made the tensor, the innermost that runs only if the value is missing."""
    held = {link.key for holder in reuse.tensors.exact for link in holder.chain[-2:]}
    attributes = {holder.key for holder in reuse.tensors.exact if holder.step[0] == "attribute"}
    for call in reversed(all_calls(reuse.made)):
        decorators = (ast.unparse(each) for each in getattr(call.scope, "decorator_list", ()))
        keys = held | {key_of(target.node) for target in assigned_to(call)}
        if any("cache" in each for each in decorators) or any(_guards_a_store(node, keys) for node in call.around()):
            return call
        if any(_asks_for(node, attributes) for node in call.around()):
            return call
        if store := _store_after_lookup(call, held):
            return store
    return None


def _store_after_lookup(call: SourceNode, keys: set[str]) -> SourceNode | None:
    """`self.table = rows`, in a function that starts with `if self.table is not None: return self.table`."""
    nodes = [node for node in nodes_in(call.scope) if isinstance(node, ast.expr | ast.stmt)]
    returns = [node.lineno for node in nodes if isinstance(node, ast.Return) and node.lineno < call.line]
    looked_up = {key_of(node) for node in nodes if node.lineno <= max(returns, default=0)} & keys
    stores = [node for node in nodes if node.lineno >= call.statement.line and looked_up & stored_keys(node)]
    return call.at(min(stores, key=lambda node: node.lineno)) if stores else None


def switches_of(state: Holder) -> list[str]:
    """The flags of the state's owner that are True and named after a cache: `rope.cache_if_possible`."""
    owner = state.attribute.parent if state.attribute and not state.in_library else None
    if owner is None or not owner.expression:
        return []
    flags = attributes_of(owner.thing)
    return [f"{owner.expression}.{name}" for (_, name), value in flags if value is True and "cach" in name]


def _guards_a_store(node: ast.AST, keys: set[str | None]) -> bool:
    """As `if key not in table: table[key] = ...` does."""
    if not isinstance(node, ast.If):
        return False
    stored = {key for statement in ast.walk(node) for key in stored_keys(statement)}
    return not (stored & keys - {None}).isdisjoint(map(key_of, ast.walk(node.test)))


def _asks_for(node: ast.AST, attributes: set[str]) -> bool:
    """As `if not hasattr(self, "table"):` and `f() if self.table is None else self.table` do."""
    parts = list(ast.walk(node.test)) if isinstance(node, ast.If | ast.IfExp) else []
    quoted = (f".{part.value!s}" for part in parts if isinstance(part, ast.Constant))
    return not attributes.isdisjoint([*quoted, *map(key_of, parts)])


def _shared_depth(first: CallStack, second: CallStack) -> int:
    """In how many functions, from the outermost, both stacks are inside calls made by the same line."""
    for depth, (one, other) in enumerate(zip(first.frames, second.frames, strict=False)):
        if one is not other:
            return depth + (one.code is other.code)
    return min(len(first.frames), len(second.frames))
