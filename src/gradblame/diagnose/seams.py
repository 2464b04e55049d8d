"""Where a new graph meets one that an earlier pass used, and what the user calls the tensor there."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

from gradblame.compat.nodes import Node, made_at, node_of, sequence
from gradblame.graph.walk import Graph
from gradblame.names.holders import Holder, Holders
from gradblame.record.journal import Journal, Pass, mark_of
from gradblame.record.passes import ActivePass
from gradblame.source.flow import Flow, assigned_names, parameters_of, user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, source_at

__all__ = ["assigned_names", "node_of"]


@dataclass(frozen=True)
class Seam:
    # None where the loss itself is the old tensor.
    consumer: Node | None
    source: Node
    output: int
    earlier: Pass


class EarlierPasses:
    """Which pass ran a node before: by its mark, or else by when the node was made."""

    def __init__(self, journal: Journal, current: Pass, must_keep_graph: bool) -> None:
        self._must_keep_graph = must_keep_graph
        finished = (each for each in journal.passes if each.finished and each is not current and not each.transformed)
        self._unmarked = sorted(
            (each for each in finished if not each.marked and each.keeps_graph == must_keep_graph),
            key=lambda each: each.sequence,
        )
        self._first_from = cache(self._first_from_place)

    def of(self, node: Node) -> Pass | None:
        mark = mark_of(node)
        if mark is not None:
            # A gradient penalty's pass runs through new nodes, and frees none of them.
            return mark[0].by if self._must_keep_graph or not mark[0].by.keeps_graph else None
        if not self._unmarked:
            return None
        number = sequence(node)
        start = bisect_right(self._unmarked, number, key=lambda each: each.sequence)
        first = self._first_from(start)
        return first if first is None or first.root_sequence >= number else next(iter(self.candidates(node)), None)

    def _first_from_place(self, start: int) -> Pass | None:
        return self._unmarked[start] if start < len(self._unmarked) else None

    def candidates(self, node: Node) -> list[Pass]:
        number = sequence(node)
        return [each for each in self._unmarked if each.sequence > number and each.root_sequence >= number]

    def is_certain(self, node: Node) -> bool:
        return mark_of(node) is not None or len({each.stack.site for each in self.candidates(node)}) == 1


def find_seams(
    active: ActivePass, earlier: EarlierPasses, is_broken: Callable[[Node, Pass], bool], until: int | None = None
) -> list[Seam]:
    """The seams that lead to a broken node, the newest source first. Passes after `until` leave a node new."""
    graph = active.graph
    old = {node: by for node in active.executed if graph.inputs[node] and (by := earlier.of(node)) is not None}
    if until is not None:
        old = {node: by for node, by in old.items() if by.index <= until}
    seams = [Seam(None, root, 0, old[root]) for root in graph.roots if root in old]
    for node in active.executed:
        if node not in old and any(child in old for child in graph.inputs[node]):
            seams += [Seam(node, child, output, old[child]) for child, output in node.next_functions if child in old]
    verdicts: dict[Node, bool] = {}
    guilty = [seam for seam in seams if _leads_to_broken(seam.source, graph, old, is_broken, verdicts)]
    return _newest_first(guilty)


def seams_in_time(graph: Graph, seams: list[Seam]) -> list[Seam]:
    """The same, moved down to where the graph crosses the moment of the earlier pass.

    State that is computed last, after the output, is old although that pass never ran it.
    """
    earlier = seams[0].earlier
    behind = graph.downstream(seam.source for seam in seams)
    old = {node for node in behind if sequence(node) < earlier.sequence}
    moved = [
        Seam(node, child, output, earlier)
        for node in behind
        if node not in old
        for child, output in node.next_functions
        if child in old
    ]
    return _newest_first(moved)


def _newest_first(seams: list[Seam]) -> list[Seam]:
    return sorted(seams, key=lambda seam: (-sequence(seam.source), sequence(seam.consumer or seam.source)))


def _leads_to_broken(
    start: Node,
    graph: Graph,
    old: dict[Node, Pass],
    is_broken: Callable[[Node, Pass], bool],
    verdicts: dict[Node, bool],
) -> bool:
    """Stops at the first broken node, since asking a freed node costs an exception."""
    found, seen = [start], {start}
    for node in found:
        if verdicts.get(node) or (node not in verdicts and is_broken(node, old[node])):
            verdicts[start] = True
            return True
        if node not in verdicts:
            fresh = [child for child in graph.inputs[node] if child in old and child not in seen]
            seen.update(fresh)
            found += fresh
    verdicts.update(dict.fromkeys(found, False))
    return False


def _same_way(first: CallStack | None, second: CallStack | None) -> bool:
    if first is None or second is None:
        return False
    return first is second if first.whole and second.whole else first.site is second.site


@dataclass
class Culprit:
    """The tensors at some seams, as far as the program still holds them or their successors."""

    seams: list[Seam]
    holders: Holders
    # Holders of the very tensors, and of newer ones that were made the same way.
    exact: list[Holder] = field(default_factory=list)
    successors: list[Holder] = field(default_factory=list)

    def __post_init__(self) -> None:
        sources = {(seam.source, seam.output) for seam in self.seams}

        since = self.seams[0].earlier.sequence
        for holder in self.holders.where(lambda tensor: tensor.requires_grad):
            node = node_of(holder.thing)
            if node is None:
                continue
            output = holder.thing.output_nr
            if (node, output) in sources:
                self.exact.append(holder)
            elif sequence(node) >= since and self._is_like_source(node, output):
                self.successors.append(holder)

    @property
    def held(self) -> list[Holder]:
        return [*self.exact, *self.successors]

    def recurs(self, graph: Graph) -> bool:
        """Whether the code that made the old tensors has run again since their pass."""
        return bool(self.successors) or self.is_made_again_in(graph)

    def is_made_again_in(self, graph: Graph) -> bool:
        newer = (
            node for node in graph.nodes if graph.inputs[node] and sequence(node) >= self.seams[0].earlier.sequence
        )
        return any(map(self._is_like_source, newer))

    @cached_property
    def _kinds(self) -> dict[str, set[tuple[CallStack | None, int]]]:
        kinds = defaultdict(set)
        for seam in self.seams:
            kinds[seam.source.name()].add((made_at(seam.source), seam.output))
        return kinds

    def _is_like_source(self, node: Node, output: int | None = None) -> bool:
        kinds = self._kinds.get(node.name(), ())
        return any(_same_way(made, made_at(node)) and output in (None, its_output) for made, its_output in kinds)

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

    @property
    def library_state(self) -> list[Holder]:
        """State that a library's module made and keeps, with no line of the user's in between."""
        return [
            holder
            for holder in self.held
            if holder.modules
            and (made := made_at(node_of(holder.thing))) is not None
            and made.library is not None
            and made.library.code.co_filename.partition(type(holder.modules[-1].thing).__module__.split(".")[0])[1]
        ]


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
