"""Follows values that have left the graph, or never had a value, to where they join a graph again."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gradblame.causes.cut_gradient import CutKind
from gradblame.compat.hooks import CONVERSION_CODE, extends_graph, handles_grads_routinely
from gradblame.compat.nodes import LEAF_SEQUENCE, Node, leaf_of, made_at, next_sequence, producer, sequence
from gradblame.compat.operations import FILLS, ROUNDINGS, SUBTRACTIONS, SUMS, OpKind, Ops
from gradblame.compat.tensors import ByTensor, base_of, is_readable, memory_of, version
from gradblame.graph.walk import inputs_of, reach
from gradblame.record.calls import Call, tensors_in
from gradblame.record.cuts import Cut, CutSite, kind_of_cut
from gradblame.record.journal import Journal, mark_of
from gradblame.record.ledger import Weight
from gradblame.record.round_trips import RoundTrips
from gradblame.record.tracker import PRODUCING, Tracker
from gradblame.source.sites import CallStack, Locator, frames_from

if TYPE_CHECKING:
    from gradblame.record.passes import ActivePass

JOIN_KEY = "gradblame.join"
_MOST_ORIGINS = 6
_MOST_LEAVES = 100_000
_TORCH = os.path.dirname(torch.__file__) + os.sep
_FLAT = Ops("normal bernoulli poisson", ROUNDINGS)
_CUTTERS = {
    "Module.state_dict": "state_dict",
    "CheckpointFunction.forward": "checkpoint",
    "Parameter.__deepcopy__": "deepcopy",
}


@dataclass(slots=True, eq=False)
class Allocation:
    """Memory that was handed out with no values in it."""

    operation: str
    stack: CallStack
    update_count: int
    first_read: CallStack | None = None
    partly_written: bool = False

    @property
    def site(self) -> CallStack:
        return self.stack


Origin = Cut | Allocation


@dataclass(slots=True, eq=False)
class Tag:
    origins: tuple[Origin, ...]
    # Where the tensor was made a leaf that requires grad, and the sequence number then.
    rewrapped: CallStack | None = None
    since: int = 0


@dataclass(slots=True, eq=False)
class Join:
    """Left on a node, some of whose operands had no graph."""

    origins: tuple[Origin, ...]
    is_scalar: bool
    # The number that was added, where only its changing from step to step can show that a cut lost something.
    value: float | None = None


def join_of(node: Node) -> Join | None:
    return node.metadata.get(JOIN_KEY)  # type: ignore[no-any-return]


def cuts_among(origins: Iterable[Origin]) -> list[Cut]:
    return [origin for origin in origins if isinstance(origin, Cut)]


@dataclass(frozen=True, slots=True)
class Use:
    """The last time that a pass ran through a cut's value: where that had joined the graph, and the pass's index."""

    cut: Cut
    joined: CallStack | None
    index: int


class Origins(Tracker):
    kinds = frozenset(OpKind) - {OpKind.CREATE, OpKind.ALLOCATE, OpKind.EXPOSE, OpKind.SET_GRAD}

    def __init__(self, journal: Journal, locator: Locator) -> None:
        self._journal = journal
        self._accounts = journal.accounts
        self._locator = locator
        self.tags: ByTensor[Tag] = ByTensor()
        self.in_losses: dict[CutSite, Use] = {}
        # Of the pass that is starting: its joins, and its leaves that were made from cut values.
        self.joins: dict[Node, Join] = {}
        self.tagged_leaves: list[tuple[Tensor, Tag]] = []
        self._sites: dict[tuple[CallStack, CutKind], CutSite] = {}
        self._trips: RoundTrips[Origin] = RoundTrips(locator)
        self._frozen: dict[Weight | None, Cut] = {}
        # The last parameters that `.data` was taken of: their memory, id and account.
        self._behind_data: deque[tuple[int, int, Weight | None]] = deque(maxlen=4)
        self._last_pass_sequence = 0
        # Where recording was switched off, and by which function of PyTorch's.
        self._switch: CallStack | None = None
        self._switched_by: str | None = None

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
            self._switched(call)
        elif not call.inputs:
            return
        elif kind is OpKind.ESCAPE:
            self._escaped(call, call.inputs[0])
        elif kind is OpKind.SET_DATA:
            # `Module.to` assigns each weight's `.data`, which cuts nothing.
            is_cut = len(call.inputs) == 2 and call.frame.f_code is not CONVERSION_CODE
            if is_cut and (origins := self._leaving(CutKind.DATA, call, call.inputs[1])):
                self.tags.set(call.inputs[0], Tag(origins))
        elif kind is OpKind.SET_REQUIRES_GRAD:
            self._requires_grad_set(call, call.inputs[0])
        elif kind is OpKind.HOOK or not handles_grads_routinely(call.frame.f_code):
            self._grad_read(call.inputs[0])

    def before_pass(self, active: ActivePass) -> None:
        self.leave_pass(active)
        if not self._sites:
            return
        for tensor in active.wanted:
            self._grad_read(tensor)
            self._grad_read(base_of(tensor))
        self.joins = {node: join for node in active.executed if (join := join_of(node))}
        leaves = [*active.graph.leaves.values(), *(root for root in active.roots if root.grad_fn is None)]
        self.tagged_leaves = [(leaf, tag) for leaf in leaves if (tag := self.tags.get(leaf)) and tag.origins]
        uses = [(tag.origins, tag.rewrapped) for _, tag in self.tagged_leaves]
        uses += [(join.origins, made_at(node)) for node, join in self.joins.items()]
        for origins, joined in reversed(uses):
            self.in_losses |= {cut.site: Use(cut, joined, active.record.index) for cut in cuts_among(origins)}

    def leave_pass(self, active: ActivePass) -> None:
        self.joins, self.tagged_leaves = {}, []

    def after_pass(self, active: ActivePass, result: Any) -> None:
        """Without `create_graph`, what `autograd.grad` returns has no graph of its own."""
        record, kind = active.record, CutKind.GRADIENT
        if not (record.fills_grad or record.foreign or extends_graph(active.call)):
            site = self._sites.setdefault((record.stack, kind), CutSite(kind, "grad", record.stack, self._accounts))
            if len(site.leaves) < _MOST_LEAVES:
                site.leaves.update(map(self._accounts.of, active.graph.leaves.values()))
            tag = Tag((Cut(site, self._journal.update_count, LEAF_SEQUENCE),))
            for gradient in tensors_in(result):
                self.tags.set(gradient, tag)

    def after_marks(self, active: ActivePass) -> None:
        if active.record.fills_grad:
            self._passed(active.record.sequence)

    def start(self) -> None:
        self._passed(self._journal.passes[-1].sequence if self._journal.passes else 0)

    def stop(self) -> None:
        self.tags.entries.clear()
        self._trips.next_round()
        self.joins, self.tagged_leaves = {}, []

    def forget_leaves(self) -> None:
        """Each site learns them again at its next cut, which may be another model's."""
        for site in self._sites.values():
            site.count = 0

    def _passed(self, sequence: int) -> None:
        self._last_pass_sequence = sequence
        self._trips.next_round()
        self.tags.forget_parameters()

    def origins_of(self, tensor: Tensor) -> tuple[Origin, ...]:
        tag = self.tags.get(tensor)
        return tag.origins if tag is not None and producer(tensor) is None else ()

    def cuts_of(self, tensor: Tensor) -> list[Cut]:
        return cuts_among(self.origins_of(tensor))

    def freezing_of(self, tensor: Tensor) -> Cut | None:
        return None if tensor.requires_grad else self._frozen.get(self._accounts.get(tensor))

    def _switched(self, call: Call) -> None:
        restoring = call.frame.f_code.co_name == "__exit__"
        if not torch.is_grad_enabled() and not restoring and (call.was or self._switch is None):
            called = _called_in_torch(call.frame)
            self._switch, self._switched_by = self._locator.stack(call.frame), called and called[0]

    def _grad_read(self, tensor: Tensor) -> None:
        for cut in self.cuts_of(tensor):
            cut.site.grad_was_read = True

    def _requires_grad_set(self, call: Call, tensor: Tensor) -> None:
        if call.was and not tensor.requires_grad and len(self._frozen) < _MOST_LEAVES:
            self._frozen[self._accounts.of(tensor)] = self._cut(CutKind.FROZEN, call, [tensor])
        elif tensor.requires_grad and not call.was:
            self.tags.set(tensor, Tag(self.origins_of(tensor), self._locator.stack(call.frame), next_sequence()))

    def _leaving(self, kind: CutKind, call: Call, tensor: Tensor) -> tuple[Origin, ...]:
        return (self._cut(kind, call, [tensor]),) if _is_tracked(tensor) else self.origins_of(tensor)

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
        origins: list[Origin] = list(call.unset)
        tracked = []
        entries = self.tags.entries
        if entries and call.operation.in_place and name in FILLS:
            self._overwritten(call.targets)
        for tensor in call.inputs:
            if tensor.requires_grad and _is_tracked(tensor):
                tracked.append(tensor)
            if id(tensor) in entries:
                origins += self.origins_of(tensor)
        for origin, doubt, function in self._trips.returning(call) if self._trips.pending else ():
            if isinstance(origin, Cut):
                origins.append(replace(origin, returned=True, function=function, doubt=max(doubt, origin.doubt)))
            elif not doubt:
                origins.append(origin)
        recording = torch.is_grad_enabled()
        if recording:
            self._switch = None
        if recording and (node := _node_made_by(call)) is not None:
            if name in _FLAT and tracked:
                origins.append(self._cut(CutKind.FLAT, call, tracked))
            if origins:
                node.metadata[JOIN_KEY] = _join(call, _merged(origins))
            return
        # A parameter that is updated in place, or passed through unchanged, loses nothing.
        sources = [each for each in tracked if not any(each is output for output in outputs)]
        if sources:
            kind = CutKind.WRAP if call.operation.kind is OpKind.WRAP else kind_of_cut(name, recording)
            origins.insert(0, self._cut(kind, call, sources))
        elif self._frozen and not tracked:
            origins += filter(None, map(self.freezing_of, call.inputs))
        if origins:
            self._tag(call, _merged(origins))

    def _overwritten(self, targets: list[Tensor]) -> None:
        for target in targets:
            self.tags.discard(target)
            if is_readable(target) and target.nbytes == target.untyped_storage().nbytes():
                for owner in (owner for memory, owner, _ in self._behind_data if memory == memory_of(target)):
                    self.tags.entries.pop(owner, None)

    def _tag(self, call: Call, origins: tuple[Origin, ...]) -> None:
        is_new_leaf = call.operation.kind is OpKind.WRAP and call.outputs[0].requires_grad
        tag = Tag(origins, self._locator.stack(call.frame) if is_new_leaf else None)
        for output in call.outputs:
            self.tags.set(output, tag)
        if call.operation.name == "data" and (param := call.inputs[0]).requires_grad:
            self._behind_data.append((memory_of(param), id(param), self._accounts.get(param)))
        for target in call.targets:
            if base_of(target) is not target:
                self.tags.set(base_of(target), Tag(_merged([*self.origins_of(base_of(target)), *origins])))
            # `weight.data.copy_(x)` puts x's values in the weight.
            for memory, owner, weight in self._behind_data:
                if memory == memory_of(target):
                    others = (each for each in origins if not isinstance(each, Cut) or weight not in each.site.leaves)
                    self.tags.entries[owner] = memory, Tag(tuple(others))

    def _site(self, kind: CutKind, call: Call) -> CutSite:
        switch = self._switch if kind is CutKind.NO_GRAD else None
        by_program = switch is not None and self._switched_by != "sample"
        name, caller = (None if by_program else _called_in_torch(call.frame)) or (call.operation.name, call.frame)
        if name == "sample":
            kind, switch = CutKind.SAMPLE, None
        # All that runs under one `no_grad` is one cut.
        key = switch or self._locator.stack(call.frame), kind
        if key not in self._sites:
            name = (switch and self._switched_by) or name
            family = caller.f_code.co_qualname.partition(".")[0]
            has_rsample = family == "Distribution" or getattr(caller.f_globals.get(family), "has_rsample", 0) is True
            self._sites[key] = CutSite(kind, name, self._locator.stack(call.frame), self._accounts, switch)
            self._sites[key].has_rsample = name == "sample" and has_rsample
        return self._sites[key]

    def _cut(self, kind: CutKind, call: Call, sources: list[Tensor]) -> Cut:
        site, account_of = self._site(kind, call), self._accounts.of
        site.count += 1
        nodes = [node for node in map(producer, sources) if node is not None]
        if len(site.leaves) < _MOST_LEAVES:
            leaves = [account_of(base_of(each)) for each in sources if producer(each) is None]
            # A walk for every cut would make long recurrences quadratic.
            if nodes and site.count & (site.count - 1) == 0:
                leaves += [account_of(leaf) for node in reach(nodes, inputs_of) if (leaf := leaf_of(node)) is not None]
            site.leaves.update(leaves)
            site.nearest.update([leaf for leaf in leaves if leaf.is_parameter or leaf.optimizers][:1] or leaves[:1])
        if not nodes:
            return Cut(site, self._journal.update_count, LEAF_SEQUENCE)
        node = nodes[0]
        spent = mark_of(node) is not None or sequence(node) < self._last_pass_sequence
        sides = inputs_of(node) if node.name() in SUBTRACTIONS else ()
        scalars = tuple(map(sequence, (node, *sides))) if sources[0].numel() == 1 else ()
        return Cut(site, self._journal.update_count, sequence(node), scalars, spent)


def _join(call: Call, origins: tuple[Origin, ...]) -> Join:
    join = Join(origins, call.outputs[0].numel() == 1)
    cuts = cuts_among(origins) if join.is_scalar and call.operation.name in SUMS else ()
    if cuts and all(cut.doubt or cut.site.kind is CutKind.DISCRETE for cut in cuts):
        added = [each.item() for each in call.inputs if not each.requires_grad and is_readable(each)]
        join.value = sum(number for number in (*added, *call.args) if isinstance(number, int | float))
    return join


def _node_made_by(call: Call) -> Node | None:
    for output in call.outputs:
        if output.requires_grad:
            # A new view may be asked for its own node. Its base may be a weight, which has none.
            is_new_view = base_of(output) is not output and not any(
                output is each for each in (*call.inputs, *call.targets)
            )
            if (node := output.grad_fn if is_new_view else producer(output)) is not None:
                return node
    return None


def _is_tracked(tensor: Tensor) -> bool:
    # A view made under no_grad claims to require grad, though nothing flows through it.
    return tensor.requires_grad and (base_of(tensor) is tensor or version(tensor) > 0 or tensor.grad_fn is not None)


def _called_in_torch(frame: FrameType) -> tuple[str, FrameType] | None:
    """The function of PyTorch's that cuts on the program's behalf, if one is running; of several, the outermost."""
    found = None
    for caller in takewhile(lambda each: each.f_code.co_filename.startswith(_TORCH), frames_from(frame)):
        name = caller.f_code.co_qualname
        if name in _CUTTERS or name.endswith(".sample"):
            found = _CUTTERS.get(name, "sample"), caller
    return found


def _merged(origins: list[Origin]) -> tuple[Origin, ...]:
    """One origin for each place, the newest, in the order of the operands."""
    if len(origins) == 1:
        return (origins[0],)
    newest: dict[object, Origin] = {}
    for origin in origins:
        if origin.site not in newest or origin.update_count > newest[origin.site].update_count:
            newest[origin.site] = origin
    return tuple(newest.values())[:_MOST_ORIGINS]
