"""Traces a short stretch between two passes, in a step that is not traced: the start of an evaluation, for example."""

from __future__ import annotations

from dataclasses import dataclass
from threading import get_ident

from gradblame.compat.modes import is_plain_eager
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call, CallObserver
from gradblame.recorder.watch import Tracker, Watch, on

# For one stretch and for the whole run, so that the cost doesn't grow with the run.
_MOST_CALLS, _MOST_CALLS_IN_ALL = 4_000, 60_000


@dataclass
class StretchEnded:
    """An event."""

    # Whether it ended before it came to a pass or an update.
    was_cut_short: bool


class ExtraTracing(Tracker):
    kinds = PRODUCING

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        # Only these see the calls. For all other trackers the step stays untraced.
        self.observers: list[CallObserver] = []
        self._is_running = self._was_on = False
        self._calls = self._last_call = 0

    def start(self) -> bool:
        """Trace up to the next pass or update, if that comes soon. Returns whether calls are being traced now."""
        watch, tracer = self.watch, self.watch.tracer
        if watch.pauses or watch.active or get_ident() != watch.thread or not is_plain_eager():
            return False
        watch.catch_up()
        is_affordable = watch.options.level != "light" and self._calls < _MOST_CALLS_IN_ALL
        if not (tracer.is_open or self._is_running) and is_affordable:
            self._is_running, self._was_on = True, tracer.is_on
            self._last_call = self._calls + _MOST_CALLS
            tracer.open_for([*self.observers, self])
        return tracer.is_open or self._is_running

    def after(self, call: Call) -> None:
        if self._is_running:
            self._calls += 1
            if self._calls > self._last_call:
                self._stop(None)

    @on(events.PassSeen)
    @on(events.UpdateSeen)
    def _stop(self, event: object) -> None:
        was_running, self._is_running = self._is_running, False
        if was_running and not self.watch.tracer.is_open:
            self.watch.tracer.close(stay_on=self._was_on)
            self.watch.announce(StretchEnded(was_cut_short=event is None))
