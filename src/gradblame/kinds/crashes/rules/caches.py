"""Whether an old tensor came from a cache, and where the cache is filled."""

from __future__ import annotations

import ast

from gradblame.compat.nodes import born, made_at
from gradblame.compat.objects import is_a
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.names.holders import Holder, attributes_of
from gradblame.source.flow import all_calls, key_of
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, targets_of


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


def filled_at(reuse: Reuse) -> SourceNode | None:
    """Of the calls that made the tensor, the innermost that runs only if the value is missing."""
    held = {link.key for holder in reuse.tensors.exact for link in holder.chain[-2:]}
    for call in reversed(all_calls(reuse.made)):
        decorators = (ast.unparse(each) for each in getattr(call.scope, "decorator_list", ()))
        keys = held | {key_of(target.node) for target in assigned_to(call)}
        if any("cache" in each for each in decorators) or any(_guards_a_store(node, keys) for node in call.around()):
            return call
    return None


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
    stored = {key_of(target) for statement in ast.walk(node) for target in targets_of(statement)}
    return not (stored & keys - {None}).isdisjoint(map(key_of, ast.walk(node.test)))


def _shared_depth(first: CallStack, second: CallStack) -> int:
    """In how many functions, from the outermost, both stacks are inside calls made by the same line."""
    for depth, (one, other) in enumerate(zip(first.frames, second.frames, strict=False)):
        if one is not other:
            return depth + (one.code is other.code)
    return min(len(first.frames), len(second.frames))
