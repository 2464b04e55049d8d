"""Keeps the ledger: which backward passes filled each `.grad`, and which lines read, cleared or applied it."""

from __future__ import annotations

from torch import Tensor, nn

from gradblame.compat.hooks import CONVERSION_CODE, hooks_registered, is_clipping
from gradblame.compat.nodes import made_at, operation
from gradblame.compat.operations import SUMS, OpKind
from gradblame.compat.samples import numbers
from gradblame.compat.tensors import ByTensor, distinct, identity, is_readable, memory_of, shape_of, version
from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.weights import Application, Contribution, Moment, Weight
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Tracker, Watch, on

_MOST_GRADIENTS = 100_000
_ACCESSES = {OpKind.ESCAPE, OpKind.GET_GRAD, OpKind.SET_GRAD, OpKind.SET_DATA}


class Bookkeeper(Tracker):
    """It looks only at the weights of the current pass or update, since another thread may be using the others."""

    kinds = PRODUCING - {OpKind.CREATE, OpKind.ALLOCATE} | _ACCESSES

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._ledger = watch.journal.ledger
        self._accounts = watch.journal.accounts
        # The gradients that the program has read from `.grad`, and its views of them.
        self._fetched: ByTensor[Weight] = ByTensor()
        # The identity of each `.grad` after its last pass, to notice when it is replaced.
        self._grads: dict[Weight, int] = {}
        self._setting_data: Weight | None = None
        self._first_version: tuple[int, int] | None = None
        self._hooks_seen = 0
        self._hooked = False

    @on(events.TracingStarted)
    def _start(self, event: events.TracingStarted) -> None:
        self._hooks_seen = hooks_registered()

    @on(events.TracingStopped)
    def _forget(self, event: object = None) -> None:
        self._ledger.forget_gradients()
        self._fetched.entries.clear()
        self._grads = {}

    def missed(self) -> None:
        if self._ledger.last is not None:
            self._ledger.last.taken = True

    def _now(self, call: Call) -> Moment:
        return Moment(self.locator.stack(call.frame), self.journal.pass_count, self.journal.update_count)

    def before(self, call: Call) -> None:
        if call.operation.kind is OpKind.SET_DATA and call.inputs:
            self._setting_data = self._accounts.get(call.inputs[0])

    def after(self, call: Call) -> None:
        kind = call.operation.kind
        if not call.inputs:
            return
        if kind is OpKind.GET_GRAD or kind is OpKind.SET_GRAD:
            self._accessed(call, call.inputs[0])
        elif kind is OpKind.SET_DATA and self._setting_data is not None:
            assigned = self._accounts.anchor(call.inputs[0], self._setting_data)
            # `model.to(device)` assigns each weight's `.data`, and changes no value.
            if call.frame.f_code is not CONVERSION_CODE:
                self._weight_written(assigned, call)
        else:
            if self._fetched.entries:
                self._look_for_gradients(call)
            for target in call.targets:
                if (weight := self._accounts.behind(target)) is not None:
                    self._weight_written(weight, call)

    def _look_for_gradients(self, call: Call) -> None:
        fetched = self._fetched
        for tensor in call.inputs:
            if id(tensor) in fetched.entries and (weight := fetched.get(tensor)) is not None:
                self._gradient_used(weight, tensor, call)
        if not call.targets and call.operation.name in SUMS:
            weight = self._accounts.get(call.inputs[0])
            if weight and weight.is_taken and weight.read and weight.read.passes == self.journal.pass_count:
                weight.shifted = self._now(call)

    def _accessed(self, call: Call, tensor: Tensor) -> None:
        weight, last = self._accounts.get(tensor), self._ledger.last
        if weight is None or not (weight.is_parameter or weight.fills or weight.optimizers):
            if last is not None and call.result is not None:
                last.probed = True
                if weight is not None:
                    self._ledger.read(weight, self._now(call), elementwise=True)
            return
        if call.operation.kind is OpKind.GET_GRAD:
            if call.result is not None:
                self._fetched.set(call.result, weight)
            elif call.frame.f_code.co_name == "zero_grad":
                # `zero_grad()` before the first pass only reads `.grad`. This only chooses the line of a finding.
                weight.cleared = self._now(call)
        elif len(call.inputs) == 1:
            self._ledger.clear(weight, self._now(call))
        elif self._fetched.get(call.inputs[1]) is not weight:
            self._ledger.supply(weight)

    def _gradient_used(self, weight: Weight, gradient: Tensor, call: Call) -> None:
        if any(gradient is target for target in call.targets) or call.operation.kind is OpKind.SET_DATA:
            if _zeroes(call):
                self._ledger.clear(weight, self._now(call))
            elif weight.holds and weight.holds[-1].applied and not is_clipping(call.frame.f_code):
                # `p.grad.mul_(0.9)` after the update keeps the old gradient on purpose, as momentum.
                self._ledger.release(weight)
            elif not is_clipping(call.frame.f_code):
                weight.reworked = self._now(call)
                if not weight.holds and any(self._may_be_gradient(each, weight) for each in call.inputs):
                    self._ledger.supply(weight)
        elif call.outputs and all(memory_of(output) == memory_of(gradient) for output in call.outputs):
            for output in call.outputs:
                self._fetched.set(output, weight)
        else:
            is_summary = call.operation.kind is OpKind.COMPUTE and all(each.numel() == 1 for each in call.outputs)
            self._ledger.read(weight, self._now(call), elementwise=bool(call.targets) or not is_summary)

    def _may_be_gradient(self, tensor: Tensor, weight: Weight) -> bool:
        """As `g` in `p.grad.copy_(g)`. Not `.grad` itself, a scale, or the weight in a weight decay."""
        is_known = self._fetched.get(tensor) is weight or self._accounts.behind(tensor) is weight
        return not is_known and shape_of(tensor) == weight.shape

    def _weight_written(self, weight: Weight, call: Call) -> None:
        weight.written = self._now(call)
        if weight.read is not None and weight.read.passes == weight.written.passes and not weight.has_optimizer:
            self._ledger.apply_by_hand(weight, weight.written)

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        active = event.active
        if active.record.parent is not None:
            return
        self._hooked |= hooks_registered() != self._hooks_seen
        if active.record.fills_grad:
            self._look([(leaf, weight) for leaf in active.fed.values() if (weight := self._accounts.get(leaf))], True)

    @on(events.PassFinished)
    def _after_pass(self, event: events.PassFinished) -> None:
        active = event.active
        record = active.record
        self._hooks_seen = hooks_registered()
        if not record.fills_grad or record.foreign:
            return
        known = [self._accounts.get(leaf) for leaf in active.fed.values()]
        if not all(weight and weight.fills for weight in known):
            for optimizer in list(self.journal.optimizers.values()):
                self.weights_of(optimizer)
            known = [self._accounts.get(leaf) for leaf in active.fed.values()]
        weights = {}
        for leaf, weight in zip(active.fed.values(), known, strict=True):
            if isinstance(leaf, nn.Parameter) or (weight and weight.has_optimizer) or not self.journal.optimizers:
                weights[weight or self._accounts.of(leaf)] = leaf
        # Reversed, since a walk of the graph meets the last layer first.
        for weight, leaf in reversed(weights.items()):
            self._ledger.enter(weight)
            self._grads[weight] = 0 if leaf.grad is None else identity(leaf.grad)
        hooked = self._hooked or any(map(_has_hooks, weights.values()))
        while record.parent is not None:
            record = record.parent
        self._ledger.fill(Contribution(record, frozenset(weights), hooked, _is_weighted(active)))

    def weights_of(self, optimizer: OptimizerRef) -> list[tuple[Tensor, Weight]]:
        pairs = [(param, self._accounts.of(param)) for param in optimizer.parameters]
        for _, weight in pairs:
            self._ledger.enter(weight, optimizer)
        return pairs

    @on(events.UpdateStarting)
    def _before_update(self, event: events.UpdateStarting) -> None:
        update = event.update
        pairs = self.weights_of(update.optimizer)
        self._look(pairs, False)
        at = Moment(update.stack, update.passes, update.update_count)
        self._ledger.apply(Application(update.optimizer, at, update.had_closure), [weight for _, weight in pairs])
        first = next((param for param, _ in pairs if param.grad is not None and is_readable(param)), None)
        self._first_version = None if first is None or update.had_closure else (id(first), version(first))

    @on(events.UpdateFinished)
    def _after_update(self, event: events.UpdateFinished) -> None:
        update = event.update
        self._hooked = False
        for param in update.optimizer.parameters:
            if self._first_version == (id(param), version(param)):
                update.optimizer.uncounted = update
            # Some optimizers put another tensor in `.grad`, and so does compiling one. That clears nothing.
            if param.grad is not None and (weight := self._accounts.get(param)) is not None:
                self._grads[weight] = identity(param.grad)
        if len(self._grads) > _MOST_GRADIENTS:
            self._forget()

    def _look(self, pairs: list[tuple[Tensor, Weight]], before_pass: bool) -> None:
        """Notice gradients that were cleared or replaced where the tracer sees no call: in hooks or compiled code."""
        suspects = []
        for param, weight in pairs:
            if not weight.holds:
                continue
            grad = param.grad
            if grad is None or identity(grad) != self._grads.get(weight):
                self._ledger.release(weight)
            elif before_pass and weight.holds[-1].applied and is_readable(grad):
                # `p.grad.data.zero_()` doesn't change the version, so look at the values.
                suspects.append((weight, distinct(grad).any()))
        for (weight, _), is_left in zip(suspects, numbers([found for _, found in suspects]), strict=True):
            if not is_left:
                self._ledger.release(weight)


def _has_hooks(leaf: Tensor) -> bool:
    return bool(leaf._backward_hooks or leaf._post_accumulate_grad_hooks)


def _zeroes(call: Call) -> bool:
    """Whether the call is `grad.zero_()`, `grad.fill_(0)`, `grad *= 0` or `grad[:] = 0`."""
    name = call.operation.name.removeprefix("_foreach").strip("_")
    by_zero = type(call.args[-1]) in (int, float) and call.args[-1] == 0
    is_whole = name == "setitem" and (
        call.args[1] is ... or (type(call.args[1]) is slice and call.args[1] == slice(None))
    )
    return name == "zero" or (by_zero and (name in ("fill", "mul", "imul") or is_whole))


def _is_weighted(active: ActivePass) -> bool:
    """Whether the user's own code scaled the loss last, as in `(loss / steps).backward()`."""
    graph = active.graph
    return any(
        operation(root) in ("Div", "Mul") and len(graph.inputs[root]) == 1 and not (made and made.library)
        for root, made in ((root, made_at(root)) for root in graph.roots)
    )
