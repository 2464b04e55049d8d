"""The cases in which PyTorch raises."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.errors import Failure, message_of, reduced_parameters, unreduced_indices
from gradblame.compat.nodes import made_at, node_of, sequence
from gradblame.compat.objects import is_a
from gradblame.graph.walk import Graph
from gradblame.kinds.cut_gradient.rules.blame import cut_off, latest_uses, likeliest, other_caller
from gradblame.kinds.cut_gradient.words.causes import CutCause, NoGraph, UnfinishedReduction, UnreachedInput
from gradblame.recorder.events import Failed
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.cuts import Cut
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.origins.tags import cuts_among, join_of


class MissingGraphs(Tracker):
    needs = (Bookkeeper, Origins)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        failure, active = event.failure, event.active
        cause: CutCause | None = None
        if failure is Failure.UNFINISHED_REDUCTION:
            cause = self._unfinished_reduction(event)
        elif active is not None and failure is Failure.NO_GRAPH:
            cause = self._no_graph(active)
        elif active is not None and failure in (Failure.NO_INPUT_GRAPH, Failure.UNUSED_INPUT):
            cause = self._unreached_input(active, failure)
        if cause is not None:
            cut_step = self.journal.step_at(cause.cut.update_count) if cause.cut else cause.cut_step
            other = other_caller(self.watch, cause.cut, None) if isinstance(cause, NoGraph) and cause.cut else None
            yield replace(cause, cut_step=cut_step, other_caller=other, focus=self.watch.focus_for(cause.step))

    def _names_of(self, tensor: Tensor) -> list[str]:
        return [holder.name for holder in self.watch.names.holders().where(lambda each: each is tensor)][:1]

    def _no_graph(self, active: ActivePass) -> NoGraph:
        watch, journal = self.watch, self.journal
        root = next((root for root in active.roots if not root.requires_grad), active.roots[0])
        trained = list(journal.trained_parameters().values())
        due = journal.optimizer_after(active.record)
        wanted = set(map(watch.accounts.of, active.wanted or (due.parameters if due else ()) or trained))
        cuts = watch.get(Origins).cuts_of(root)
        cut = likeliest([cut for cut in cuts if not cut.spent] or cuts, wanted)
        all_frozen = not any(param.requires_grad for param in trained)
        lost = cut.site.leaves if cut else set(map(watch.accounts.of, trained if all_frozen else ()))
        weights = list(watch.names.of_weights(lost).values()) if lost else []
        return NoGraph(step=journal.step, names=self._names_of(root), at=active.record.stack, cut=cut, weights=weights)

    def _unreached_input(self, active: ActivePass, failure: Failure) -> UnreachedInput | None:
        graph, origins, stack = active.graph, self.watch.get(Origins), active.record.stack
        reached = {id(leaf) for leaf in graph.leaves.values()}
        missing = (each for each in active.wanted if id(each) not in reached and node_of(each) not in graph)
        tensor = next((each for each in missing if failure is Failure.UNUSED_INPUT or not each.requires_grad), None)
        if tensor is None:
            return None
        node, tag, step = node_of(tensor), origins.tags.get(tensor), self.journal.step
        # Outside traced steps, a cut may have gone unseen.
        here = stack if self.watch.tracing else None
        cause = UnreachedInput("unused", here, step=step, cut_step=step, names=self._names_of(tensor), at=stack)
        if cut := self._cut_between(tensor, graph):
            return replace(cause, why="cut", cut=cut)
        if not tensor.requires_grad:
            return replace(cause, why="no grad")
        if node is not None:
            return replace(cause, why="beside", line=made_at(node), cut_step=self.journal.step_of(node))
        if tag is not None and tag.since > max(map(sequence, graph.roots), default=0):
            return replace(cause, why="too late", line=tag.rewrapped)
        return replace(cause, why="new leaf", line=tag.rewrapped) if tag and tag.origins and tag.rewrapped else cause

    def _cut_between(self, tensor: Tensor, graph: Graph) -> Cut | None:
        origins, node = self.watch.get(Origins), node_of(tensor)
        if not tensor.requires_grad:
            return likeliest([*origins.cuts_of(tensor), *filter(None, [origins.freezing_of(tensor)])], ())
        cuts = [cut for each in graph.nodes if (join := join_of(each)) for cut in cuts_among(join.origins)]
        cuts += [cut for leaf in graph.leaves.values() for cut in origins.cuts_of(leaf)]
        behind = set(map(self.watch.accounts.of, [tensor] if node is None else Graph([node]).leaves.values()))
        return cut_off((cut for cut in cuts if node is None or cut.source >= sequence(node)), behind)

    def _unfinished_reduction(self, event: Failed) -> UnfinishedReduction:
        watch, journal = self.watch, self.journal
        # A framework may keep the wrapper where no variable of the user's leads.
        owners = (frame.f_locals.get("self") for frame in watch.names.unwound or ())
        wrapper = next((owner for owner in owners if is_a(owner, DistributedDataParallel)), None)
        params = reduced_parameters(wrapper, unreduced_indices(message_of(event.error))) if wrapper is not None else {}
        idle = {watch.accounts.of(param): name for name, param in params.items()}
        cut = cut_off((use.cut for use in latest_uses(watch).values()), idle)
        last = journal.passes[-1] if journal.passes else None
        return UnfinishedReduction(
            last.stack if last else None,
            kind="cut-gradient" if cut else "unexplained",
            step=journal.step,
            at=event.stack,
            cut=cut,
            cut_step=journal.step_at(last.update_count) if last else None,
            weights=list((idle | watch.names.of_weights(idle)).values()),
        )
