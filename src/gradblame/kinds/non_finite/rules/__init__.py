"""non-finite: a NaN or Inf reaches the loss or the gradients."""

from __future__ import annotations

import math

from torch import Tensor

from gradblame.compat.errors import Failure
from gradblame.compat.hooks import skips_overflows
from gradblame.compat.objects import is_a
from gradblame.compat.operations import canonical
from gradblame.compat.tensors import has_nan, is_finite, is_readable, worst_of_each
from gradblame.kinds.non_finite.evidence.values import RunRuined, Values
from gradblame.kinds.non_finite.rules.elimination import narrowed
from gradblame.kinds.non_finite.words.causes import Birth, NonFinite
from gradblame.kinds.unset_memory.evidence import UnsetMemory, unset_read
from gradblame.kinds.unset_memory.words import UnsetRead
from gradblame.ledger.records import Pass
from gradblame.names.holders import variables_of
from gradblame.recorder.calls import tensors_in
from gradblame.recorder.events import (
    Failed,
    LossReady,
    PassFinished,
    RunEnded,
    SuspectPass,
    UntracedUpdate,
    UpdateFinished,
    UpdateStarting,
)
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.report.model import Severity
from gradblame.source.samples import Samples
from gradblame.source.sites import CallStack
from gradblame.trackers.batches import Batches
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.wording.fate import Fate

# Loss scaling halves its factor after each bad pass. After this many, the scale can't be the cause.
_HOPELESS_PASSES = 30


class NonFiniteValues(Tracker):
    needs = (Bookkeeper, Values, Batches, UnsetMemory)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._values = watch.get(Values)
        self._checks = self._values.checks
        # A NaN loss whose pass is running, and the line of that pass. Its gradients will decide the severity.
        self._loss: tuple[Birth, CallStack] | None = None
        # The step of an earlier bad loss, which was read from a device only now.
        self._since: int | None = None
        # The last non-finite gradient, the line of its pass, and how many passes in a row had one.
        self._gradient: Birth | None = None
        self._gradient_at: CallStack | None = None
        self._bad_passes = 0

    def _found(
        self,
        birth: Birth | None,
        fate: Fate,
        at: CallStack | None,
        severity: Severity = "error",
        step: int | None = None,
    ) -> Found:
        journal = self.journal
        if not self._checks.enabled:
            return
        if severity != "note":
            self._checks.switch_off()
            self.watch.announce(RunRuined())
        if birth is not None and birth.phase == "weight":
            birth = self._gradient or birth
        if birth is not None and birth.suspects and birth.phase != "weight":
            birth = narrowed(birth, self.watch)
        birth = self._checks.inside_library(birth) if birth else None
        if birth is None or birth.allocation is None:
            if self.watch.get(UnsetMemory).is_in_a_loss:
                return
            born_in = journal.step_at(birth.update_count) if birth else step
            born_in, step = self._since or born_in, step or self._since or journal.step
            # If every result was checked, a second run with `--focus` would show no more.
            focus = self.watch.focus_for(born_in or step) if self._values.has_checked_all else born_in or step
            yield NonFinite(
                birth,
                born_in,
                fate,
                at,
                kind="non-finite",
                step=step,
                severity=severity,
                focus=focus,
                seen_in=journal.step if birth and self._since else None,
                samples=self._samples(birth),
            )
        elif fate != "loss" or (UnsetRead, birth.allocation.stack) not in self.watch.found:
            yield unset_read(self.watch, birth.allocation, at, fate)

    def _samples(self, birth: Birth | None) -> Samples | None:
        """Which samples of the data set the bad rows are, if the NaN is from this step's batch."""
        if birth is None or birth.extent is None or birth.update_count < self.journal.update_count:
            return None
        return self.watch.get(Batches).samples(birth.extent.shape[0], birth.extent.rows, birth.extent.row_count)

    def _missed_loss(self, running: Pass | None = None) -> Found:
        """On a device, a loss that was read some steps late."""
        if (record := self._checks.missed) is not None:
            step = self.journal.step_at(record.update_count)
            weights = [*self.journal.trained_parameters().values()]
            has_lasted = self._checks.has_lasted and self._values.bad_loss is None
            if record is not running and (has_lasted or not weights or any(worst_of_each(weights))):
                yield from self._found(None, "loss", record.stack, step=step)
            elif self._values.bad_loss is None:
                yield from self._found(None, "passing", record.stack, "note", step)
            self._checks.read()

    @on(LossReady)
    def _loss_ready(self, event: LossReady) -> Found:
        birth, record = self._values.bad_loss, event.active.record
        if record.parent is not None:
            return
        for root in event.active.roots:
            if not is_readable(root):
                self.watch.not_checked(
                    "values", f"{root.device.type} tensors" if type(root) is Tensor else type(root).__name__
                )
        yield from self._unfinished_pass()
        if birth is not None and self._checks.missed is None:
            self._checks.read()
        missed = self._checks.missed
        self._since = self.journal.step_at(missed.update_count) if missed and birth and missed is not record else None
        yield from self._missed_loss(record)
        if birth is None:
            return
        if birth.is_nan and birth.allocation is None and birth.phase not in ("weight", "update"):
            self._loss = birth, record.stack
        else:
            yield from self._found(birth, "loss", record.stack)

    def _unfinished_pass(self) -> Found:
        loss, self._loss = self._loss, None
        if loss is not None:
            yield from self._found(loss[0], "loss", loss[1])

    @on(PassFinished)
    @on(SuspectPass)
    def _pass_finished(self, event: PassFinished | SuspectPass) -> Found:
        gradients, record = self._values.gradients, event.active.record
        if record.parent is None and self._loss is not None:
            loss, self._loss = self._loss[0], None
            if gradients.bad is None and (gradients.were_zero or _sends_nothing(loss)):
                yield from self._found(loss, "harmless", record.stack, "note")
            else:
                yield from self._found(loss, "loss", record.stack)
        self._bad_passes = self._bad_passes + 1 if gradients.bad else 0
        if gradients.bad is not None:
            self._gradient, self._gradient_at = gradients.bad, record.stack
            if self._bad_passes > _HOPELESS_PASSES and self.journal.optimizers:
                yield from self._found(gradients.bad, "every pass", record.stack)

    @on(UpdateStarting)
    @on(UntracedUpdate)
    def _update_starting(self, event: UpdateStarting | UntracedUpdate) -> Found:
        update, births = event.update, self._values.births
        if isinstance(event, UntracedUpdate) and not self._checks.is_alert:
            return
        self._bad_passes = 0
        if births.entries and (optimizer := update.optimizer.ref()) and not skips_overflows(optimizer):
            for gradient in tensors_in([param.grad for param in update.optimizer.parameters]):
                if (birth := births.get(gradient)) and not is_finite(gradient):
                    yield from self._found(birth, "update", update.stack)
                    return

    @on(UpdateFinished)
    def _update_finished(self, event: UpdateFinished) -> Found:
        if birth := self._values.bad_update:
            yield from self._found(birth, "weights", None, step=self.journal.steps)

    @on(RunEnded)
    def _run_ended(self, event: RunEnded) -> Found:
        yield from self._unfinished_pass()
        self._checks.read()
        yield from self._missed_loss()
        if self._bad_passes:
            was_skipped = self.journal.optimizers or self.journal.updates
            yield from self._found(self._gradient, "gradients", self._gradient_at, "note" if was_skipped else "error")
        elif self._checks.enabled and not any(record.foreign for record in self.journal.passes):
            # No later loss has shown what the last update did.
            accounts, weights = self.watch.accounts, self.journal.trained_parameters().values()
            sound = [param for param in weights if (weight := accounts.get(param)) and weight.was_finite]
            if self.journal.updates and any(map(math.isnan, worst_of_each(sound))):
                yield from self._found(None, "weights", self.journal.updates[-1].stack, step=self.journal.steps)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        values, frames = self._values, self.watch.names.unwound
        if event.failure is Failure.NAN_GRADIENT:
            birth = self._loss[0] if self._loss else values.gradients.in_running_pass
            yield from self._found(birth, "anomaly", event.stack)
        elif event.failure in (Failure.BAD_VALUES, Failure.MAYBE_NAN):
            # The arguments are still in the frame that checked them, or that called the kernel.
            nearby = variables_of(frames[0]).values() if frames else ()
            with_nan = [each for each in nearby if is_a(each, Tensor) and has_nan(each)]
            birth = next(filter(None, map(values.birth_of, with_nan)), values.rejected or self._gradient)
            if birth is not None or with_nan or event.failure is Failure.BAD_VALUES:
                self._checks.read()
                missed = self._checks.missed if birth is None or birth.phase == "weight" else None
                step = self.journal.step_at(missed.update_count) if missed else None
                yield from self._found(
                    None if missed else birth, "refused", values.rejected_at or event.stack, step=step
                )


def _sends_nothing(birth: Birth) -> bool:
    """For a NaN loss with finite gradients. The derivative of 0 / 0 is NaN, so that term reached no weight."""
    return "empty" in birth.facts or (canonical(birth.operation) == "div" and "zero" in birth.facts)


RULES = [NonFiniteValues]
