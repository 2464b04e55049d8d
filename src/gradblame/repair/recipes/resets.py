"""Repairs that reset carried state for each batch."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from textwrap import dedent

from gradblame.repair.candidate import Candidate, Promise, SameLosses
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.edits import Insert
from gradblame.repair.recipes import code, guards
from gradblame.repair.recipes.state import after_the_pass, by_scope, holder_of, list_emptied_by
from gradblame.report.model import Finding
from gradblame.report.remedies import ResetState, State, listed
from gradblame.source.syntax import SourceNode, callee_name, last_name, paired_values, source_nodes, targets_of

_SEQUENCES = ("list", "deque")


def reset_state(remedy: ResetState, project: Project, finding: Finding) -> Iterator[Candidate]:
    names = listed([each] if (each := list_emptied_by(remedy)) else remedy.names or list(map(holder_of, remedy.state)))

    def candidate(anchor: SourceNode, lines: str, after: bool) -> Iterator[Candidate]:
        if safe := guards.guarded(lines, anchor, project):
            yield Candidate(
                f"reset {names} {'after' if after else 'before'} {code.line_of(anchor)}",
                [Insert(anchor, safe, after), *code.importing(anchor, remedy.needs_import)],
                Promise(SameLosses.BEFORE_FAULT, resets=True),
                f"each batch starts with nothing left in {names} from the one before",
            )

    ways = [
        (anchors, _starting_over(states, anchors[0], project, bool(list_emptied_by(remedy))))
        for anchors, states in by_scope(remedy.state, remedy, project)
    ]
    if remedy.code and (anchors := after_the_pass(remedy.scope, remedy, project)):
        partners = _kept_in_step(holder, anchors[0]) if (holder := list_emptied_by(remedy)) else []
        told = (anchors, "\n".join([dedent(remedy.code).strip(), *(f"{each}.clear()" for each in partners)]))
        # The remedy names one list, and there may be several.
        ways = [*ways, told] if holder else [told]
    for anchors, lines in (way for way in ways if way[1]):
        # Reset it just before it is filled again, so that code that logs it after the update still sees it.
        if refill := _next_write(anchors[0], _set_by(lines)):
            yield from candidate(refill, lines, after=False)
        for anchor in anchors:
            later = (each for each in code.following(anchor) if guards.always_follows(anchor, each))
            readers = [each for each in later if code.reads(each.node) & _set_by(lines)]
            if code.can_be_followed(last := [anchor, *readers][-1]):
                yield from candidate(last, lines, after=True)
    if remedy.code and remedy.scope and not after_the_pass(remedy.scope, remedy, project):
        # The function runs no backward pass itself, so reset the state each time that it is called.
        start = code.enclosing(project.piece(remedy.scope))[-1]
        yield from candidate(start, dedent(remedy.code).strip(), after=False)


def _set_by(lines: str) -> set[str]:
    try:
        statements = ast.parse(lines).body
    except SyntaxError:
        raise CannotEdit("the state has no name that Python would take") from None
    plain = (code.assigns(each) for each in statements if isinstance(each, ast.Assign))
    return {name for each in statements if (name := code.method_call(each, "clear"))}.union(*plain)


def _starting_over(states: list[State], anchor: SourceNode, project: Project, piles_up: bool) -> str:
    """Statements that give the states their first values again. Empty if any first value is unknown."""
    lines = []
    for state in states:
        holder = holder_of(state)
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
        value = _value_for(piece, code.normalised(holder))
        if value and piece.scope is anchor.scope and piece.line < anchor.line and holder not in code.reads(value.node):
            return f"{holder} = {value.text}"
    owner, _, attribute = holder.rpartition(".")
    if not owner:
        return None
    for piece in project.nodes():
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
    found = next((each for each in targets_of(node) if ast.unparse(each) == target), None)
    is_unpacked = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)
    value = found and (paired_values(node).get(found) if is_unpacked else node.value)
    return statement.at(value) if value else None


def _kept_in_step(holder: str, anchor: SourceNode) -> list[str]:
    """Lists that start out beside this one and go into the same loss, such as rewards beside log-probabilities.

    They must be emptied too, or their entries would no longer pair up. A list that only logs losses is left alone.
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
                # For the holder `agent.scores`, write `agent.rewards` where the class has `self.rewards`.
                there, here = spelling[name].removesuffix(name), holder.removesuffix(name)
                found = (text for key, text in spelling.items() if key in neighbours - {name})
                partners += [
                    here + text.removeprefix(there) if here and there and text.startswith(there) else text
                    for text in found
                ]
    return [each for each in dict.fromkeys(partners) if not _is_emptied(each, anchor)]


def _is_emptied(holder: str, anchor: SourceNode) -> bool:
    """Whether the program itself makes a new list before each pass, or empties it afterwards."""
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
    """The first statement that adds to the state after the anchor, or else in the next iteration of its loop."""
    for statement in code.enclosing(anchor):
        parent = code.parent_of(statement)
        is_in_loop = isinstance(parent, ast.For | ast.While)
        later = code.following(statement) + (code.preceding(statement) if is_in_loop else [])
        if write := next((each for each in later if code.assigns(each.node) & holders), None):
            # State that exists only under `if flag:` is reset under it, unless the loop changes the flag.
            if not isinstance(node := write.node, ast.If) or code.reads(node.test) & code.assigns(parent):
                return write
            is_in_else = any(holders & (code.reads(each) | code.assigns(each)) for each in node.orelse)
            inner = (write.at(each) for each in node.body if code.assigns(each) & holders)
            return write if is_in_else else next(inner, write)
        if is_in_loop:
            break
    return None
