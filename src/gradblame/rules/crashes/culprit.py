"""What the program calls the old tensor at a seam, and where it hands it to a new computation."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gradblame.compat.nodes import Node, made_at, node_of, sequence
from gradblame.graph.walk import Graph
from gradblame.names.holders import Holder, Holders
from gradblame.rules.crashes.seams import Seam
from gradblame.source.flow import Flow, parameters_of, user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, source_at


def _same_way(first: CallStack | None, second: CallStack | None) -> bool:
    if first is None or second is None:
        return False
    return first is second if first.whole and second.whole else first.site is second.site


class Culprit:
    """The tensors at some seams, as far as the program still holds them or their successors."""

    def __init__(self, seams: list[Seam], holders: Holders, graph: Graph) -> None:
        self.seams, self.holders = seams, holders
        self._makers: dict[str, set[tuple[CallStack | None, int]]] = defaultdict(set)
        for seam in seams:
            self._makers[seam.source.name()].add((made_at(seam.source), seam.output))
        # Holders of the very tensors, and of newer ones that were made the same way.
        self.exact: list[Holder] = []
        self.successors: list[Holder] = []
        sources = {(seam.source, seam.output) for seam in seams}
        for holder in holders.where(lambda tensor: tensor.requires_grad):
            node, output = node_of(holder.thing), holder.thing.output_nr
            if (node, output) in sources:
                self.exact.append(holder)
            elif node is not None and self._succeeds(node, output):
                self.successors.append(holder)
        self.held = [*self.exact, *self.successors]
        self.is_made_again = any(graph.inputs[node] and self._succeeds(node) for node in graph.nodes)
        # Whether the code that made the old tensors has run again since their pass.
        self.recurs = self.is_made_again or bool(self.successors)

    def _succeeds(self, node: Node, output: int | None = None) -> bool:
        makers = self._makers.get(node.name(), ()) if sequence(node) >= self.seams[0].earlier.sequence else ()
        return any(_same_way(made, made_at(node)) and output in (None, its_output) for made, its_output in makers)

    def flow(self, source: Node) -> Flow:
        flow = Flow(computed=False)
        made = made_at(source)
        if made is not None and (made.library is None or not self.library_state):
            flow.start(user_calls(made))
        for holder in self.held:
            if not _same_way(made_at(node_of(holder.thing)), made) and node_of(holder.thing) is not source:
                continue
            if holder.attribute is not None:
                flow.add(ast.Module([], []), f".{holder.attribute.step[1]}")
            if holder.step[0] == "item" and isinstance(holder.step[1], str):
                flow.entries.add(holder.step[1])
            scope = source_at(holder.variable.scope)
            if scope is not None and not holder.modules:
                flow.add(scope.scope, holder.variable.step[1])
        return flow

    @cached_property
    def library_state(self) -> list[Holder]:
        """State that a library's module made and keeps, with no line of the user's in between."""
        kept = (each for each in self.held if each.modules and not self.holders.is_users(type(each.modules[-1].thing)))
        return [each for each in kept if (made := made_at(node_of(each.thing))) and made.library]


@dataclass(frozen=True)
class Use:
    """Where the user hands an old tensor to a new computation."""

    piece: SourceNode
    # The tensor's names within the piece.
    sightings: list[SourceNode]
    # False where the piece may only have been handed the tensor by a caller that is not on record.
    certain: bool

    @property
    def target(self) -> SourceNode:
        return self.sightings[0] if self.sightings else self.piece

    @property
    def name(self) -> str | None:
        return self.sightings[0].text if self.sightings else None


def find_use(
    culprit: Culprit, source: Node, used: CallStack | None, backward: CallStack, has_recurred: bool
) -> Use | None:
    """Go outward from the operation for as long as the tensor merely came in as an argument."""
    pieces = user_calls(used)
    if used is None or not pieces:
        return None
    if culprit.library_state:
        # `forward` is PyTorch's own name. The state is reset outside the model, so that is the place to show.
        outside = [piece for piece in pieces if getattr(piece.scope, "name", "") != "forward"]
        return Use((outside or pieces)[-1], [], used.whole)
    flow = culprit.flow(source)
    flow.enter(pieces)
    seen = [_best(flow.sightings(piece), piece, made_at(source), has_recurred) for piece in pieces]
    running_backward = {piece.scope for piece in user_calls(backward)}
    level = len(pieces) - 1
    while level and pieces[level].scope not in running_backward and any(seen[:level]):
        if seen[level] and not all(_is_argument(each) for each in seen[level]):
            break
        level -= 1
    piece, sightings = pieces[level], seen[level]
    own = piece.scope in running_backward or any(not _is_argument(each) for each in sightings)
    return Use(piece, sightings, used.whole or own)


def _best(sightings: list[SourceNode], use: SourceNode, made: CallStack | None, has_recurred: bool) -> list[SourceNode]:
    """The flow ignores order, so it can't tell `out` from `previous = out`. What has run since can."""
    makers = [piece for piece in user_calls(made) if piece.scope is use.scope]
    first_names = {target.text for piece in makers for target in assigned_to(piece)}
    first = [each for each in sightings if each.text in first_names]
    aliases = [each for each in sightings if each not in first]
    is_rebound = has_recurred and any(piece.line < use.statement.line for piece in makers)
    chosen = (aliases if is_rebound else first) or sightings
    # The operation's own operands before those of the calls inside it.
    return sorted(chosen, key=lambda each: each.file.parents.get(each.node) is not use.node)


def _is_argument(piece: SourceNode) -> bool:
    return isinstance(piece.node, ast.Name) and piece.node.id in parameters_of(piece.scope)


def made_place(made: CallStack | None, use: Use | None) -> SourceNode | None:
    """The making, in the function of the use if that took part, so that the story stays in one place."""
    pieces = user_calls(made)
    nearby = [piece for piece in pieces if use is not None and piece.scope is use.piece.scope]
    # Where a function returns it at once, the caller's line says more.
    settled = [piece for piece in pieces if not isinstance(piece.statement.node, ast.Return)]
    return next(iter(nearby[-1:] or settled[-1:] or pieces[-1:]), None)
