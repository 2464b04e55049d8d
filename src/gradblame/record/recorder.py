"""Installs the hooks, and starts and ends the traced steps."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock, get_ident
from typing import Any, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.compat import hooks, modes
from gradblame.compat.interception import around_gradcheck, watch_custom_functions
from gradblame.compat.nodes import running_node
from gradblame.compat.objects import parameters_in
from gradblame.compat.patches import Patches
from gradblame.compat.scaler import watch_skipped_updates
from gradblame.compat.stamping import stamping
from gradblame.compat.tensors import quietly
from gradblame.record import events, pause
from gradblame.record.clipping import Clipping
from gradblame.record.fast_log import FastLog
from gradblame.record.figures import Figures
from gradblame.record.guard import Guard
from gradblame.record.journal import Journal, Pass, Replacement
from gradblame.record.ledger import Weight
from gradblame.record.movement import Movement
from gradblame.record.pass_hooks import PassHooks
from gradblame.record.passes import ActivePass
from gradblame.record.replicas import Replicas
from gradblame.record.schedule import Schedule
from gradblame.record.stamps import Stamps
from gradblame.record.tracer import OpTracer
from gradblame.record.update_hooks import UpdateHooks
from gradblame.report.model import Level
from gradblame.source.sites import Locator

# However many micro-batches make a step, tracing that nobody asked for ends after so many passes.
_MOST_TRACED_PASSES = 400


class Listener(Protocol):
    """What the recorder tells the session. Only `maybe_stop` may raise."""

    # Whether `maybe_stop` has anything to do, and whether updates are to be announced outside traced steps.
    may_stop: bool
    needs_every_update: bool
    on_pass: Callable[[tuple[Tensor, ...]], None] | None

    def announce(self, event: object) -> None: ...

    def pass_failed(self, active: ActivePass, error: BaseException) -> None: ...

    def maybe_stop(self, coming_step: int | None) -> None: ...


class Recorder:
    def __init__(self, level: Level, focus: int | None, locator: Locator, guard: Guard, listener: Listener) -> None:
        self.journal = Journal()
        self.schedule = Schedule(level, focus)
        self.stamps = Stamps(locator, guard, self.saw_something_new)
        self.tracer = OpTracer(
            self.journal,
            locator,
            guard,
            self.stamps,
            lambda: listener.announce(events.GraphsPilingUp()),
            self._saw_new_call,
        )
        self.tracing = False
        self.traced_steps: list[list[int]] = []
        # It stays False under the profiler, and where another thread does the training.
        self.traced_a_pass = False
        self.light = level == "light" and focus is None
        self._level = level
        self.unchecked: dict[str, dict[str, None]] = {}
        self.locator = locator
        self.guard = guard
        self.listener = listener
        self.stamping = stamping(self.stamps.brief)
        self._patches = Patches()
        self.thread = get_ident()
        self.pauses = 0
        self.active: list[Pass] = []
        self.fast_log = FastLog(self.journal, self.active)
        self.traced_passes = 0
        self.movement = Movement(self.journal, locator, guard)
        self.tracer.add_trackers(self.movement, Clipping(self.journal, locator, guard, self.may_look))
        self.figures: Figures | None = None
        self._passes = PassHooks(self)
        self.updates = UpdateHooks(self)
        self.replicas = Replicas(self)
        self.tracer.trackers.append(self.replicas)

    def start(self) -> None:
        if pause.recorders:
            pause.recorders[-1].pause()
        pause.recorders.append(self)
        for optimizer in hooks.existing_optimizers():
            self.journal.optimizer_ref(optimizer)
        self._hook()

    def stop(self) -> None:
        if self in pause.recorders:
            was_recording = pause.recorders[-1] is self
            pause.recorders.remove(self)
            # Even if it is paused: another thread may have done that, and could not undo this thread's part.
            self.pauses += 1
            self.guard.call(self._unhook)
            if was_recording and pause.recorders:
                pause.recorders[-1].resume()

    def pause(self) -> None:
        self.pauses += 1
        if self.pauses == 1:
            self.guard.call(self._unhook)

    def resume(self) -> None:
        self.pauses -= 1
        if not self.pauses:
            self.guard.call(self._hook)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a moment of gradblame's own use of autograd. Unlike a pause, the tracer keeps its record."""
        come_back = self.tracer.step_aside()
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1
            come_back()

    def _hook(self) -> None:
        patches = self._patches
        hooks.watch_passes(patches, self._passes.begin, self._passes.end, self._passes.fail)
        hooks.watch_updates(patches, self.updates.before, self.updates.after)
        watch_skipped_updates(patches, self.updates.skipped)
        hooks.watch_new_optimizers(patches, self._optimizer_made)
        hooks.note_saved_tensor_hooks(patches)
        around_gradcheck(patches, pause.paused)
        if self.light:
            return
        if self.figures is not None:
            self.figures.install(patches)
        hooks.watch_registrations(patches, self._registered)
        self.stamping.start()
        patches.on_undo(self.stamping.stop)
        self.tracer.install(patches)
        for tracker in self.tracer.trackers:
            tracker.install(patches)
        hooks.watch_recomputations(patches, self._is_in_traced_pass, self._overwritten)
        if self._level == "deep":
            watch_custom_functions(patches, self._function_applied)
        self.schedule.quiet_until = 0
        self.follow_schedule()

    def _unhook(self) -> None:
        self._patches.undo()
        self._set_tracing(False)
        self.catch_up()

    def follow_schedule(self) -> None:
        is_due = self.tracing or self.journal.steps + 1 >= self.schedule.quiet_until
        if self.light or not is_due or self.pauses or self.active or get_ident() != self.thread:
            return
        step = self.journal.step
        tracing = self.schedule.is_traced(step)
        if tracing and not self.schedule.is_asked_for(step) and self.traced_passes > _MOST_TRACED_PASSES:
            tracing = False
        elif not tracing and not self.schedule.is_skimmed(step):
            self.traced_passes = 0
        self._set_tracing(tracing, self.schedule.is_skimmed(step) and self.traced_passes <= _MOST_TRACED_PASSES)
        if tracing:
            for tracker in self.tracer.trackers:
                tracker.thorough = self.schedule.is_thorough(step)
            if not self.traced_steps or self.traced_steps[-1][1] < step - 1:
                self.traced_steps.append([step, step])
            self.traced_steps[-1][1] = step

    def _set_tracing(self, tracing: bool, stay_on: bool = False) -> None:
        self.stamping.make_stamp = self.stamps.whole if tracing else self.stamps.brief
        opening = tracing and not self.tracer.is_open
        self.tracing = tracing
        if tracing:
            self.tracer.open()
        else:
            self.tracer.close(stay_on=stay_on)
        if opening:
            self.listener.announce(events.TracingStarted())

    def saw_something_new(self) -> None:
        self.catch_up()
        self.schedule.saw_something_new(self.journal.step)

    def _saw_new_call(self) -> None:
        if self.schedule.is_skimmed(self.journal.step) and get_ident() == self.thread:
            self.saw_something_new()
            if not self.tracing:
                self.follow_schedule()

    def _optimizer_made(self, optimizer: Optimizer) -> None:
        try:
            self.catch_up()
            self.journal.optimizer_ref(optimizer, self.locator.stack(sys._getframe()))
            if self.journal.pass_count:
                # A second model's weights may have the ids that the first one's had.
                self.tracer.origins.forget_leaves()
            self.saw_something_new()
        except Exception as error:
            self.guard.caught(error)

    def _function_applied(self, function: type, args: tuple[Any, ...], result: Any) -> None:
        if (
            not (self.pauses or self.active)
            and self.tracer.is_open
            and self.tracer.is_present
            and modes.is_plain_eager()
        ):
            with self.muted(), modes.no_function_modes():
                self.guard.call(self.listener.announce, events.FunctionApplied(function, args, result))

    def _is_in_traced_pass(self) -> bool:
        return self.tracing and bool(self.active) and not self.pauses

    def _overwritten(self, tensor: Tensor, saved_at: int) -> None:
        self.guard.call(self.tracer.writes.found_in_recomputation, tensor, saved_at)

    def _registered(self, old: Any, new: Any) -> None:
        def weights(part: Any) -> set[Weight]:
            with quietly():
                params = [param for _, param in parameters_in(part)] if isinstance(part, nn.Module) else [part]
                return set(map(self.journal.accounts.of, params))

        try:
            if isinstance(new, Tensor) and self.may_look():
                with quietly():
                    weight = self.journal.accounts.of(new)
                if weight.made is None:
                    weight.made = self.locator.stack(sys._getframe())
                    weight.made_after = tuple(self.journal.optimizers.values())
            # nn.DataParallel assigns to its replicas, which replace nothing.
            if old is None or vars(new).get("_is_replica") or not self.journal.optimizers:
                return
            self.catch_up()
            before, after = weights(old), weights(new)
            for earlier in self.journal.replacements:
                # A line that replaces the parameter at every step.
                if earlier.new & before:
                    earlier.new = earlier.new - before | after
            held = {weight for param in self.journal.trained_parameters().values() for weight in weights(param)}
            if lost := (before - after) & held:
                stack = self.locator.stack(sys._getframe())
                self.journal.replacements.append(Replacement(stack, self.journal.update_count, lost, after - before))
                self.saw_something_new()
        except Exception as error:
            self.guard.caught(error)

    def may_look(self) -> bool:
        """Whether a look at the weights would go unseen by a profiler, and meet no other thread's pass."""
        # On a device, hooks run on a thread of the engine's, while the watch's own waits for them.
        is_own = get_ident() == self.thread or (bool(self.active) and running_node() is not None)
        if not is_own or not modes.is_plain_eager():
            return False
        is_alone = not any(record.foreign and record.parent is None for record in self.active)
        if not is_alone:
            self.tracer.missed()
        return is_alone

    def last_look(self) -> None:
        """See whether the weights have moved by the end, unless another thread may still be training them."""
        self.updates.count_overflows()
        if not self.light and self.may_look() and not any(record.foreign for record in self.journal.passes):
            with quietly():
                for optimizer in self.journal.optimizers.values():
                    self.movement.look_at(optimizer)

    def catch_up(self) -> None:
        """Bring the journal up to date. Call before reading it from outside the listener's methods."""
        self.fast_log.write_up()


def _stop_in_child() -> None:
    """A forked DataLoader worker has nothing to report, and nobody to report it to."""
    for recorder in reversed(list(pause.recorders)):
        # The thread that may have held the lock is gone.
        recorder.fast_log.lock = RLock()
        recorder.pause()
    pause.recorders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
