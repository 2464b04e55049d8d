"""What a watch does around each backward pass."""

from __future__ import annotations

import sys
from threading import get_ident
from typing import Any

from gradblame.compat import hooks, modes
from gradblame.compat.hooks import EngineCall
from gradblame.compat.monitoring import CAN_MONITOR
from gradblame.compat.nodes import made_at, next_sequence, running_node, sequence
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import quietly
from gradblame.ledger.records import Number, Pass
from gradblame.recorder import events
from gradblame.recorder.accumulation import Accumulation
from gradblame.recorder.fast_log import PassNote
from gradblame.recorder.passes import ActivePass, graph_of
from gradblame.recorder.watch import Tracker, Watch
from gradblame.source.sites import CallStack


class PassHooks(Tracker):
    is_light = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._log, self._listener = watch.fast_log, watch.listener
        self._accumulation = Accumulation()
        # Whether the stamps may yet be switched off. With `--focus`, the lines matter more than the time.
        self._may_repeat = CAN_MONITOR and watch.options.level == "normal" and watch.options.focus is None

    def install(self, patches: Patches) -> None:
        hooks.watch_passes(patches, self.begin, self.end, self.fail)
        hooks.note_saved_tensor_hooks(patches)

    def begin(self, call: EngineCall) -> ActivePass | PassNote | None:
        watch, log = self.watch, self._log
        if watch.pauses:
            return None
        try:
            is_own = get_ident() == watch.thread
            if self._may_repeat:
                self._follow_repeats(call, is_own)
            gauge, loss, is_suspect = watch.gauge, None, False
            if gauge is not None and modes.is_plain_eager():
                with quietly():
                    loss = watch.numbers.take(call[0][0])
                    sentry = None if watch.tracing and is_own else watch.sentry
                    is_suspect = sentry is not None and sentry.loss_is_suspect(call[0][0], loss)
                loss = gauge.unscaled(loss)
            elif modes.is_capturing():
                watch.not_checked("the steps that a CUDA graph replays")
            stack = log.passes.caller() if log.room > 0 and log.open_pass is None else None
            if stack and is_own and not is_suspect and not (gauge and gauge.loss_is_unusual(stack, loss)):
                log.room -= 1
                log.open_pass = note = stack, next_sequence(), call[1][1], call[2]["accumulate_grad"], loss
                log.notes.append(note)
                if not watch.light:
                    watch.stamping.enter_pass(lambda: graph_of(call).nodes)
                return note
            if modes.is_being_traced():
                return None
            with log.lock:
                return self._begin(ActivePass(self._record(call, loss), call))
        except Exception as error:
            self.guard.caught(error)
            # Without this pass the rules would draw wrong conclusions. A pause also ends the stamps' anomaly mode.
            watch.pause()
            return None

    def _follow_repeats(self, call: EngineCall, is_own: bool) -> None:
        watch, repeats = self.watch, self.watch.repeats
        # Compiled code makes few nodes, so there is nothing to save.
        if watch.tracer.has_seen_compiled_call or watch.is_exclusive:
            repeats.stop()
        elif repeats.is_running:
            repeats.at_pass(call, watch.tracing)
        elif is_own and not (repeats.is_started or watch.tracing or watch.active):
            repeats.start(self.journal.pass_count)

    def _record(self, call: EngineCall, loss: Number) -> Pass:
        watch, journal = self.watch, self.journal
        watch.catch_up()
        stack = watch.locator.stack(sys._getframe(3), watch.tracing)
        counts = journal.update_count, next_sequence(), _newest_root(call)
        record = Pass(journal.pass_count, stack, *counts, hooks.keeps_graph(call), hooks.fills_grad(call), loss=loss)
        record.transformed, record.thread = modes.transforms_active(), get_ident()
        record.foreign = record.thread != watch.thread
        if watch.active and (host := running_node()) is not None:
            # On a device, the engine runs a node on a thread of its own.
            record.parent = max(reversed(watch.active), key=lambda outer: outer.thread == record.thread)
            record.host = made_at(host)
            if record.thread != record.parent.thread:
                # That thread has none of the caller's frames, and its own sequence numbers. Use the caller's.
                record.sequence = record.root_sequence = record.parent.sequence
            record.foreign, record.stack = record.parent.foreign, _seen_from(record.parent, stack)
        elif not (watch.tracing or record.transformed or record.foreign):
            self._log.passes.learn(stack, 1)
        journal.add_pass(record)
        return record

    def _makes_step(self, record: Pass) -> bool:
        return record.parent is None and not record.transformed and self.journal.passes_make_steps

    def _begin(self, active: ActivePass) -> ActivePass:
        watch, record = self.watch, active.record
        if self._makes_step(record) and record.fills_grad and not self.journal.optimizers and watch.may_look():
            with quietly():
                record.accumulates = self._accumulation.goes_on(record.stack.origin, active.fed.values())
        if self._listener.may_stop and record.parent is None:
            self._listener.maybe_stop(self.journal.step_of_pass(record) if self._makes_step(record) else None)
        watch.active.append(record)
        try:
            if not watch.light:
                watch.stamping.enter_pass(lambda: active.graph.nodes)
            self.guard.call(self._watch, active)
        except BaseException:  # Ctrl-C: the pass will not run
            self.guard.call(self._leave, active)
            raise
        return active

    def _watch(self, active: ActivePass) -> None:
        watch, record, listener = self.watch, active.record, self._listener
        with quietly():
            if listener.on_pass is not None and record.parent is None:
                listener.on_pass(tuple(active.roots))
            watch.traced_passes += watch.tracer.is_on and record.parent is None and not record.transformed
            is_traced = watch.tracing and watch.may_look()
            watch.announce(events.PassSeen(active, is_traced))
            if is_traced:
                if record.fills_grad and record.parent is None and not self.journal.update_count:
                    self.journal.forget_unrelated_optimizers(active.fed)
                watch.traced_a_pass = True
                watch.announce(events.LossReady(active, True))
                watch.announce(events.PassStarting(active))

    def _leave(self, active: ActivePass) -> None:
        watch = self.watch
        watch.active.remove(active.record)
        if not watch.light:
            watch.stamping.leave_pass()
            if watch.tracing and not active.record.foreign:
                watch.announce(events.PassLeft(active))

    def _resumed(self, token: ActivePass | PassNote, call: EngineCall) -> ActivePass:
        return token if isinstance(token, ActivePass) else ActivePass(self._log.close_pass(), call)

    def end(self, token: ActivePass | PassNote, call: EngineCall, result: Any) -> None:
        watch, log = self.watch, self._log
        sentry = None if watch.tracing else watch.sentry
        is_suspect = bool(sentry and sentry.checks_gradients and self.guard.call(sentry.gradient_is_suspect))
        if token is log.open_pass and log.room > 0 and not is_suspect:
            log.open_pass = None
            if not watch.light:
                watch.stamping.leave_pass()
            return
        with log.lock:
            is_outermost = self.guard.call(self._end, token, call, result, is_suspect)
            if self._listener.may_stop and is_outermost:
                self._listener.maybe_stop(None)

    def _end(self, token: ActivePass | PassNote, call: EngineCall, result: Any, is_suspect: bool) -> bool:
        watch, active = self.watch, self._resumed(token, call)
        record = active.record
        self._leave(active)
        record.finished = True
        with quietly():
            if watch.tracing and not record.transformed:
                self._end_traced(active, result)
            elif is_suspect and record.parent is None and not record.transformed:
                watch.announce(events.SuspectPass(active, result))
        if self.journal.optimizers_are_idle and watch.may_look():
            self.journal.see_if_accumulating()
        if self._makes_step(record):
            self.journal.count_pass(record)
        with quietly():
            watch.announce(events.PassCounted(active, result))
        if record.parent is None:
            watch.follow_schedule()
        return record.parent is None

    def _end_traced(self, active: ActivePass, result: Any) -> None:
        watch = self.watch
        if watch.may_look():
            watch.announce(events.PassFinished(active, result))
        active.leave_marks(watch.stamps.passed)
        if active.record.parent is None and not active.record.foreign:
            watch.announce(events.PassMarked(active))
            watch.announce(events.PassDone(active))

    def fail(self, token: ActivePass | PassNote, call: EngineCall, error: BaseException) -> None:
        with self._log.lock:
            self.guard.call(self._fail, token, call, error)

    def _fail(self, token: ActivePass | PassNote, call: EngineCall, error: BaseException) -> None:
        active = self._resumed(token, call)
        try:
            if isinstance(error, Exception):
                record = active.record
                record.stack = _seen_from(record.parent, self.locator.stack(sys._getframe()))
                if record.parent is None or record.parent.thread == record.thread:
                    record.root_sequence = _newest_root(call)
                with quietly():
                    self._listener.pass_failed(active, error)
        finally:
            self._leave(active)
            # The traceback keeps the hook's frame, which must not keep the graph.
            vars(active).clear()


def _seen_from(parent: Pass | None, stack: CallStack) -> CallStack:
    return parent.stack if parent is not None and not stack.calls else stack


def _newest_root(call: EngineCall) -> int:
    with quietly():
        return max((sequence(node) for root in call[0] if (node := hooks.node_behind(root)) is not None), default=-1)
