"""Finds the container or the running total that keeps graphs alive."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from gradblame.compat.nodes import Node, made_at, producer, sequence
from gradblame.compat.objects import is_a
from gradblame.graph.walk import Graph
from gradblame.ledger.records import mark_of
from gradblame.names.holders import Holder, Holders
from gradblame.recorder.stamps import PILE
from gradblame.recorder.watch import Watch
from gradblame.source.ownership import Owner
from gradblame.source.sites import Locator, frames_from

_MOST_GROUPS = 40


class HoldersInLibraries(Holders):
    """Also searches the globals of the libraries whose modules or functions the user's variables hold."""

    def __init__(self, locator: Locator) -> None:
        super().__init__(frames_from(sys._getframe(1)), locator)
        for holder in list(self._first.values()):
            thing = holder.thing
            if type(thing) not in (FunctionType, ModuleType):
                continue
            names = thing.__globals__ if type(thing) is FunctionType else vars(thing)
            if type(file := names.get("__file__")) is str and locator.ownership.of(file) is Owner.LIBRARY:
                name = names.get("__name__", "")
                home = Holder(sys.modules.get(name), None, ("variable", name))
                parts = [(key, part) for key, part in names.items() if not key.startswith("__")]
                self._search(Holder(part, home, ("attribute", key)) for key, part in parts)
                self._others.setdefault(id(home.thing), []).append(holder)


@dataclass
class Keeper:
    """One container or running total, and the graphs that it keeps alive."""

    # The path to its newest tensor, and the position in that path of each numbered entry.
    holder: Holder
    entries: list[int]
    held: list[Holder]
    nodes: list[Node]
    # The steps in which its graphs were made.
    steps: list[int]
    graphs: int

    @property
    def root(self) -> Holder:
        """The container, or the total."""
        return self.holder.chain[self.entries[0] - 1] if self.entries else self.holder

    @property
    def is_total(self) -> bool:
        """Whether its newest tensor was computed from an earlier one, as in `total += loss`."""
        top = self.nodes[0]
        return any(_are_alike(node, top) for node in Graph([top]).nodes[1:])

    @property
    def capacity(self) -> int | None:
        return next((link.thing.maxlen for link in self.holder.chain if type(link.thing) is deque), None)


def keepers_of(holders: Holders, watch: Watch, passed: bool) -> list[Keeper]:
    """The keepers of many graphs, likeliest first. `passed`: of graphs that a backward pass has used, or else not."""
    groups: dict[tuple[object, ...], list[Holder]] = defaultdict(list)
    for holder in holders.where(lambda tensor: tensor.requires_grad and producer(tensor) is not None):
        way = tuple(None if _is_entry(link) else link.step for link in holder.chain)
        if None not in way and holder.parent and _is_table(holder.parent.thing):
            way = (*way[:-1], None)
        # In a list of models, each may hold one graph of its own, as under `weight_norm`.
        if None not in way or holder.parent not in holder.modules:
            groups[way].append(holder)
    keepers, trained = [], watch.stamps.passed
    for pattern, held in sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_GROUPS]:
        held.sort(key=lambda holder: -sequence(producer(holder.thing)))
        tops: list[Node] = list(dict.fromkeys(producer(holder.thing) for holder in held))
        if not passed and any(mark_of(top) or made_at(top) in trained for top in tops):
            continue
        nodes = Graph(tops).nodes
        if not passed and len({mark[0] for mark in map(mark_of, nodes) if mark}) > 1:
            continue
        counted = [node for node in nodes if (mark_of(node) if passed else _are_alike(node, tops[0]))]
        # Count steps, not graphs: graphs that were all made before training are a data set, which does not grow.
        steps = sorted({watch.journal.step_of(node) or 0 for node in counted})
        graphs = len(steps)
        if not passed and len(tops) == 1 and held[0].thing.numel() == 1:
            # Only for a scalar: a long chain is also what one evaluation of a recurrent network looks like.
            graphs = len(counted)
        elif not passed and not any(made_at(node) in trained for node in nodes if made_at(node)):
            # Outputs that branch off a training graph, such as statistics of each layer, would be only one graph.
            graphs = max(graphs, len(set(counted) & set(tops)) if _share_a_model(tops) else 0)
        if graphs >= PILE - 1:
            entries = [place for place, step in enumerate(pattern) if step is None]
            keepers.append(Keeper(held[0], entries, held, nodes, steps, graphs))
    # `total` comes before `mean = total / n`, since its graph is smaller.
    return sorted(keepers, key=lambda keeper: (not (keeper.entries or keeper.is_total), len(keeper.nodes)))


def _share_a_model(tops: list[Node]) -> bool:
    """False for `[member(x) for member in ensemble]`, which grows with the model and not with the data."""
    leaves = [frozenset(map(id, Graph([top]).leaves.values())) for top in tops[:PILE]]
    return len(set(leaves)) < len(leaves)


def _is_entry(link: Holder) -> bool:
    return link.step[0] == "item" and not isinstance(link.step[1], str)


def _is_table(thing: Any) -> bool:
    """Whether it is a dict with too many keys to be a record such as `{"loss": ..., "acc": ...}`."""
    return is_a(thing, dict) and dict.__len__(thing) >= PILE - 1


def _are_alike(node: Node, other: Node) -> bool:
    return made_at(node) is made_at(other) and node.name() == other.name()
