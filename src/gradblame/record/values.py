"""Finds where each NaN or Inf is born, and follows it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gradblame.causes.values import Birth, Fact, Phase
from gradblame.compat.dynamo import compiles_backward
from gradblame.compat.nodes import made_at, operation, producer
from gradblame.compat.operations import TAME, OpKind
from gradblame.compat.tensors import ByMemory, base_of, has_nan, is_finite
from gradblame.record.calls import Call
from gradblame.record.events import Request
from gradblame.record.facts import facts_of
from gradblame.record.gradient_checks import BIRTH_KEY, BackwardWatch
from gradblame.record.guard import Guard
from gradblame.record.journal import Journal, Pass, Update
from gradblame.record.tracker import Tracker
from gradblame.source.sites import Locator

if TYPE_CHECKING:
    from gradblame.record.passes import ActivePass
    from gradblame.record.recorder import Recorder


class StopChecking(Request):
    """Once a NaN has reached the weights, everything is NaN and no more is to be learned."""

    def apply(self, recorder: Recorder) -> None:
        recorder.tracer.values.enabled = False


class Values(Tracker):
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.WRAP})

    def __init__(self, journal: Journal, locator: Locator, guard: Guard) -> None:
        self._journal = journal
        self._locator = locator
        self._guard = guard
        self.births: ByMemory[Birth] = ByMemory()
        self.enabled = True
        # The births of a NaN in the arguments of the last call that raised, in the last pass's gradients,
        # and in the last update.
        self.rejected: Birth | None = None
        self.bad_gradient: Birth | None = None
        self.bad_update: Birth | None = None
        # Since the last pass, was anything non-finite, or in half precision?
        self._at_risk = False
        self._watches: dict[Pass, BackwardWatch] = {}
        # What the last pass handed to each leaf, by id, and gave out last.
        self._received: dict[int, Birth | None] = {}
        self._latest: Birth | None = None

    @property
    def in_running_pass(self) -> Birth | None:
        return next((watch.latest for watch in reversed(self._watches.values())), None)

    def before(self, call: Call) -> None:
        if self.enabled and (call.operation.in_place or "inplace" in call.kwargs):
            # Afterwards there is no telling which were non-finite already.
            call.spoilt = [target for target in call.targets if not is_finite(target)]

    def after(self, call: Call) -> None:
        # Layers wrap their weights before they fill them.
        if not self.enabled or call.operation.name == "Parameter":
            return
        for output in call.outputs:
            self._at_risk |= output.dtype is torch.float16
            if not is_finite(output):
                self._at_risk = True
                self.births.set(output, birth := self._birth(call, output))
                if output.requires_grad and (node := producer(output)) is not None:
                    node.metadata[BIRTH_KEY] = birth
            elif call.targets and self.births.entries and base_of(output) is output:
                self.births.discard(output)

    def raised(self, call: Call) -> None:
        self.rejected = next((self._origin(call, each) for each in call.inputs if has_nan(each)), None)

    def _birth(self, call: Call, output: Tensor) -> Birth:
        is_nan = has_nan(output)
        if call.unset:
            return replace(self._here(call, is_nan, "input"), allocation=call.unset[0])
        intact = [each for each in call.inputs if not any(each is target for target in call.targets)]
        # A write's target no longer shows whether it held a NaN or only an Inf; its birth does.
        known = [(birth.is_nan or bool(birth.turned), birth) for birth in (self._origin(call, t) for t in call.spoilt)]
        known += [(has_nan(each), self._origin(call, each)) for each in intact if not is_finite(each)]
        # A NaN explains a NaN best, and an accident explains more than a mask.
        known.sort(key=lambda pair: (is_nan and not pair[0], pair[1].phase == "constant"))
        for was_nan, birth in known[:1]:
            if was_nan or not is_nan:
                return birth
            if birth.phase != "constant":
                return replace(birth, turned=self._locator.stack(call.frame))
        numbers = (each for each in (*call.args, *call.kwargs.values()) if isinstance(each, float))
        if not known and not all(map(math.isfinite, numbers)):
            return self._here(call, is_nan, "constant")
        if call.operation.kind is OpKind.WRAP:
            return self._here(call, is_nan, "input" if is_nan else "constant")
        return replace(self._here(call, is_nan, "forward"), facts=facts_of(intact, output))

    def _here(self, call: Call, is_nan: bool, phase: Phase) -> Birth:
        return Birth(call.operation.name, self._locator.stack(call.frame), self._journal.update_count, is_nan, phase)

    def _origin(self, call: Call, tensor: Tensor) -> Birth:
        """Of a non-finite operand. An infinity that was there when first seen is most likely a mask."""
        if birth := self.births.get(tensor):
            return birth
        is_nan = has_nan(tensor)
        if is_nan and (node := producer(tensor)) is not None and (made := made_at(node)):
            # Of the calls that made it, the outermost that has returned: all that is sure is that it came out of that.
            active = self._locator.stack(call.frame).calls
            returned = next((site for at, site in enumerate(made.calls) if active[at : at + 1] != (site,)), made.site)
            stack = self._locator.stack_of_site(returned) if returned else made
            return Birth(operation(node), stack, self._journal.update_count, True, "compiled")
        is_weight = tensor.requires_grad and tensor.is_leaf
        return self._here(call, is_nan, "weight" if is_weight else "data" if is_nan else "constant")

    def before_pass(self, active: ActivePass) -> None:
        if self.enabled and not compiles_backward():
            watch = self._watches[active.record] = BackwardWatch(active.graph, self._journal.update_count, self._guard)
            everywhere, self._at_risk = self.thorough or self._at_risk, False
            watch.hook(node for node in active.graph.nodes if everywhere or node.name() not in TAME)

    def leave_pass(self, active: ActivePass) -> None:
        self._latest = self.bad_gradient = None
        if watch := self._watches.pop(active.record, None):
            watch.close()
            if watch.latest:
                self._latest = watch.latest
                self._received = {id(leaf): watch.received.get(node) for node, leaf in active.graph.leaves.items()}

    def after_pass(self, active: ActivePass, result: Any) -> None:
        if self._latest is None:
            return
        if active.record.fills_grad:
            gradients = [(self._received.get(key), leaf.grad) for key, leaf in active.fed.items()]
        else:
            pairs = zip(active.wanted, result, strict=False)
            gradients = [(self._received.get(id(each)) or self._latest, gradient) for each, gradient in pairs]
        for birth, gradient in gradients:
            if birth is not None and gradient is not None and not is_finite(gradient):
                self.births.set(gradient, birth)
                self.bad_gradient = self.bad_gradient or birth

    def before_update(self, update: Update) -> None:
        for param in update.optimizer.parameters if self.thorough and self.enabled else ():
            self._journal.accounts.of(param).was_finite = is_finite(param)

    def after_update(self, update: Update) -> None:
        for param in update.optimizer.parameters if self.thorough and self.enabled else ():
            # Others may hold a NaN on purpose.
            was_finite = self._journal.accounts.of(param).was_finite
            if was_finite and has_nan(param) and param.grad is not None and is_finite(param.grad):
                facts = frozenset[Fact](["half"] if param.element_size() == 2 else [])
                self.bad_update = Birth("step", update.stack, update.update_count, True, "update", facts)
