"""Collects the facts of a leak, while the variables that hold its graphs can still be found."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from types import ModuleType

from gradblame.compat.nodes import leaf_of, made_at, producer, saved_by, sequence
from gradblame.compat.objects import home_of, is_a, namespace
from gradblame.compat.tensors import is_readable, memory_of
from gradblame.graph.walk import Graph
from gradblame.kinds.graph_leak.rules.keepers import Keeper
from gradblame.kinds.graph_leak.words.causes import GraphsKept
from gradblame.ledger.records import Pass, mark_of
from gradblame.names.holders import Holder, Holders
from gradblame.recorder.watch import Watch
from gradblame.source.files import SourceFile
from gradblame.source.sites import CallStack, frames_from
from gradblame.trackers.origins.origins import Origins

_LONGEST_TAIL = 8


def cause_for(keepers: list[Keeper], holders: Holders, last: Pass | None, watch: Watch) -> GraphsKept:
    keeper, holder = keepers[0], keepers[0].holder
    # `totals["loss"] += loss` is a running total, though it is in a dict. A list of recurrent states is a container.
    is_container = bool(keeper.entries) and not (keeper.is_total and len(set(keeper.steps)) > len(keeper.held) + 1)
    links = [link for link in holder.chain if is_a(link.thing, list | dict | set | deque)]
    aliases = [alias for link in links for alias in holders.aliases(link)] if keeper.entries else [holder]
    tail = _tail(keeper, last is not None)
    passes = [*watch.stamps.passed, last.stack if last else None]
    files = [*_files(holder, watch), *(site.file for stack in tail for site in reversed(stack.frames))]
    running = frames_from(sys._getframe(1))
    return GraphsKept(
        kind="graph-leak",
        severity="warning",
        step=watch.journal.step,
        names=[each.root.name for each in keepers[:4]],
        made=made_at(keeper.nodes[0]),
        tail=tail,
        training=frozenset(site for stack in passes if stack for site in stack.calls),
        words=frozenset(_names(alias)[-1] for alias in aliases),
        owners=frozenset(name for link in holder.chain[:-1] for way in holders.aliases(link) for name in _names(way))
        - {"self"},
        reachable=[each.root.expression for each in keepers[:4] if each.root.expression and not each.root.in_library],
        ways=dict(_ways(holders, keeper, tail)),
        files=watch.locator.user_files(),
        library_files=[file for file in dict.fromkeys(files) if file.in_library],
        is_container=is_container,
        is_sum=not is_container and holder.thing.numel() == 1,
        switched_on=watch.get(Origins).sites.switched_on,
        inside=holder.name.removeprefix(holder.chain[keeper.entries[-1]].name) if keeper.entries else "",
        running=[(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame in running],
        graphs=keeper.graphs,
        bytes_each=_bytes_kept(keeper) // keeper.graphs,
        nodes_each=round(sum(bool(node.next_functions) for node in keeper.nodes) / keeper.graphs),
        backward=last.stack if last else None,
        retains=last is not None and last.keeps_graph,
    )


def _names(holder: Holder) -> list[str]:
    return [link.step[1] for link in holder.chain if link.step[0] != "item"]


def _tail(keeper: Keeper, passed: bool) -> list[CallStack]:
    """Where the kept tensor's last operations ran, newest first.

    It goes back to a node that a pass ran, or without a pass, to one that the user's own code made.
    """
    stacks: dict[CallStack, None] = {}
    made = (node for node in Graph(keeper.nodes[:1]).nodes if made_at(node))
    for node in sorted(made, key=sequence, reverse=True):
        if (stack := made_at(node)) is not None and leaf_of(node) is None:
            stacks[stack] = None
            if len(stacks) == _LONGEST_TAIL or (mark_of(node) if passed else not stack.inner):
                break
    return list(stacks)


def _ways(holders: Holders, keeper: Keeper, tail: list[CallStack]) -> Iterator[tuple[str, str]]:
    """The user's other variables that hold such a tensor, each with the path to it: `("out", '["loss"]')`."""
    kept = {id(link.thing) for link in keeper.root.chain}
    for holder in holders.where(lambda tensor: (node := producer(tensor)) is not None and made_at(node) in tail):
        if not holder.expression or holder.in_library or any(link.thing is keeper.root.thing for link in holder.chain):
            continue
        for link in holder.chain:
            if link.expression and id(link.thing) not in kept:
                yield link.expression, holder.expression.removeprefix(link.expression)


def _files(holder: Holder, watch: Watch) -> Iterator[SourceFile]:
    """The files that define the variables and classes on the path to the tensor, base classes too; innermost first."""
    for link in reversed(holder.chain[:-1]):
        homes = [sys.modules.get(home_of(cls)) for cls in type(link.thing).__mro__]
        homes = [link.thing] if type(link.thing) is ModuleType else homes
        for module in homes:
            if type(name := namespace(module).get("__file__")) is str:
                yield watch.locator.file(name)
        if link.scope is not None:
            yield link.scope.file


def _bytes_kept(keeper: Keeper) -> int:
    saved = [tensor for node in keeper.nodes for slot in saved_by(node) for tensor in slot.tensors]
    weights = {memory_of(leaf) for leaf in map(leaf_of, keeper.nodes) if leaf is not None}
    tensors = filter(is_readable, [*saved, *(holder.thing for holder in keeper.held)])
    sizes = {memory_of(tensor): tensor.untyped_storage().nbytes() for tensor in tensors}
    return sum(size for memory, size in sizes.items() if memory not in weights)
