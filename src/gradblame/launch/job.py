"""Brings a task into every Python process beneath this one, and keeps track of them all."""

from __future__ import annotations

import _thread
import json
import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gradblame.launch import ARRIVALS, FOLDER_VARIABLE, PLAN_VARIABLE
from gradblame.launch.board import STOPPED, STOPPING, Board, Plan, Status
from gradblame.launch.commands import run_command
from gradblame.launch.inbox import Inbox
from gradblame.launch.member import UNWIND
from gradblame.launch.processes import Process, descendants
from gradblame.launch.scratch import scratch_folder
from gradblame.report.model import Ending
from gradblame.report.redaction import process_name

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_POLL_S = 0.2
# How long others get to reach `--steps` too, or to end after the program has.
_CATCH_UP_S = 10
# How long a process gets to unwind, which may save a checkpoint; and to obey each signal.
_UNWIND_S, _OBEY_S = {"steps": 60, "halted": 10}, 5
# Parts of the command lines of torch.compile's helpers, which get a PYTHONPATH of their own and never train.
_COMPILERS = ("_inductor", "torchinductor", "cdll.LoadLibrary")


class Job:
    """`entry`, as `module:function`, is called with `options` and a `Member` in each process that imports torch.

    It returns a `descendant.Task`. What the tasks save lies in `folder` until the `with` block ends.
    """

    def __init__(self, entry: str, options: dict[str, Any], may_stop: bool = False, exit_handlers: bool = True) -> None:
        self._exit_handlers = exit_handlers
        self._entry, self._options, self._may_stop = entry, options, may_stop
        # Both are called from the job's own thread: several times a second, and if this process won't unwind.
        self.on_poll: Callable[[], None] = lambda: None
        self.on_stuck: Callable[[], None] = lambda: None
        self._pid = os.getpid()
        self._cleanup = ExitStack()
        self._unwatched: dict[Process, str] = {}
        self._stopped: list[Process] = []
        self._command: Process | None = None
        self._is_over = False
        self._polling = _thread.allocate_lock()

    def __enter__(self) -> Job:
        self.folder = Path(self._make_folder())
        inbox = self._cleanup.enter_context(closing(Inbox()))
        self.plan = Plan(
            str(self.folder), self._entry, self._options, self._may_stop, self._exit_handlers, inbox.address
        )
        self.board = Board(self.plan, inbox)
        path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
        given = {FOLDER_VARIABLE: self.plan.folder, PLAN_VARIABLE: json.dumps(asdict(self.plan)), "PYTHONPATH": path}
        for name, value in given.items():
            self._cleanup.callback(_set_variable, name, os.environ.get(name))
            os.environ[name] = value
        self._polling.acquire()
        # Not a `threading.Thread`, which a program that runs in this process would see.
        _thread.start_new_thread(self._poll, ())
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() == self._pid:
            self._is_over = True
            self._cleanup.close()

    @property
    def stopped_by(self) -> Ending | None:
        return self.board.ending(STOPPING)

    def run(self, command: Sequence[str], **popen: Any) -> int:
        """Run the command to its end, and wait for the results. A negative status is the signal that ended it."""
        status = run_command(command, lambda pid: setattr(self, "_command", Process.of(pid)), **popen)
        self.wait(patient=status >= 0)
        return status

    def wait(self, patient: bool = True) -> None:
        """Once the program has ended: give the processes that still train a moment to save their results."""
        self._until(lambda: bool(self.stopped_by) or not self.training(), _CATCH_UP_S if patient else 2)
        self._is_over = True
        # The job's thread may still be stopping them.
        with self._polling:
            pass
        for process in self._stopped:
            process.send(signal.SIGTERM)

    def processes(self) -> list[Status]:
        """All that have imported torch, but for DataLoader workers."""
        return self.board.statuses()

    def unwatched(self) -> list[str]:
        """The names of processes that loaded torch without the task."""
        # With a full folder, a process can't say that it has arrived, and may still join.
        joined = {status.process for status in self.processes()}
        return list(dict.fromkeys(name for process, name in self._unwatched.copy().items() if process not in joined))

    def unfinished(self) -> list[str]:
        """The same for those that began to train, and have not saved their last results."""
        begun = (each for each in self._others() if each.trains and each.ended is None)
        return [f"{each.command}, which {'still runs' if each.is_at_work else 'was killed'}" for each in begun]

    def training(self) -> list[Status]:
        return [each for each in self._others() if each.trains and each.is_at_work]

    def _others(self) -> list[Status]:
        return [status for status in self.processes() if status.process != Process.of(self._pid)]

    def _make_folder(self) -> str:
        try:
            folder = self._cleanup.enter_context(scratch_folder())
            os.mkdir(os.path.join(folder, ARRIVALS))
        except OSError:
            # The inbox then gets it all.
            return os.path.join(os.devnull, "gradblame")
        return folder

    def _poll(self) -> None:
        began = due = time.monotonic()
        try:
            while not (self._may_stop and self.stopped_by):
                if self._is_over:
                    return
                if (now := time.monotonic()) >= due:
                    self._look_for_unwatched()
                    due = now + min((now - began) / 60, 5)
                self.on_poll()
                self._until(lambda: self._is_over, _POLL_S, _POLL_S / 4)
            self._stop_all()
        finally:
            self._polling.release()

    def _look_for_unwatched(self) -> None:
        for process in descendants():
            if process in self._unwatched or self.board.has_flag(f"{ARRIVALS}/{process.pid}") or process.is_fork:
                continue
            if process.has_torch:
                command = process.command
                if command[0] and not any(part in word for word in command for part in _COMPILERS):
                    self._unwatched[process] = process_name(command)

    def _stop_all(self) -> None:
        """End the job as gently as it allows."""

        def nobody(is_busy: Callable[[Status], bool]) -> Callable[[], bool]:
            return lambda: not any(is_busy(status) and status.is_at_work for status in self.processes())

        if self._command is None and not self._others():
            # A program that runs alone in this process unwinds in its own time.
            return
        self._until(nobody(lambda status: status.in_debugger), float("inf"))
        behind = nobody(lambda status: status.trains and not status.stopping)
        self._until(lambda: self.stopped_by == "halted" or behind(), _CATCH_UP_S)
        self._until(nobody(lambda status: status.stopping), _UNWIND_S[self.stopped_by or "halted"])
        self._until(nobody(lambda status: status.in_debugger), float("inf"))

        tree = descendants() or dict.fromkeys(filter(None, [self._command]), [])
        self._stopped = list(tree)
        members = [process for status in self.processes() if (process := status.process) and process.is_alive]
        pids = {process.pid for process in members}
        above_members = {pid for process in members for pid in tree.get(process, ())}
        # Shells and their like. What a member has started itself, such as a DataLoader's workers, is left to it.
        outsiders = [
            process
            for process, above in tree.items()
            if process.pid not in pids and (process.pid in above_members or pids.isdisjoint([self._pid, *above]))
        ]
        self.board.raise_flag(f"{STOPPED}.{self.stopped_by}")
        _send(outsiders, signal.SIGTERM)
        _send(members, UNWIND)
        others = [process for process in (*outsiders, *members) if process.pid != self._pid]
        for number in (signal.SIGTERM, getattr(signal, "SIGKILL", None)):
            self._until(lambda: not any(process.is_alive for process in others), _OBEY_S)
            _send(others, number)
        if self._command is None and not self._until(lambda: self._is_over, _OBEY_S):
            self.on_stuck()

    @staticmethod
    def _until(is_done: Callable[[], bool], seconds: float, pause: float = 0.05) -> bool:
        deadline = time.monotonic() + seconds
        while not (done := is_done()) and time.monotonic() < deadline:
            time.sleep(pause)
        return done


def _send(processes: Iterable[Process], number: int | None) -> None:
    for process in processes if number is not None else ():
        process.send(number or 0)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
