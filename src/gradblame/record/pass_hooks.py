"""What the recorder does around each backward pass."""

from __future__ import annotations

import sys
from threading import get_ident
from typing import TYPE_CHECKING, Any

from gradblame.compat import hooks, modes
from gradblame.compat.hooks import EngineCall
from gradblame.compat.nodes import made_at, next_sequence, running_node, sequence
from gradblame.compat.tensors import quietly
from gradblame.record import events
from gradblame.record.fast_log import PassNote
from gradblame.record.finite_checks import SuspectPass
from gradblame.record.journal import Pass
from gradblame.record.passes import ActivePass, graph_of
from gradblame.source.sites import CallStack

if TYPE_CHECKING:
    from gradblame.record.recorder import Recorder


class PassHooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._journal = recorder.journal
        self._log = recorder.fast_log
        self._guard = recorder.guard
        self._listener = recorder.listener
        self._values = recorder.tracer.values
        self._finite = recorder.tracer.values.checks

    def begin(self, call: EngineCall) -> ActivePass | PassNote | None:
        recorder, log = self._recorder, self._log
        if recorder.pauses:
            return None
        try:
            is_own = get_ident() == recorder.thread
            is_unchecked = not (recorder.light or (recorder.tracing and is_own))
            is_suspect = is_unchecked and self._finite.loss_is_suspect(call[0][0])
            stack = log.passes.caller() if log.room > 0 and log.open_pass is None else None
            if stack and is_own and not is_suspect:
                log.room -= 1
                log.open_pass = note = stack, next_sequence(), call[1][1], call[2]["accumulate_grad"]
                log.notes.append(note)
                if not recorder.light:
                    recorder.stamping.enter_pass(lambda: graph_of(call).nodes)
                return note
            if modes.is_being_traced():
                return None
            with log.lock:
                return self._begin(ActivePass(self._record(call), call))
        except Exception as error:
            self._guard.caught(error)
            # A journal that lacks a pass would mislead, and the pass must not run in the stamps' anomaly mode.
            recorder.pause()
            return None

    def _record(self, call: EngineCall) -> Pass:
        recorder, journal = self._recorder, self._journal
        recorder.catch_up()
        stack = recorder.locator.stack(sys._getframe(3), recorder.tracing)
        counts = journal.update_count, next_sequence(), _newest_root(call)
        record = Pass(journal.pass_count, stack, *counts, hooks.keeps_graph(call), hooks.fills_grad(call))
        record.transformed, record.thread = modes.transforms_active(), get_ident()
        record.foreign = record.thread != recorder.thread
        if recorder.active and (host := running_node()) is not None:
            # On a device, the engine runs a node on a thread of its own.
            record.parent = max(reversed(recorder.active), key=lambda outer: outer.thread == record.thread)
            record.host = made_at(host)
            if record.thread != record.parent.thread:
                # That thread has none of the caller's frames, and numbers its nodes apart. The caller's stands still.
                record.sequence = record.root_sequence = record.parent.sequence
            record.foreign, record.stack = record.parent.foreign, _seen_from(record.parent, stack)
        elif not (recorder.tracing or record.transformed or record.foreign):
            self._log.passes.learn(stack, 1)
        journal.add_pass(record)
        return record

    def _makes_step(self, record: Pass) -> bool:
        return record.parent is None and not record.transformed and self._journal.passes_make_steps

    def _begin(self, active: ActivePass) -> ActivePass:
        recorder, record = self._recorder, active.record
        if self._listener.may_stop and record.parent is None:
            self._listener.maybe_stop(self._journal.step_for(record.stack.origin) if self._makes_step(record) else None)
        recorder.active.append(record)
        try:
            if not recorder.light:
                recorder.stamping.enter_pass(lambda: active.graph.nodes)
            self._guard.call(self._watch, active)
        except BaseException:  # Ctrl-C: the pass will not run
            self._guard.call(self._leave, active)
            raise
        return active

    def _watch(self, active: ActivePass) -> None:
        recorder, record, listener = self._recorder, active.record, self._listener
        with quietly():
            if listener.on_pass is not None and record.parent is None:
                listener.on_pass(tuple(active.roots))
            if recorder.light or record.transformed:
                return
            if recorder.figures is not None and record.parent is None and recorder.may_look():
                recorder.figures.before_pass(active)
            recorder.traced_passes += recorder.tracer.is_on and record.parent is None
            if recorder.tracing and record.parent is not None and modes.is_plain_eager():
                recorder.tracer.recomputations.nested_pass(active)
            if recorder.tracing and recorder.may_look():
                if record.fills_grad and record.parent is None and not self._journal.update_count:
                    self._journal.drop_bystanders(active.fed)
                recorder.traced_a_pass = True
                self._values.look_at_loss(active)
                listener.announce(events.LossReady(active, True))
                for tracker in recorder.tracer.trackers:
                    tracker.before_pass(active)
                listener.announce(events.PassStarting(active))
            elif record.parent is None and self._finite.is_alert and modes.is_plain_eager():
                self._values.look_at_loss(active)
                listener.announce(events.LossReady(active, False))
            elif record.parent is None and record.fills_grad and self._finite.is_outdated and recorder.may_look():
                self._finite.learn(active)

    def _leave(self, active: ActivePass) -> None:
        recorder = self._recorder
        recorder.active.remove(active.record)
        if not recorder.light:
            recorder.stamping.leave_pass()
            for tracker in recorder.tracer.trackers if recorder.tracing and not active.record.foreign else ():
                tracker.leave_pass(active)

    def _resumed(self, token: ActivePass | PassNote, call: EngineCall) -> ActivePass:
        return token if isinstance(token, ActivePass) else ActivePass(self._log.close_pass(), call)

    def end(self, token: ActivePass | PassNote, call: EngineCall, result: Any) -> None:
        recorder, log = self._recorder, self._log
        is_due = (self._finite.sentinels or self._finite.is_alert) and not (recorder.light or recorder.tracing)
        is_suspect = bool(is_due and self._guard.call(self._finite.gradient_is_suspect))
        if token is log.open_pass and log.room > 0 and not is_suspect:
            log.open_pass = None
            if not recorder.light:
                recorder.stamping.leave_pass()
            return
        with log.lock:
            is_outermost = self._guard.call(self._end, token, call, result, is_suspect)
            if self._listener.may_stop and is_outermost:
                self._listener.maybe_stop(None)

    def _end(self, token: ActivePass | PassNote, call: EngineCall, result: Any, is_suspect: bool) -> bool:
        recorder, active = self._recorder, self._resumed(token, call)
        record = active.record
        self._leave(active)
        record.finished = True
        if recorder.tracing and not record.transformed:
            with quietly():
                self._end_traced(active, result)
        elif is_suspect and record.parent is None and not record.transformed:
            with quietly():
                self._values.after_pass(active, result)
                self._listener.announce(SuspectPass(active))
        if self._journal.optimizers_are_idle and recorder.may_look():
            self._journal.see_if_accumulating()
        if self._makes_step(record):
            self._journal.count_update(record.stack.origin, record.sequence)
        if record.parent is None:
            recorder.follow_schedule()
        return record.parent is None

    def _end_traced(self, active: ActivePass, result: Any) -> None:
        recorder = self._recorder
        trackers, may_look = recorder.tracer.trackers, recorder.may_look()
        if may_look:
            for tracker in trackers:
                tracker.after_pass(active, result)
            self._listener.announce(events.PassFinished(active, result))
        active.leave_marks(recorder.stamps.passed)
        if active.record.parent is None and not active.record.foreign:
            self._listener.announce(events.PassMarked(active))
            for tracker in trackers:
                tracker.after_marks(active)

    def fail(self, token: ActivePass | PassNote, call: EngineCall, error: BaseException) -> None:
        with self._log.lock:
            self._guard.call(self._fail, token, call, error)

    def _fail(self, token: ActivePass | PassNote, call: EngineCall, error: BaseException) -> None:
        active = self._resumed(token, call)
        try:
            if isinstance(error, Exception):
                record = active.record
                record.stack = _seen_from(record.parent, self._recorder.locator.stack(sys._getframe()))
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
