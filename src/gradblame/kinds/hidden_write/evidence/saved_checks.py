"""Compares what a node saved with its snapshots, at the moment when the node runs.

An earlier check would miss a write by a backward hook, and would report a value that a hook restores in time.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import unseen
from gradblame.compat.nodes import Node, saved_by, saves_tensors, sequence, stamp_of
from gradblame.compat.tensors import base_of, identity, is_readable, memory_of, quietly
from gradblame.kinds.hidden_write.evidence.snapshots import Snapshot, Snapshots, snapshot_before_change
from gradblame.recorder.guard import Guard
from gradblame.recorder.passes import ActivePass

_CHANGE_KEY = "gradblame.change"


@dataclass(frozen=True, slots=True)
class SavedChange:
    """Left on a node that ran on other values than it had saved."""

    snapshot: Snapshot
    memory: int
    is_leaf: bool


def change_in(node: Node) -> SavedChange | None:
    return node.metadata.get(_CHANGE_KEY)  # type: ignore[no-any-return]


def needed_by(node: Node, active: ActivePass) -> list[Tensor]:
    """The saved tensors that the node's backward reads, without those for which PyTorch will raise."""
    stamp = stamp_of(node)
    # Only a node of this thread can be put in order with the writes. One that a hook made has no stamp.
    if stamp.foreign if stamp is not None else active.record.parent is None:
        return []
    # In training, batch normalisation saves its running statistics, but uses those of the batch.
    unused = ("running_mean", "running_var") if getattr(node, "_saved_training", False) else ()
    needed = (saved for saved in saved_by(node) if saved.complaint is None and saved.slot not in unused)
    return [tensor for saved in needed for tensor in saved.tensors if is_readable(tensor)]


def _is_after(snapshot: Snapshot, node: Node) -> bool:
    # A node with no stamp was made by a hook, perhaps on an engine thread, which has its own node numbers.
    return sequence(node) < (snapshot.sequence if stamp_of(node) is not None else snapshot.in_pass or 0)


class SavedChecks:
    """The hooks that check the saved tensors of one backward pass."""

    def __init__(self, active: ActivePass, snapshots: Snapshots, guard: Guard) -> None:
        self._active = active
        self._snapshots = snapshots
        self._guard = guard
        self._handles: dict[Node, Any] = {}
        self.saw_change = False

    @cached_property
    def _savers(self) -> dict[int, list[Node]]:
        """The nodes that saved each tensor, both by its memory and by its identity."""
        found = defaultdict(list)
        for node in filter(saves_tensors, self._active.executed):
            for tensor in needed_by(node, self._active):
                found[memory_of(tensor)].append(node)
                found[identity(tensor)].append(node)
        return found

    def watch_those_with_snapshots(self) -> None:
        taken = self._snapshots.all
        oldest = min(map(sequence, self._active.executed), default=0) if taken else 0
        for snapshot in taken.copy():
            if snapshot.sequence > oldest:
                savers = self._savers.get(snapshot.swapped or snapshot.memory, ())
                self._watch([node for node in savers if _is_after(snapshot, node)])

    def watch_savers_of(self, tensor: Tensor) -> None:
        self._watch(self._savers.get(memory_of(tensor), []))

    def _watch(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node not in self._handles:
                self._handles[node] = node.register_prehook(partial(unseen(self._before_node), node))

    def close(self) -> None:
        while self._handles:
            self._handles.popitem()[1].remove()

    def _before_node(self, node: Node, gradients: object) -> None:
        with quietly():
            self._guard.call(self._compare, node)

    def _compare(self, node: Node) -> None:
        since = [snapshot for snapshot in self._snapshots.all.copy() if _is_after(snapshot, node)]
        for tensor in needed_by(node, self._active):
            memory, itself = memory_of(tensor), identity(tensor)
            own = [each for each in since if each.swapped == itself or (not each.swapped and each.memory == memory)]
            if snapshot := snapshot_before_change(tensor, own):
                node.metadata[_CHANGE_KEY] = SavedChange(snapshot, memory, base_of(tensor).is_leaf)
                self.saw_change = True
