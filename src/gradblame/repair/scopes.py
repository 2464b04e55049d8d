"""Checks that the names in an edit are defined on every path through the file, not only on the one that ran."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import libcst as cst
from libcst import matchers
from libcst.metadata import BuiltinAssignment, MetadataWrapper, ParentNodeProvider, ScopeProvider

from gradblame.repair.drafts import CannotEdit, Project

# The tests around a node, each with whether it must hold.
Conditions = frozenset[tuple[str, bool]]
# A function's name, a name that it reads, and the conditions there; None if nothing binds the name.
Doubt = tuple[str, str, Conditions | None]
_IMPLICIT = frozenset({"__file__", "__class__"})


def check_names(before: Project, after: Project) -> None:
    """Raises `CannotEdit` if a name may now be read where it has no value."""
    for path, version in after.edited.items():
        old = before.file(path).text
        if version.text and old and version.text != old:
            for _, name, conditions in sorted(_doubts(version.text) - _doubts(old), key=str):
                how = "is not defined there" if conditions is None else "has a value only under a condition"
                raise CannotEdit(f"`{name}` {how}")


@lru_cache(maxsize=32)
def _doubts(text: str) -> frozenset[Doubt]:
    try:
        wrapper = MetadataWrapper(cst.parse_module(text), unsafe_skip_copy=True)
        scopes, parents = wrapper.resolve(ScopeProvider), wrapper.resolve(ParentNodeProvider)
    except (cst.ParserSyntaxError, RecursionError):
        raise CannotEdit("the file's names could not be followed") from None
    has_star = any(isinstance(node, cst.ImportStar) for node in parents)

    def conditions(node: cst.CSTNode) -> Conditions:
        found = set()
        while parent := parents.get(node):
            if isinstance(parent, cst.If | cst.IfExp) and node is not parent.test:
                found.add((wrapper.module.code_for_node(parent.test), node is parent.body))
            node = parent
        return frozenset(found)

    doubts: set[Doubt] = set()
    for scope in set(filter(None, scopes.values())):
        for access in scope.accesses:
            if not isinstance(access.node, cst.Name) or access.node.value in _IMPLICIT:
                continue
            name, home = access.node.value, getattr(scope, "name", None) or ""
            bindings = {each for each in scope[name] if not isinstance(each, BuiltinAssignment)}
            if not scope[name] and not has_star:
                doubts.add((home, name, None))
            # When a function runs is not known, so only its own names can be followed.
            elif bindings and all(each.scope is scope for each in bindings):
                here = conditions(access.node)
                others = (each.node for each in bindings if not _needs_itself(each.node, parents))  # type: ignore[attr-defined]
                if not _covers([conditions(node) for node in others], here):
                    doubts.add((home, name, here))
    return frozenset(doubts)


def _needs_itself(target: cst.CSTNode, parents: Mapping[cst.CSTNode, cst.CSTNode]) -> bool:
    """Whether the binding's statement reads the name itself: `h = h.detach()` can't give `h` its first value."""
    holder = parents.get(target)
    while isinstance(holder, cst.Element | cst.Tuple | cst.List):
        holder = parents[holder]
    statement = parents[holder] if isinstance(holder, cst.AssignTarget) else None
    if not isinstance(statement, cst.Assign) or not isinstance(target, cst.Name):
        return False
    return bool(matchers.findall(statement.value, matchers.Name(target.value)))


def _covers(bindings: list[Conditions], known: Conditions) -> bool:
    """Whether one of the bindings has been made, whichever way the tests that are not known come out."""
    possible = [each - known for each in bindings if not any((test, not holds) in known for test, holds in each)]
    if not all(possible):
        return True
    tests = {test for each in possible for test, holds in each if holds}
    tests &= {test for each in possible for test, holds in each if not holds}
    return any(all(_covers(possible, known | {(test, holds)}) for holds in (True, False)) for test in sorted(tests)[:3])
