"""One process's side of a job: it posts its status and results, and finishes its task however the process ends."""

from __future__ import annotations

import atexit
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import wraps
from importlib import import_module
from types import TracebackType
from typing import NoReturn, Protocol

from gradblame.launch import ARRIVALS, sigterm
from gradblame.launch.board import STOPPED, STOPPING, Board, Plan, Status, this_machine
from gradblame.launch.program import no_collection
from gradblame.report.model import Ending
from gradblame.report.ranks import launcher_rank
from gradblame.report.redaction import process_name
from gradblame.session.ending import clean_traceback, ending_of

# Asks a member to raise `SystemExit`. A process with no handler ignores this signal.
UNWIND = signal.SIGURG
# The suffix of the file with a member's results.
RESULT = ".result"
_LONGEST_LINGER_S = 120
# Gives launchers time to get our signal before they see their children end.
_HEAD_START_S = 0.3


class Task(Protocol):
    """What a plan's entry returns."""

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        """Called once. "interrupted" with no error is a sudden end, which may come at any line and from any thread."""


class Member:
    """`board` is the job's own, for a member in gradblame's process. That one has no task: `RunCommand` ends it."""

    def __init__(self, plan: Plan, board: Board | None = None) -> None:
        self.board = board or Board(plan)
        self._plan, self._rank = plan, launcher_rank()
        command = process_name(sys.orig_argv or ["python"])
        self.status = Status(f"{time.time_ns()}-{os.getpid()}", os.getpid(), this_machine(), command)
        # Why gradblame raised `SystemExit` in this process, if it did.
        self.stopped_by: Ending | None = None
        # The program is over, so there is nothing left to stop.
        self.is_ending = False
        self._is_finishing, self._has_task = False, board is None
        self._lock = threading.RLock()
        self.post()
        if plan.may_stop and threading.current_thread() is threading.main_thread():
            signal.signal(UNWIND, lambda *_: self.unwind_if_stopped())

    @property
    def is_connected(self) -> bool:
        """False on a machine that doesn't share the job's folder, and once the job is over."""
        return self.board.has_flag(ARRIVALS)

    @property
    def is_forked(self) -> bool:
        """Whether this object is only a copy, in a forked child of its process."""
        return os.getpid() != self.status.pid

    @property
    def rank(self) -> int | None:
        """What torch.distributed says or last said, or else the launcher."""
        dist = sys.modules.get("torch.distributed")
        if hasattr(dist, "is_initialized") and dist is not None and dist.is_initialized() and dist.get_world_size() > 1:
            self._rank = dist.get_rank()
        return self._rank

    @property
    def stopped_elsewhere(self) -> Ending | None:
        """Why another process has stopped the job. An error here, such as a lost connection, is then only an effect."""
        if self.status.stopping:
            return None
        return self.board.ending(STOPPED) or ("halted" if self.board.ending(STOPPING) == "halted" else None)

    def post(self) -> bool:
        """Tell the job of a change to `status`."""
        return self.board.write(f"{self.status.name}.status", json.dumps(asdict(self.status)))

    def save(self, result: bytes | str) -> bool:
        """Whether the job will get it."""
        is_written = self.board.write(self.status.name + RESULT, result)
        self.status.saves += is_written
        return is_written and self.post()

    def began_training(self) -> None:
        """From now on the job waits for this process's results."""
        if not self.status.trains:
            # The process group may be gone by the time of the results.
            self.status.trains, self._rank = True, self.rank
            self.post()
            if self._has_task:
                self._guard_sudden_exits()

    def stop_job(self, ended: Ending) -> None:
        """Call just before raising `SystemExit` in this process."""
        self.stopped_by, self.status.stopping = ended, True
        self.post()
        self.board.raise_flag(f"{STOPPING}.{ended}")

    def unwind_if_stopped(self) -> None:
        if not (self.is_ending or self.stopped_by or self.is_forked) and (ended := self.board.ending(STOPPED)):
            self.stopped_by = ended
            raise SystemExit(int(ended == "halted"))

    @contextmanager
    def in_debugger(self) -> Iterator[None]:
        """The job is not stopped meanwhile."""
        self.status.in_debugger = True
        self.post()
        try:
            yield
        finally:
            self.status.in_debugger = False
            self.post()

    def start_task(self) -> None:
        module, _, name = self._plan.entry.partition(":")
        with no_collection():
            self._task: Task = getattr(import_module(module), name)(self._plan.options, self)
        atexit.register(self.at_exit)
        self._excepthook, sys.excepthook = sys.excepthook, self._uncaught

    def finish_task(self, error: BaseException | None, sudden: bool = False) -> None:
        if self.is_forked:
            return
        with self._lock:
            if self._is_finishing and sudden:
                # The signal has interrupted this very method. A pool terminates its workers while they end.
                raise sigterm.Busy
            if self.is_ending:
                return
            self.is_ending = self._is_finishing = True
            ended = "interrupted" if sudden else self.stopped_by or self.stopped_elsewhere or ending_of(error)
            try:
                self._task.finish(ended, error)
            finally:
                self.status.ended = ended
                self.post()
                self._is_finishing = False
        if self.status.stopping and not sudden:
            self._linger()

    def _linger(self) -> None:
        """Stay until the whole job is stopped, or `python train.py && ./publish.sh` would take the stop for success."""
        deadline = time.monotonic() + _LONGEST_LINGER_S
        while self.is_connected and not self.board.ending(STOPPED) and time.monotonic() < deadline:
            time.sleep(0.05)
        if self.is_connected:
            time.sleep(_HEAD_START_S)

    def at_exit(self) -> None:
        # The program may have replaced our excepthook. pytest sets this variable too, for errors that it has caught.
        error = getattr(sys, "last_value", None)
        outermost = error is not None and error.__traceback__ and error.__traceback__.tb_frame.f_back is None
        self.finish_task(error if outermost and not hasattr(sys, "ps1") else None)

    def _uncaught(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        # Libraries call this hook too, and an interactive Python goes on after it.
        if self.is_forked or getattr(sys, "last_value", None) is not error or hasattr(sys, "ps1"):
            self._excepthook(kind, error, traceback)
            return
        clean_traceback(error)
        if not self.stopped_elsewhere:
            self._excepthook(kind, error, error.__traceback__)
        if sys.excepthook == self._uncaught:
            self.finish_task(error)
        else:
            # torch.distributed's hook calls this one, and prints the traceback only afterwards.
            atexit.register(self.finish_task, error)

    def _guard_sudden_exits(self) -> None:
        """SIGTERM, SIGHUP and `os._exit` run no exit handlers."""
        if threading.current_thread() is threading.main_thread():
            sigterm.arm(lambda: self.finish_task(None, sudden=True))
        real_exit = os._exit

        @wraps(real_exit, assigned=("__name__", "__qualname__", "__doc__"))
        def _exit(status: int) -> NoReturn:
            try:
                self.finish_task(sys.exception(), sudden=threading.current_thread() is not threading.main_thread())
            finally:
                real_exit(status)

        _exit.__module__ = "os"
        os._exit = _exit
