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
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.graph.walk import reach
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Pass, mark_of
from gradblame.record.passes import ActivePass
from gradblame.source.sites import CallStack

_OVERWRITES = frozenset({"Copy", "CopySlices", "IndexPut", "IndexPutImpl", "Fill", "Zero"})


class StaleValues(Detector):
    """An old graph that raises nothing is a fault only if a value in it has gone out of date."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._told: set[CallStack | None] = set()

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        graph = active.graph
        passes = {mark[0].by for node in active.executed if (mark := mark_of(node)) is not None}
        changed = {by: self._changed_since(by, active) for by in passes}
        if active.record.parent is not None or not any(changed.values()):
            return

        def is_outdated(node: Node, by: Pass) -> bool:
            if operation(node) in VIEWS or mark_of(node) is None:
                return False
            through_views = reach(
                graph.inputs[node], lambda each: graph.inputs[each] if operation(each) in VIEWS else ()
            )
            return any(id(graph.leaves[each]) in changed[by] for each in through_views if each in graph.leaves)

        earlier = EarlierPasses(self.journal, active.record, must_keep_graph=True)
        seams = find_seams(active, earlier, is_outdated)
        seams = [each for each in seams if each.consumer is None or operation(each.consumer) not in _OVERWRITES]
        if seams and made_at(seams[0].source) not in self._told:
            self._told.add(made_at(seams[0].source))
            yield StaleGraph(self.scene, active, seams, earlier, "silent").add_event()

    def _changed_since(self, by: Pass, active: ActivePass) -> set[int]:
        optimizers = {each.optimizer for each in self.journal.updates_since(by.update_count) if each.passes > by.index}
        updated = {id(weight) for optimizer in optimizers for weight in optimizer.parameters}
        written = {each.memory for each in self.tracer.writes.log if each.passes > by.index}
        return updated | {id(leaf) for leaf in active.graph.leaves.values() if written and memory_of(leaf) in written}
