"""Follows values that have left the graph, or never had a value, to where they join a graph again."""

from __future__ import annotations

import os
from collections import deque
from dataclasses import dataclass, field
from enum import Enum
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gradblame.compat.hooks import CONVERSION_CODE, extends_graph, handles_grads_routinely
from gradblame.compat.nodes import LEAF_SEQUENCE, Node, leaf_of, made_at, next_sequence, producer, sequence
from gradblame.compat.operations import ROUNDINGS, OpKind
from gradblame.compat.tensors import ByTensor, base_of, is_readable, memory_of, version
from gradblame.graph.walk import Graph, inputs_of, reach
from gradblame.record.calls import Call, tensors_in
from gradblame.record.journal import Journal, mark_of
from gradblame.record.tracker import PRODUCING, Tracker
from gradblame.source.flow import feeds
from gradblame.source.sites import CallStack, Locator, frames_from

if TYPE_CHECKING:
    from gradblame.record.passes import ActivePass

JOIN_KEY = "gradblame.join"
_MOST_ORIGINS = 6
_DISTRIBUTIONS = os.path.join(os.path.dirname(torch.__file__), "distributions")
_SUBTRACTIONS = frozenset({"sub", "sub_", "__sub__", "__rsub__", "rsub", "subtract"})
# They give a tensor a graph along which only zeros flow back.
_FLAT = ROUNDINGS | {"normal", "bernoulli", "poisson"}
_OVERWRITES = frozenset("copy_ fill_ zero_ normal_ uniform_ constant_ kaiming_uniform_".split())


class How(Enum):
    DETACH = "detach"
    DATA = "data"
    ESCAPE = "escape"
    WRAP = "wrap"
    NO_GRAD = "no_grad"
    SAMPLE = "sample"
    DISCRETE = "discrete"
    FLAT = "flat"
    FROZEN = "frozen"
    GRADIENT = "gradient"


@dataclass(slots=True, eq=False)
class CutSite:
    """A place where gradient paths are cut, however often."""

    how: How
    operation: str
    stack: CallStack
    # Where gradient recording was switched off.
    switch: CallStack | None = None
    # Ids of the leaves that the cut values came from.
    leaves: set[int] = field(default_factory=set)
    count: int = 0
    # A sample whose own probability was taken, as policy gradients do.
    scored: bool = False
    # A new leaf made from it had its gradient looked at.
    collected: bool = False
    # Its values went on to Python or NumPy, which is why it was made.
    escaped: bool = False
    # The distribution that it was drawn from, if that has `rsample`.
    distribution: str | None = None


@dataclass(slots=True, eq=False)
class Cut:
    site: CutSite
    update_count: int
    # The node behind the value that was cut; LEAF_SEQUENCE for a leaf.
    source: int
    source_made: CallStack | None
    # For a scalar, its node; for a difference of scalars, those of its two sides as well.
    scalars: tuple[int, ...]
    # Its graph had had its pass, or is older than the last one, so that nothing was lost.
    spent: bool


@dataclass(slots=True, eq=False)
class Allocation:
    """Memory that was handed out with no values in it."""

    operation: str
    stack: CallStack
    update_count: int
    first_read: CallStack | None = None
    partly_written: bool = False
    reported: bool = False

    @property
    def site(self) -> CallStack:
        return self.stack


Origin = Cut | Allocation


@dataclass(slots=True, eq=False)
class Tag:
    origins: tuple[Origin, ...]
    # Where the tensor was made a leaf that requires grad.
    rewrapped: CallStack | None = None


@dataclass(slots=True, eq=False)
class Join:
    """Left on a node, some of whose operands had no graph."""

    origins: tuple[Origin, ...]
    is_scalar: bool


def join_of(node: Node) -> Join | None:
    return node.metadata.get(JOIN_KEY)  # type: ignore[no-any-return]


class Origins(Tracker):
    kinds = frozenset(OpKind) - {OpKind.CREATE, OpKind.ALLOCATE, OpKind.EXPOSE, OpKind.SET_GRAD}

    def __init__(self, journal: Journal, locator: Locator) -> None:
        self._journal = journal
        self._locator = locator
        self.tags: ByTensor[Tag] = ByTensor()
        self._sites: dict[tuple[CallStack, How], CutSite] = {}
        # Values that went to Python or NumPy since the last pass, by where they did.
        self._escapes: dict[CallStack, tuple[Origin, ...]] = {}
        self._frozen: dict[int, tuple[int, Cut]] = {}
        # The last parameters that `.data` was taken of, by their memory.
        self._behind_data: deque[tuple[int, int]] = deque(maxlen=4)
        self._enabled: deque[tuple[int, CallStack, int]] = deque(maxlen=64)
        self._last_pass_sequence = 0
        self.switch: CallStack | None = None

    def before(self, call: Call) -> None:
        if call.operation.kind is OpKind.SWITCH_GRAD:
            call.was = torch.is_grad_enabled()
        elif call.operation.kind is OpKind.SET_REQUIRES_GRAD:
            call.was = bool(call.inputs) and call.inputs[0].requires_grad

    def after(self, call: Call) -> None:
        kind = call.operation.kind
        if kind in PRODUCING:
            self.follow(call, call.unset)
        elif kind is OpKind.SWITCH_GRAD:
            self.switched(call, call.was)
        elif not call.inputs:
            return
        elif kind is OpKind.ESCAPE:
            self.escaped(call, call.unset)
        elif kind is OpKind.SET_DATA:
            self.data_set(call)
        elif kind is OpKind.SET_REQUIRES_GRAD:
            self.requires_grad_set(call, call.was)
        elif kind is OpKind.HOOK or not handles_grads_routinely(call.frame.f_code):
            self.collected(call.inputs[0])

    def after_pass(self, active: ActivePass, result: Any) -> None:
        record = active.record
        if not (record.fills_grad or record.foreign or extends_graph(active.call)):
            self.differentiated(tensors_in(result), record.stack, active.graph)

    def after_marks(self, active: ActivePass) -> None:
        if active.record.fills_grad:
            self._passed(active.record.sequence)

    def start(self) -> None:
        self._passed(self._journal.passes[-1].sequence if self._journal.passes else 0)

    def stop(self) -> None:
        self.tags.entries.clear()
        self._escapes.clear()

    def forget_leaves(self) -> None:
        """Each site learns them again at its next cut."""
        for site in self._sites.values():
            site.leaves, site.count = set(), 0

    def _passed(self, sequence: int) -> None:
        self._last_pass_sequence = sequence
        self._escapes.clear()
        self.tags.forget_parameters()

    def origins_of(self, tensor: Tensor) -> tuple[Origin, ...]:
        tag = self.tags.get(tensor)
        return tag.origins if tag is not None and producer(tensor) is None else ()

    def cuts_of(self, tensor: Tensor) -> list[Cut]:
        return [origin for origin in self.origins_of(tensor) if isinstance(origin, Cut)]

    def freezing_of(self, tensor: Tensor) -> Cut | None:
        memory, cut = self._frozen.get(id(tensor), (None, None))
        return cut if cut is not None and not tensor.requires_grad and memory == memory_of(tensor) else None

    def switched(self, call: Call, was_enabled: bool) -> None:
        restoring = call.frame.f_code.co_name == "__exit__"
        if not torch.is_grad_enabled() and not restoring and (was_enabled or self.switch is None):
            self.switch = self._locator.stack(call.frame)

    def collected(self, tensor: Tensor) -> None:
        for cut in self.cuts_of(tensor):
            cut.site.collected = True

    def requires_grad_set(self, call: Call, was_required: bool) -> None:
        tensor = call.inputs[0]
        if was_required and not tensor.requires_grad:
            cut = self._cut(How.FROZEN, "requires_grad_(False)", call.frame, [tensor])
            if len(self._frozen) < 100_000:
                self._frozen[id(tensor)] = memory_of(tensor), cut
        elif tensor.requires_grad and not was_required:
            stack = self._locator.stack(call.frame)
            self._enabled.append((id(tensor), stack, next_sequence()))
            if origins := self.origins_of(tensor):
                self.tags.set(tensor, Tag(origins, stack))

    def enabling_of(self, tensor: Tensor) -> tuple[CallStack, int] | None:
        """Where `requires_grad` was lately switched on, and the sequence number then."""
        return next(((stack, when) for key, stack, when in reversed(self._enabled) if key == id(tensor)), None)

    def escaped(self, call: Call, extra: tuple[Origin, ...]) -> None:
        tensor = call.inputs[0]
        origins = (*self.origins_of(tensor), *extra)
        if _is_tracked(tensor):
            origins = (self._cut(How.ESCAPE, call.operation.name, call.frame, [tensor]),)
        if origins and len(self._escapes) < 64:
            stack = self._locator.stack(call.frame)
            for cut in self.cuts_of(tensor):
                cut.site.escaped |= bool(
                    stack.site and cut.site.stack.site and stack.site.line == cut.site.stack.site.line
                )
            self._escapes[stack] = _merged([*self._escapes.get(stack, ()), *origins])

    def differentiated(self, gradients: list[Tensor], stack: CallStack, graph: Graph) -> None:
        """Without `create_graph`, what `autograd.grad` returns has no graph of its own."""
        site = self._sites.setdefault((stack, How.GRADIENT), CutSite(How.GRADIENT, "grad", stack))
        if len(site.leaves) < 100_000:
            site.leaves.update(map(id, graph.leaves.values()))
        tag = Tag((Cut(site, self._journal.update_count, LEAF_SEQUENCE, None, (), False),))
        for gradient in gradients:
            self.tags.set(gradient, tag)

    def data_set(self, call: Call) -> None:
        # `Module.to` assigns each weight's `.data`, which cuts nothing.
        if len(call.inputs) == 2 and call.frame.f_code is not CONVERSION_CODE:
            target, value = call.inputs
            origins = (
                (self._cut(How.DATA, "data", call.frame, [value]),) if _is_tracked(value) else self.origins_of(value)
            )
            if origins:
                self.tags.set(target, Tag(origins))

    def follow(self, call: Call, extra: tuple[Origin, ...] = ()) -> None:
        """Pass the inputs' origins on to the outputs, and note a new cut."""
        outputs = call.outputs
        if not outputs:
            return
        origins: list[Origin] = list(extra)
        tracked = []
        entries = self.tags.entries
        if entries and call.operation.name in _OVERWRITES:
            self._overwritten(call.targets)
        for tensor in call.inputs:
            if tensor.requires_grad and _is_tracked(tensor):
                tracked.append(tensor)
            if id(tensor) in entries:
                origins += self.origins_of(tensor)
        if self._escapes:
            origins += self._returning(call)
        recording = torch.is_grad_enabled()
        if recording:
            self.switch = None
        operation = call.operation
        if recording and (node := _node_made_by(call)) is not None:
            if operation.name in _FLAT and tracked:
                origins.append(self._cut(How.FLAT, operation.name, call.frame, tracked))
            if origins:
                self._join(node, call, origins)
            return
        # A parameter that is updated in place, or passed through unchanged, loses nothing.
        sources = [each for each in tracked if not any(each is output for output in outputs)]
        if sources:
            origins.insert(0, self._cut_by(call, sources, recording))
        elif self._frozen and not tracked:
            origins += filter(None, map(self.freezing_of, call.inputs))
        if origins:
            self._tag(call, _merged(origins))

    def _overwritten(self, targets: list[Tensor]) -> None:
        for target in targets:
            self.tags.discard(target)
            if is_readable(target) and target.nbytes == target.untyped_storage().nbytes():
                for owner in (owner for memory, owner in self._behind_data if memory == memory_of(target)):
                    self.tags.entries.pop(owner, None)

    def _tag(self, call: Call, origins: tuple[Origin, ...]) -> None:
        is_new_leaf = call.operation.kind is OpKind.WRAP and call.outputs[0].requires_grad
        tag = Tag(origins, self._locator.stack(call.frame) if is_new_leaf else None)
        for output in call.outputs:
            self.tags.set(output, tag)
        if call.operation.name == "data" and call.inputs[0].requires_grad:
            self._behind_data.append((memory_of(call.inputs[0]), id(call.inputs[0])))
        for target in call.targets:
            if base_of(target) is not target:
                self.tags.set(base_of(target), Tag(_merged([*self.origins_of(base_of(target)), *origins])))
            # `weight.data.copy_(x)` puts x's values in the weight.
            for memory, owner in self._behind_data:
                if memory == memory_of(target):
                    others = tuple(
                        each for each in origins if not isinstance(each, Cut) or owner not in each.site.leaves
                    )
                    self.tags.entries[owner] = memory, Tag(others)

    def _join(self, node: Node, call: Call, origins: list[Origin]) -> None:
        node.metadata[JOIN_KEY] = Join(_merged(origins), call.outputs[0].numel() == 1)
        for origin in origins:
            if isinstance(origin, Cut) and origin.site.how in (How.SAMPLE, How.FLAT) and not origin.site.scored:
                in_distribution = call.frame.f_code.co_filename.startswith(_DISTRIBUTIONS)
                name = call.operation.name
                origin.site.scored = in_distribution or name in _SUBTRACTIONS or name.endswith("loss")

    def _returning(self, call: Call) -> list[Origin]:
        """The origins of numbers and arrays that come back from Python, as far as the source shows."""
        carries_values = call.operation.kind is OpKind.WRAP and not call.inputs
        if not (carries_values or any(isinstance(value, float) for value in call.args)):
            return []
        if not self._locator.is_user(call.frame.f_code):
            return []
        sink = self._locator.stack(call.frame)
        return [origin for source, origins in self._escapes.items() if feeds(source, sink) for origin in origins]

    def _cut_by(self, call: Call, sources: list[Tensor], recording: bool) -> Cut:
        name = call.operation.name
        if name in ("detach", "detach_", "data"):
            return self._cut(How.DATA if name == "data" else How.DETACH, name, call.frame, sources)
        if call.operation.kind is OpKind.WRAP:
            return self._cut(How.WRAP, name, call.frame, sources)
        sampler = _sampler(call.frame) if self.switch is not None or recording else None
        if sampler is not None:
            cut = self._cut(How.SAMPLE, "sample", sampler, sources)
            family = sampler.f_globals.get(sampler.f_code.co_qualname.partition(".")[0])
            if getattr(family, "has_rsample", False) or sampler.f_code.co_qualname == "Distribution.sample":
                cut.site.distribution = getattr(family, "__name__", None)
            return cut
        return self._cut(How.DISCRETE if recording else How.NO_GRAD, name, call.frame, sources)

    def _cut(self, how: How, operation: str, frame: FrameType, sources: list[Tensor]) -> Cut:
        switch = self.switch if how is How.NO_GRAD else None
        # All that runs under one `no_grad` is one cut.
        key = switch or self._locator.stack(frame), how
        site = self._sites.get(key)
        if site is None:
            site = self._sites[key] = CutSite(how, operation, self._locator.stack(frame), switch)
        site.count += 1
        nodes = [node for node in map(producer, sources) if node is not None]
        if len(site.leaves) < 100_000:
            site.leaves.update(id(base_of(each)) for each in sources if producer(each) is None)
            # A walk for every cut would make long recurrences quadratic.
            if nodes and site.count & (site.count - 1) == 0:
                site.leaves.update(id(leaf) for node in reach(nodes, inputs_of) if (leaf := leaf_of(node)) is not None)
        journal = self._journal
        if not nodes:
            return Cut(site, journal.update_count, LEAF_SEQUENCE, None, (), False)
        node = nodes[0]
        spent = mark_of(node) is not None or sequence(node) < self._last_pass_sequence
        sides = inputs_of(node) if node.name().startswith(("Sub", "Rsub")) else ()
        scalars = tuple(map(sequence, (node, *sides))) if sources[0].numel() == 1 else ()
        return Cut(site, journal.update_count, sequence(node), made_at(node), scalars, spent)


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


def _sampler(frame: FrameType) -> FrameType | None:
    """The outermost `sample` of torch.distributions that is running."""
    found = None
    for each in frames_from(frame):
        if not each.f_code.co_filename.startswith(_DISTRIBUTIONS):
            break
        if each.f_code.co_name == "sample":
            found = each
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
