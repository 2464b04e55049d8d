"""Repairs for in-place writes: make them out of place, or hide them from autograd."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradblame.compat.operations import NO_TWIN, canonical, is_in_place
from gradblame.repair.candidate import Candidate, Promise, SameLosses
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Edit, Insert, Replace, Wrap
from gradblame.repair.recipes import code
from gradblame.report.model import Finding
from gradblame.report.remedies import OutOfPlace, UseNoGrad
from gradblame.source.flow import parameters_of
from gradblame.source.syntax import (
    SourceNode,
    callee_name,
    callee_of,
    is_reference,
    last_name,
    targets_of,
    without_subscripts,
    written_by,
)

# Modules and functions that take `inplace`, and its position; for a function, after the input.
_INPLACE_POSITION = {
    **dict.fromkeys(("relu", "relu6", "selu", "silu", "mish", "hardswish", "hardsigmoid"), 0),
    **dict.fromkeys(("leakyrelu", "elu", "celu", "dropout", "dropout1d", "dropout2d", "dropout3d"), 1),
    **dict.fromkeys(("hardtanh", "threshold", "rrelu"), 2),
}


def out_of_place(remedy: OutOfPlace, project: Project, finding: Finding) -> Iterator[Candidate]:
    if remedy.write and (edits := _without_data(write := project.piece(remedy.write[-1]))):
        title = f"make {code.placed(write)} out of place, and without `.data`"
        yield Candidate(title, edits, Promise(), "autograd sees the operation, and the gradient allows for it")
    if finding.kind == "hidden-write" and remedy.write and _goes_through_data(write):
        # On a copy, autograd would still miss the write. Only the finding would go away.
        return
    for depth, span in enumerate(reversed(remedy.write[-3:])):
        write = project.piece(span)
        ways = [*_rewritten(write), *_by_index(write), *_on_a_copy(write)] if depth == 0 else []
        if depth == 0 and not ways and isinstance(write.node, ast.Call):
            ways += _constructors(write, remedy.operation, project)
        # A call whose result is dropped is made for its write. With a copy, that would be lost.
        is_for_result = not isinstance(code.parent_of(write), ast.Expr)
        if isinstance(write.node, ast.Call) and written_by(write) is None and is_for_result:
            ways += _given_a_copy(write)
        for title, edits in ways:
            meaning = "the script computes the same, and backward has the values that it needs"
            yield Candidate(title, edits, Promise(SameLosses.ALWAYS), meaning)


def _rewritten(write: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    node, title = write.node, f"make {code.placed(write)} out of place"
    if isinstance(node, ast.AugAssign) and (_is_item(node.target) or _can_be_rebound(write.at(node.target))):
        yield title, _as_assignment(write, node)
    if not isinstance(node, ast.Call):
        return
    edits: list[Edit] = []
    target = written_by(write)
    if flag := _inplace_flag(node, is_function=True):
        edits, target = _switched_off(write, flag), target or (write.at(node.args[0]) if node.args else None)
    elif out := code.keyword_of(node, "out"):
        edits = code.without_argument(write, out)
    elif target and _has_plain_form(node):
        # Change every call in `x.mul_(a).add_(b)`, since `add_` could overwrite what `mul` saved.
        edits = [_without_underscore(link) for link in _chain(write) if _has_plain_form(link.node)]
        target = _chain_start(target)
    if not edits:
        return
    whole = _chain(write)[-1]
    if not isinstance(code.parent_of(whole), ast.Expr):
        yield title, edits
    elif target and is_reference(target.node) and _can_be_rebound(target):
        yield title, [Replace(code.at_start(whole.statement.span), f"{target.text} = "), *edits]


def _without_data(write: SourceNode) -> list[Edit]:
    """`x = x * y` for `x.data *= y`, and `x = x.mul(y)` for `x.data.mul_(y)`."""
    node, target = write.node, written_by(write)
    if not (target and isinstance(target.node, ast.Attribute) and target.node.attr == "data"):
        return []
    tensor = target.at(target.node.value)
    if not (is_reference(tensor.node) and _can_be_rebound(tensor)):
        return []
    feeding = [each for each in code.preceding(write.statement) if code.assigns(each.node)]
    cuts = {f"{tensor.text}.detach", f"{tensor.text}.data"}
    if any(code.reads(each.node) & cuts for each in feeding):
        # The new values may come from `x.detach()`, and then the gradient would still be incomplete.
        return []
    no_data = Replace(code.gap(tensor.span, code.at_end(target.span)), "")
    if isinstance(node, ast.AugAssign):
        return [no_data, *_as_assignment(write, node, tensor.text)]
    if isinstance(node, ast.Call) and isinstance(code.parent_of(write), ast.Expr) and _has_plain_form(node):
        return [Replace(code.at_start(write.span), f"{tensor.text} = "), no_data, _without_underscore(write)]
    return []


def _goes_through_data(write: SourceNode) -> bool:
    target = written_by(write)
    return target is not None and "data" in code.attributes(map(ast.unparse, code.references(target.node)))


def _has_plain_form(call: ast.AST) -> bool:
    """Whether it is an in-place method that also exists without its underscore, as `add_` does."""
    name = callee_name(call) or ""
    return is_in_place(name) and name not in NO_TWIN


def _sign(operator: ast.operator) -> str:
    return ast.unparse(ast.BinOp(ast.Constant(0), operator, ast.Constant(0))).strip("0 ")


def _as_assignment(write: SourceNode, node: ast.AugAssign, name: str = "") -> list[Edit]:
    """`x = x / (a + b)` for `x /= a + b`."""
    target, value, sign = write.at(node.target), write.at(node.value), _sign(node.op)
    name = name or target.text
    between = code.text_at(write, code.gap(target.span, value.span)).split("\n")[0]
    if not between.lstrip().startswith(sign + "="):
        # The target is in brackets, or the operator is on another line.
        return [Replace(write.span, f"{name} = {name} {sign} ({value.text})")]
    at = target.span.end_column + between.index(sign + "=")
    operator = replace(code.at_end(target.span), column=at, end_column=at + len(sign) + 1)
    edits: list[Edit] = [Replace(operator, f"= {name} {sign}")]
    joined = code.parsed(f"x {sign} {ast.unparse(node.value)}")
    binds_tighter = isinstance(joined, ast.BinOp) and ast.dump(joined.right) == ast.dump(node.value)
    if not binds_tighter and "(" not in between:
        edits += [Replace(code.at_start(value.span), "("), Replace(code.at_end(value.span), ")")]
    return edits


def _without_underscore(call: SourceNode) -> Replace:
    end = code.at_end((callee_of(call) or call).span)
    return Replace(replace(end, column=end.column - 1), "")


def _chain(call: SourceNode) -> list[SourceNode]:
    """The method calls that the call is one of, in order."""
    links = [call]
    while isinstance(parent := code.parent_of(links[-1]), ast.Attribute):
        outer = call.file.parents[parent]
        if not (isinstance(outer, ast.Call) and outer.func is parent and parent.attr.endswith("_")):
            break
        links.append(call.at(outer))
    while (inner := _receiver(links[0])) and (callee_name(inner.node) or "").endswith("_"):
        links.insert(0, inner)
    return links


def _receiver(call: SourceNode) -> SourceNode | None:
    node = call.node
    return call.at(node.func.value) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def _chain_start(target: SourceNode) -> SourceNode:
    while (callee_name(target.node) or "").endswith("_") and (inner := _receiver(target)):
        target = inner
    return target


def _can_be_rebound(target: SourceNode) -> bool:
    """Whether later code reads this name. If not, `x = x + y` for `x += y` would lose the write."""
    node = target.node
    if not isinstance(node, ast.Name):
        return isinstance(node, ast.Attribute) and node.attr not in ("data", "grad")
    statement, function = target.statement, target.scope
    is_argument = node.id in parameters_of(function) and node.id not in _made_before(statement)
    if isinstance(function, ast.FunctionDef) and is_argument:
        # A caller that ignores the result, as in `normalise(x)`, calls it for the write.
        calls = (each.value for each in target.file.parents if isinstance(each, ast.Expr))
        if any(callee_name(call) == function.name for call in calls):
            return False
    own_loops = [loop for loop in target.loops if node.id in map(ast.unparse, targets_of(loop))]
    for use in code.mentions(target.at(own_loops[0] if own_loops else target.scope), node.id):  # type: ignore[arg-type]
        is_in_same_loop = not own_loops and any(code.contains(loop, use) for loop in target.loops)
        if use.statement != statement and (use.line > statement.line or is_in_same_loop):
            return True
    return any(isinstance(each, ast.Global | ast.Nonlocal) and node.id in each.names for each in ast.walk(target.scope))


def _made_before(statement: SourceNode) -> set[str]:
    earlier = (each.node for outer in code.enclosing(statement) for each in code.preceding(outer))
    return {ast.unparse(target) for node in earlier if isinstance(node, ast.Assign) for target in targets_of(node)}


def _is_item(node: ast.expr) -> bool:
    """`losses["kl"]` and `states[i]` may be tensors of their own; `x[:, 0]` is part of one."""
    return isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant | ast.Name)


def _by_index(write: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    """PyTorch refuses a write to `row` in `for row in x`, but allows one to `x[i]`."""
    target = written_by(write) or written_by(write.statement)
    name = ast.unparse(without_subscripts(target.node)) if target and isinstance(target.node, ast.expr) else None
    if f"{name}.grad" in code.reads(write.node):
        # An update, in a loop over a list of weights.
        return
    for loop in (each for each in write.loops if isinstance(each, ast.For)):
        pairs = [(loop.target, loop.iter)]
        if isinstance(loop.target, ast.Tuple) and isinstance(loop.iter, ast.Call):
            given = {"enumerate": loop.target.elts[1:], "zip": loop.target.elts}.get(callee_name(loop.iter) or "", [])
            pairs = list(zip(given, loop.iter.args, strict=False))
        for rows in (write.at(rows) for row, rows in pairs if ast.unparse(row) == name and is_reference(rows)):
            index = code.free_name(write, "i", "index")
            indexed = f"({rows.text}[{index}] for {index} in range(len({rows.text})))"
            yield f"take the rows of `{rows.text}` by index at {code.line_of(rows)}", [Replace(rows.span, indexed)]


def _on_a_copy(write: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    target = written_by(write) or written_by(write.statement)
    if target is None:
        return
    target = _chain_start(target)
    while isinstance(target.node, ast.Subscript | ast.Attribute) and getattr(target.node, "attr", "data") == "data":
        target = target.at(target.node.value)
    if not is_reference(target.node) or not _can_be_rebound(target):
        return
    name, statement = ast.unparse(target.node), write.statement
    if not isinstance(statement.node, (*code.SIMPLE, ast.Return)):
        return
    # One copy serves a run of writes, unless each of them saves what the next one changes.
    first = statement
    for each in reversed(code.preceding(statement)):
        if not (isinstance(each.node, code.SIMPLE) and name in _written_in(each)):
            break
        first = each
    for anchor in dict.fromkeys([first, statement]):
        copying = Insert(anchor, f"{target.text} = {target.text}.clone()", after=False)
        yield f"write to a copy of `{target.text}` at {code.line_of(anchor)}", [copying]
    if "numpy" in "\n".join(each.text for each in code.preceding(first) if name in code.assigns(each.node)):
        copying = Insert(first, f"{target.text} = {target.text}.copy()", after=False)
        yield f"write to a copy of the array `{target.text}` at {code.line_of(first)}", [copying]
    # `buffer[t] = f(buffer[t - 1])` saves a view of the tensor that it writes, and so of any copy made before it.
    if isinstance(statement.node, ast.Assign | ast.AugAssign):
        parts = [use.at(code.parent_of(use)) for use in code.mentions(write.at(statement.node.value), name)]  # type: ignore[arg-type]
        views = [part for part in parts if isinstance(part.node, ast.Subscript)]
        if views:
            edits = [edit for view in views for edit in code.suffixed(view, ".clone()")]
            yield f"read copies of the parts of `{target.text}` at {code.line_of(statement)}", edits


def _written_in(statement: SourceNode) -> set[str]:
    targets = (written_by(statement.at(node)) for node in ast.walk(statement.node) if isinstance(node, ast.expr))
    return {ast.unparse(target.node) for target in targets if target}


def _inplace_flag(call: ast.Call, is_function: bool) -> ast.expr | ast.keyword | None:
    keyword = code.keyword_of(call, "inplace")
    if keyword:
        return None if isinstance(keyword.value, ast.Constant) and not keyword.value.value else keyword
    name = callee_name(call) or ""
    position = _INPLACE_POSITION.get(canonical(name))
    if position is None or name.islower() != is_function:
        return None
    # `F.dropout(x, p, training, inplace)` has one more.
    position += is_function + (is_function and name.startswith(("dropout", "rrelu")))
    flag = call.args[position] if len(call.args) == position + 1 else None
    return flag if isinstance(flag, ast.Constant) and flag.value is True else None


def _switched_off(call: SourceNode, flag: ast.expr | ast.keyword) -> list[Edit]:
    if isinstance(flag, ast.keyword) and canonical(callee_name(call.node) or "") not in _INPLACE_POSITION:
        # Its default may well be True.
        return code.with_keyword(call, "inplace", "False")
    return code.without_argument(call, flag)


def _constructors(call: SourceNode, operation: str, project: Project) -> Iterator[tuple[str, list[Edit]]]:
    """For a module that writes its input: each place that may have built it, likeliest first, and then all."""
    called, wanted = callee_name(call.node), canonical(operation)
    found: dict[SourceNode, list[Edit]] = {}
    for piece in project.nodes():
        is_class = isinstance(piece.node, ast.Call) and not (callee_name(piece.node) or "").islower()
        if is_class and (flag := _inplace_flag(piece.node, is_function=False)):  # type: ignore[arg-type]
            found[piece] = _switched_off(piece, flag)

    def unlikeliness(piece: SourceNode) -> tuple[bool, bool, bool]:
        assigned = code.attributes(code.assigns(piece.statement.node))
        kind = (callee_name(piece.node) or "").lower()
        return called not in assigned, kind != wanted, code.class_of(piece) is not code.class_of(call)

    for piece in sorted(found, key=unlikeliness)[:4]:
        yield f"build {code.placed(piece)} without `inplace`", found[piece]
    if len(found) > 1:
        yield "build every module without `inplace`", [edit for edits in found.values() for edit in edits]


def _given_a_copy(call: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    assert isinstance(call.node, ast.Call)
    for argument in call.node.args[:2]:
        if is_reference(argument) and last_name(argument) != "self":
            given = call.at(argument)
            yield f"pass a copy of {code.placed(given)}", code.suffixed(given, ".clone()")


def use_no_grad(remedy: UseNoGrad, project: Project, finding: Finding) -> Iterator[Candidate]:
    if not remedy.write:
        return
    write = code.statement_at(project, remedy.write[-1])
    meaning = "the write sets the tensor's values, and is not recorded in any graph"

    def candidate(what: str, edit: Edit) -> Candidate:
        promise = Promise(SameLosses.ALWAYS, hides=True)
        return Candidate(f"put {what} under `torch.no_grad()`", [edit, *code.importing(write)], promise, meaning)

    function = write.scope
    if isinstance(function, ast.FunctionDef) and all(map(_only_writes, function.body)) and len(function.body) > 1:
        yield candidate(f"`{function.name}`", code.decorating(write.at(function), "torch.no_grad()"))
    whole = write
    for outer in code.enclosing(write)[1:]:
        if not isinstance(outer.node, ast.For | ast.If) or not _only_writes(outer.node):
            break
        whole = outer
    if whole != write:
        yield candidate(f"the block at {code.line_of(whole)}", Wrap(whole, "torch.no_grad()"))
    if isinstance(write.node, code.SIMPLE):
        yield candidate(code.placed(write), Wrap(write, "torch.no_grad()"))


def _only_writes(statement: ast.stmt) -> bool:
    """Whether the statement keeps and returns nothing, so that no loss can need what it computes."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Return | ast.Yield) or code.is_pass(node) or callee_name(node) in code.GROWING:
            return False
        targets = node.targets if isinstance(node, ast.Assign) else []
        if any(getattr(each, "attr", "data") not in ("grad", "data") for each in targets):
            return False
    return True
