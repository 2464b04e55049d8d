"""non-finite: a NaN or Inf reaches the loss or the gradients."""

from __future__ import annotations

from torch import Tensor

from gradblame.causes.values import Birth, Fate, NonFinite, UnsetRead
from gradblame.compat.errors import Failure
from gradblame.compat.hooks import skips_overflows
from gradblame.compat.nodes import made_at, saved_by, sequence
from gradblame.compat.operations import SCALINGS
from gradblame.compat.tensors import has_nan, is_finite
from gradblame.names.holders import variables_of
from gradblame.record.calls import tensors_in
from gradblame.record.events import Failed, LossReady, PassFinished, RunEnded, UpdateFinished, UpdateStarting
from gradblame.record.passes import ActivePass
from gradblame.record.values import StopChecking
from gradblame.report.model import Severity
from gradblame.rules.base import Found, Rule, on
from gradblame.rules.values.unset_memory import unset_read
from gradblame.source.sites import CallStack

# Loss scaling halves its factor after each bad pass. From 2**16, this many leave nothing that could overflow.
_HOPELESS_PASSES = 30


class NonFiniteValues(Rule):
    # A gradient that came out non-finite, which matters only if it is used; its pass; and how many such in a row.
    _pending: Birth | None = None
    _pending_at: CallStack | None = None
    _bad_passes = 0

    def _found(
        self,
        birth: Birth | None,
        fate: Fate,
        at: CallStack | None,
        severity: Severity = "error",
        active: ActivePass | None = None,
    ) -> Found:
        if not self.evidence.values.enabled:
            return
        yield StopChecking()
        journal = self.journal
        if birth is not None and birth.phase == "weight":
            birth = self._pending or birth
        if birth is None or birth.allocation is None:
            born_in = journal.step_at(birth.update_count) if birth else None
            focus = self.evidence.focus_for(born_in)
            nodes = sorted(active.graph.nodes, key=sequence) if active and birth is None else []
            saved = (made_at(node) for node in nodes for each in saved_by(node) if any(map(has_nan, each.tensors)))
            yield NonFinite(
                birth,
                born_in,
                fate,
                at,
                next(saved, None),
                kind="non-finite",
                step=journal.step,
                severity=severity,
                focus=focus,
            )
        elif fate != "loss" or (UnsetRead, birth.allocation.stack) not in self.evidence.found:
            yield unset_read(journal, birth.allocation, at, fate)

    @on(LossReady)
    def _loss_ready(self, event: LossReady) -> Found:
        record = event.active.record
        loss = next((root for root in event.active.roots if root.numel() == 1 and not is_finite(root)), None)
        if loss is not None and record.parent is None:
            birth = self.evidence.values.births.get(loss)
            # Loss scaling overflows on purpose, so only the gradients can tell.
            if (
                birth is None
                or birth.is_nan
                or birth.operation not in SCALINGS
                or not birth.facts >= {"half", "scalar"}
            ):
                yield from self._found(birth, "loss", record.stack, active=event.active)

    @on(PassFinished)
    def _pass_finished(self, event: PassFinished) -> Found:
        birth = self.evidence.values.bad_gradient
        self._bad_passes = self._bad_passes + 1 if birth else 0
        if birth is not None:
            self._pending, self._pending_at = birth, event.active.record.stack
            if self._bad_passes > _HOPELESS_PASSES and self.journal.optimizers:
                yield from self._found(birth, "every pass", self._pending_at)

    @on(UpdateStarting)
    def _update_starting(self, event: UpdateStarting) -> Found:
        births, update = self.evidence.values.births, event.update
        self._bad_passes = 0
        if births.entries and (optimizer := update.optimizer.ref()) and not skips_overflows(optimizer):
            for gradient in tensors_in([param.grad for param in update.optimizer.parameters]):
                if (birth := births.get(gradient)) and not is_finite(gradient):
                    yield from self._found(birth, "update", update.stack)

    @on(UpdateFinished)
    def _update_finished(self, event: UpdateFinished) -> Found:
        if birth := self.evidence.values.bad_update:
            yield from self._found(birth, "weights", None)

    @on(RunEnded)
    def _run_ended(self, event: RunEnded) -> Found:
        if self._bad_passes:
            was_skipped = self.journal.optimizers or self.journal.updates
            yield from self._found(self._pending, "gradients", self._pending_at, "note" if was_skipped else "error")

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        values, frames = self.evidence.values, self.evidence.unwound
        if event.failure is Failure.NAN_GRADIENT:
            yield from self._found(values.in_running_pass, "anomaly", event.stack)
        elif event.failure in (Failure.BAD_VALUES, Failure.MAYBE_NAN):
            # A distribution checks its arguments in Python, so they are still in the frame that raised.
            nearby = variables_of(frames[0]).values() if frames else ()
            births = (values.births.get(each) for each in nearby if isinstance(each, Tensor) and has_nan(each))
            birth = next(filter(None, births), values.rejected)
            if birth is not None or event.failure is Failure.BAD_VALUES:
                yield from self._found(birth, "refused", event.stack)
