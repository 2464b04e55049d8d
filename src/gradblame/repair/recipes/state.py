"""Repairs for state that is carried from pass to pass: detach it, and find where a pass is over."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from textwrap import indent

from gradblame.repair.candidate import Candidate, Promise
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Edit, Insert
from gradblame.repair.recipes import code, guards
from gradblame.report.model import Finding
from gradblame.report.remedies import DetachState, ResetState, Span, State, listed
from gradblame.source.syntax import SourceNode, callee_name, is_reference, last_name, source_nodes, without_subscripts

_MOST_LISTED, _MOST_WAYS = 2, 7


def detach_state(remedy: DetachState, project: Project, finding: Finding) -> Iterator[Candidate]:
    if isinstance(best := finding.remedies[0], ResetState) and list_emptied_by(best):
        # The old entries of a growing list would still count in every later loss if they were only detached.
        return
    yield from islice(_detaching_all(remedy, project), _MOST_WAYS)
    holders = list(dict.fromkeys(map(holder_of, remedy.state)))
    if not 1 < len(holders) <= _MOST_LISTED + 1:
        return
    # Some of the old tensors may not be state. Detach one holder, and repair the others as the next fault.
    for holder in holders:
        part = replace(remedy, state=[each for each in remedy.state if holder_of(each) == holder], names=[holder])
        yield from (replace(each, last_resort=True) for each in islice(_detaching_all(part, project), 1))


def _detaching_all(remedy: DetachState, project: Project) -> Iterator[Candidate]:
    promise = Promise(detaches=True)
    names = listed(remedy.names or [state.expression for state in remedy.state])
    meaning = f"the next batch gets the values of {names}, but no gradient flows back to this one"
    yield from (Candidate(title, edits, promise, meaning) for title, edits in _completed_detach(remedy, project))
    groups = by_scope(remedy.state, remedy, project)
    after, is_guarded = [], False
    holders = ((code.parsed(each.expression), anchors[0]) for anchors, states in groups for each in states)
    is_doubtful = any(node and guards.may_be_no_tensor(node, anchor, project) for node, anchor in holders)
    for careful in (True,) if is_doubtful else (False, True):
        for choice in range(max((len(anchors) for anchors, _ in groups), default=0)):
            places = [(anchors[min(choice, len(anchors) - 1)], states) for anchors, states in groups]
            plain = [_detaching(states, anchor, careful) for anchor, states in places]
            safe = [guards.guarded(lines, anchor, project) for lines, (anchor, _) in zip(plain, places, strict=True)]
            is_guarded |= safe != plain
            if None not in safe:
                edits = [Insert(anchor, str(lines)) for lines, (anchor, _) in zip(safe, places, strict=True)]
                after.append((f"after {code.line_of(places[0][0])}", edits))
    on_use = _detaching_on_use(remedy, project)
    before = [(f"before {code.line_of(at)}", [Insert(at, lines, after=False)]) for at, lines in on_use]
    # If the state exists only under a condition, the line that uses it is already under that condition.
    for where, edits in [*before, *after] if is_guarded else [*after, *before]:
        imports = code.importing_for(edits[0].anchor, "".join(each.code for each in edits))
        yield Candidate(f"detach {names} {where}", [*edits, *imports], promise, meaning)


def list_emptied_by(remedy: ResetState) -> str | None:
    return code.method_call(code.parsed(remedy.code) or ast.Pass(), "clear")


def by_scope(
    states: list[State], remedy: DetachState | ResetState, project: Project
) -> list[tuple[list[SourceNode], list[State]]]:
    groups: dict[tuple[SourceNode, ...], list[State]] = {}
    for state in states:
        if anchors := after_the_pass(state.scope, remedy, project):
            groups.setdefault(tuple(anchors), []).append(state)
    return [(list(anchors), members) for anchors, members in groups.items()]


def after_the_pass(scope: Span | None, remedy: DetachState | ResetState, project: Project) -> list[SourceNode]:
    """Statements in the scope's function after which a pass is over."""
    home = project.piece(scope).scope if scope else None
    backward, update = (code.statements_at(project, calls)[::-1] for calls in (remedy.backward, remedy.update))
    found: list[SourceNode] = []
    functions = [home]
    if home is None or isinstance(home, ast.Module):
        # A function can reach a global too, though the trial may show that it can't assign to it.
        functions += [each.scope for each in [*backward, *update]]
    for function in dict.fromkeys(functions):
        passes, updates = ([each for each in calls if each.scope is function][:1] for calls in (backward, update))
        # An update that is not made after every pass is too late for the others.
        if passes and updates and not guards.always_follows(passes[0], updates[0]):
            is_apart = passes[0].loops != updates[0].loops and not guards.extra_conditions(updates[0], passes[0])
            found += [*passes, *updates] if is_apart else passes
        else:
            found += [*updates, *passes]
    looping = sorted(dict.fromkeys(found), key=lambda each: isinstance(each.scope, ast.Module) and not each.loops)
    return [each for each in looping if code.can_be_followed(each)][:3]


def holder_of(state: State) -> str:
    return state.container_expression or state.expression


def _detaching(states: list[State], anchor: SourceNode, careful: bool) -> str:
    """Statements that detach the states. If `careful`, they allow for values that are not tensors."""
    families: dict[tuple[str | None, ...], list[State]] = {}
    for state in states:
        is_member = state.model and state.owner_class and state.attribute
        families.setdefault((state.model, state.owner_class, state.attribute) if is_member else (), []).append(state)
    lines, plain = [], []
    for family, members in families.items():
        holders = {holder_of(state): state for state in members}
        if family and len(holders) > _MOST_LISTED:
            module = code.free_name(anchor, "module", "layer")
            body = _detached(f"{module}.{family[2]}", members[0].container, careful)
            test = _is_instance(module, str(family[1]), anchor)
            lines.append(f"for {module} in {family[0]}.modules():\n    if {test}:\n{indent(body, ' ' * 8)}")
            continue
        for holder, state in holders.items():
            if state.container or careful:
                lines.append(_detached(holder, state.container, careful))
            else:
                plain.append(holder)
    if len(", ".join(plain)) < 30 and plain:
        lines.insert(0, f"{', '.join(plain)} = {', '.join(name + '.detach()' for name in plain)}")
    else:
        lines[:0] = [f"{name} = {name}.detach()" for name in plain]
    return "\n".join(dict.fromkeys(lines))


def _detached(holder: str, container: str | None, careful: bool) -> str:
    each = "t.detach() if torch.is_tensor(t) else t" if careful else "t.detach()"
    node = code.parsed(holder)
    if container is None:
        line = f"{holder} = {holder}.detach()"
        return f"if torch.is_tensor({holder}):\n    {line}" if careful else line
    if container in ("dict", "OrderedDict", "defaultdict"):
        return f"{holder}.update({{key: {each} for key, t in {holder}.items()}})"
    if container == "list":
        return f"{holder}[:] = [{each} for t in {holder}]"
    if container == "deque":
        return f"{holder} = type({holder})([{each} for t in {holder}], {holder}.maxlen)"
    if container != "tuple":
        return f"{holder} = type({holder})(*({each} for t in {holder}))"
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, int):
        # A tuple for each layer, as an LSTM has.
        outer = ast.unparse(node.value)
        return f"{outer} = type({outer})(tuple({each} for t in part) for part in {outer})"
    return f"{holder} = tuple({each} for t in {holder})"


def _is_instance(variable: str, class_name: str, anchor: SourceNode) -> str:
    if class_name in code.bound_names(anchor):
        return f"isinstance({variable}, {class_name})"
    for piece in source_nodes(anchor.file):
        if isinstance(piece.node, ast.Attribute) and piece.node.attr == class_name:
            return f"isinstance({variable}, {piece.text})"
    return f'type({variable}).__name__ == "{class_name}"'


def _detaching_on_use(remedy: DetachState, project: Project) -> Iterator[tuple[SourceNode, str]]:
    """For state that only its own function can name, as under a trainer that hides the loop."""
    uses = code.statements_at(project, remedy.used)
    if not uses:
        return
    uses = [use for use in uses if use.scope is uses[0].scope]
    known = {last_name(node) for name in remedy.names if (node := code.parsed(name))}
    known |= {state.attribute for state in remedy.state}
    references = (without_subscripts(each) for use in uses for each in code.references(use.node))
    holders = list(dict.fromkeys(ast.unparse(each) for each in references if last_name(each) in known - {None}))
    if not holders:
        return
    first = min(uses, key=lambda use: use.line)
    # Outside any loop over time within the function, if it can be.
    outermost = [first.at(loop) for loop in first.loops[-1:] if not isinstance(first.scope, ast.Module)]  # type: ignore[arg-type]
    container = next((state.container for state in remedy.state if state.container), "tuple")
    plain = "\n".join(_detached(holder, None, careful=True) for holder in holders)
    nested = "\n".join(f"if {each} is not None:\n    {_detached(each, container, careful=False)}" for each in holders)
    for anchor in dict.fromkeys([*outermost, first]):
        for lines in (plain, nested):
            if safe := lines if anchor == first else guards.guarded(lines, anchor, project):
                yield anchor, safe


def _completed_detach(remedy: DetachState, project: Project) -> Iterator[tuple[str, list[Edit]]]:
    """Where the program detaches the state itself and leaves a part out, as in `h.detach(), c`."""
    if not remedy.used:
        return
    file = project.file(remedy.used[0].file)
    names = {last_name(node) for name in [*remedy.names, *map(holder_of, remedy.state)] if (node := code.parsed(name))}
    functions = [each for each in file.parents if isinstance(each, ast.FunctionDef)]
    for piece in source_nodes(file):
        if not (isinstance(piece.node, ast.Assign) and names & code.attributes(code.assigns(piece.node))):
            continue
        returns = (each.body[-1] for each in functions if each.name == callee_name(piece.node.value))
        for value in (getattr(each, "value", None) for each in [piece.node, *returns]):
            parts = value.elts if isinstance(value, ast.Tuple | ast.List) else []
            left = [piece.at(each) for each in parts if is_reference(each)]
            if left and sum(callee_name(each) == "detach" for each in parts) == len(parts) - len(left) > 0:
                edits = [edit for each in left for edit in code.suffixed(each, ".detach()")]
                yield f"detach {code.placed(left[0])} too", edits
