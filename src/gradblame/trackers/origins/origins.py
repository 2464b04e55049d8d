"""Follows each tensor that has no graph from its origin, a cut or `torch.empty`, to where a graph uses it.

features = encoder(x).detach()    # a cut: `features` gets a tag
scaled = features * 2             # the tag is passed on
head(scaled)                      # a join: the new node gets a note of the cut
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from gradblame.compat.cuts import CutKind, kind_of_cut
from gradblame.compat.hooks import CONVERSION_CODE, extends_graph, handles_grads_routinely
from gradblame.compat.nodes import LEAF_SEQUENCE, Node, made_at, next_sequence, operation, producer
from gradblame.compat.operations import FILLS, ROUNDINGS, SUMS, OpKind, canonical
from gradblame.compat.tensors import ByTensor, base_of, is_readable, memory_of
from gradblame.graph.cuts import has_graph, is_among, is_cut
from gradblame.ledger.records import Pass, mark_of
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call, tensors_in
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.collectives import exchange_of, is_sum, ranks_in
from gradblame.trackers.origins.cut_sites import MOST_LEAVES, CutSites
from gradblame.trackers.origins.cuts import Cut, CutSite
from gradblame.trackers.origins.round_trips import RoundTrips
from gradblame.trackers.origins.tags import JOIN_KEY, Join, Origin, Tag, cuts_among, join_of, merged

# Their result has a graph, but their derivative is zero.
_FLAT = ROUNDINGS | {"normal", "bernoulli", "poisson", "floordiv", "floordivide"}
# A program may not know that these cut. If it detaches their result itself, it does know.
_IMPLICIT = (CutKind.SAMPLE, CutKind.COLLECTIVE)
_REMEMBERED_DATA = 4


@dataclass(frozen=True, slots=True)
class Use:
    """The last backward pass whose loss used a cut's value, and the line at which the value joined the graph."""

    cut: Cut
    joined: CallStack | None
    by: Pass


class RefusedTensor(NamedTuple):
    """The first operand of the last call that raised."""

    made: CallStack | None = None
    operation: str | None = None
    cuts: Sequence[Cut] = ()
    # Whether a backward pass has gone through it.
    had_pass: bool = False


class Origins(Tracker):
    kinds = frozenset(OpKind) - {OpKind.CREATE, OpKind.ALLOCATE, OpKind.SET_GRAD}

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._accounts = watch.journal.accounts
        self.tags: ByTensor[Tag] = ByTensor()
        # Where each single number that no weight has gone into was first made, such as `torch.tensor(0.0)`.
        self.constants: ByTensor[CallStack] = ByTensor()
        self.in_losses: dict[CutSite, Use] = {}
        # For the pass that is starting: its nodes that take cut values, and its leaves that were made from such values.
        self.joins: dict[Node, Join] = {}
        self.tagged_leaves: list[tuple[Tensor, Tag]] = []
        self.sites = CutSites(watch.journal, watch.locator)
        self._trips = RoundTrips(watch.locator)
        self._frozen: dict[Weight | None, Cut] = {}
        # The last parameters whose `.data` was read: their memory, id and account.
        self._behind_data: deque[tuple[int, int, Weight | None]] = deque(maxlen=_REMEMBERED_DATA)
        self.refused = RefusedTensor()
        # Since the last pass. One of them may have been a cut.
        self.has_missed_calls = False

    def before(self, call: Call) -> None:
        if call.operation.kind is OpKind.SWITCH_GRAD:
            call.was = torch.is_grad_enabled()
        elif call.operation.kind is OpKind.SET_REQUIRES_GRAD:
            call.was = bool(call.inputs) and call.inputs[0].requires_grad

    def after(self, call: Call) -> None:
        kind = call.operation.kind
        if kind in PRODUCING:
            self._follow(call)
        elif kind is OpKind.SWITCH_GRAD:
            self.sites.switched(call)
        elif not call.inputs:
            return
        elif kind is OpKind.EXPOSE:
            self._exchanged(call)
        elif kind is OpKind.ESCAPE:
            self._escaped(call, call.inputs[0])
        elif kind is OpKind.SET_DATA:
            # `Module.to` assigns each weight's `.data`, which cuts nothing.
            is_assignment = len(call.inputs) == 2 and call.frame.f_code is not CONVERSION_CODE
            if is_assignment and (origins := self._leaving(CutKind.DATA, call, call.inputs[1])):
                self.tags.set(call.inputs[0], Tag(origins))
                self._stored(call.inputs[0], origins)
        elif kind is OpKind.SET_REQUIRES_GRAD:
            self._requires_grad_set(call, call.inputs[0])
        elif kind is OpKind.HOOK or not handles_grads_routinely(call.frame.f_code):
            self._grad_read(call.inputs[0])

    def missed(self) -> None:
        self.has_missed_calls = True

    def raised(self, call: Call) -> None:
        if call.inputs:
            node = producer(call.inputs[0])
            self.refused = RefusedTensor(cuts=self.cuts_of(call.inputs[0]))
            if node is not None:
                self.refused = RefusedTensor(made_at(node), operation(node), self.refused.cuts, bool(mark_of(node)))

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        active = event.active
        self.joins, self.tagged_leaves = {}, []
        if not self.sites.all:
            return
        for tensor in active.wanted:
            self._grad_read(tensor)
            self._grad_read(base_of(tensor))
        self.joins = {node: join for node in active.executed if (join := join_of(node))}
        leaves = [*active.graph.leaves.values(), *(root for root in active.roots if root.grad_fn is None)]
        self.tagged_leaves = [(leaf, tag) for leaf in leaves if (tag := self.tags.get(leaf)) and tag.origins]
        uses = [(tag.origins, tag.rewrapped) for _, tag in self.tagged_leaves]
        uses += [(join.origins, made_at(node)) for node, join in self.joins.items()]
        seen: dict[CutSite, Use] = {}
        for origins, joined in uses:
            for cut in cuts_among(origins):
                seen.setdefault(cut.site, Use(cut, joined, active.record))
                cut.site.bits_in_losses |= cut.bits
        self.in_losses |= seen

    @on(events.PassLeft)
    @on(events.TracingStopped)
    def _leave_pass(self, event: object) -> None:
        self.joins, self.tagged_leaves = {}, []

    @on(events.PassFinished)
    def _after_pass(self, event: events.PassFinished) -> None:
        """Without `create_graph`, what `autograd.grad` returns has no graph of its own."""
        active = event.active
        record = active.record
        if not (record.fills_grad or record.foreign or extends_graph(active.call)):
            site = self.sites.at(record.stack, CutKind.GRADIENT, "grad")
            if len(site.leaves) < MOST_LEAVES:
                site.leaves.update(map(self._accounts.of, active.graph.leaves.values()))
            tag = Tag((Cut(site, self.journal.update_count, LEAF_SEQUENCE),))
            for gradient in tensors_in(event.result):
                self.tags.set(gradient, tag)

    @on(events.PassDone)
    def _after_marks(self, event: events.PassDone) -> None:
        if event.active.record.fills_grad:
            self._passed(event.active.record.sequence)

    @on(events.TracingStarted)
    def _start(self, event: events.TracingStarted) -> None:
        self._passed(self.journal.passes[-1].sequence if self.journal.passes else 0)

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self.tags.entries.clear()
        self.constants.entries.clear()
        self._trips.next_round()

    @on(events.OptimizerMade)
    def _forget_leaves(self, event: events.OptimizerMade) -> None:
        """A new optimizer may mean a new model, so each site looks for its weights again at its next cut."""
        if self.journal.pass_count:
            for site in self.sites.all.values():
                site.count = 0

    def _passed(self, sequence: int) -> None:
        self.sites.last_pass_sequence, self.has_missed_calls = sequence, False
        self._trips.next_round()
        self.tags.forget_parameters()

    def origins_of(self, tensor: Tensor) -> tuple[Origin, ...]:
        tag = self.tags.get(tensor)
        return tag.origins if tag is not None and producer(tensor) is None else ()

    def cuts_of(self, tensor: Tensor) -> list[Cut]:
        return cuts_among(self.origins_of(tensor))

    def freezing_of(self, tensor: Tensor) -> Cut | None:
        return None if tensor.requires_grad else self._frozen.get(self._accounts.get(tensor))

    def last_freezing_of(self, weight: Weight) -> Cut | None:
        return self._frozen.get(weight)

    def _grad_read(self, tensor: Tensor) -> None:
        for cut in self.cuts_of(tensor):
            cut.site.grad_was_read = True

    def _requires_grad_set(self, call: Call, tensor: Tensor) -> None:
        # If several lines freeze a weight, the last one decides.
        is_freezing = not tensor.requires_grad and (call.was or self._accounts.get(tensor) in self._frozen)
        if is_freezing and len(self._frozen) < MOST_LEAVES:
            self._frozen[self._accounts.of(tensor)] = self.sites.cut(CutKind.FROZEN, call, [tensor])
        elif tensor.requires_grad and not call.was:
            self.tags.set(tensor, Tag(self.origins_of(tensor), self.locator.stack(call.frame), next_sequence()))

    def _leaving(self, kind: CutKind, call: Call, tensor: Tensor) -> tuple[Origin, ...]:
        return (self.sites.cut(kind, call, [tensor]),) if has_graph(tensor) else self.origins_of(tensor)

    def _escaped(self, call: Call, tensor: Tensor) -> None:
        origins = (*self._leaving(CutKind.ESCAPE, call, tensor), *call.unset)
        # Nearly every program logs its loss after the pass.
        if not all(isinstance(origin, Cut) and origin.spent and origin.scalars for origin in origins):
            self._trips.leave(call, origins)

    def _follow(self, call: Call) -> None:
        """Pass the inputs' origins on to the outputs, and note a new cut."""
        outputs, name = call.outputs, call.operation.name
        if not outputs:
            return
        entries = self.tags.entries
        # Most calls only add a node to a graph.
        if call.operation.kind is OpKind.COMPUTE and outputs[0].requires_grad and torch.is_grad_enabled():
            is_marked = call.unset or self._trips.pending or not entries.keys().isdisjoint(map(id, call.inputs))
            if not (is_marked or call.targets or canonical(name) in _FLAT):
                self.sites.switch = None
                return
        origins: list[Origin] = list(call.unset)
        tracked = []
        if entries and call.operation.in_place and name in FILLS:
            self._overwritten(call.targets)
        for tensor in call.inputs:
            if tensor.requires_grad and has_graph(tensor):
                tracked.append(tensor)
            if id(tensor) in entries:
                origins += self.origins_of(tensor)
        if self._trips.pending:
            origins += self._trips.returning(call)
        recording = torch.is_grad_enabled()
        if recording:
            self.sites.switch = None
        if recording and (node := _node_made_by(call)) is not None:
            if tracked and canonical(name) in _FLAT:
                origins.append(self.sites.cut(CutKind.FLAT, call, tracked))
            if origins:
                node.metadata[JOIN_KEY] = _join(call, merged(origins))
            return
        cuts_again = not recording or name in ("detach", "data") or not outputs[0].is_floating_point()
        if origins and cuts_again and not call.is_from_torch:
            origins = list(map(_acknowledged, origins))
        # A parameter that is updated in place, or passed through unchanged, loses nothing.
        sources = [each for each in tracked if not is_among(each, outputs)]
        if sources and (call.targets or any(is_cut(output, call.inputs) for output in outputs)):
            kind = CutKind.WRAP if call.operation.kind is OpKind.WRAP else kind_of_cut(name, recording)
            origins.insert(0, self.sites.cut(kind, call, sources))
        elif self._frozen and not tracked:
            origins += filter(None, map(self.freezing_of, call.inputs))
        if origins:
            self._tag(call, merged(origins))
            return
        if call.operation.kind is OpKind.WRAP:
            self.sites.note_harmless(call)
        if outputs[0].numel() == 1 and not tracked and not call.is_from_torch:
            inherited = next(filter(None, map(self.constants.get, call.inputs)), None)
            self.constants.set(outputs[0], inherited or self.locator.stack(call.frame))

    def _overwritten(self, targets: list[Tensor]) -> None:
        """After `x.zero_()` or `weight.data.normal_()`, the old values and their origins are gone."""
        for target in targets:
            self.tags.discard(target)
            if is_readable(target) and target.nbytes == target.untyped_storage().nbytes():
                for owner in (owner for memory, owner, _ in self._behind_data if memory == memory_of(target)):
                    self.tags.entries.pop(owner, None)

    def _stored(self, target: Tensor, origins: tuple[Origin, ...]) -> None:
        if weight := self._accounts.get(target) or self._accounts.behind(target):
            for cut in cuts_among(origins):
                if cut.source == LEAF_SEQUENCE and len(cut.site.copies) < MOST_LEAVES:
                    cut.site.copies.add(weight)

    def _tag(self, call: Call, origins: tuple[Origin, ...]) -> None:
        if not call.outputs[0].is_floating_point():
            origins = tuple(map(_as_integers, origins))
        is_new_leaf = call.operation.kind is OpKind.WRAP and call.outputs[0].requires_grad
        tag = Tag(origins, self.locator.stack(call.frame) if is_new_leaf else None)
        for output in call.outputs:
            self.tags.set(output, tag)
        if call.operation.name == "data" and (param := call.inputs[0]).requires_grad:
            self._behind_data.append((memory_of(param), id(param), self._accounts.get(param)))
        for target in call.targets:
            self._stored(target, origins)
            if base_of(target) is not target:
                self.tags.set(base_of(target), Tag(merged([*self.origins_of(base_of(target)), *origins])))
            # `weight.data.copy_(x)` puts x's values in the weight.
            for memory, owner, weight in self._behind_data:
                if memory == memory_of(target):
                    others = (each for each in origins if not isinstance(each, Cut) or weight not in each.site.leaves)
                    self.tags.entries[owner] = memory, Tag(tuple(others))

    def _exchanged(self, call: Call) -> None:
        """A collective has no backward. The tag goes on this rank's own part of the result."""
        exchange = exchange_of(call)
        if exchange is None:
            return
        sent, own = exchange
        if has_graph(sent) and producer(sent) is not None:
            cut = self.sites.cut(CutKind.COLLECTIVE, call, [sent])
            cut.site.was_cut_before = not torch.is_grad_enabled()
            cut.site.ranks, cut.site.is_sum = ranks_in(call), is_sum(call)
        elif own is not sent and (cuts := [cut for cut in self.cuts_of(sent) if not cut.spent]):
            site = self.sites.at(self.locator.stack(call.frame), CutKind.COLLECTIVE, call.operation.name)
            site.was_cut_before, site.leaves, site.nearest = True, cuts[0].site.leaves, cuts[0].site.nearest
            cut = replace(cuts[0], site=site)
        else:
            return
        if (node := producer(own)) is None:
            self.tags.set(own, Tag((cut,)))
        elif torch.is_grad_enabled():
            earlier = join_of(node)
            node.metadata[JOIN_KEY] = Join((cut, *(earlier.origins if earlier else ())), False)


def _acknowledged(origin: Origin) -> Origin:
    return replace(origin, detached=True) if isinstance(origin, Cut) and origin.site.kind in _IMPLICIT else origin


def _as_integers(origin: Origin) -> Origin:
    is_news = isinstance(origin, Cut) and origin.site.kind is not CutKind.DISCRETE and not origin.as_integers
    return replace(origin, as_integers=True) if isinstance(origin, Cut) and is_news else origin


def _join(call: Call, origins: tuple[Origin, ...]) -> Join:
    join = Join(origins, call.outputs[0].numel() == 1)
    cuts, is_term = cuts_among(origins), join.is_scalar and call.operation.name in SUMS
    if is_term and cuts and all(cut.doubt or cut.site.kind is CutKind.DISCRETE for cut in cuts):
        added = [each.item() for each in call.inputs if not each.requires_grad and is_readable(each)]
        join.value = sum(number for number in (*added, *call.args) if isinstance(number, int | float))
    return join


def _node_made_by(call: Call) -> Node | None:
    for output in call.outputs:
        if output.requires_grad:
            # A new view may be asked for its own node. Its base may be a weight, which has none.
            is_new_view = base_of(output) is not output and not is_among(output, (*call.inputs, *call.targets))
            if (node := output.grad_fn if is_new_view else producer(output)) is not None:
                return node
    return None
