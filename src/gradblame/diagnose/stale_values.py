"""stale-graph with no error: a value was computed once, from weights that have changed since."""

from __future__ import annotations

from collections.abc import Iterable

from gradblame.compat.nodes import Node, made_at, operation
from gradblame.compat.tensors import memory_of
from gradblame.diagnose.seams import (
    EarlierPasses,
    find_seams,
)
from gradblame.diagnose.stale_graph import VIEWS, StaleGraph
from gradblame.diagnose.story import Detector, Scene, Story
from gradblame.graph.walk import reach
from gradblame.record.journal import Pass, mark_of
from gradblame.record.passes import Running
from gradblame.source.sites import Trace

_OVERWRITES = frozenset({"Copy", "CopySlices", "IndexPut", "IndexPutImpl", "Fill", "Zero"})


class StaleValues(Detector):
    """An old graph that raises nothing is a fault only if a value in it has gone out of date."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._told: set[Trace | None] = set()

    def before_pass(self, running: Running) -> Iterable[Story]:
        graph = running.graph
        passes = {mark[0].by for node in running.executed if (mark := mark_of(node)) is not None}
        changed = {by: self._changed_since(by, running) for by in passes}
        if running.record.parent is not None or not any(changed.values()):
            return

        def is_outdated(node: Node, by: Pass) -> bool:
            if operation(node) in VIEWS or mark_of(node) is None:
                return False
            through_views = reach(
                graph.inputs[node], lambda each: graph.inputs[each] if operation(each) in VIEWS else ()
            )
            return any(id(graph.leaves[each]) in changed[by] for each in through_views if each in graph.leaves)

        earlier = EarlierPasses(self.journal, running.record, must_keep_graph=True)
        seams = find_seams(running, earlier, is_outdated)
        seams = [each for each in seams if each.consumer is None or operation(each.consumer) not in _OVERWRITES]
        if seams and made_at(seams[0].source) not in self._told:
            self._told.add(made_at(seams[0].source))
            yield StaleGraph(self.scene, running, seams, earlier, "silent").tell()

    def _changed_since(self, by: Pass, running: Running) -> set[int]:
        trainers = {each.trainer for each in self.journal.updates_since(by.tick) if each.passes > by.index}
        updated = {id(weight) for trainer in trainers for weight in trainer.parameters}
        written = {each.memory for each in self.probe.writes.log if each.passes > by.index}
        return updated | {id(leaf) for leaf in running.graph.leaves.values() if written and memory_of(leaf) in written}
