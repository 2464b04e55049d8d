"""Finds where each NaN or Inf is born, and follows it.

A thorough step checks every result. Other traced steps check, on the CPU alone, the operations that are apt to make
one and those that are handed one. What slips by is looked for in the graph, once it shows.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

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
    OpKind,
)
from gradblame.compat.tensors import ByMemory, base_of, has_nan, is_finite, memory_of, worst_of
from gradblame.graph.walk import Graph
from gradblame.kinds.non_finite.evidence.birth_search import BIRTH_KEY, BirthSearch
from gradblame.kinds.non_finite.evidence.data_lineage import DataLineage
from gradblame.kinds.non_finite.evidence.finite_checks import FiniteChecks, may_overflow_on_purpose
from gradblame.kinds.non_finite.evidence.gradient_checks import GradientChecks
from gradblame.kinds.non_finite.evidence.gradient_suspects import birth_in_backward
from gradblame.kinds.non_finite.evidence.operands import extent_of, with_facts
from gradblame.kinds.non_finite.words.causes import Birth, Fact, Phase
from gradblame.kinds.unset_memory.evidence import UnsetMemory
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

# A larger array that is only wrapped is a data set, of which the program may never touch the most part.
_LARGEST_BATCH = 1 << 20
# In a step that is not thorough, only so many passes make the host wait for a device, twice each.
_PASSES_READ_AT_ONCE = 2


@cache
def _is_risky(name: str) -> bool:
    return name in RISKY or name in SOFTMAXES


def _writes_part(call: Call) -> bool:
    return call.operation.in_place and (call.operation.name in PARTIAL_WRITES or call.operation.name in PARTIAL_UPDATES)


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
        # Whether a NaN or Inf that nobody asked for may be alive, and whether one was made since the last pass.
        self._is_following = self._at_risk = False
        self._passes_read = (0, 0)
        self._reads_pass = True

    def room(self) -> int:
        return 0 if self.checks.is_alert else super().room()

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self._lineage.forget_tensors()

    def _is_checked(self, call: Call) -> bool:
        if self.watch.thorough or call.unset:
            return True
        if self._is_following and any(
            (birth := self.births.get(each)) and birth.phase != "constant" for each in call.inputs
        ):
            return all(each.is_cpu for each in call.inputs)
        is_apt = _is_risky(call.operation.name) or call.operation.kind is OpKind.WRAP
        return is_apt and all(each.is_cpu for each in (*call.inputs, *call.outputs))

    def before(self, call: Call) -> None:
        name = call.operation.name
        reads_target = (call.operation.in_place or call.kwargs.get("inplace")) and not _writes_part(call)
        if (
            reads_target
            and name not in FILLS
            and name not in RELABELS
            and self.checks.enabled
            and self._is_checked(call)
        ):
            # Afterwards there is no telling which were non-finite already.
            call.spoilt = [target for target in call.targets if not is_finite(target)]

    def after(self, call: Call) -> None:
        # What is computed before the first pass is checked there and then, and mostly never again.
        if call.outputs and self.journal.pass_count:
            self._lineage.follow(call)
        if not (self._is_checked(call) and self.checks.enabled):
            return
        name = call.operation.name
        if _writes_part(call):
            return self._after_partial_write(call)
        # Layers wrap their weights before they fill them.
        for output in () if name == "Parameter" or name in RELABELS else call.outputs:
            if not call.targets and self._is_alias(call, output):
                continue
            if worst := worst_of(output):
                self._note(output, self._birth(call, output, math.isnan(worst)))
            elif call.targets and self.births.entries and base_of(output) is output:
                self.births.discard(output)
            elif not output.is_cpu and name in REFUSE_NAN and any(births := [*map(self.births.get, call.inputs)]):
                # The device has failed, if it was handed a NaN, and the program will hear of it later.
                self.rejected, self.rejected_at = next(filter(None, births)), self.locator.stack(call.frame)

    def _is_alias(self, call: Call, output: Tensor) -> bool:
        """Whether the call touched none of the output's elements, so that neither may the check."""
        if call.operation.kind is OpKind.WRAP and not call.inputs:
            return output.numel() > _LARGEST_BATCH
        return call.operation.kind is not OpKind.COMPUTE and memory_of(output) in map(memory_of, call.inputs)

    def _after_partial_write(self, call: Call) -> None:
        """The target may be a huge buffer, so only what goes into it is checked."""
        for target in call.targets[:1]:
            spoilt = [(each, worst) for each in call.inputs[1:] if (worst := worst_of(each))]
            if spoilt:
                self._note(target, self._origin(call, spoilt[0][0], math.isnan(spoilt[0][1])))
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

    def raised(self, call: Call) -> None:
        if self.checks.enabled and call.operation.kind is OpKind.COMPUTE:
            self.rejected = next((self._origin(call, each, True) for each in call.inputs if has_nan(each)), None)

    def _birth(self, call: Call, output: Tensor, is_nan: bool) -> Birth:
        if call.unset:
            return replace(self._here(call, is_nan, "input"), allocation=call.unset[0])
        intact = [each for each in call.inputs if not any(each is target for target in call.targets)]
        # A write's target no longer shows whether it held a NaN or only an Inf; its birth does.
        known = [(b.is_nan or bool(b.turned), b) for b in (self._origin(call, each, is_nan) for each in call.spoilt)]
        for each in intact:
            # A selection from a larger tensor holds what it selected, and the rest need not be read.
            selects = (
                call.operation.kind is OpKind.MOVE and each.dtype == output.dtype and each.numel() > output.numel()
            )
            if worst := (math.nan if is_nan else math.inf) if selects else worst_of(each):
                known.append(
                    (math.isnan(worst), self._origin(call, each, math.isnan(worst), output if selects else each))
                )
        # A NaN explains a NaN best, and an accident explains more than a mask.
        known.sort(key=lambda pair: (is_nan and not pair[0], pair[1].phase == "constant"))
        for was_nan, birth in known[:1]:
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
        """Of a non-finite operand. An infinity that was there when first seen is most likely a mask."""
        if birth := self.births.get(tensor):
            return birth
        node = producer(tensor)
        if node is not None and not self.watch.thorough and not any(tensor is target for target in call.targets):
            return self._searched(tensor, Graph([node]))
        if is_nan and node is not None and self.watch.thorough and (made := made_at(node)):
            # Of the calls that made it, the outermost that has returned: all that is sure is that it came out of that.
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
        """Of a tensor that is not finite."""
        birth, node = self.births.get(tensor), producer(tensor)
        return birth if birth or node is None else self._searched(tensor, graph or Graph([node]))

    def _searched(self, tensor: Tensor, graph: Graph) -> Birth:
        birth = BirthSearch(graph, self.journal.update_count, self.births, self._lineage).birth_of(
            tensor, producer(tensor)
        )
        if birth.phase == "weight" and self.journal.update_count:
            # The step before most likely had the same graph.
            spoilt = [node for node, leaf in graph.leaves.items() if not is_finite(leaf)]
            before = replace(birth, stack=None, phase="backward")
            return replace(birth, suspects=birth_in_backward(graph, spoilt, [], self._lineage, before).suspects)
        # Had an operation made it from finite data, that would have been seen.
        was_watched = self.watch.tracer.is_open and (self.watch.thorough or tensor.is_cpu)
        return (
            replace(birth, phase="data" if birth.is_nan else "constant", suspects=())
            if birth.phase == "unseen" and was_watched
            else birth
        )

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
        for root in active.roots if self.checks.enabled else ():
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
                self.gradients.watch(active, everywhere=self.watch.thorough or at_risk)
            if active.record.fills_grad and active.record.parent is None:
                self.checks.learn(active)

    @on(events.PassLeft)
    def _leave_pass(self, event: events.PassLeft) -> None:
        self.gradients.stop_watching(event.active)

    @on(events.PassFinished)
    @on(events.SuspectPass)
    def _after_pass(self, event: events.PassFinished | events.SuspectPass) -> None:
        if self.checks.enabled and self._reads_pass:
            self.gradients.look_at(event.active, event.result, loss_was_bad=self.bad_loss is not None)
            self.checks.is_alert = self.gradients.bad is not None
            if self._is_following:
                births = self.births.entries.copy().values()
                self._is_following = any(birth.phase != "constant" for _, birth in births)
            self._is_following |= self.checks.is_alert

    @on(events.UpdateStarting)
    def _before_update(self, event: events.UpdateStarting) -> None:
        for param in event.update.optimizer.parameters if self.watch.thorough and self.checks.enabled else ():
            self.journal.accounts.of(param).was_finite = is_finite(param)

    @on(events.UpdateFinished)
    def _after_update(self, event: events.UpdateFinished) -> None:
        update = event.update
        for param in update.optimizer.parameters if self.watch.thorough and self.checks.enabled else ():
            # Others may hold a NaN on purpose.
            was_finite = self.journal.accounts.of(param).was_finite
            if was_finite and has_nan(param) and param.grad is not None and is_finite(param.grad):
                facts = frozenset[Fact](["half"] if param.element_size() == 2 else [])
                self.bad_update = Birth("step", update.stack, update.update_count, True, "update", facts)


def _asked_for(call: Call) -> float:
    """A NaN or Inf among the numbers that the call was given, or 0."""
    numbers = (each for each in (*call.args, *call.kwargs.values()) if isinstance(each, float))
    return next((each for each in numbers if not math.isfinite(each)), 0.0)
