"""Installs the hooks, writes the journal, and opens and closes the close watch."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from threading import get_ident, local
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.compat import hooks, modes
from gradblame.compat.hooks import EngineCall
from gradblame.compat.nodes import made_at, next_sequence, running_node, sequence
from gradblame.compat.patches import Patches
from gradblame.compat.stamping import stamping
from gradblame.compat.tensors import quietly
from gradblame.record import events, pause
from gradblame.record.fast_log import BATCH, FastLog, PassNote
from gradblame.record.guard import Guard
from gradblame.record.journal import Journal, Pass, Replacement, Update
from gradblame.record.passes import ActivePass, graph_of
from gradblame.record.schedule import Schedule
from gradblame.record.spot_checks import STEPS_APART, SpotChecks
from gradblame.record.stamps import Stamps
from gradblame.record.tracer import OpTracer
from gradblame.report.model import Level
from gradblame.source.sites import Locator

# However many micro-batches make a step, a close watch that nobody asked for ends after so many passes.
_MOST_TRACED_PASSES = 400


class Listener(Protocol):
    """What the recorder tells the session. Only `maybe_stop` may raise."""

    # Whether `maybe_stop` has anything to do, and whether `updating` is wanted outside a close watch.
    may_stop: bool
    needs_every_update: bool
    on_pass: Callable[[tuple[Tensor, ...]], None] | None

    def announce(self, event: object) -> None: ...

    def pass_failed(self, active: ActivePass, error: BaseException) -> None: ...

    def maybe_stop(self, coming_step: int | None) -> None: ...


class _Stepping(local):
    """The step that a thread is in."""

    update: Update | None = None
    inner_steps = 0
    after_step: Callable[[], None] | None = None


class Recorder:
    def __init__(self, level: Level, focus: int | None, locator: Locator, guard: Guard, listener: Listener) -> None:
        self.journal = Journal()
        self.schedule = Schedule(level, focus)
        self.stamps = Stamps(locator, guard, self._saw_something_new)
        self.tracer = OpTracer(
            self.journal, locator, guard, self.stamps, lambda: listener.announce(events.GraphsPilingUp())
        )
        self.tracing = False
        self.traced_steps: list[list[int]] = []
        # It stays False under the profiler, and where another thread does the training.
        self.traced_a_pass = False
        self._light = level == "light" and focus is None
        self._level = level
        self.unchecked: dict[str, dict[str, None]] = {}
        self._locator = locator
        self._guard = guard
        self._listener = listener
        self._stamping = stamping(self.stamps.brief)
        self._patches = Patches()
        self._thread = get_ident()
        self._pauses = 0
        self._active: list[Pass] = []
        self._fast_log = FastLog(self.journal, self._active)
        self._stepping = _Stepping()
        self._spot_checks = SpotChecks(self.journal, self.stamps)
        self._traced_passes = 0
        self._stopped = False

    @property
    def is_in_closure(self) -> bool:
        """Whether an optimizer is calling its closure, and may change the weights between the calls."""
        return self._stepping.update is not None and self._stepping.update.had_closure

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
            self._stopped = True
            self._guard.call(self._unhook)
            if was_recording and pause.recorders:
                pause.recorders[-1].resume()

    def pause(self) -> None:
        self._pauses += 1
        if self._pauses == 1:
            self._guard.call(self._unhook)

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses and not self._stopped:
            self._guard.call(self._hook)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a moment of gradblame's own use of autograd. Unlike a pause, the close watch keeps its record."""
        come_back = self.tracer.step_aside()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            come_back()

    def _hook(self) -> None:
        patches = self._patches
        hooks.watch_passes(patches, self._begin_pass, self._end_pass, self._fail_pass)
        hooks.watch_updates(patches, self._before_step, self._finish_step)
        hooks.watch_new_optimizers(patches, self._optimizer_made)
        hooks.note_saved_tensor_hooks(patches)
        if self._light:
            return
        hooks.watch_registrations(patches, self._registered)
        self._stamping.start()
        patches.on_undo(self._stamping.stop)
        self.tracer.install(patches)
        for tracker in self.tracer.trackers:
            tracker.install(patches)
        hooks.watch_recomputations(patches, self._is_in_traced_pass, self._overwritten)
        if self._level == "deep":
            hooks.watch_custom_functions(patches, self._function_applied)
        self._follow_schedule()

    def _unhook(self) -> None:
        self._patches.undo()
        self._set_tracing(False)
        self.catch_up()

    def _follow_schedule(self) -> None:
        if get_ident() != self._thread or self._active:
            return
        step = self.journal.step
        close = self.schedule.is_traced(step)
        if close and not self.schedule.is_asked_for(step) and self._traced_passes > _MOST_TRACED_PASSES:
            close = False
        elif not close:
            self._traced_passes = 0
        self._set_tracing(close)
        if close:
            for tracker in self.tracer.trackers:
                tracker.thorough = self.schedule.is_thorough(step)
            if not self.traced_steps or self.traced_steps[-1][1] < step - 1:
                self.traced_steps.append([step, step])
            self.traced_steps[-1][1] = step

    def _set_tracing(self, close: bool) -> None:
        self._stamping.make_stamp = self.stamps.whole if close else self.stamps.brief
        opening = close and not self.tracer.is_open
        self.tracing = close
        if close:
            self.tracer.open()
        else:
            self.tracer.close()
        if opening:
            self._listener.announce(events.TracingStarted())

    def _saw_something_new(self) -> None:
        self.catch_up()
        self.schedule.saw_something_new(self.journal.step)

    def _optimizer_made(self, optimizer: Optimizer) -> None:
        try:
            self.catch_up()
            self.journal.optimizer_ref(optimizer, self._locator.stack(sys._getframe()))
            if self.journal.pass_count:
                # A second model's weights may have the ids that the first one's had.
                self.tracer.origins.forget_leaves()
            self._saw_something_new()
        except Exception as error:
            self._guard.caught(error)

    def _function_applied(self, function: type, args: tuple[Any, ...], result: Any) -> None:
        if not (self._pauses or self._active) and self.tracer.is_present and modes.is_plain_eager():
            with self.muted():
                self._guard.call(self._listener.announce, events.FunctionApplied(function, args, result))

    def _is_in_traced_pass(self) -> bool:
        return self.tracing and bool(self._active) and not self._pauses

    def _overwritten(self, tensor: Tensor, saved_at: int) -> None:
        self._guard.call(self.tracer.writes.found_in_recomputation, tensor, saved_at)

    def _registered(self, old: Any, new: Any) -> None:
        def ids(part: Any) -> set[int]:
            return {id(each) for each in nn.Module.parameters(part)} if isinstance(part, nn.Module) else {id(part)}

        try:
            if isinstance(new, Tensor) and get_ident() == self._thread and self._may_look():
                with quietly():
                    weight = self.journal.accounts.of(new)
                weight.made = weight.made or self._locator.stack(sys._getframe())
            if old is None:
                return
            self.catch_up()
            for earlier in self.journal.replacements:
                # A line that replaces the parameter at every step.
                if earlier.new & ids(old):
                    earlier.new = earlier.new - ids(old) | ids(new)
            if self.journal.optimizers and (lost := (ids(old) - ids(new)) & self.journal.trained_parameters().keys()):
                stack = self._locator.stack(sys._getframe())
                self.journal.replacements.append(
                    Replacement(stack, self.journal.update_count, lost, ids(new) - ids(old))
                )
                self._saw_something_new()
        except Exception as error:
            self._guard.caught(error)

    def _begin_pass(self, call: EngineCall) -> ActivePass | PassNote | None:
        short = self._fast_log
        if self._pauses or self._stopped:
            return None
        try:
            if short.room and short.open_pass is None and (self._light or not _shows_nan(call[0][0])):
                try:
                    caller = sys._getframe(short.passes.depth)
                except ValueError:  # a shallower stack
                    caller = sys._getframe()
                stack = short.passes.stacks.get((id(caller.f_code), caller.f_lasti))
                if stack is not None and get_ident() == self._thread:
                    short.room -= 1
                    short.open_pass = note = [stack, next_sequence(), call[1][1], call[2]["accumulate_grad"], None]
                    short.notes.append(note)
                    if not self._light:
                        self._stamping.enter_pass(lambda: graph_of(call).nodes)
                    return note
            short.write_up()
            if modes.is_being_traced():
                return None
            active = self._record_pass(call)
        except Exception as error:
            # A journal that lacks a pass would mislead, and the pass must not run in the stamps' anomaly mode.
            self.pause()
            self._guard.caught(error)
            return None
        record, listener = active.record, self._listener
        if listener.may_stop and record.parent is None:
            listener.maybe_stop(self._guard.call(self._step_made_by, record))
        self._active.append(record)
        if self._light and listener.on_pass is None:
            return active
        try:
            if not self._light:
                self._stamping.enter_pass(lambda: active.graph.nodes)
            self._watch_pass(active)
        except Exception as error:
            self._guard.caught(error)
        except BaseException:  # Ctrl-C: the pass will not run
            self._guard.call(self._leave_pass, active)
            raise
        return active

    def _record_pass(self, call: EngineCall) -> ActivePass:
        journal = self.journal
        stack = self._locator.stack(sys._getframe(3), self.tracing)
        record = Pass(
            journal.pass_count,
            stack,
            journal.update_count,
            next_sequence(),
            _newest_root(call),
            hooks.keeps_graph(call),
            hooks.fills_grad(call),
        )
        record.transformed = modes.transforms_active()
        record.foreign = get_ident() != self._thread
        if self._active and (host := running_node()) is not None:
            record.parent, record.host = self._active[-1], made_at(host)
        elif not (self.tracing or record.transformed or record.foreign):
            self._fast_log.passes.learn(stack, 1)
        journal.add_pass(record)
        return ActivePass(record, call)

    def _makes_step(self, record: Pass) -> bool:
        return self.journal.passes_make_steps and record.parent is None and not record.transformed

    def _step_made_by(self, record: Pass) -> int | None:
        return self.journal.step_for(record.stack.site) if self._makes_step(record) else None

    def _watch_pass(self, active: ActivePass) -> None:
        record, listener = active.record, self._listener
        with quietly():
            if listener.on_pass is not None and record.parent is None:
                listener.on_pass(tuple(active.roots))
            if self._light or record.transformed:
                return
            if self.tracing and not record.foreign and modes.is_plain_eager():
                self._traced_passes += record.parent is None
                if record.fills_grad and record.parent is None and not self.journal.update_count:
                    self.journal.drop_bystanders(active.fed)
                self.traced_a_pass = True
                listener.announce(events.LossReady(active, True))
                for tracker in self.tracer.trackers:
                    tracker.before_pass(active)
                listener.announce(events.PassStarting(active))
            elif record.parent is None and _shows_nan(active.call[0][0]):
                listener.announce(events.LossReady(active, False))

    def _leave_pass(self, active: ActivePass) -> None:
        self._active.remove(active.record)
        if not self._light:
            self._stamping.leave_pass()
            for tracker in self.tracer.trackers if self.tracing else ():
                tracker.leave_pass(active)

    def _end_pass(self, active: ActivePass | PassNote, call: EngineCall, result: Any) -> None:
        if isinstance(active, list):
            self._fast_log.open_pass = None
            if active[4] is None:
                if not self._light:
                    self._stamping.leave_pass()
                return
            active = ActivePass(active[4], call)
        record = active.record
        try:
            self._leave_pass(active)
            record.finished = True
            if self.tracing and not record.transformed:
                with quietly():
                    self._finish_traced_pass(active, result)
            if self._makes_step(record):
                self._count_step(record.stack.site, record.sequence)
            elif self.tracing and record.parent is None:
                self._follow_schedule()
        except Exception as error:
            self._guard.caught(error)
        if self._listener.may_stop and record.parent is None:
            self._listener.maybe_stop(None)

    def _finish_traced_pass(self, active: ActivePass, result: Any) -> None:
        record = active.record
        if not record.foreign and modes.is_plain_eager():
            for tracker in self.tracer.trackers:
                tracker.after_pass(active, result)
            self._listener.announce(events.PassFinished(active, result))
        active.leave_marks(self.stamps.passed)
        if record.parent is None and not record.foreign:
            self._listener.announce(events.PassMarked(active))
            for tracker in self.tracer.trackers:
                tracker.after_marks(active)

    def _count_step(self, updater: Hashable, sequence: int) -> None:
        self.journal.count_update(updater, sequence)
        if not self._light and (self.tracing or self.journal.steps + 1 >= self.schedule.quiet_until):
            self._follow_schedule()

    def _fail_pass(self, active: ActivePass | PassNote, call: EngineCall, error: BaseException) -> None:
        try:
            if isinstance(active, list):
                self._fast_log.write_up()
                self._fast_log.open_pass = None
                active = ActivePass(active[4], call)
                active.record.root_sequence = _newest_root(call)
            try:
                if isinstance(error, Exception):
                    active.record.stack = self._locator.stack(sys._getframe())
                    with quietly():
                        self._listener.pass_failed(active, error)
            finally:
                self._leave_pass(active)
                # The traceback keeps the hook's frame, which must not keep the graph.
                vars(active).clear()
        except Exception as failure:
            self._guard.caught(failure)

    def _before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if self._fast_log.room:
            return
        journal, listener = self.journal, self._listener
        try:
            self._fast_log.write_up()
            if self._stepping.update is not None:
                if hooks.is_inner_step():
                    self._stepping.inner_steps += 1
                    return
                # The last step raised, so its closing hook never ran.
                self._leave_step()
            elif hooks.is_inner_step():
                return
            update = self._new_update(optimizer, has_closure)
            # A closure computes the gradients, so then they can only be looked at afterwards.
            if not has_closure:
                self._updating(update)
        except Exception as error:
            self._guard.caught(error)
            return
        if listener.may_stop:
            listener.maybe_stop(journal.step_for(update.optimizer))
        self._stepping.update = update
        if self.tracing and not has_closure:
            self._stepping.after_step = self._guard.call(self.tracer.step_aside)

    def _new_update(self, optimizer: Optimizer, has_closure: bool) -> Update:
        journal, stack = self.journal, self._locator.stack(sys._getframe(3), self.tracing)
        return Update(journal.update_count, journal.optimizer_ref(optimizer), stack, 0, journal.pass_count, has_closure)

    def _updating(self, update: Update) -> None:
        if (self.tracing or self._listener.needs_every_update) and self._may_look():
            with quietly():
                for tracker in self.tracer.trackers if self.tracing else ():
                    tracker.before_update(update)
                self._listener.announce(events.UpdateStarting(update))

    def _may_look(self) -> bool:
        """Whether a check of values would go unnoticed by the user's profiler or dispatch mode."""
        return get_ident() == self._thread and modes.is_plain_eager()

    def _leave_step(self) -> None:
        self._stepping.update, self._stepping.inner_steps = None, 0
        if self._stepping.after_step is not None:
            after_step, self._stepping.after_step = self._stepping.after_step, None
            after_step()

    def _finish_step(self, optimizer: Optimizer) -> None:
        short, update, journal = self._fast_log, self._stepping.update, self.journal
        if self._stepping.inner_steps:
            self._stepping.inner_steps -= 1
            return
        try:
            if short.room:
                try:
                    caller = sys._getframe(short.updates.depth)
                except ValueError:  # a shallower stack
                    caller = sys._getframe()
                stack = short.updates.stacks.get((id(caller.f_code), caller.f_lasti))
                known = journal.optimizers.get(id(optimizer))
                if stack is not None and known is not None:
                    short.room -= 1
                    short.notes.append((stack, next_sequence(), known))
                    return
            short.write_up()
            if update is None and hooks.is_inner_step():
                return
            # In shorthand, the step's opening hook did nothing.
            update = update or self._new_update(optimizer, False)
            self._leave_step()
            update.sequence, update.passes = next_sequence(), journal.pass_count
            if update.had_closure:
                self._updating(update)
            journal.add_update(update)
            if self.tracing and self._may_look():
                with quietly():
                    for tracker in self.tracer.trackers:
                        tracker.after_update(update)
                    self._listener.announce(events.UpdateFinished(update))
            if not self._light and self._spot_checks.shows_change():
                self._saw_something_new()
            if not self._light and (self.tracing or journal.steps + 1 >= self.schedule.quiet_until):
                self._follow_schedule()
            if not self.tracing and not update.stack.whole:
                short.updates.learn(update.stack, 0)
                short.room = self._room()
        except Exception as error:
            self._guard.caught(error)
        if self._listener.may_stop:
            self._listener.maybe_stop(None)

    def _room(self) -> int:
        """For how many passes and updates there is nothing to do but note them."""
        listener = self._listener
        if listener.may_stop or listener.needs_every_update or listener.on_pass or self._active:
            return 0
        return (
            BATCH if self._light else max(min(2 * STEPS_APART, self.schedule.quiet_until - self.journal.steps - 2), 0)
        )

    def catch_up(self) -> None:
        """Call before reading the journal from outside the listener's methods."""
        self._fast_log.write_up()


def _newest_root(call: EngineCall) -> int:
    with quietly():
        return max((sequence(node) for root in call[0] if (node := hooks.node_behind(root)) is not None), default=-1)


def _shows_nan(root: Any) -> bool:
    """The one value check outside a close watch. On an accelerator it would stall the host."""
    if type(root) is not Tensor or not modes.is_plain_eager():
        return False
    with quietly():
        value = root.item() if root.is_cpu and not root.dim() else 0.0
    # GradScaler overflows a half-precision loss on purpose.
    return type(value) is float and not math.isfinite(value) and (value != value or root.dtype is not torch.float16)


def _stop_in_child() -> None:
    """A forked DataLoader worker has nothing to report, and nobody to report it to."""
    for recorder in reversed(list(pause.recorders)):
        recorder.pause()
    pause.recorders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
