"""What a watch does around each optimizer's step."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident, local
from types import FrameType

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat import hooks
from gradblame.compat.modes import is_plain_eager
from gradblame.compat.nodes import next_sequence
from gradblame.compat.objects import bases_of, members_of
from gradblame.compat.patches import Patches
from gradblame.compat.scaler import overflow_flag, watch_skipped_updates
from gradblame.compat.tensors import is_readable, quietly, read_numbers
from gradblame.ledger.records import Number, Update
from gradblame.recorder import events
from gradblame.recorder.fast_log import BATCH
from gradblame.recorder.watch import Tracker, Watch, inherited, on
from gradblame.source.sites import frames_from


class _Stepping(local):
    """The `optimizer.step()` that a thread is in."""

    update: Update | None = None
    inner_steps = 0
    come_back: Callable[[], None] | None = None
    # The norm of the gradients and the rate, if they were measured before the step.
    figures: tuple[Number, float | None] | None = None


class UpdateHooks(Tracker):
    is_light = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._log, self._listener, self._tracer = watch.fast_log, watch.listener, watch.tracer
        self._stepping = _Stepping()
        self._overflows: list[Tensor] = []
        self._is_first_start = True

    def install(self, patches: Patches) -> None:
        if self._is_first_start:
            self._is_first_start = False
            for optimizer in self._existing_optimizers():
                self.journal.optimizer_ref(optimizer)
        hooks.watch_updates(patches, self._before_step, self._after_step)
        watch_skipped_updates(patches, self.skipped)
        hooks.watch_new_optimizers(patches, lambda optimizer: self.guard.call(self._optimizer_made, optimizer))

    def _existing_optimizers(self) -> list[Optimizer]:
        """A forked child of a job asks its parent's watches. A search would make the system copy the whole heap."""
        if not (inherited and self.watch.options.program):
            return hooks.existing_optimizers()
        known = [each.ref() for watch in inherited for each in watch.journal.optimizers.values()]
        return [optimizer for optimizer in known if optimizer is not None]

    def _optimizer_made(self, optimizer: Optimizer) -> None:
        self.watch.catch_up()
        self.journal.optimizer_ref(optimizer, self.locator.stack(_outside_constructors(optimizer, sys._getframe(1))))
        self.watch.announce(events.OptimizerMade())
        self.watch.saw_something_new()
        self.watch.expect_training()

    @property
    def update_running_closure(self) -> Update | None:
        update = self._stepping.update
        return update if update is not None and update.had_closure else None

    def _before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if not has_closure and hooks.may_overwrite_gradients(type(optimizer)) and (gauge := self.watch.gauge):
            self._stepping.figures = self.guard.call(gauge.measure, optimizer)
        if self._log.room > 0:
            if self._tracer.is_on and not has_closure and self._stepping.come_back is None:
                self._stepping.come_back = self.guard.call(self._tracer.step_aside)
            return
        with self._log.lock:
            update = self.guard.call(self._open, optimizer, has_closure)
            if update is not None:
                if self._listener.may_stop:
                    self._listener.maybe_stop(self.journal.step_for(update.optimizer))
                self._stepping.update = update
                if self._tracer.is_on and not has_closure:
                    self._stepping.come_back = self.guard.call(self._tracer.step_aside)

    def _open(self, optimizer: Optimizer, has_closure: bool) -> Update | None:
        self.watch.catch_up()
        if hooks.is_inner_step():
            self._stepping.inner_steps += self._stepping.update is not None
            return None
        # If the last step raised, its closing hook never ran.
        self._leave()
        update = self._new_update(optimizer, has_closure)
        with quietly():
            self.watch.announce(events.UpdateSeen(update))
        # A closure computes the gradients, so then they can only be looked at afterwards.
        if not has_closure:
            self._show_gradients(update)
        return update

    def _new_update(self, optimizer: Optimizer, has_closure: bool) -> Update:
        journal, stack = self.journal, self.locator.stack(sys._getframe(3), self.watch.tracing)
        return Update(journal.update_count, journal.optimizer_ref(optimizer), stack, 0, journal.pass_count, has_closure)

    def _show_gradients(self, update: Update) -> None:
        watch = self.watch
        if not watch.light and watch.may_look():
            with quietly():
                watch.announce(events.UpdateStarting(update) if watch.tracing else events.UntracedUpdate(update))

    def _leave(self) -> None:
        stepping = self._stepping
        come_back, stepping.update, stepping.inner_steps, stepping.come_back = stepping.come_back, None, 0, None
        if come_back is not None:
            come_back()

    def _after_step(self, optimizer: Optimizer) -> None:
        log = self._log
        try:
            if (flag := overflow_flag(optimizer)) is not None:
                self._note_overflow(flag)
            gauge, figures = self.watch.gauge, None
            if hooks.may_overwrite_gradients(type(optimizer)):
                figures, self._stepping.figures = self._stepping.figures, None
            figures = figures or (gauge and self.guard.call(gauge.measure, optimizer)) or (None, None)
            if log.room > 0 and (stack := log.updates.caller()) is not None and get_ident() == self.watch.thread:
                known = self.journal.optimizers.get(id(optimizer))
                if known and known.ref() is optimizer and not (gauge and gauge.gradient_is_unusual(known, figures[0])):
                    log.room -= 1
                    log.notes.append((stack, next_sequence(), known, figures))
                    if self._stepping.come_back is not None:
                        self._leave()
                    return
            if self._stepping.inner_steps:
                self._stepping.inner_steps -= 1
                return
            with log.lock:
                self._close(optimizer, figures)
        except Exception as error:
            self.guard.caught(error)
        if self._listener.may_stop:
            self._listener.maybe_stop(None)

    def _close(self, optimizer: Optimizer, figures: tuple[Number, float | None]) -> None:
        watch, journal, update = self.watch, self.journal, self._stepping.update
        watch.catch_up()
        if update is None and hooks.is_inner_step():
            return
        # While the fast log had room, the step's opening hook did nothing.
        update = update or self._new_update(optimizer, False)
        self._leave()
        update.sequence, update.passes = next_sequence(), journal.pass_count
        update.gradient, update.rate = figures
        if update.had_closure:
            self._show_gradients(update)
        journal.add_update(update)
        with quietly():
            if watch.tracing and watch.may_look():
                watch.announce(events.UpdateFinished(update))
            watch.announce(events.UpdateCounted(update))
        watch.follow_schedule()
        if not (watch.tracing or update.stack.whole) and get_ident() == watch.thread:
            self._log.updates.learn(update.stack, 1)
            self._log.room = self._room()

    def skipped(self, optimizer: Optimizer) -> None:
        """GradScaler found an overflow. The step counts all the same, or a lasting NaN would stop the count."""
        with self._log.lock:
            self.guard.call(self._count_skipped, optimizer)
        if self._listener.may_stop:
            self._listener.maybe_stop(self.journal.steps)

    def _note_overflow(self, flag: Tensor) -> None:
        with quietly():
            if is_plain_eager() and is_readable(flag):
                self._overflows.append(flag)
        if len(self._overflows) >= BATCH:
            self._count_overflows()

    @on(events.WatchStopped)
    def _count_overflows(self, event: object = None) -> None:
        """Count the updates that fused optimizers skipped. Reading each flag at once would wait for the device."""
        flags, self._overflows = self._overflows, []
        with quietly():
            self.journal.skipped_updates += sum(map(bool, read_numbers([flag.sum() for flag in flags])))

    def _count_skipped(self, optimizer: Optimizer) -> None:
        self.watch.catch_up()
        self.journal.add_skipped_update(self.journal.optimizer_ref(optimizer), next_sequence())
        self.watch.follow_schedule()

    def _room(self) -> int:
        """For how many passes and updates there is nothing to do but note them."""
        watch, listener = self.watch, self._listener
        if listener.may_stop or listener.on_pass or watch.active:
            return 0
        room = min(BATCH, watch.room())
        return room if watch.light else min(room, watch.schedule.quiet_until - self.journal.steps - 2)


def _outside_constructors(optimizer: Optimizer, frame: FrameType) -> FrameType | None:
    """The frame of `opt = Lion(...)`, and not that of the `super().__init__(...)` in the user's own class."""
    codes = {getattr(members_of(cls).get("__init__"), "__code__", None) for cls in bases_of(type(optimizer))}
    inside = [each for each in frames_from(frame) if each.f_code in codes]
    return inside[-1].f_back if inside else frame
