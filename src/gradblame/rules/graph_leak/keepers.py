"""What holds a pile of graphs."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from dataclasses import dataclass

from gradblame.causes.graph_leak import GraphsKept
from gradblame.compat.nodes import Node, leaf_of, made_at, producer, saved_by, sequence
from gradblame.compat.tensors import is_readable, memory_of
from gradblame.graph.walk import Graph
from gradblame.names.holders import Holder, Holders
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Pass, mark_of
from gradblame.record.stamps import PILE
from gradblame.source.sites import frames_from

_MOST_GROUPS = 40


@dataclass
class Keeper:
    """One container, or one running total, and the graphs that hang from it."""

    # The way to its newest tensor, and the place in that way of each numbered entry.
    holder: Holder
    entries: list[int]
    held: list[Holder]
    nodes: list[Node]
    # The steps in which its graphs were made.
    steps: list[int]
    graphs: int

    @property
    def name(self) -> str:
        return self.holder.chain[self.entries[0] - 1].name if self.entries else self.holder.name

    @property
    def capacity(self) -> int | None:
        return next((link.thing.maxlen for link in self.holder.chain if type(link.thing) is deque), None)


def keepers_of(holders: Holders, evidence: Evidence, passed: bool) -> list[Keeper]:
    """Those with a pile of graphs that have had a pass, or that have not; the likeliest culprit first."""
    groups: dict[tuple[object, ...], list[Holder]] = defaultdict(list)
    for holder in holders.where(lambda tensor: tensor.requires_grad and producer(tensor) is not None):
        way = tuple(None if _is_entry(link) else link.step for link in holder.chain)
        # In a list of models, each may hold one graph of its own, as under `weight_norm`.
        if None not in way or holder.parent not in holder.modules:
            groups[way].append(holder)
    keepers, trained = [], evidence.stamps.passed
    for pattern, held in sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_GROUPS]:
        held.sort(key=lambda holder: -sequence(producer(holder.thing)))
        tops: list[Node] = list(dict.fromkeys(producer(holder.thing) for holder in held))
        if not passed and any(mark_of(top) or made_at(top) in trained for top in tops):
            continue
        nodes = Graph(tops).nodes
        counted = [node for node in nodes if (mark_of(node) if passed else _are_alike(node, tops[0]))]
        # By steps, since graphs that were all made beforehand are a data set, and do not grow.
        steps = sorted({evidence.journal.step_of(node) or 0 for node in counted})
        graphs = len(steps)
        if not passed and len(tops) == 1 and held[0].thing.numel() == 1:
            # Only for a scalar: a long chain is also what one evaluation of a recurrent network looks like.
            graphs = len(counted)
        elif not passed and not any(made_at(node) in trained for node in nodes if made_at(node)):
            # Unless they hang from a training graph, as statistics of each layer do: those are one graph.
            graphs = max(graphs, len(set(counted) & set(tops)))
        if graphs >= PILE - 1:
            entries = [place for place, step in enumerate(pattern) if step is None]
            keepers.append(Keeper(held[0], entries, held, nodes, steps, graphs))
    # Of a total and what is computed from it, the total has the smaller graph.
    return sorted(keepers, key=lambda keeper: (not _accumulates(keeper), len(keeper.nodes)))


def _is_entry(link: Holder) -> bool:
    return link.step[0] == "item" and not isinstance(link.step[1], str)


def _are_alike(node: Node, other: Node) -> bool:
    return made_at(node) is made_at(other) and node.name() == other.name()


def _accumulates(keeper: Keeper) -> bool:
    """Whether it is a container, or a total that was made from its own earlier value."""
    return bool(keeper.entries) or any(_are_alike(node, keeper.nodes[0]) for node in keeper.nodes[1:])


def cause_for(keepers: list[Keeper], holders: Holders, last: Pass | None, evidence: Evidence) -> GraphsKept:
    keeper, holder = keepers[0], keepers[0].holder
    links = [link for link in holder.chain if isinstance(link.thing, list | dict | set | deque)]
    ways = [alias for link in links for alias in holders.aliases(link)] if keeper.entries else [holder]
    return GraphsKept(
        kind="graph-leak",
        severity="warning",
        step=evidence.journal.step,
        names=[each.name for each in keepers[:4]],
        made=made_at(keeper.nodes[0]),
        words=frozenset(next(link.step[1] for link in way.chain[::-1] if link.step[0] != "item") for way in ways),
        files=evidence.locator.user_files(),
        is_container=bool(keeper.entries),
        inside=holder.name.removeprefix(holder.chain[keeper.entries[-1]].name) if keeper.entries else "",
        running=[
            (frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame in frames_from(sys._getframe(1))
        ],
        graphs=keeper.graphs,
        bytes_each=_bytes_kept(keeper) // keeper.graphs,
        nodes_each=round(sum(bool(node.next_functions) for node in keeper.nodes) / keeper.graphs),
        passed=last is not None,
        retaining=[last.stack] if last is not None and last.keeps_graph else [],
    )


def _bytes_kept(keeper: Keeper) -> int:
    saved = [tensor for node in keeper.nodes for slot in saved_by(node) for tensor in slot.tensors]
    weights = {memory_of(leaf) for leaf in map(leaf_of, keeper.nodes) if leaf is not None}
    tensors = filter(is_readable, [*saved, *(holder.thing for holder in keeper.held)])
    sizes = {memory_of(tensor): tensor.untyped_storage().nbytes() for tensor in tensors}
    return sum(size for memory, size in sizes.items() if memory not in weights)
