"""Repairs that take out what cuts a gradient: a `detach`, an `item`, a copy or a `no_grad`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradblame.compat.operations import ESCAPES, WRAPS, Ops
from gradblame.repair.candidate import Candidate, Promise
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Decorate, Edit, Insert, Move, Remove, Replace, Wrap
from gradblame.repair.recipes import code
from gradblame.report.model import Finding
from gradblame.report.remedies import EnableGrad, KeepGraph
from gradblame.source.landmarks import is_bare_switch
from gradblame.source.syntax import SourceNode, callee_name, is_reference

_CUTTING_METHODS = Ops("detach", ESCAPES)
_WAY_OUT = (*_CUTTING_METHODS, "cpu")
_COPIERS = Ops("FloatTensor Variable Parameter float", WRAPS)


def keep_graph(remedy: KeepGraph, project: Project, finding: Finding) -> Iterator[Candidate]:
    cut = project.piece(remedy.at)
    undone = list(_cut_undone(cut))
    if unwrapping := _copier_around(cut):
        undone[:0] = [(f"{how} and the copy around it", [*edits, *unwrapping]) for how, edits in undone[:1]]
    meaning = "the loss trains the weights that lie behind the cut"
    block = cut.statement.node
    match block.body if isinstance(block, ast.With) else []:
        # In a generator, the mode is right for its own work, but must end before the caller goes on.
        case [_, *_, ast.Expr(ast.Yield(None | ast.Name())) as last]:
            edits: list[Edit] = [Move(cut.at(last), cut.statement)]
            title = f"leave {code.short(cut)} before the `yield` at {code.line_of(cut.at(last))}"
            yield Candidate(title, edits, Promise(), meaning)
    for how, edits in (*_switch_undone(cut), *undone):
        edits = [*edits, *_no_longer_a_leaf(cut)]
        # Such a switch is not removed but put in a `with`, so no caller loses it.
        removed = None if is_bare_switch(cut) else cut
        yield Candidate(f"{how} at {code.line_of(cut)}", edits, Promise(), meaning, removes_cut=removed)


def enable_grad(remedy: EnableGrad, project: Project, finding: Finding) -> Iterator[Candidate]:
    call = code.statement_at(project, remedy.at)
    what, mode = code.placed(call), "torch.enable_grad()"
    edit: Edit = Wrap(call, mode)
    if remedy.function and isinstance(function := call.scope, ast.FunctionDef):
        what, edit = f"`{function.name}` at {code.line_of(call.at(function))}", code.decorating(call.at(function), mode)
    meaning = "that call gets its gradients, and the code around it still records none"
    yield Candidate(f"put {what} under `{mode}`", [edit, *code.importing(call)], Promise(), meaning)


def _copier_around(cut: SourceNode) -> list[Edit]:
    """`Variable(x.data)` cuts twice."""
    for node in cut.around():
        if node is not cut.node and isinstance(node, ast.Call) and callee_name(node) in _COPIERS and node.args:
            inner, whole = cut.at(node.args[0]), cut.at(node).span
            if code.contains(inner.node, cut) and (is_reference(inner.node) or isinstance(inner.node, ast.Call)):
                opening, closing = code.gap(code.at_start(whole), inner.span), code.gap(inner.span, code.at_end(whole))
                return [Replace(opening, ""), Replace(closing, "")]
    return []


def _no_longer_a_leaf(cut: SourceNode) -> list[Edit]:
    """`x.requires_grad = True` after a cut raises once the cut is gone."""
    flags = {f"{name}.requires_grad" for name in code.assigns(cut.statement.node)}
    later = code.following(cut.statement) if isinstance(cut.statement.node, ast.Assign) else []
    return [Remove(each) for each in later if isinstance(each.node, ast.Assign) and code.assigns(each.node) & flags]


def _cut_undone(cut: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    node = cut.node
    if isinstance(node, ast.Attribute) and node.attr == "data":
        yield "take out `.data`", [_without_suffix(cut, node)]
    if not isinstance(node, ast.Call):
        return
    name = callee_name(node)
    if name == "grad":
        yield "pass `create_graph=True`", code.with_keyword(cut, "create_graph", "True")
    elif name in _CUTTING_METHODS and isinstance(node.func, ast.Attribute) and not node.args:
        # `x.detach().cpu().numpy()` is one cut.
        whole, start = node, node.func
        while code.method_call(outer := cut.file.parents[cut.file.parents[whole]], *_WAY_OUT):
            whole = outer  # type: ignore[assignment]
        while code.method_call(start.value, *_WAY_OUT):
            start = start.value.func  # type: ignore[attr-defined]
        yield f"take out `.{name}()`", [_without_suffix(cut.at(whole), start)]
    elif name in _COPIERS and node.args:
        inner = cut.at(node.args[0])
        stacked = ("stack the tensors", [Replace(cut.span, _stacked(inner)), *code.importing(cut)])
        if isinstance(inner.node, ast.List | ast.Tuple | ast.ListComp):
            yield stacked
            return
        plain = inner.text if is_reference(inner.node) or isinstance(inner.node, ast.Call) else f"({inner.text})"
        yield f"use {code.short(inner)} itself, and not a copy", [Replace(cut.span, plain)]
        yield stacked


def _without_suffix(whole: SourceNode, attribute: ast.Attribute) -> Replace:
    rest = code.gap(whole.at(attribute.value).span, code.at_end(whole.span))
    return Replace(rest, ")" * code.text_at(whole, rest).partition(".")[0].count(")"))


def _stacked(items: SourceNode) -> str:
    """`torch.stack` at each level of a nested list, with plain numbers made tensors."""
    if not isinstance(items.node, ast.List | ast.Tuple):
        return f"torch.stack({items.text})"
    parts = []
    for item in map(items.at, items.node.elts):
        if isinstance(item.node, ast.List | ast.Tuple):
            parts.append(_stacked(item))
        else:
            number = f"{item.text}.0" if item.text.lstrip("-").isdigit() else item.text
            parts.append(item.text if code.reads(item.node) else f"torch.tensor({number})")
    return f"torch.stack([{', '.join(parts)}])"


def _switch_undone(switch: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    statement = switch.statement
    node, title = statement.node, f"take out {code.short(switch)}"
    if isinstance(node, ast.FunctionDef) and switch.node in node.decorator_list:
        others = tuple(switch.at(each).text for each in node.decorator_list if each is not switch.node)
        yield title, [Decorate(statement, others)]
    elif isinstance(node, ast.With) and [item.context_expr for item in node.items] == [switch.node]:
        yield title, [*(Move(switch.at(each), statement, after=False) for each in node.body), Remove(statement)]
    elif isinstance(node, ast.Expr) and callee_name(node.value) == "set_grad_enabled":
        yield from _mode_restored(statement)


def _mode_restored(switching_off: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    """For a bare `set_grad_enabled(False)` that outlasts the code that it was for."""
    earlier = [each for each in code.preceding(switching_off) if "set_grad_enabled(True)" in each.text.split("\n")[0]]
    imports, rest, parent = code.importing(switching_off), code.following(switching_off), code.parent_of(switching_off)

    def under(mode: str, block: list[SourceNode], *more: Edit) -> tuple[str, list[Edit]]:
        edits = [Remove(switching_off), Wrap(block[0], mode, tuple(block[1:])), *more, *imports]
        return f"use `with {mode}:`, which restores the mode,", edits

    if earlier and (inside := code.between(earlier[-1], switching_off)):
        yield under("torch.enable_grad()", inside, Remove(earlier[-1]))
    elif rest and isinstance(parent, ast.FunctionDef | ast.If):
        yield under("torch.no_grad()", rest)
    elif rest and isinstance(parent, ast.For | ast.While):
        yield "switch recording back on after the code", [Insert(rest[-1], "torch.set_grad_enabled(True)"), *imports]
