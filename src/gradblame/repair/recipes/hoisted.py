"""Repairs for a value that is computed once and used by many passes: compute it each time, or make it a constant."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from copy import deepcopy

from gradblame.repair.candidate import Candidate, Promise, SameLosses
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Decorate, Edit, Insert, Move, Remove, Replace, Wrap
from gradblame.repair.recipes import code, constructors, guards
from gradblame.report.model import Finding
from gradblame.report.remedies import DetachConstant, Recompute, listed
from gradblame.source.syntax import SourceNode, callee_name, is_reference, last_name, targets_of

_CACHES = ("cache", "lru_cache", "cached_property")
_MOST_REPEATED = 3


def recompute(remedy: Recompute, project: Project, finding: Finding) -> Iterator[Candidate]:
    made, used = code.statements_at(project, remedy.made), code.statements_at(project, remedy.used)
    passes = code.statements_at(project, remedy.backward)

    def candidate(how: str, edits: list[Edit]) -> Candidate:
        meaning = f"`{remedy.name}` follows the weights as they are trained, and goes on training them"
        promise = Promise(SameLosses.BEFORE_FAULT, recomputes=True)
        return Candidate(f"compute `{remedy.name}` again {how}", edits, promise, meaning)

    for statement in reversed(made):
        if edits := uncached(statement):
            for way in filter(None, [_inlined(statement), edits]):
                yield candidate(f"at {code.line_of(statement)}, with no cache", way)
    assignments = [each for each in made if isinstance(each.node, ast.Assign | ast.AnnAssign | ast.AugAssign)]
    for statement in reversed(assignments):
        yield from (candidate(how, edits) for how, edits in constructors.at_each_use(statement))
    if any(_builds_a_module(statement) for statement in made):
        # Repeating the calls that led here would make new weights.
        return
    for statement in assignments:
        for use in used:
            yield from _predicted_again(statement, use, remedy.name)
        for anchor in _places_in_loops(statement, used, passes):
            if edits := _brought_in(statement, anchor):
                yield candidate(f"in the loop, before {code.line_of(anchor)}", edits)
    for statement in assignments:
        # A global, or an attribute, that some other function uses.
        targets = code.assigns(statement.node)
        if guards.conditions(statement) or targets & code.reads(statement.node):
            continue
        for use in used:
            if use.scope is not statement.scope and targets & code.reads(use.node):
                yield candidate(f"before {code.line_of(use)}", [Insert(use, statement.text, after=False)])


def _predicted_again(statement: SourceNode, use: SourceNode, name: str) -> Iterator[Candidate]:
    """For a second loss in one step: run the last layers again, on detached inputs. The fewest statements first."""
    pair = code.side_by_side(statement, use)
    if not pair or pair[0] != statement or pair[1] not in code.following(statement):
        return
    if statement.loops != use.loops or isinstance(statement.node, ast.AugAssign):
        return
    earlier = [each for each in code.preceding(statement) if isinstance(each.node, ast.Assign)]
    computed = {target for each in earlier if not code.draws(each.node) for target in code.assigns(each.node)}
    repeated = [statement]
    while len(repeated) <= _MOST_REPEATED and not code.draws(repeated[0].node):
        own = {target for each in repeated for target in code.assigns(each.node)}
        inputs = {target for each in repeated for target in code.reads(each.node)} - own
        passed_over = (each for each in code.between(repeated[0], pair[1]) if each not in repeated)
        if own & code.reads(repeated[0].node) or any(code.assigns(each.node) & (inputs | own) for each in passed_over):
            return
        tensors = frozenset(inputs & computed)
        for detached in dict.fromkeys([tensors, *(frozenset([each]) for each in sorted(tensors))]):
            title = f"compute `{name}` again before {code.line_of(pair[1])}"
            yield Candidate(
                f"{title}, from {listed(sorted(detached))} detached" if detached else title,
                [Insert(pair[1], "\n".join(_with_detached(each, detached) for each in repeated), after=False)],
                Promise(SameLosses.BEFORE_FAULT, detaches=True, recomputes=True),
                f"the later loss has a `{name}` of its own, and trains the layers that make it",
            )
        sources = [each for each in earlier if each.line < repeated[0].line and code.assigns(each.node) & inputs]
        if not sources:
            return
        repeated.insert(0, sources[-1])


def _with_detached(statement: SourceNode, names: frozenset[str]) -> str:
    class Detach(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(getattr(node, "ctx", None), ast.Load) and ast.unparse(node) in names:
                return code.parsed(f"{ast.unparse(node)}.detach()") or node
            return self.generic_visit(node)

    return ast.unparse(Detach().visit(deepcopy(statement.node)))


def _builds_a_module(statement: SourceNode) -> bool:
    home = code.class_of(statement)
    is_module = home is not None and any(getattr(each, "name", "") == "forward" for each in home.body)
    return is_module and getattr(statement.scope, "name", "") == "__init__"


def uncached(statement: SourceNode) -> list[Edit]:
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
    return _without_lookup(statement) or _without_choice(statement)


def _without_choice(statement: SourceNode) -> list[Edit]:
    """`f(x)` for `f(x) if self.table is None else self.table`."""
    for choice in (node for node in ast.walk(statement.node) if isinstance(node, ast.IfExp)):
        for kept, computed in ((choice.body, choice.orelse), (choice.orelse, choice.body)):
            asked = {getattr(each, "value", None) for each in ast.walk(choice.test) if isinstance(each, ast.Constant)}
            if is_reference(kept) and last_name(kept) in asked | set(map(last_name, ast.walk(choice.test))):
                if isinstance(computed, ast.Call) and callee_name(computed) == "setdefault":
                    computed = computed.args[-1]
                return [Replace(statement.at(choice).span, statement.at(computed).text)]
    return []


def _without_lookup(statement: SourceNode) -> list[Edit]:
    """Take out `if self.table is not None: return self.table`, where the rest of the function fills `self.table`."""
    start = code.enclosing(statement)[-1]
    filled = {name for each in (start, *code.following(start)) for name in code.assigns(each.node)}
    for each in code.preceding(start):
        match each.node:
            case ast.If(body=[ast.Return(ast.expr() as value)], orelse=[]) if code.reads(value) & filled:
                return [Remove(each)]
    return []


def _inlined(statement: SourceNode) -> list[Edit]:
    """`return f(key)` for `if key not in cache: cache[key] = f(key)` and `return cache[key]`."""
    test = code.parent_of(statement)
    if not (isinstance(test, ast.If) and test.body == [statement.node] and isinstance(statement.node, ast.Assign)):
        return []
    entry = statement.at(statement.node.targets[0])
    reads = [use for each in code.following(statement.at(test))[:1] for use in code.mentions(each, entry.text)]
    name = last_name(entry.node)
    loads = (each for each in statement.file.parents if isinstance(getattr(each, "ctx", None), ast.Load))
    inside = {*ast.walk(test), *(node for use in reads for node in ast.walk(use.node))}
    if len(reads) != 1 or any(last_name(each) == name and each not in inside for each in loads):
        return []
    value = statement.at(statement.node.value)
    stands_alone = isinstance(code.parent_of(reads[0]), ast.stmt) or isinstance(value.node, ast.Call)
    return [Remove(statement.at(test)), Replace(reads[0].span, value.text if stands_alone else f"({value.text})")]


def _places_in_loops(statement: SourceNode, used: list[SourceNode], passes: list[SourceNode]) -> list[SourceNode]:
    """Where in a later loop of the same function the statement could stand, the loop that makes the passes first."""
    places: dict[SourceNode, bool] = {}
    targets = code.assigns(statement.node)
    for use in used:
        if use.scope is not statement.scope:
            continue
        for outer in code.enclosing(use):
            loop = code.parent_of(outer)
            if isinstance(loop, ast.For | ast.While) and not code.contains(loop, statement):
                readers = (each for each in code.preceding(outer) if code.reads(each.node) & targets)
                places[next(readers, outer)] = any(code.contains(loop, each) for each in passes)
    return sorted(places, key=lambda place: not places[place])


def _brought_in(statement: SourceNode, anchor: SourceNode) -> list[Edit]:
    """Move all that builds the value into the loop. What others still need is copied."""
    pair = code.side_by_side(statement, anchor)
    if not pair or pair[1] not in code.following(pair[0]):
        return []
    chain, names, needed_outside = [pair[0]], code.assigns(statement.node), False
    # A total, or a value that has a default, starts earlier.
    while not _starts(chain[0], names) and (
        starts := [each for each in code.preceding(chain[0]) if code.assigns(each.node) & names]
    ):
        chain.insert(0, starts[-1])
    for each in code.between(*pair):
        builds_on = isinstance(each.node, ast.Assign) and code.reads(each.node) & names and not code.draws(each.node)
        if code.assigns(each.node) & names or (builds_on and code.assigns(each.node) & code.reads(pair[1].node)):
            chain.append(each)
            names |= code.assigns(each.node) if builds_on else set()
        else:
            needed_outside |= bool(code.reads(each.node) & names)
    blocks = [each for each in chain if not isinstance(each.node, code.SIMPLE)]
    if any(not _only_builds(each, names) for each in blocks):
        return []
    # Copy, don't move, if a loop's header needs the value, or a later line that runs even if the anchor doesn't.
    headers = [loop.iter if isinstance(loop, ast.For) else loop.test for loop in anchor.loops]  # type: ignore[attr-defined]
    later = [each.node for each in code.following(pair[1]) if guards.extra_conditions(anchor, each)]
    if needed_outside or any(code.reads(each) & names for each in [*headers, *later]):
        return [Insert(anchor, "\n".join(each.text for each in chain), after=False)]
    return [Move(each, anchor, after=False) for each in chain]


def _starts(statement: SourceNode, names: set[str]) -> bool:
    return isinstance(statement.node, ast.Assign | ast.AnnAssign) and not code.reads(statement.node) & names


def _only_builds(block: SourceNode, names: set[str]) -> bool:
    """Whether a loop or an `if` does nothing but compute the value, so that it may run again."""
    statements = [node for node in ast.walk(block.node) if isinstance(node, ast.stmt)]
    used_later = {name for each in code.following(block) for name in code.reads(each.node)}
    is_plain = all(isinstance(node, ast.For | ast.If | ast.With) or code.assigns(node) for node in statements)
    own = {ast.unparse(target) for node in statements if isinstance(node, ast.For) for target in targets_of(node)}
    return is_plain and not (code.assigns(block.node) - names - own) & used_later


def detach_constant(remedy: DetachConstant, project: Project, finding: Finding) -> Iterator[Candidate]:
    meaning = f"`{remedy.name}` is a fixed value, and trains nothing that it was computed from"
    promise = Promise(detaches=True)
    handle = last_name(code.parsed(remedy.name) or ast.Pass())
    calls = code.statements_at(project, remedy.made)[::-1]
    # A detach in a function that has other callers would affect them too.
    statements = [each for each in calls if _gives_a_value(each) and not _is_shared(each, calls, project)]
    # A statement that assigns the name is likelier than one in a function that others call too.
    statements.sort(key=lambda each: handle not in code.attributes(code.assigns(each.node)))
    for statement in statements:
        where = code.line_of(statement)
        if value := _single_value(statement):
            edits = guards.on_tensor(value, ".detach()", project)
            yield Candidate(f"detach `{remedy.name}` at {where}", edits, promise, meaning)
        edits = [Wrap(statement, "torch.no_grad()"), *code.importing(statement)]
        yield Candidate(f"compute `{remedy.name}` under `torch.no_grad()` at {where}", edits, promise, meaning)
        if value:
            # For an input that `autograd.grad` differentiates by.
            edits = code.suffixed(value, ".detach().requires_grad_()")
            yield Candidate(f"make `{remedy.name}` a leaf of its own at {where}", edits, promise, meaning)


def _is_shared(statement: SourceNode, calls: list[SourceNode], project: Project) -> bool:
    function = statement.scope
    if not isinstance(function, ast.FunctionDef) or statement == calls[-1]:
        return False
    keeps_it = any("." in name for name in code.assigns(statement.node))
    return not keeps_it and len(guards.calls_of(statement.at(function), project)) != 1


def _gives_a_value(statement: SourceNode) -> bool:
    is_stored = code.method_call(statement.node, *code.GROWING, "register_buffer") is not None
    return is_stored or isinstance(statement.node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return)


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
