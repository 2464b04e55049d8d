"""One watch of a training, and the protocol of the trackers that it runs.

    class Losses(Tracker):
        @on(PassStarting)
        def _look(self, event: PassStarting) -> None: ...

    watch = Watch([PassHooks, UpdateHooks, Losses], options, guard)
    watch.start()

`run`, `record` and the trials of `fix` differ only in their trackers.
"""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import RLock, get_ident
from types import FunctionType
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat import modes
from gradblame.compat.interception import around_gradcheck
from gradblame.compat.nodes import next_sequence, running_node
from gradblame.compat.patches import Patches
from gradblame.compat.stamping import stamping
from gradblame.compat.tensors import quietly
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Number, OptimizerRef, Pass
from gradblame.recorder import events
from gradblame.recorder.calls import CallObserver
from gradblame.recorder.fast_log import FastLog
from gradblame.recorder.guard import Guard
from gradblame.recorder.names import Names
from gradblame.recorder.numbers import Numbers
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.repeats import Repeats
from gradblame.recorder.schedule import Schedule
from gradblame.recorder.stamps import Stamps
from gradblame.recorder.tracer import OpTracer
from gradblame.report.cause import Cause
from gradblame.settings import Options
from gradblame.source.ownership import Ownership
from gradblame.source.sites import CallStack, Locator

Found = Iterable[Cause]
_Handler = TypeVar("_Handler", bound=Callable[[Any, Any], Found | None])
_Tracker = TypeVar("_Tracker", bound="Tracker")

# However many micro-batches make a step, tracing that nobody asked for ends after so many passes.
_MOST_TRACED_PASSES = 400
# Nor are such checks thorough for more than so many nodes between two passes.
_MOST_THOROUGH_NODES = 20_000
# The watches that have been started, outermost first. Only the last one records.
running: list[Watch] = []
# In a forked child: those that were running in the parent.
inherited: list[Watch] = []


def on(event: type) -> Callable[[_Handler], _Handler]:
    """Have a tracker's method called with each event of this type. It may yield causes."""

    def subscribe(handler: _Handler) -> _Handler:
        vars(handler).setdefault("events", []).append(event)
        return handler

    return subscribe


class Tracker(CallObserver):
    """Keeps some evidence, or judges it. It keeps no tensor, node or frame."""

    # The trackers that it reads with `watch.get`. Each event and call reaches them first.
    needs: ClassVar[tuple[type[Tracker], ...]] = ()
    # Whether it works at level light too, and with it those that it needs.
    is_light: ClassVar[bool] = False

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.journal, self.locator, self.guard = watch.journal, watch.locator, watch.guard

    def install(self, patches: Patches) -> None:
        """Add hooks of its own. They are taken off during a pause, and this is then called again."""

    def room(self) -> int:
        """How many untraced passes and updates may now go to the fast log, for which there are no events."""
        return sys.maxsize


class Verdict(NamedTuple):
    cause: Cause
    # Whether the search for its names ran into its limit.
    cut_short: bool


class Sentry(Protocol):
    """The check for NaNs, which even the passes in the fast log get. A suspect pass is announced."""

    @property
    def checks_gradients(self) -> bool: ...

    def loss_is_suspect(self, root: Tensor, loss: Number) -> bool: ...

    def gradient_is_suspect(self) -> bool: ...


class Gauge(Protocol):
    """Gives the figures that every pass and update gets. One with an unusual figure stays out of the fast log."""

    def unscaled(self, loss: Number) -> Number: ...

    def loss_is_unusual(self, stack: CallStack, loss: Number) -> bool: ...

    def measure(self, optimizer: Optimizer) -> tuple[Number, float | None]:
        """The norm of its gradients, and its rate."""

    def gradient_is_unusual(self, optimizer: OptimizerRef, norm: Number) -> bool: ...


class Listener:
    """Whoever started the watch. Only `maybe_stop` may raise."""

    # Whether `maybe_stop` has anything to do.
    may_stop = False
    # Called before each outermost pass, at any level.
    on_pass: Callable[[tuple[Tensor, ...]], None] | None = None

    def heard(self, event: object, verdicts: Iterator[Verdict]) -> None:
        """The trackers get the event only as `verdicts` is used up."""
        for _ in verdicts:
            pass

    def pass_failed(self, active: ActivePass, error: BaseException) -> None: ...

    def maybe_stop(self, coming_step: int | None) -> None:
        """A moment between passes and updates, at which the program may be unwound."""


class Watch:
    def __init__(
        self, trackers: Sequence[type[Tracker]], options: Options, guard: Guard, listener: Listener | None = None
    ) -> None:
        self.options, self.guard, self.listener = options, guard, listener or Listener()
        self.light = options.level == "light" and options.focus is None
        self.thread = get_ident()
        self.locator = locator = Locator(Ownership(options.libraries, options.script), options.folder)
        self.journal = journal = Journal()
        self.ledger, self.accounts = journal.ledger, journal.accounts
        # The passes that are running, outermost first.
        self.active: list[Pass] = []
        self.names = Names(locator, journal.accounts, self.active)
        self.fast_log = FastLog(journal, self.active)
        self.schedule = Schedule(options.level, options.focus)
        self.stamps = Stamps(locator, guard, self.saw_something_new, self.expect_training)
        self.stamping = stamping(self.stamps.brief)
        self.repeats = Repeats(self.stamping, self.stamps, locator, guard)
        self.tracer = OpTracer(journal, locator, guard, self.stamps, self.announce, self._saw_new_call)
        self.numbers = Numbers()
        self.sentry: Sentry | None = None
        self.gauge: Gauge | None = None
        # Whether this step is traced, and up to which sequence number it is thorough.
        self.tracing = False
        self._thorough_until = 0
        # The [first, last] steps of each traced stretch.
        self.traced_steps: list[list[int]] = []
        self.traced_passes = 0
        # This stays False under the profiler, and where another thread does the training.
        self.traced_a_pass = False
        # The `key` of each cause that has been found.
        self.found: set[Hashable] = set()
        self.unchecked: dict[str, dict[str, None]] = {}
        self.pauses = 0
        # In a rerun: a `with gradblame.watch():` of the program's own does nothing, as it would pause this watch.
        self.is_exclusive = False
        self._patches = Patches()
        self._trackers: dict[type[Tracker], Tracker] = {}
        self._handlers: dict[type, list[tuple[Tracker, Callable[[Any, Any], Found | None]]]] = defaultdict(list)
        self._broken: set[Tracker] = set()
        # Those that work at this level. The others only explain errors.
        self._working = _with_needs(kind for kind in trackers if kind.is_light or not self.light)
        for kind in _with_needs(trackers):
            self._add(kind)
        self.tracer.show_calls_to(list(self._trackers.values()))
        self._with_own_room = [self._trackers[kind] for kind in self._working if kind.room is not Tracker.room]

    def _add(self, kind: type[Tracker]) -> None:
        tracker = self._trackers[kind] = kind(self)
        for event, method in _subscriptions(kind):
            if kind in self._working or event not in events.AROUND_EACH_STEP:
                self._handlers[event].append((tracker, method))

    @property
    def thorough(self) -> bool:
        """Whether this step also gets the checks that rarely find anything."""
        return next_sequence() < self._thorough_until

    def get(self, kind: type[_Tracker]) -> _Tracker:
        return self._trackers[kind]  # type: ignore[return-value]

    def announce(self, event: object) -> None:
        self.listener.heard(event, self.verdicts(event))

    def verdicts(self, event: object) -> Iterator[Verdict]:
        for tracker, handler in self._handlers[type(event)]:
            if tracker in self._broken:
                continue
            try:
                for cause in handler(tracker, event) or ():
                    if cause.key is not None:
                        self.found.add(cause.key)
                    cut_short, self.names.was_cut_short = self.names.was_cut_short, False
                    yield Verdict(cause, cut_short)
            except Exception as error:
                self.guard.caught(error)
                self._retire(tracker)

    def _retire(self, tracker: Tracker) -> None:
        """Switch off a tracker that raised, and those that need it. Its state may be half changed, and so mislead."""
        self._broken.add(tracker)
        for other in self._trackers.values():
            if type(tracker) in other.needs:
                self._retire(other)

    def room(self) -> int:
        return min((each.room() for each in self._with_own_room if each not in self._broken), default=sys.maxsize)

    def start(self) -> None:
        if running:
            running[-1].pause()
        running.append(self)
        self._hook()

    def stop(self) -> None:
        if self in running:
            was_recording = running[-1] is self
            running.remove(self)
            # Even if it is paused: if another thread paused it, this thread's hooks are still on.
            self.pauses += 1
            self.guard.call(self._unhook)
            if was_recording and running:
                running[-1].resume()
        with quietly():
            self.announce(events.WatchStopped())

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
        """Ignore gradblame's own use of autograd. Unlike in a pause, the tracer keeps what it has recorded."""
        come_back = self.tracer.step_aside()
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1
            come_back()

    def _hook(self) -> None:
        patches = self._patches
        around_gradcheck(patches, paused)
        if not self.light:
            self.stamping.start()
            patches.on_undo(self.stamping.stop)
            patches.on_undo(self.repeats.stop)
            self.tracer.install(patches)
        for kind in self._working:
            self._trackers[kind].install(patches)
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
            limit = sys.maxsize if self.schedule.is_asked_for(step) else next_sequence() + _MOST_THOROUGH_NODES
            self._thorough_until = limit if self.schedule.is_thorough(step) else 0
            if not self.traced_steps or self.traced_steps[-1][1] < step - 1:
                self.traced_steps.append([step, step])
            self.traced_steps[-1][1] = step

    def _set_tracing(self, tracing: bool, stay_on: bool = False) -> None:
        self.stamping.make_stamp = self.stamps.whole if tracing else self.stamps.brief
        self.tracing = tracing
        if tracing:
            self.repeats.keep_stamping()
            self.tracer.open()
        else:
            self._thorough_until = 0
            self.tracer.close(stay_on=stay_on)

    def saw_something_new(self) -> None:
        """Trace the next few steps, unless that has happened too often."""
        self.catch_up()
        self.schedule.saw_something_new(self.journal.step)

    def _saw_new_call(self) -> None:
        if self.schedule.is_skimmed(self.journal.step) and get_ident() == self.thread:
            self.saw_something_new()
            if not self.tracing:
                self.follow_schedule()

    def expect_training(self) -> None:
        """The program makes a model, an optimizer or a node, so it may not be doing inference alone after all."""
        if self.tracer.is_resting:
            self.follow_schedule()

    def keep_tracing(self, last_step: int) -> None:
        self.schedule.extend(last_step)

    def not_checked(self, what: str, *names: str) -> None:
        """Have the summary name something that could not be checked. `what` is a plural noun phrase."""
        self.unchecked.setdefault(what, {}).update(dict.fromkeys(names))

    def focus_for(self, step: int | None) -> int | None:
        """The step to suggest for `--focus`. None if this run has already traced it and the two steps before."""
        step, traced = step or self.journal.step, self.traced_steps
        return None if self.tracer.is_open and traced and traced[-1][0] <= max(step - 2, 1) else step

    def may_look(self) -> bool:
        """Whether the weights may be read now: no profiler would count it, and no other thread is in a pass."""
        # On a device, hooks run on a thread of the engine's, while the watch's own waits for them.
        is_own = get_ident() == self.thread or (bool(self.active) and running_node() is not None)
        if not is_own or not modes.is_plain_eager():
            return False
        is_alone = not any(record.foreign and record.parent is None for record in self.active)
        if not is_alone:
            self.tracer.missed()
        return is_alone

    def catch_up(self) -> None:
        """Bring the journal up to date. Call before reading it from outside an event."""
        self.fast_log.write_up()


def _subscriptions(kind: type[Tracker]) -> list[tuple[type, Any]]:
    """Each event with its method, in the order of the methods' names."""
    members = {name: member for cls in reversed(kind.__mro__[:-1]) for name, member in vars(cls).items()}
    methods = (members[name] for name in sorted(members) if type(members[name]) is FunctionType)
    return [(event, method) for method in methods for event in getattr(method, "events", ())]


def _with_needs(kinds: Iterable[type[Tracker]]) -> dict[type[Tracker], None]:
    """Each once, after those that it needs."""
    return {each: None for kind in kinds for each in (*_with_needs(kind.needs), kind)}


@contextmanager
def paused() -> Iterator[None]:
    """Lets gradblame's own tools use autograd without being watched."""
    current = running[-1] if running else None
    if current:
        current.pause()
    try:
        yield
    finally:
        if current:
            current.resume()


def _stop_in_child() -> None:
    """A forked DataLoader worker has nothing to report, and nobody to report it to."""
    for watch in reversed(list(running)):
        # The thread that may have held the lock is gone.
        watch.fast_log.lock = RLock()
        watch.pause()
    inherited[:] = running
    running.clear()


os.register_at_fork(after_in_child=_stop_in_child)
