"""stale-graph: a loss reaches a graph that an earlier pass used."""

from __future__ import annotations

from gradblame.compat.errors import Failure
from gradblame.compat.nodes import Node, is_freed, operation, saves_tensors
from gradblame.compat.operations import FILLS, PARTIAL_WRITES, VIEWS
from gradblame.kinds.crashes.rules.choice import cause_of
from gradblame.kinds.crashes.rules.old_edges import EarlierPasses, find_old_edges, settle_clock
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.kinds.crashes.words.causes import OldGraph
from gradblame.kinds.hidden_write.evidence.writes import Writes
from gradblame.ledger.records import Pass, mark_of
from gradblame.recorder.events import Failed, PassStarting
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.update_hooks import UpdateHooks
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.trackers.bookkeeper import Bookkeeper


class FreedGraphs(Tracker):
    needs = (UpdateHooks, Bookkeeper, Writes)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure is not Failure.FREED or (active := event.active) is None:
            return
        settle_clock(self.journal, active)
        if cause := freed_graph(self.watch, active):
            yield cause
            return
        step = self.journal.step
        focus = self.watch.focus_for(step)
        yield OldGraph(kind="stale-graph", step=step, focus=focus, failed=event.stack, symptom="freed")


def freed_graph(watch: Watch, active: ActivePass) -> OldGraph | None:
    """The cause, if the loss reaches a graph that an earlier pass freed."""
    earlier = EarlierPasses(watch.journal, active.record, must_keep_graph=False)
    # A checkpoint's nodes and a slice assignment's don't show that they were freed, so try weaker tests too.
    for is_broken in (is_freed, lambda node: saves_tensors(node) or operation(node) == "CopySlices", bool):
        if edges := find_old_edges(active, earlier, is_broken):
            return cause_of(Reuse(watch, active, edges, earlier, "freed"))
    return None


def outdated_graph(watch: Watch, active: ActivePass, earlier: EarlierPasses, failing: Node) -> OldGraph | None:
    """The cause, if the failing node is in a graph that an earlier pass kept with `retain_graph=True`."""
    last = earlier.of(failing)
    edges = find_old_edges(active, earlier, lambda node: node is failing, last)
    if not edges:
        return None
    # Only the first failure shows, but any other way into the same old graph would fail next.
    edges += find_old_edges(
        active, earlier, lambda node: earlier.of(node) is edges[0].earlier and node.name() not in VIEWS, last
    )
    return cause_of(Reuse(watch, active, list(dict.fromkeys(edges)), earlier, "outdated"))


class StaleValues(Tracker):
    """Finds old graphs for which PyTorch raises nothing. They are a fault only if their weights have changed."""

    needs = (UpdateHooks, Bookkeeper, Writes)

    @on(PassStarting)
    def _before_pass(self, event: PassStarting) -> Found:
        active, graph = event.active, event.active.graph
        passes: set[Pass] = {mark[0].by for node in active.executed if (mark := mark_of(node))}
        changed = {by: self.journal.changed_since(by, graph.leaves.values()) for by in passes}
        if active.record.parent is not None or not any(changed.values()):
            return

        def is_outdated(node: Node) -> bool:
            mark = None if node.name() in VIEWS else mark_of(node)
            return mark is not None and any(id(leaf) in changed[mark[0].by] for leaf in graph.leaves_read_by(node))

        settle_clock(self.journal, active)
        earlier = EarlierPasses(self.journal, active.record, must_keep_graph=True)
        edges = [
            edge
            for edge in find_old_edges(active, earlier, is_outdated)
            # A buffer that is written over keeps its old graph, but not its old values.
            if edge.consumer is None or not (edge.consumer.name() in FILLS or edge.consumer.name() in PARTIAL_WRITES)
        ]
        if edges and edges[0].key not in self.watch.found:
            yield cause_of(Reuse(self.watch, active, edges, earlier, "silent"))
