"""Finds where each NaN or Inf is born, and follows it.

A thorough step checks every result. Other traced steps check only on the CPU, and only risky operations such as `log`
and those that receive a NaN. Any other birth is searched for in the graph, once the loss shows it.

On a device each check makes the host wait. So there a thorough step leaves out what could only overflow float32,
such as `x @ w`, unless `--focus` or level deep asks for it.
"""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from gradblame.compat import modes
from gradblame.compat.dynamo import compiles_backward
from gradblame.compat.nodes import made_at, operation, producer
from gradblame.compat.operations import (
    FILLS,
    PARTIAL_UPDATES,
    PARTIAL_WRITES,
    REFUSE_NAN,
    RELABELS,
    RISKY,
    SOFTMAXES,
    TAME,
    OpKind,
    Ops,
)
from gradblame.compat.tensors import ByMemory, base_of, has_nan, is_finite, memory_of, non_finite_among, worst_of
from gradblame.graph.walk import Graph
from gradblame.kinds.non_finite.evidence.birth_search import BIRTH_KEY, BirthSearch
from gradblame.kinds.non_finite.evidence.data_lineage import DataLineage
from gradblame.kinds.non_finite.evidence.finite_checks import FiniteChecks, may_overflow_on_purpose
from gradblame.kinds.non_finite.evidence.gradient_checks import GradientChecks
from gradblame.kinds.non_finite.evidence.gradient_suspects import birth_in_backward
from gradblame.kinds.non_finite.evidence.operands import extent_of, with_facts
from gradblame.kinds.non_finite.evidence.updates import birth_in_update, earlier_update
from gradblame.kinds.non_finite.words.causes import Birth, Phase
from gradblame.kinds.unset_memory.evidence import UnsetMemory
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

# A larger array that is only wrapped is a data set, most of which the program may never use.
_LARGEST_BATCH = 1 << 20
# In a step that is not thorough, only so many passes make the host wait for a device, twice each.
_PASSES_READ_AT_ONCE = 2
_RISKY = Ops("", RISKY, SOFTMAXES)


def _writes_part(call: Call) -> bool:
    return call.operation.in_place and (call.operation.name in PARTIAL_WRITES or call.operation.name in PARTIAL_UPDATES)


class RunRuined:
    """An event, just before a NaN or Inf is reported as an error. Another kind may know what led to it."""


class Values(Tracker):
    needs = (UnsetMemory,)
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.WRAP})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.births: ByMemory[Birth] = ByMemory()
        self.checks = FiniteChecks(watch.journal, watch.numbers)
        if not watch.light:
            watch.sentry = self.checks
        self._lineage = DataLineage(watch.locator)
        self.gradients = GradientChecks(watch.journal, watch.guard, self.births, self._lineage)
        # The births of a NaN or Inf in the arguments of the last call that raised, in the loss of the last outermost
        # pass, and in the last update.
        self.rejected: Birth | None = None
        # On a device, the call that will turn out to have refused it.
        self.rejected_at: CallStack | None = None
        self.bad_loss: Birth | None = None
        self.bad_update: Birth | None = None
        # Of the last NaN or Inf that went into a graph since the last pass.
        self.latest: Birth | None = None
        # Whether a NaN or Inf that nobody asked for may be alive, and whether one was made since the last pass.
        self._is_following = self._at_risk = False
        self._passes_read = (0, 0)
        self._reads_pass = True
        self._has_seen_float16 = False
        # The last step in which a result on a device was left unchecked, to save a wait.
        self._left_out_in = 0

    @property
    def has_checked_all(self) -> bool:
        """Whether every result of this step was checked."""
        return self.watch.thorough and self._left_out_in != self.journal.step

    def room(self) -> int:
        return 0 if self.checks.is_alert else super().room()

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self._lineage.forget_tensors()

    def _is_checked(self, call: Call) -> bool:
        if call.unset:
            return True
        if self.watch.thorough:
            return not self._leaves_out(call)
        if self._is_following and any(
            (birth := self.births.get(each)) and birth.phase != "constant" for each in call.inputs
        ):
            return all(each.is_cpu for each in call.inputs)
        is_risky = call.operation.name in _RISKY or call.operation.kind is OpKind.WRAP
        return is_risky and all(each.is_cpu for each in (*call.inputs, *call.outputs))

    def _may_save_waits(self) -> bool:
        return not (self._is_following or self._has_seen_float16 or self.watch.schedule.is_asked_for(self.journal.step))

    def _leaves_out(self, call: Call) -> bool:
        """Whether the result is on a device, and is either known to be finite or can be searched for in the graph."""
        results = call.outputs or call.targets
        if not results or results[0].is_cpu:
            return False
        self._has_seen_float16 |= results[0].dtype is torch.float16
        if call.operation.name not in TAME or not self._may_save_waits() or _asked_for(call):
            return False
        if any(self.births.get(each) or (each.is_cpu and not is_finite(each)) for each in call.inputs):
            return False
        if results[0].requires_grad:
            self._left_out_in = self.journal.step
            return True
        return bool(call.inputs) and all(each.is_cpu and each.dtype is results[0].dtype for each in call.inputs)

    def before(self, call: Call) -> None:
        name = call.operation.name
        is_in_place = call.operation.in_place or call.kwargs.get("inplace")
        reads_target = is_in_place and not (_writes_part(call) or name in FILLS or name in RELABELS)
        if reads_target and self.checks.enabled and self._is_checked(call):
            # Afterwards there is no telling which were non-finite already.
            call.spoilt = [target for target, _ in non_finite_among(call.targets)]

    def after(self, call: Call) -> None:
        # Before the first pass every result is checked, and most of those lines never run again.
        if call.outputs and self.journal.pass_count:
            self._lineage.follow(call)
        if not (self._is_checked(call) and self.checks.enabled):
            return
        name = call.operation.name
        if _writes_part(call):
            return self._after_partial_write(call)
        # Layers wrap their weights before they fill them.
        if name == "Parameter" or name in RELABELS:
            return
        outputs = call.outputs
        if not call.targets and call.operation.kind is not OpKind.COMPUTE:
            outputs = [output for output in outputs if not self._is_alias(call, output)]
        found = {id(output): worst for output, worst in non_finite_among(outputs)}
        for output in outputs:
            if worst := found.get(id(output)):
                self._note(output, self._birth(call, output, math.isnan(worst)))
            elif call.targets and self.births.entries and base_of(output) is output:
                self.births.discard(output)
            elif not output.is_cpu and name in REFUSE_NAN and any(births := [*map(self.births.get, call.inputs)]):
                # The kernel has failed on this NaN, and PyTorch will raise at the next wait for the device.
                self.rejected, self.rejected_at = next(filter(None, births)), self.locator.stack(call.frame)

    def _is_alias(self, call: Call, output: Tensor) -> bool:
        """Whether the call read none of the output's elements. Then the check must not read them either."""
        if call.operation.kind is OpKind.WRAP and not call.inputs:
            return output.numel() > _LARGEST_BATCH
        return memory_of(output) in map(memory_of, call.inputs)

    def _after_partial_write(self, call: Call) -> None:
        """The target may be a huge buffer, so only what goes into it is checked."""
        for target in call.targets[:1]:
            bad = next((each for each in call.inputs[1:] if not is_finite(each)), None)
            if bad is not None:
                self._note(target, self._origin(call, bad, has_nan(bad)))
            elif asked := _asked_for(call):
                self._note(target, self.births.get(target) or self._here(call, math.isnan(asked), "constant"))
            elif call.operation.name == "copy_" and base_of(target) is target:
                self.births.discard(target)

    def _note(self, tensor: Tensor, birth: Birth) -> None:
        self.births.set(tensor, birth)
        if birth.phase != "constant":
            self._is_following = self._at_risk = True
        if tensor.requires_grad and (node := producer(tensor)) is not None:
            node.metadata[BIRTH_KEY] = birth
            self.latest = self.latest if birth.phase == "constant" else birth

    def raised(self, call: Call) -> None:
        if self.checks.enabled and call.operation.kind is OpKind.COMPUTE:
            self.rejected = next((self._origin(call, each, True) for each in call.inputs if has_nan(each)), None)

    def _birth(self, call: Call, output: Tensor, is_nan: bool) -> Birth:
        if call.unset:
            return replace(self._here(call, is_nan, "input"), allocation=call.unset[0])
        intact = [each for each in call.inputs if not any(each is target for target in call.targets)]
        # A write's target no longer shows whether it held a NaN or only an Inf; its birth does.
        overwritten = (self._origin(call, each, is_nan) for each in call.spoilt)
        known = [(birth.is_nan or bool(birth.turned), birth) for birth in overwritten]
        for each in intact:
            # A selection from a larger tensor holds what it selected, and the rest need not be read.
            is_larger = each.dtype == output.dtype and each.numel() > output.numel()
            if is_larger and call.operation.kind is OpKind.MOVE:
                known.append((is_nan, self._origin(call, each, is_nan, output)))
            elif worst := worst_of(each):
                known.append((math.isnan(worst), self._origin(call, each, math.isnan(worst), each)))
        if known:
            # Prefer a NaN as the source of a NaN, and anything to an intended value such as a mask.
            was_nan, birth = min(known, key=lambda pair: (is_nan and not pair[0], pair[1].phase == "constant"))
            if was_nan or not is_nan:
                return birth
            if birth.phase != "constant":
                return replace(birth, turned=self.locator.stack(call.frame))
        if not known and _asked_for(call):
            return self._here(call, is_nan, "constant")
        if call.operation.kind is OpKind.WRAP:
            return replace(self._here(call, is_nan, "input" if is_nan else "constant"), extent=extent_of(output))
        return with_facts(self._here(call, is_nan, "forward"), intact, output)

    def _here(self, call: Call, is_nan: bool, phase: Phase) -> Birth:
        return Birth(call.operation.name, self.locator.stack(call.frame), self.journal.update_count, is_nan, phase)

    def _origin(self, call: Call, tensor: Tensor, is_nan: bool, shown: Tensor | None = None) -> Birth:
        """The birth of a non-finite operand. An infinity that was there when first seen is most likely a mask."""
        if birth := self.births.get(tensor):
            return birth
        node = producer(tensor)
        if node is not None and not self.has_checked_all and not any(tensor is target for target in call.targets):
            return self._searched(tensor, Graph([node]))
        if is_nan and node is not None and self.has_checked_all and (made := made_at(node)):
            # We know only that it came out of a call. Name the outermost call that has already returned.
            active = self.locator.stack(call.frame).calls
            returned = next((site for at, site in enumerate(made.calls) if active[at : at + 1] != (site,)), made.site)
            stack = self.locator.stack_of_site(returned) if returned else made
            return Birth(operation(node), stack, self.journal.update_count, True, "compiled")
        if tensor.requires_grad and tensor.is_leaf:
            return self._here(call, is_nan, "weight")
        if not is_nan:
            return self._here(call, False, "constant")
        birth = self._here(call, True, "data" if node is None else "unseen")
        return replace(birth, extent=None if shown is None else extent_of(shown))

    def birth_of(self, tensor: Tensor, graph: Graph | None = None) -> Birth | None:
        birth, node = self.births.get(tensor), producer(tensor)
        return birth if birth or node is None else self._searched(tensor, graph or Graph([node]))

    def _searched(self, tensor: Tensor, graph: Graph) -> Birth:
        birth = BirthSearch(graph, self.journal.update_count, self.births, self._lineage).birth_of(
            tensor, producer(tensor)
        )
        if birth.phase == "weight" and self.journal.update_count:
            bad = [node for node, leaf in graph.leaves.items() if not is_finite(leaf)]
            if in_update := earlier_update(self.journal, [graph.leaves[node] for node in bad]):
                return in_update
            # The step before most likely had the same graph.
            before = replace(birth, stack=None, phase="backward")
            return replace(birth, suspects=birth_in_backward(graph, bad, [], self._lineage, before).suspects)
        # Had an operation made it from finite data, that would have been seen.
        was_watched = self.watch.tracer.is_open and (self.has_checked_all or tensor.is_cpu)
        if birth.phase == "unseen" and was_watched:
            return replace(birth, phase="data" if birth.is_nan else "constant", suspects=())
        return birth

    @on(events.PassSeen)
    def _untraced_pass(self, event: events.PassSeen) -> None:
        record = event.active.record
        if event.traced or record.parent is not None:
            return
        if self.checks.is_alert and modes.is_plain_eager():
            self.watch.announce(events.LossReady(event.active, False))
        elif record.fills_grad and self.checks.is_outdated and self.watch.may_look():
            self.checks.learn(event.active)

    @on(events.LossReady)
    def _look_at_loss(self, event: events.LossReady) -> None:
        active = event.active
        if active.record.parent is not None:
            return
        self.bad_loss, self._reads_pass = None, True
        if not self.checks.enabled:
            return
        for root in active.roots:
            if self.watch.tracer.is_open and not (root.is_cpu or self.watch.thorough):
                step, count = self._passes_read
                self._passes_read = self.journal.steps, count + 1 if step == self.journal.steps else 1
                self._reads_pass = self._passes_read[1] <= _PASSES_READ_AT_ONCE or self.checks.read_later(root)
            if self._reads_pass and root.numel() == 1 and (worst := worst_of(root)):
                if math.isinf(worst) and may_overflow_on_purpose(root):
                    continue
                unplaced = Birth("", None, self.journal.update_count, math.isnan(worst), "forward")
                self.bad_loss = self.birth_of(root, active.graph) or unplaced
                return

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        active = event.active
        if self.checks.enabled and not compiles_backward():
            at_risk, self._at_risk = self._at_risk, False
            if self.watch.thorough or all(root.is_cpu for root in active.roots):
                saves_waits = self._left_out_in == self.journal.step and not at_risk and self._may_save_waits()
                self.gradients.watch(active, everywhere=self.watch.thorough or at_risk, saves_waits=saves_waits)
            if active.record.fills_grad and active.record.parent is None:
                self.checks.learn(active)

    @on(events.PassLeft)
    def _leave_pass(self, event: events.PassLeft) -> None:
        self.gradients.stop_watching(event.active)

    @on(events.PassFinished)
    @on(events.SuspectPass)
    def _after_pass(self, event: events.PassFinished | events.SuspectPass) -> None:
        self.latest = None
        if self.checks.enabled and self._reads_pass:
            self.gradients.look_at(event.active, event.result, loss_was_bad=self.bad_loss is not None)
            self.checks.is_alert = self.gradients.bad is not None
            if self._is_following:
                births = self.births.entries.copy().values()
                self._is_following = any(birth.phase != "constant" for _, birth in births)
            self._is_following |= self.checks.is_alert

    @on(events.UpdateStarting)
    def _before_update(self, event: events.UpdateStarting) -> None:
        if self.watch.thorough and self.checks.enabled:
            params = event.update.optimizer.parameters
            spoilt = {id(param) for param, _ in non_finite_among(params)}
            for param in params:
                self.journal.accounts.of(param).was_finite = id(param) not in spoilt

    @on(events.UpdateFinished)
    def _after_update(self, event: events.UpdateFinished) -> None:
        if not (self.watch.thorough and self.checks.enabled):
            return
        for param, _ in non_finite_among([each for each in event.update.optimizer.parameters if each.grad is not None]):
            # A weight that was not finite before may hold a NaN on purpose.
            if self.journal.accounts.of(param).was_finite and param.grad is not None and is_finite(param.grad):
                self.bad_update = birth_in_update(event.update, param)


def _asked_for(call: Call) -> float:
    """A NaN or Inf among the numbers that the call was given, or 0."""
    numbers = (each for each in (*call.args, *call.kwargs.values()) if isinstance(each, float))
    return next((each for each in numbers if not math.isfinite(each)), 0.0)
