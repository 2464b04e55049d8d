"""Explains the errors that PyTorch raises when a tensor has no graph, or has one where it must not."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.cuts import CutKind
from gradblame.compat.errors import Failure, message_of, reduced_parameters, unreduced_indices
from gradblame.compat.nodes import Node, made_at, node_of, operation, sequence
from gradblame.compat.objects import is_a
from gradblame.graph.walk import Graph
from gradblame.kinds.cut_gradient.rules.blame import cut_off, latest_uses, likeliest, other_caller, variable_in
from gradblame.kinds.cut_gradient.words.causes import CutCause, NoGraph, Refused, UnfinishedReduction, UnreachedInput
from gradblame.kinds.non_finite.evidence.values import Values
from gradblame.recorder.events import Failed
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.cuts import Cut
from gradblame.trackers.origins.origins import Origins, RefusedTensor
from gradblame.trackers.origins.tags import cuts_among, join_of

# What the call needs, and the tensor's variable in PyTorch's frame. For a call into C++, the tracer has the tensor.
_NEEDS: dict[Failure, tuple[Any, str | None]] = {
    Failure.NON_LEAF_OPTIMIZED: ("optimizer", "param"),
    Failure.NON_LEAF_COPIED: ("copy", "self"),
    Failure.NON_LEAF_PICKLED: ("pickle", "tensor"),
    Failure.NOT_A_PARAMETER: ("parameter", "value"),
    Failure.NON_LEAF_FLAG: ("flag", None),
    Failure.NOT_FLOATING: ("float", None),
    Failure.NUMPY_OF_GRAPH: ("numpy", None),
}


class MissingGraphs(Tracker):
    needs = (Bookkeeper, Origins, Values)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        failure, active = event.failure, event.active
        cause: CutCause | None = None
        if failure in _NEEDS:
            yield self._refused(event)
        elif active is not None and failure is Failure.NO_DERIVATIVE:
            made = next((_made(node) for node in active.executed if node.name().endswith("::NotImplemented")), None)
            step = self.journal.step
            yield Refused("derivative", None, made, step=step, at=event.stack, focus=self.watch.focus_for(step))
        elif failure is Failure.UNFINISHED_REDUCTION:
            cause = self._unfinished_reduction(event)
        elif active is not None and failure is Failure.NO_GRAPH:
            cause = self._no_graph(active)
        elif active is not None and failure in (Failure.NO_INPUT_GRAPH, Failure.UNUSED_INPUT):
            cause = self._unreached_input(active, failure)
        if cause is not None:
            cut_step = self.journal.step_at(cause.cut.update_count) if cause.cut else cause.cut_step
            other = other_caller(self.watch, cause.cut, None) if isinstance(cause, NoGraph) and cause.cut else None
            yield replace(cause, cut_step=cut_step, other_caller=other, focus=self.watch.focus_for(cause.step))

    def _refused(self, event: Failed) -> Refused:
        watch, step = self.watch, self.journal.step
        need, variable = _NEEDS[event.failure]
        made, name, cuts, had_pass = watch.get(Origins).refused if watch.tracing and not variable else RefusedTensor()
        tensor, names = variable_in(watch.names.unwound, variable) if variable else None, []
        if isinstance(tensor, Tensor):
            holders = watch.names.holders().where(lambda other: other is tensor)
            names = [holder.name for holder in sorted(holders, key=lambda holder: not holder.modules)]
            if (node := node_of(tensor)) is not None:
                made, name = made_at(node), operation(node)
        return Refused(
            need,
            name,
            made,
            had_pass,
            # A tensor can't be copied because a module has kept its graph after the pass.
            kind="graph-leak" if need in ("copy", "pickle") else "cut-gradient",
            step=step,
            names=names[:3],
            at=event.stack,
            cut=likeliest(cuts, ()) if need == "float" else None,
            cut_step=step,
        )

    def _names_of(self, tensor: Tensor) -> list[str]:
        return [holder.name for holder in self.watch.names.holders().where(lambda each: each is tensor)][:1]

    def _holds_a_subclass(self) -> bool:
        """`Tensor._make_subclass` drops the graph, and no function mode sees it."""
        held = self.watch.names.holders().where(lambda each: type(each) is not Tensor and not is_a(each, Parameter))
        return any(not holder.modules for holder in held)

    def _no_graph(self, active: ActivePass) -> NoGraph:
        watch, journal = self.watch, self.journal
        root = next((root for root in active.roots if not root.requires_grad), active.roots[0])
        trained = list(journal.trained_parameters().values())
        due = journal.optimizer_after(active.record)
        wanted = set(map(watch.accounts.of, active.wanted or (due.parameters if due else ()) or trained))
        cuts = watch.get(Origins).cuts_of(root)
        cut = likeliest([cut for cut in cuts if not cut.spent] or cuts, wanted)
        all_frozen = not any(param.requires_grad for param in trained)
        frozen = set(map(watch.accounts.of, trained)) if all_frozen else set()
        lost = cut.site.leaves if cut else frozen
        weights = list(watch.names.of_weights(lost).values()) if lost else []
        is_unseen = not (cut or all_frozen) and (watch.get(Origins).has_missed_calls or self._holds_a_subclass())
        constant = None if cut or all_frozen else watch.get(Origins).constants.get(root)
        at, names = active.record.stack, self._names_of(root)
        birth = watch.get(Values).latest
        birth = birth if birth and not all_frozen and birth.update_count == journal.update_count else None
        return NoGraph(constant, birth, is_unseen, step=journal.step, names=names, at=at, cut=cut, weights=weights)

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
        names = self._names_of(tensor)
        cause = UnreachedInput("unused", here, tensor.requires_grad, step=step, cut_step=step, names=names, at=stack)
        if cut := self._cut_between(tensor, graph):
            # A frozen weight, or a copy of one, as MAML makes.
            is_weight = cut.site.kind is CutKind.FROZEN and any(each.shape == tensor.shape for each in cut.site.leaves)
            return replace(cause, why="frozen" if is_weight and not tensor.requires_grad else "cut", cut=cut)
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
        # Outside traced steps, a cut may have gone unseen.
        is_unused = cut is None and last is not None and watch.tracing and watch.tracer.blind_at < last.update_count
        made = next((weight.made for weight in idle if weight.made), None) if is_unused else None
        return UnfinishedReduction(
            last.stack if last else None,
            made,
            kind="cut-gradient" if cut or made else "unexplained",
            step=journal.step,
            at=event.stack,
            cut=cut,
            cut_step=journal.step_at(last.update_count) if last else None,
            weights=list((idle | watch.names.of_weights(idle)).values()),
        )


def _made(node: Node) -> CallStack | None:
    """The line of a node with no derivative. From torch 2.14 it has no stamp, but `a // b` is noted as a cut."""
    join = join_of(node)
    flat = (cut.site.stack for cut in cuts_among(join.origins if join else ()) if cut.site.kind is CutKind.FLAT)
    return made_at(node) or next(flat, None)
