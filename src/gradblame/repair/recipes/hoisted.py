"""Repairs for a value that is computed once and used by many passes: compute it each time, or make it a constant."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradblame.repair.candidate import Candidate, MayCut, Promise, SameLosses
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Decorate, Edit, Insert, Move, Remove, Replace, Wrap
from gradblame.repair.recipes import code
from gradblame.report.model import Finding
from gradblame.report.remedies import DetachConstant, Recompute
from gradblame.source.syntax import SourceNode, callee_name, last_name, targets_of

_CACHES = ("cache", "lru_cache", "cached_property")


def recompute(remedy: Recompute, project: Project, finding: Finding) -> Iterator[Candidate]:
    made, used = code.statements_at(project, remedy.made), code.statements_at(project, remedy.used)
    passes = code.statements_at(project, remedy.backward)

    def candidate(how: str, edits: list[Edit]) -> Candidate:
        meaning = f"`{remedy.name}` follows the weights as they are trained, and goes on training them"
        return Candidate(f"compute `{remedy.name}` anew {how}", edits, Promise(SameLosses.BEFORE_FAULT), meaning)

    for statement in reversed(made):
        if edits := _uncached(statement):
            yield candidate(f"at {code.line_of(statement)}, with no cache", edits)
    assignments = [each for each in made if isinstance(each.node, ast.Assign | ast.AnnAssign)]
    for statement in reversed(assignments):
        yield from (candidate(how, edits) for how, edits in _out_of_constructor(statement, used))
    if any(_builds_a_module(statement) for statement in made):
        # Repeating the calls that led here would make new weights.
        return
    for statement in assignments:
        for anchor in _places_in_loops(statement, used, passes):
            yield candidate(f"in the loop, before {code.line_of(anchor)}", _brought_in(statement, anchor))
    for statement in assignments:
        # A global, or an attribute, that some other function uses.
        for use in used:
            if use.scope is not statement.scope and code.assigns(statement.node) & code.reads(use.node):
                yield candidate(f"before {code.line_of(use)}", [Insert(use, statement.text, after=False)])


def _builds_a_module(statement: SourceNode) -> bool:
    home = code.class_of(statement)
    is_module = home is not None and any(getattr(each, "name", "") == "forward" for each in home.body)
    return is_module and getattr(statement.scope, "name", "") == "__init__"


def _uncached(statement: SourceNode) -> list[Edit]:
    """Undo a caching decorator, or an `if` that computes a value only when it is missing."""
    function = statement.scope
    if isinstance(function, ast.FunctionDef):
        names = {each: callee_name(each) or last_name(each) for each in function.decorator_list}
        if any(name in _CACHES for name in names.values()):
            kept = [each for each, name in names.items() if name not in _CACHES[:2]]
            texts = ("property" if names[each] == "cached_property" else statement.at(each).text for each in kept)
            return [Decorate(statement.at(function), tuple(texts))]
    for outer in code.enclosing(statement):
        node = outer.node
        if isinstance(node, ast.If) and not node.orelse:
            filled = code.attributes(code.assigns(node))
            asked = code.attributes(code.reads(node.test))
            asked |= {each.value for each in ast.walk(node.test) if isinstance(each, ast.Constant)}  # type: ignore[misc]
            if filled & asked and outer is not statement:
                return [*(Move(outer.at(each), outer, after=False) for each in node.body), Remove(outer)]
    return []


def _places_in_loops(statement: SourceNode, used: list[SourceNode], passes: list[SourceNode]) -> list[SourceNode]:
    """Where in a later loop of the same function the statement could stand, the loop that makes the passes first."""
    places: dict[SourceNode, bool] = {}
    for use in used:
        for outer in code.enclosing(use) if use.scope is statement.scope else ():
            loop = code.parent_of(outer)
            if isinstance(loop, ast.For | ast.While) and not code.contains(loop, statement):
                readers = (
                    each for each in code.preceding(outer) if code.reads(each.node) & code.assigns(statement.node)
                )
                places[next(readers, outer)] = any(code.contains(loop, each) for each in passes)
    return sorted(places, key=lambda place: not places[place])


def _brought_in(statement: SourceNode, anchor: SourceNode) -> list[Edit]:
    """Move the statement into the loop, with those between that build on it. What others still need is copied."""
    pair = code.side_by_side(statement, anchor)
    if not pair or pair[0] != statement or pair[1] not in code.following(statement):
        return [Insert(anchor, statement.text, after=False)]
    chain, names, needed_outside = [statement], code.assigns(statement.node), False
    for each in (each for each in code.between(*pair) if code.reads(each.node) & names):
        is_link = isinstance(each.node, ast.Assign) and code.assigns(each.node) & code.reads(pair[1].node)
        if is_link and not code.draws(each.node):
            chain.append(each)
            names |= code.assigns(each.node)
        else:
            needed_outside = True
    # A loop's own header reads names before its body runs.
    headers = [loop.iter if isinstance(loop, ast.For) else loop.test for loop in anchor.loops]  # type: ignore[attr-defined]
    if needed_outside or any(code.reads(header) & names for header in headers):
        return [Insert(anchor, "\n".join(each.text for each in chain), after=False)]
    return [Move(each, anchor, after=False) for each in chain]


def _out_of_constructor(statement: SourceNode, used: list[SourceNode]) -> Iterator[tuple[str, list[Edit]]]:
    """For `self.table = f(self.weight)` in a constructor."""
    home, node, constructor = code.class_of(statement), statement.node, statement.scope
    if not (home and isinstance(constructor, ast.FunctionDef) and isinstance(node, ast.Assign)):
        return
    target = node.targets[0]
    if not (isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self"):
        return
    value = _with_attributes(statement.at(node.value), constructor)
    name = ast.unparse(target)
    if value is None:
        return
    others = [each for each in statement.file.parents if getattr(each, "attr", 0) == target.attr and each is not target]
    readers = code.mentions(statement.at(home), name)
    if readers and len(readers) == len(others) and all(each.scope is readers[0].scope for each in readers):
        anchor = code.enclosing(readers[0])[-1]
        if readers[0].scope is not constructor and target.attr not in code.reads(readers[0].scope):
            renames = [Replace(each.span, target.attr) for each in readers]
            local = Insert(anchor, f"{target.attr} = {value}", after=False)
            yield f"before {code.line_of(anchor)}", [Remove(statement), local, *renames]
    if all(isinstance(getattr(each, "ctx", None), ast.Load) for each in others):
        method = f"@property\ndef {target.attr}(self):\n    return {value}"
        yield "at each use, as a property", [Remove(statement), Insert(statement.at(constructor), "\n" + method)]
    for use in used:
        if code.class_of(use) is home and use.scope is not constructor:
            anchor = code.enclosing(use)[-1]
            yield f"before {code.line_of(anchor)}", [Insert(anchor, f"{name} = {value}", after=False)]


def _with_attributes(value: SourceNode, constructor: ast.FunctionDef) -> str | None:
    """The expression with the constructor's locals spelt so that a method can use them; None if they can't be."""
    local = {each.arg for each in ast.walk(constructor.args) if isinstance(each, ast.arg)} - {"self"}
    spelling: dict[str, ast.expr] = {}
    for node in constructor.body:
        for target in targets_of(node):
            if isinstance(target, ast.Name):
                local.add(target.id)
            if isinstance(node, ast.Assign) and len(targets_of(node)) == 1:
                if isinstance(target, ast.Attribute) and isinstance(node.value, ast.Name):
                    spelling[node.value.id] = target
                elif isinstance(target, ast.Name) and not code.draws(node.value):
                    spelling.setdefault(target.id, node.value)

    class Respell(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return code.parsed(ast.unparse(spelling.get(node.id, node))) or node

    text = value.text
    for _ in range(len(local) + 1):
        tree = code.parsed(f"({text})")
        if tree is None or not code.reads(tree) & local:
            return text if tree else None
        text = ast.unparse(Respell().visit(tree))
    return None


def detach_constant(remedy: DetachConstant, project: Project, finding: Finding) -> Iterator[Candidate]:
    meaning = f"`{remedy.name}` is a fixed value, and trains nothing that it was computed from"
    promise = Promise(cut=MayCut.CONSTANT)
    handle = last_name(code.parsed(remedy.name) or ast.Pass())
    statements = [each for each in code.statements_at(project, remedy.made)[::-1] if _gives_a_value(each)]
    # A statement that assigns the name is likelier than one in a function that others call too.
    statements.sort(key=lambda each: handle not in code.attributes(code.assigns(each.node)))
    for statement in statements:
        where = code.line_of(statement)
        if value := _single_value(statement):
            yield Candidate(f"detach `{remedy.name}` at {where}", code.suffixed(value, ".detach()"), promise, meaning)
        edits = [Wrap(statement, "torch.no_grad()"), *code.importing(statement)]
        yield Candidate(f"compute `{remedy.name}` under `torch.no_grad()` at {where}", edits, promise, meaning)
        if value:
            # For an input that `autograd.grad` differentiates by.
            edits = code.suffixed(value, ".detach().requires_grad_()")
            yield Candidate(f"make `{remedy.name}` a leaf of its own at {where}", edits, promise, meaning)


def _gives_a_value(statement: SourceNode) -> bool:
    node = statement.node
    return isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return) or bool(
        code.method_call(node, *code.GROWING, "register_buffer")
    )


def _single_value(statement: SourceNode) -> SourceNode | None:
    """The expression to detach, where the syntax doesn't show it to be several tensors."""
    node = statement.node
    value = node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) else None
    if isinstance(value, ast.ListComp | ast.GeneratorExp):
        value = value.elt
    elif isinstance(value, ast.DictComp):
        value = value.value
    if value is None or len(targets_of(node)) > 1 or isinstance(value, ast.Tuple | ast.List | ast.Dict):
        return None
    return statement.at(value)
