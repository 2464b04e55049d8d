"""Keeps an edit valid on paths that no trial runs, as where the state is None or exists only under a flag."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from textwrap import indent

from gradblame.repair.drafts import Project
from gradblame.repair.edits import Edit, Replace
from gradblame.repair.recipes import code
from gradblame.source.flow import arguments_of, nodes_in, parameters_of
from gradblame.source.syntax import (
    SourceNode,
    callee_name,
    is_reference,
    last_name,
    paired_values,
    source_nodes,
    targets_of,
)

_CONVERSIONS = ("to", "cuda", "cpu", "float", "double", "half")


def conditions(piece: SourceNode) -> list[str]:
    """What must hold, within its function, for the piece to run. Outermost first."""
    found, inner = [], piece.node
    for node in piece.around():
        if node is piece.scope:
            break
        if isinstance(node, ast.If | ast.IfExp) and node is not inner and inner is not node.test:
            holds = inner is node.body or (isinstance(node.body, list) and inner in node.body)
            found.append(ast.unparse(node.test if holds else ast.UnaryOp(ast.Not(), node.test)))
        inner = node  # type: ignore[assignment]
    return found[::-1]


def conditions_along(calls: list[SourceNode]) -> list[str]:
    return [condition for each in calls for condition in conditions(each)]


def extra_conditions(piece: SourceNode, other: SourceNode) -> list[str]:
    """Those of the piece that the other doesn't run under."""
    known = conditions(other) if other.scope is piece.scope or isinstance(piece.scope, ast.Module) else []
    return [each for each in conditions(piece) if each not in known and "__name__" not in each]


def always_follows(first: SourceNode, second: SourceNode) -> bool:
    """Whether nothing can come between them that skips the second."""
    pair = code.side_by_side(first, second)
    if not pair or pair[1] not in code.following(pair[0]) or extra_conditions(second, first):
        return False
    return all(map(_falls_through, code.between(*pair)))


def _falls_through(statement: SourceNode) -> bool:
    exits = ast.Return if isinstance(statement.node, ast.For | ast.While) else ast.Return | ast.Continue | ast.Break
    return not any(isinstance(node, exits) for node in nodes_in(statement.node))


def guarded(lines: str, anchor: SourceNode, project: Project) -> str | None:
    """New statements for the anchor's place, under the `if` that their names need. None if that is unknown."""
    tree = ast.parse(lines)
    own = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    changed = {ast.unparse(target) for each in tree.body for target in targets_of(each)}
    used = {ast.unparse(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute | ast.Subscript)}
    region = anchor.at(anchor.loops[-1] if anchor.loops else anchor.scope)  # type: ignore[arg-type]
    needed: dict[str, None] = {}
    for name in sorted(used | changed, key=len):
        node = code.parsed(name)
        if node is None or not is_reference(node) or (name in own and name not in changed):
            continue
        uses = [each for each in code.mentions(region, name) if each.scope is anchor.scope and not _only_asks(each)]
        extra = [extra_conditions(use, anchor) for use in uses]
        common = [each for each in extra[0] if all(each in other for other in extra)] if extra else []
        # A condition that the loop changes may be true at the use and false at the anchor.
        steady = [each for each in common if not code.reads(ast.parse(each)) & code.assigns(region.node)]
        is_owner = any(other.startswith((f"{name}.", f"{name}[")) for other in (used | changed))
        if steady and (is_owner or not _is_bound_before(name, anchor)):
            needed.update(dict.fromkeys(steady))
        elif is_owner and not needed and _varies(node, anchor, project):
            return None
    if not needed:
        return lines
    test = " and ".join(f"({each})" if len(needed) > 1 and " or " in each else each for each in needed)
    return f"if {test}:\n{indent(lines, '    ')}"


def _only_asks(use: SourceNode) -> bool:
    """`if cell:` and `cell is None` hold for any value."""
    parent = code.parent_of(use)
    is_test = isinstance(parent, ast.If | ast.IfExp) and parent.test is use.node
    return is_test or isinstance(parent, ast.Compare | ast.BoolOp) or callee_name(parent) in ("isinstance", "hasattr")


def _is_bound_before(name: str, anchor: SourceNode) -> bool:
    earlier = (each for outer in code.enclosing(anchor) for each in code.preceding(outer))
    values = (value for each in earlier for value in _values_for(each.node, name))
    return any(not isinstance(value, ast.Constant | ast.IfExp) for value in values)


def _values_for(statement: ast.AST, name: str) -> Iterator[ast.expr]:
    """What a statement assigns to a variable or an attribute of that name."""
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and statement.value:
        for target in targets_of(statement):
            if not isinstance(target, ast.Subscript) and last_name(target) == name.rpartition(".")[2]:
                yield paired_values(statement).get(target, statement.value)


def starts_empty(statement: ast.AST, name: str) -> bool:
    """Whether it gives the name None, a number or an empty container."""
    values = _values_for(statement, name)
    return any(_may_be_plain(each) or callee_name(each) in ("dict", "OrderedDict") for each in values)


def _assignments(node: ast.expr, near: SourceNode, project: Project) -> list[SourceNode]:
    """The values that a variable gets in its function, or an attribute anywhere."""
    pieces = project.nodes()
    if isinstance(node, ast.Name):
        scope = near.scope if node.id in code.bound_in(near.scope) else near.file.tree
        pieces = (each for each in source_nodes(near.file) if each.scope is scope)
    name = last_name(node) or ""
    return [
        piece.at(value)
        for piece in pieces
        if any(type(target) is type(node) for target in targets_of(piece.node))
        for value in _values_for(piece.node, name)
    ]


def _varies(node: ast.expr, anchor: SourceNode, project: Project) -> bool:
    """Whether another run may have another kind of object there, or none."""
    values = [each for each in _assignments(node, anchor, project) if callee_name(each.node) not in _CONVERSIONS]
    return any(isinstance(each.node, ast.IfExp | ast.BoolOp) or extra_conditions(each, anchor) for each in values)


def may_be_no_tensor(node: ast.expr, near: SourceNode, project: Project) -> bool:
    """Whether the program shows that the variable or attribute can be None or a number here."""
    if not isinstance(node, ast.Name | ast.Attribute):
        return False
    values = _assignments(node, near, project)
    if any(isinstance(each.node, ast.IfExp) and _may_be_plain(each.node) for each in values):
        return True
    # After `if cache is None: cache = f(x)` it is a tensor.
    tests = {f"{ast.unparse(node)} is None"}
    if any(not _may_be_plain(each.node) and set(extra_conditions(each, near)) <= tests for each in values):
        return False
    function = near.scope
    if isinstance(node, ast.Name) and isinstance(function, ast.FunctionDef) and node.id in parameters_of(function):
        passed = (arguments_of(call.node, function) for call in calls_of(near.at(function), project))
        given = [each[node.id] for each in passed if node.id in each] + default_of(function, node.id)
        checks = (each for each in ast.walk(function) if callee_name(each) in ("isinstance", "is_tensor"))
        return any(map(_may_be_plain, given)) or any(node.id in code.reads(each) for each in checks)
    return any(_may_be_plain(each.node) for each in values)


def _may_be_plain(value: ast.AST) -> bool:
    if isinstance(value, ast.IfExp):
        return _may_be_plain(value.body) or _may_be_plain(value.orelse)
    return not code.reads(value) and not isinstance(value, ast.Call) or callee_name(value) in ("item", "float", "len")


def default_of(function: ast.FunctionDef, name: str) -> list[ast.expr]:
    listed = function.args
    pairs = [
        *zip([*listed.posonlyargs, *listed.args][::-1], listed.defaults[::-1], strict=False),
        *zip(listed.kwonlyargs, listed.kw_defaults, strict=True),
    ]
    return [value for argument, value in pairs if argument.arg == name and value]


def calls_of(function: SourceNode, project: Project) -> list[SourceNode]:
    """The calls of a function, found by its name. Empty for `forward` and `__call__`, which have no such calls."""
    name = getattr(function.node, "name", "")
    return [] if name == "forward" or name.startswith("__") else code.calls_to(name, project)


def on_tensor(piece: SourceNode, suffix: str, project: Project, careful: bool = False) -> list[Edit]:
    """Append `.detach()` or the like; as `x.detach() if torch.is_tensor(x) else x` where `x` may be None."""
    assert isinstance(piece.node, ast.expr)
    parent = code.parent_of(piece)
    is_used_as_one = isinstance(parent, ast.Attribute | ast.Subscript)
    if is_used_as_one or not is_reference(piece.node) or not (careful or may_be_no_tensor(piece.node, piece, project)):
        return code.suffixed(piece, suffix)
    text = f"{piece.text}{suffix} if torch.is_tensor({piece.text}) else {piece.text}"
    stands_alone = isinstance(parent, ast.stmt | ast.Call | ast.keyword | ast.Tuple | ast.List | ast.Dict)
    return [Replace(piece.span, text if stands_alone else f"({text})"), *code.importing(piece)]
