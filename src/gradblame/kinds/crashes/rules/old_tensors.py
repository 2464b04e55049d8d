"""The program's names for a tensor from an old graph, and the place where it is used again."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from gradblame.compat.nodes import Node, born, made_at, node_of
from gradblame.graph.walk import Graph
from gradblame.kinds.crashes.rules.old_edges import OldEdge
from gradblame.kinds.crashes.words.causes import Spot
from gradblame.names.holders import Holder, Holders
from gradblame.source.flow import Flow, all_calls, as_callers_pass, key_of, parameters_of, user_calls
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, assigned_to, source_at

# `user_calls` or `all_calls`.
_Calls = Callable[[CallStack | None], list[SourceNode]]


def _same_stack(first: CallStack | None, second: CallStack | None) -> bool:
    if first is None or second is None:
        return False
    return first is second if first.whole and second.whole else first.site is second.site


class OldTensors:
    """The old tensors that the program still holds, and their successors.

    A successor is a newer tensor from the same calls: after `h = cell(x, h)` has run again, `h` holds one.
    """

    def __init__(self, edges: list[OldEdge], holders: Holders, graph: Graph) -> None:
        self.edges, self.holders = edges, holders
        self._makers: dict[str, set[tuple[CallStack | None, int]]] = defaultdict(set)
        for edge in edges:
            self._makers[edge.source.name()].add((made_at(edge.source), edge.output))
        self._made_again: set[tuple[str, CallStack | None]] = set()
        self.exact: list[Holder] = []
        self.successors: list[Holder] = []
        sources = {(edge.source, edge.output) for edge in edges}
        for holder in holders.where(lambda tensor: tensor.requires_grad):
            node, output = node_of(holder.thing), holder.thing.output_nr
            if (node, output) in sources:
                self.exact.append(holder)
            elif node is not None and self._succeeds(node, output):
                self.successors.append(holder)
        self.held = [*self.exact, *self.successors]
        self.remade = [node for node in graph.nodes if graph.inputs[node] and self._succeeds(node)]
        # Whether the code that made the old tensors has run again since their pass.
        self.recurs = bool(self.remade or self.successors)

    def _succeeds(self, node: Node, output: int | None = None) -> bool:
        makers = self._makers.get(node.name(), ()) if born(node) >= self.edges[0].earlier.sequence else ()
        alike = [
            made for made, its_output in makers if _same_stack(made, made_at(node)) and output in (None, its_output)
        ]
        self._made_again.update((node.name(), made) for made in alike)
        return bool(alike)

    def has_recurred(self, edge: OldEdge) -> bool:
        return (edge.source.name(), made_at(edge.source)) in self._made_again

    def flow(self, source: Node, calls: _Calls) -> Flow:
        """The names that the source's output has in the program."""
        flow, made = Flow(), made_at(source)
        flow.start(calls(made))
        for holder in self.held:
            if not _same_stack(made_at(node_of(holder.thing)), made) and node_of(holder.thing) is not source:
                continue
            if holder.attribute is not None:
                flow.add(ast.Module([], []), f".{holder.attribute.step[1]}")
            if holder.step[0] == "item" and isinstance(holder.step[1], str):
                flow.entries.add(holder.step[1])
            scope = source_at(holder.variable.scope)
            if scope is not None and not holder.modules and holder not in self.library_state:
                flow.add(scope.scope, holder.variable.step[1])
        return flow

    @cached_property
    def library_state(self) -> list[Holder]:
        """State that a library made and keeps in an object of its own."""
        owners = {each: link.parent for each in self.held if (link := each.attribute) and link.parent}
        kept = (each for each, owner in owners.items() if not self.holders.is_users(type(owner.thing)))
        return [each for each in kept if (made := made_at(node_of(each.thing))) and made.inner]


@dataclass(frozen=True)
class UseSite:
    """Where the program uses an old tensor again: `cell(x, h)`."""

    piece: SourceNode
    # The tensor's names within the piece.
    mentions: list[SourceNode]
    # False if the tensor may have come in as an argument, from a caller that was not recorded.
    certain: bool
    # For a piece in a library, the user's call that led there.
    via: Site | None = None
    # What the caller calls it, where the piece has it only as a parameter.
    callers_name: str | None = None

    def spot(self, step: int | None) -> Spot:
        return Spot(self.target, step, self.certain, self.via)

    @property
    def target(self) -> SourceNode:
        return self.mentions[0] if self.mentions else self.piece

    @property
    def name(self) -> str | None:
        return self.mentions[0].text if self.mentions else None


def find_use(
    tensors: OldTensors, source: Node, used: CallStack | None, backward: CallStack, has_recurred: bool
) -> UseSite | None:
    """The place in the user's code, if that has a name for the tensor there; otherwise the place in a library."""
    if used is None:
        return None
    is_inside = used.inner and (tensors.library_state or (backward.inner and used.site is backward.site))
    outside = None if is_inside else _use_among(user_calls, tensors, source, used, backward, has_recurred)
    if (outside and outside.mentions) or len(used.frames) == len(used.calls):
        return outside
    inside = _use_among(all_calls, tensors, source, used, backward, has_recurred)
    if inside is None or (outside and not inside.mentions):
        return outside
    way = list(takewhile(lambda site: site.file is not inside.piece.file, used.frames))
    users = [site for site in way if not site.file.in_library]
    # A library layer's state is reset from outside the model, so show a line outside any `forward`.
    users = [site for site in users if site.code.co_name != "forward" or not tensors.library_state] or users
    return replace(inside, via=users[-1]) if users and inside.piece.file.in_library else inside


def _use_among(
    calls: _Calls, tensors: OldTensors, source: Node, used: CallStack, backward: CallStack, has_recurred: bool
) -> UseSite | None:
    """Go out from the operation to its callers, for as long as the tensor is only an argument."""
    pieces = calls(used)
    if not pieces:
        return None
    flow = tensors.flow(source, calls)
    flow.enter(pieces)
    seen = [_best(flow.mentions(piece), piece, calls(made_at(source)), has_recurred) for piece in pieces]
    running_backward = {piece.scope for piece in calls(backward)}
    level = len(pieces) - 1
    while level and pieces[level].scope not in running_backward and any(seen[:level]):
        if seen[level] and not all(_is_argument(each) for each in seen[level]):
            break
        level -= 1
    piece, mentions = pieces[level], seen[level]
    own = piece.scope in running_backward or any(not _is_argument(each) for each in mentions)
    known = {holder.name for holder in tensors.held}
    passed = as_callers_pass(pieces[: level + 1], mentions[0].text, known) if mentions else None
    return UseSite(piece, mentions, used.whole or own, callers_name=passed.text if passed else None)


def _best(mentions: list[SourceNode], use: SourceNode, made: list[SourceNode], has_recurred: bool) -> list[SourceNode]:
    """Choose between `out` and `previous`, after `previous = out`. If `out` was assigned again, it is `previous`."""
    makers = [piece for piece in made if piece.scope is use.scope]
    first_names = {target.text for piece in makers for target in assigned_to(piece)}
    first = [each for each in mentions if each.text in first_names]
    aliases = [each for each in mentions if each not in first]
    is_rebound = has_recurred and any(piece.line < use.statement.line for piece in makers)
    chosen = (aliases if is_rebound else first) or mentions
    # The operation's own operands before those of the calls inside it.
    return sorted(chosen, key=lambda each: each.file.parents.get(each.node) is not use.node)


def _is_argument(piece: SourceNode) -> bool:
    return isinstance(piece.node, ast.Name) and piece.node.id in parameters_of(piece.scope)


def made_place(made: CallStack | None, use: UseSite | None, inside: bool) -> SourceNode | None:
    """The line that made the tensor; in the function that uses it if possible, so that the story is short."""
    pieces = all_calls(made) if inside else user_calls(made)
    kept_as = {key_of(each.node) for each in use.mentions if isinstance(each.node, ast.Attribute)} if use else set()
    # An attribute is best shown where it is assigned.
    storing = [piece for piece in pieces if kept_as & {key_of(each.node) for each in assigned_to(piece)}]
    nearby = [piece for piece in pieces if use is not None and piece.scope is use.piece.scope]
    # Where a function returns it at once, the caller's line says more.
    settled = [piece for piece in pieces if not isinstance(piece.statement.node, ast.Return)]
    return next(iter(storing[-1:] or nearby[-1:] or settled[-1:] or pieces[-1:]), None)
