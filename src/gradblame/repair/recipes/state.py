"""Repairs for state that is carried from pass to pass: detach it, or start it afresh."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from textwrap import dedent, indent

from gradblame.repair.candidate import Candidate, Promise, SameLosses
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.edits import Edit, Insert
from gradblame.repair.recipes import code, guards
from gradblame.report.model import Finding
from gradblame.report.remedies import DetachState, ResetState, Span, State, listed
from gradblame.source.syntax import (
    SourceNode,
    callee_name,
    is_reference,
    last_name,
    source_nodes,
    targets_of,
    without_subscripts,
)

_MOST_SPELT_OUT, _MOST_WAYS = 2, 7
_SEQUENCES = ("list", "deque")


def detach_state(remedy: DetachState, project: Project, finding: Finding) -> Iterator[Candidate]:
    if isinstance(best := finding.remedies[0], ResetState) and _emptied(best):
        # Detached, the old entries of a list that piles up would go on counting in every later loss.
        return
    yield from islice(_detaching_all(remedy, project), _MOST_WAYS)
    holders = list(dict.fromkeys(map(_holder, remedy.state)))
    # Not all that comes from the old graph need be state: the rest is then the next fault.
    for holder in holders if 1 < len(holders) <= _MOST_SPELT_OUT + 1 else ():
        part = replace(remedy, state=[each for each in remedy.state if _holder(each) == holder], names=[holder])
        yield from (replace(each, last_resort=True) for each in islice(_detaching_all(part, project), 1))


def _detaching_all(remedy: DetachState, project: Project) -> Iterator[Candidate]:
    promise = Promise(detaches=True)
    names = listed(remedy.names or [state.expression for state in remedy.state])
    meaning = f"the values of {names} carry on into the next batch, and gradients stop at its edge"
    yield from (Candidate(title, edits, promise, meaning) for title, edits in _completed_detach(remedy, project))
    groups = _by_scope(remedy.state, remedy, project)
    after, is_guarded = [], False
    holders = [
        (node, anchors[0]) for anchors, states in groups for each in states if (node := code.parsed(each.expression))
    ]
    is_doubtful = any(guards.may_be_no_tensor(node, anchor, project) for node, anchor in holders)
    for careful in (True,) if is_doubtful else (False, True):
        for choice in range(max((len(anchors) for anchors, _ in groups), default=0)):
            places = [(anchors[min(choice, len(anchors) - 1)], states) for anchors, states in groups]
            plain = [_detaching(states, anchor, careful) for anchor, states in places]
            safe = [guards.guarded(lines, anchor, project) for lines, (anchor, _) in zip(plain, places, strict=True)]
            is_guarded |= safe != plain
            if None not in safe:
                edits = [Insert(anchor, str(lines)) for lines, (anchor, _) in zip(safe, places, strict=True)]
                after.append((f"after {code.line_of(places[0][0])}", edits))
    before = [
        (f"before {code.line_of(at)}", [Insert(at, lines, after=False)])
        for at, lines in _detaching_on_use(remedy, project)
    ]
    # Where the state exists only on some paths, its use is on the right ones.
    for where, edits in [*before, *after] if is_guarded else [*after, *before]:
        imports = code.importing(edits[0].anchor) if any("torch." in each.code for each in edits) else []
        yield Candidate(f"detach {names} {where}", [*edits, *imports], promise, meaning)


def reset_state(remedy: ResetState, project: Project, finding: Finding) -> Iterator[Candidate]:
    names = listed([each] if (each := _emptied(remedy)) else remedy.names or list(map(_holder, remedy.state)))

    def candidate(anchor: SourceNode, lines: str, after: bool) -> Iterator[Candidate]:
        if safe := guards.guarded(lines, anchor, project):
            yield Candidate(
                f"reset {names} {'after' if after else 'before'} {code.line_of(anchor)}",
                [Insert(anchor, safe, after), *code.importing(anchor, remedy.needs_import)],
                Promise(SameLosses.BEFORE_FAULT, resets=True),
                f"each batch starts afresh, with nothing left in {names} from the one before",
            )

    ways = [
        (anchors, _starting_over(states, anchors[0], project, bool(_emptied(remedy))))
        for anchors, states in _by_scope(remedy.state, remedy, project)
    ]
    if remedy.code and (anchors := _after_the_pass(remedy.scope, remedy, project)):
        partners = _kept_in_step(holder, anchors[0]) if (holder := _emptied(remedy)) else []
        told = (anchors, "\n".join([dedent(remedy.code).strip(), *(f"{each}.clear()" for each in partners)]))
        # The remedy names one list, and there may be several.
        ways = [*ways, told] if holder else [told]
    for anchors, lines in (way for way in ways if way[1]):
        # Just before it is filled again is safest: whatever logs the state after the update still sees it.
        if refill := _next_write(anchors[0], _set_by(lines)):
            yield from candidate(refill, lines, after=False)
        for anchor in anchors:
            later = (each for each in code.following(anchor) if guards.always_follows(anchor, each))
            readers = [each for each in later if code.reads(each.node) & _set_by(lines)]
            if code.can_be_followed(last := [anchor, *readers][-1]):
                yield from candidate(last, lines, after=True)
    if remedy.code and remedy.scope and not _after_the_pass(remedy.scope, remedy, project):
        # The function makes no pass itself, so it starts afresh each time that it is called.
        for start in code.enclosing(project.piece(remedy.scope))[-1:]:
            yield from candidate(start, dedent(remedy.code).strip(), after=False)


def _emptied(remedy: ResetState) -> str | None:
    return code.method_call(code.parsed(remedy.code) or ast.Pass(), "clear")


def _set_by(lines: str) -> set[str]:
    try:
        statements = ast.parse(lines).body
    except SyntaxError:
        raise CannotEdit("the state has no name that Python would take") from None
    plain = (code.assigns(each) for each in statements if isinstance(each, ast.Assign))
    return {name for each in statements if (name := code.method_call(each, "clear"))}.union(*plain)


def _by_scope(
    states: list[State], remedy: DetachState | ResetState, project: Project
) -> list[tuple[list[SourceNode], list[State]]]:
    groups: dict[tuple[SourceNode, ...], list[State]] = {}
    for state in states:
        if anchors := _after_the_pass(state.scope, remedy, project):
            groups.setdefault(tuple(anchors), []).append(state)
    return [(list(anchors), members) for anchors, members in groups.items()]


def _after_the_pass(scope: Span | None, remedy: DetachState | ResetState, project: Project) -> list[SourceNode]:
    """Statements in the scope's function after which a pass is over."""
    home = project.piece(scope).scope if scope else None
    backward, update = (code.statements_at(project, calls)[::-1] for calls in (remedy.backward, remedy.update))
    found: list[SourceNode] = []
    # A global can be reached from a function too, though the trial may show that it can't be rebound there.
    functions = [each.scope for each in [*backward, *update]]
    for function in dict.fromkeys([home, *(functions if home is None or isinstance(home, ast.Module) else [])]):
        passes, updates = ([each for each in calls if each.scope is function][:1] for calls in (backward, update))
        # An update that is not made after every pass is too late for the others.
        if passes and updates and not guards.always_follows(passes[0], updates[0]):
            is_apart = passes[0].loops != updates[0].loops and not guards.extra_conditions(updates[0], passes[0])
            found += [*passes, *(updates if is_apart else ())]
        else:
            found += [*updates, *passes]
    looping = sorted(dict.fromkeys(found), key=lambda each: isinstance(each.scope, ast.Module) and not each.loops)
    return [each for each in looping if code.can_be_followed(each)][:3]


def _holder(state: State) -> str:
    return state.container_expression or state.expression


def _detaching(states: list[State], anchor: SourceNode, careful: bool) -> str:
    """Statements that detach the states. If `careful`, they allow for values that are not tensors."""
    families: dict[tuple[str | None, ...], list[State]] = {}
    for state in states:
        is_member = state.model and state.owner_class and state.attribute
        families.setdefault((state.model, state.owner_class, state.attribute) if is_member else (), []).append(state)
    lines, plain = [], []
    for family, members in families.items():
        holders = {_holder(state): state for state in members}
        if family and len(holders) > _MOST_SPELT_OUT:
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
    first = min(uses, key=lambda use: use.line)
    # Outside any loop over time within the function, if it can be.
    outermost = [first.at(loop) for loop in first.loops[-1:] if not isinstance(first.scope, ast.Module)]  # type: ignore[arg-type]
    container = next((state.container for state in remedy.state if state.container), "tuple")
    for anchor in dict.fromkeys([*outermost, first]) if holders else ():
        plain = "\n".join(_detached(holder, None, careful=True) for holder in holders)
        nested = "\n".join(
            f"if {each} is not None:\n    {_detached(each, container, careful=False)}" for each in holders
        )
        for lines in (plain, nested):
            if safe := lines if anchor == first else guards.guarded(lines, anchor, project):
                yield anchor, safe


def _completed_detach(remedy: DetachState, project: Project) -> Iterator[tuple[str, list[Edit]]]:
    """Where the program detaches the state itself and leaves a part out, as in `h.detach(), c`."""
    for use in code.statements_at(project, remedy.used)[:1]:
        names = {
            last_name(node) for name in [*remedy.names, *map(_holder, remedy.state)] if (node := code.parsed(name))
        }
        for piece in source_nodes(use.file):
            if isinstance(piece.node, ast.Assign) and names & code.attributes(code.assigns(piece.node)):
                functions = (each for each in use.file.parents if isinstance(each, ast.FunctionDef))
                called = (each.body[-1] for each in functions if each.name == callee_name(piece.node.value))
                for value in (getattr(each, "value", None) for each in [piece.node, *called]):
                    parts = value.elts if isinstance(value, ast.Tuple | ast.List) else []
                    left = [use.at(each) for each in parts if is_reference(each)]
                    if left and sum(callee_name(each) == "detach" for each in parts) == len(parts) - len(left) > 0:
                        edits = [edit for each in left for edit in code.suffixed(each, ".detach()")]
                        yield f"detach {code.short(left[0])} too, at {code.line_of(left[0])}", edits


def _starting_over(states: list[State], anchor: SourceNode, project: Project, piles_up: bool) -> str:
    """Statements that put the states back as they began; empty if any beginning is unknown."""
    lines = []
    for state in states:
        holder = _holder(state)
        first = _first_value(holder, state, anchor, project)
        is_empty = piles_up or first is None or re.search(r"= (\[\]|\{\}|[\w.]+\((maxlen=.*|list)?\))$", first)
        if state.container in (*_SEQUENCES, "dict", "defaultdict") and is_empty:
            if _is_emptied(holder, anchor):
                continue
            lines += [f"{each}.clear()" for each in [holder, *_kept_in_step(holder, anchor)]]
        elif first:
            lines.append(first)
        else:
            return ""
    return "\n".join(dict.fromkeys(lines))


def _first_value(holder: str, state: State, anchor: SourceNode, project: Project) -> str | None:
    """The assignment that gave the holder its first value, worded for the anchor's function."""
    for piece in source_nodes(anchor.file):
        value = _value_for(piece, code.spelt(holder))
        if value and piece.scope is anchor.scope and piece.line < anchor.line and holder not in code.reads(value.node):
            return f"{holder} = {value.text}"
    owner, _, attribute = holder.rpartition(".")
    for piece in (piece for file in project.files() for piece in source_nodes(file)) if owner else ():
        value = _value_for(piece, f"self.{attribute}")
        home = value and getattr(piece.scope, "name", "") == "__init__" and code.class_of(piece)
        if value and home and state.owner_class in (None, home.name):
            if callee_name(value.node) == "zeros":
                # Its size may be known only to the constructor.
                return f"{holder} = {holder}.new_zeros({holder}.shape)"
            return f"{holder} = " + re.sub(r"\bself\b", lambda _: owner, value.text)
    return None


def _value_for(statement: SourceNode, target: str) -> SourceNode | None:
    node = statement.node
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return None
    targets = [ast.unparse(each) for each in targets_of(node)]
    if target not in targets:
        return None
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
        is_paired = isinstance(node.value, ast.Tuple) and len(node.value.elts) == len(targets)
        return statement.at(node.value.elts[targets.index(target)]) if is_paired else None  # type: ignore[attr-defined]
    return statement.at(node.value)


def _kept_in_step(holder: str, anchor: SourceNode) -> list[str]:
    """Lists that start out beside this one and go into the same loss, such as rewards beside log-probabilities.

    Unless they are emptied too, their entries no longer pair up. A history of losses goes into no loss.
    """
    name = holder.rpartition(".")[2]
    starts: dict[str, list[SourceNode]] = {}
    for piece in source_nodes(anchor.file):
        for target in targets_of(piece.node):
            starts.setdefault(last_name(target) or "", []).append(piece)
    neighbours = {
        other
        for other, pieces in starts.items()
        for start in starts.get(name, ())
        if len(pieces) == 1 and _start_together(pieces[0], start)
    }
    partners = []
    for piece in source_nodes(anchor.file):
        for group in _computed_together(piece):
            spelling = {last_name(each): ast.unparse(each) for each in group if not isinstance(each, ast.Subscript)}
            if name in spelling:
                # Beside `agent.scores` it is `agent.rewards`, though the class itself says `self`.
                there, here = spelling[name].removesuffix(name), holder.removesuffix(name)
                found = (text for key, text in spelling.items() if key in neighbours - {name})
                partners += [
                    here + text.removeprefix(there) if here and there and text.startswith(there) else text
                    for text in found
                ]
    return [each for each in dict.fromkeys(partners) if not _is_emptied(each, anchor)]


def _is_emptied(holder: str, anchor: SourceNode) -> bool:
    """Whether the program itself starts the list anew before each pass, or empties it afterwards."""
    is_new = any(ast.unparse(each.node) == f"{holder} = []" for each in code.preceding(anchor))
    emptying = (f"{holder}.clear()", f"del {holder}[:]")
    return is_new or any(ast.unparse(each.node) in emptying for each in code.following(anchor))


def _start_together(one: SourceNode, other: SourceNode) -> bool:
    """In one statement, or as empty lists in one block."""
    if not isinstance(one.node, ast.Assign | ast.AnnAssign) or one not in code.block_of(other):
        return False
    return one == other or bool(re.fullmatch(r"[\[\](), ]+|list\(\)", ast.unparse(one.node.value or one.node)))


def _computed_together(piece: SourceNode) -> Iterator[list[ast.expr]]:
    """What a `zip` pairs up; and for a backward call, all that its loss is computed from within the function."""
    node = piece.node
    if isinstance(node, ast.Call) and callee_name(node) == "zip":
        yield list(code.references(node))
    elif isinstance(node, ast.stmt) and code.method_call(node, "backward"):
        sources, wanted = [], code.reads(node)
        for each in reversed([each for outer in code.enclosing(piece)[::-1] for each in code.preceding(outer)]):
            if code.assigns(each.node) & wanted:
                sources += [ref for ref in code.references(each.node) if ast.unparse(ref) in code.reads(each.node)]
                wanted |= code.reads(each.node)
        yield sources


def _next_write(anchor: SourceNode, holders: set[str]) -> SourceNode | None:
    """The first statement after the anchor, going round its loop, that adds to the state."""
    for statement in code.enclosing(anchor):
        goes_round = isinstance(code.parent_of(statement), ast.For | ast.While)
        for each in [*code.following(statement), *(code.preceding(statement) if goes_round else [])]:
            if code.assigns(each.node) & holders:
                # State that exists only under a condition is reset under it.
                branch = each.node.body if isinstance(each.node, ast.If) else []
                inner = [node for node in branch if code.assigns(node) & holders]
                is_only = inner and not any(
                    holders & (code.reads(node) | code.assigns(node)) for node in getattr(each.node, "orelse", ())
                )
                is_steady = not code.reads(getattr(each.node, "test", each.node)) & code.assigns(
                    code.parent_of(statement)
                )
                return each.at(inner[0]) if is_only and is_steady else each
        if goes_round:
            break
    return None
