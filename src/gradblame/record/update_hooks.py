"""What the recorder does around each optimizer's step."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident, local
from typing import TYPE_CHECKING

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat import hooks
from gradblame.compat.modes import is_plain_eager
from gradblame.compat.nodes import next_sequence
from gradblame.compat.scaler import overflow_flag
from gradblame.compat.tensors import is_readable, quietly, read_numbers
from gradblame.record import events
from gradblame.record.fast_log import BATCH
from gradblame.record.finite_checks import SuspectUpdate
from gradblame.record.journal import Update
from gradblame.record.spot_checks import STEPS_APART, SpotChecks

if TYPE_CHECKING:
    from gradblame.record.recorder import Recorder


class _Stepping(local):
    """The step that a thread is in."""

    update: Update | None = None
    inner_steps = 0
    come_back: Callable[[], None] | None = None


class UpdateHooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._journal = recorder.journal
        self._log = recorder.fast_log
        self._guard = recorder.guard
        self._listener = recorder.listener
        self._tracer = recorder.tracer
        self._stepping = _Stepping()
        self._overflows: list[Tensor] = []
        self._spot_checks = SpotChecks(recorder.journal, recorder.stamps)

    @property
    def is_in_closure(self) -> bool:
        return self._stepping.update is not None and self._stepping.update.had_closure

    def before(self, optimizer: Optimizer, has_closure: bool) -> None:
        if self._log.room > 0:
            if self._tracer.is_on and not has_closure and self._stepping.come_back is None:
                self._stepping.come_back = self._guard.call(self._tracer.step_aside)
            return
        with self._log.lock:
            update = self._guard.call(self._open, optimizer, has_closure)
            if update is not None:
                if self._listener.may_stop:
                    self._listener.maybe_stop(self._journal.step_for(update.optimizer))
                self._stepping.update = update
                if self._tracer.is_on and not has_closure:
                    self._stepping.come_back = self._guard.call(self._tracer.step_aside)

    def _open(self, optimizer: Optimizer, has_closure: bool) -> Update | None:
        self._recorder.catch_up()
        if hooks.is_inner_step():
            self._stepping.inner_steps += self._stepping.update is not None
            return None
        # If the last step raised, its closing hook never ran.
        self._leave()
        update = self._new_update(optimizer, has_closure)
        if self._recorder.figures is not None and self._recorder.may_look():
            with quietly():
                self._recorder.figures.before_update(update)
        # A closure computes the gradients, so then they can only be looked at afterwards.
        if not has_closure:
            self._show_gradients(update)
        return update

    def _new_update(self, optimizer: Optimizer, has_closure: bool) -> Update:
        journal, stack = self._journal, self._recorder.locator.stack(sys._getframe(3), self._recorder.tracing)
        return Update(journal.update_count, journal.optimizer_ref(optimizer), stack, 0, journal.pass_count, has_closure)

    def _show_gradients(self, update: Update) -> None:
        recorder = self._recorder
        if (recorder.tracing or self._listener.needs_every_update) and recorder.may_look():
            with quietly():
                for tracker in recorder.tracer.trackers if recorder.tracing else ():
                    tracker.before_update(update)
                self._listener.announce(events.UpdateStarting(update))
        elif recorder.tracer.values.checks.is_alert and recorder.may_look():
            with quietly():
                self._listener.announce(SuspectUpdate(update))

    def _leave(self) -> None:
        stepping = self._stepping
        come_back, stepping.update, stepping.inner_steps, stepping.come_back = stepping.come_back, None, 0, None
        if come_back is not None:
            come_back()

    def after(self, optimizer: Optimizer) -> None:
        log = self._log
        try:
            if (flag := overflow_flag(optimizer)) is not None:
                self._note_overflow(flag)
            if log.room > 0 and (stack := log.updates.caller()) is not None and get_ident() == self._recorder.thread:
                known = self._journal.optimizers.get(id(optimizer))
                if known is not None and known.ref() is optimizer:
                    log.room -= 1
                    log.notes.append((stack, next_sequence(), known))
                    if self._stepping.come_back is not None:
                        self._leave()
                    return
            if self._stepping.inner_steps:
                self._stepping.inner_steps -= 1
                return
            with log.lock:
                self._close(optimizer)
        except Exception as error:
            self._guard.caught(error)
        if self._listener.may_stop:
            self._listener.maybe_stop(None)

    def _close(self, optimizer: Optimizer) -> None:
        recorder, journal, update = self._recorder, self._journal, self._stepping.update
        recorder.catch_up()
        if update is None and hooks.is_inner_step():
            return
        # While the fast log had room, the step's opening hook did nothing.
        update = update or self._new_update(optimizer, False)
        self._leave()
        update.sequence, update.passes = next_sequence(), journal.pass_count
        if update.had_closure:
            self._show_gradients(update)
        journal.add_update(update)
        if not recorder.light and recorder.may_look():
            with quietly():
                if recorder.tracing:
                    for tracker in recorder.tracer.trackers:
                        tracker.after_update(update)
                    self._listener.announce(events.UpdateFinished(update))
                if recorder.movement.updated(update):
                    self._listener.announce(events.WeightsMeasured(update))
                if recorder.figures is not None:
                    recorder.figures.after_update(update)
                if self._spot_checks.shows_change(update.optimizer):
                    recorder.saw_something_new()
        recorder.follow_schedule()
        if not (recorder.tracing or update.stack.whole) and get_ident() == recorder.thread:
            self._log.updates.learn(update.stack, 1)
            self._log.room = self._room()

    def skipped(self, optimizer: Optimizer) -> None:
        """GradScaler found an overflow. The step counts all the same, or a lasting NaN would stop the count."""
        with self._log.lock:
            self._guard.call(self._count_skipped, optimizer)
        if self._listener.may_stop:
            self._listener.maybe_stop(self._journal.steps)

    def _note_overflow(self, flag: Tensor) -> None:
        if is_plain_eager():
            with quietly():
                self._overflows += [flag] if is_readable(flag) else []
        if len(self._overflows) >= BATCH:
            self.count_overflows()

    def count_overflows(self) -> None:
        """Those that fused optimizers skipped. Reading each at once would make the host wait for the device."""
        flags, self._overflows = self._overflows, []
        with quietly():
            self._journal.skipped_updates += sum(map(bool, read_numbers([flag.sum() for flag in flags])))

    def _count_skipped(self, optimizer: Optimizer) -> None:
        self._recorder.catch_up()
        self._journal.add_skipped_update(self._journal.optimizer_ref(optimizer), next_sequence())
        self._recorder.follow_schedule()

    def _room(self) -> int:
        """For how many passes and updates there is nothing to do but note them."""
        recorder, listener = self._recorder, self._listener
        is_alert = self._tracer.values.checks.is_alert
        if listener.may_stop or listener.needs_every_update or listener.on_pass or recorder.active or is_alert:
            return 0
        if recorder.light:
            return BATCH
        # A rate of 0 is followed at every update, since a schedule may only touch it now and then.
        if any(optimizer.has_zero_rate for optimizer in self._journal.optimizers.values()):
            return 0
        due = min(recorder.schedule.quiet_until, recorder.figures.next_step if recorder.figures else sys.maxsize)
        return min(STEPS_APART // 2 if self._tracer.is_on else 2 * STEPS_APART, due - self._journal.steps - 2)
