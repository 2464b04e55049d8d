"""gradblame's own side of a job: it brings a task into every Python process beneath it, tracks them, and stops them."""

from __future__ import annotations

import _thread
import json
import math
import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from threading import Event
from typing import Any

import psutil

from gradblame.launch import ARRIVALS, FOLDER_VARIABLE, PLAN_VARIABLE
from gradblame.launch.board import STOPPED, STOPPING, Board, Plan, Status, this_machine
from gradblame.launch.commands import run_command
from gradblame.launch.inbox import Inbox
from gradblame.launch.member import UNWIND
from gradblame.launch.scratch import scratch_folder
from gradblame.report.model import Ending
from gradblame.report.redaction import process_name

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_POLL_S = 0.2
# How long the other processes get to reach `--steps` too, or to end after the program has.
_CATCH_UP_S = 10
# How long a process gets to run its `finally` blocks, which may save a checkpoint; and to obey each signal.
_UNWIND_S, _OBEY_S = {"steps": 60, "halted": 10}, 5
# In the command lines of torch.compile's helpers, which get a PYTHONPATH of their own and never train.
_COMPILERS = ("_inductor", "torchinductor", "cdll.LoadLibrary")
_FORKED_WITHOUT_EXEC = 0x40


class Job:
    """The arguments are those of `Plan`. What the tasks save stays on `board` until the `with` block ends."""

    def __init__(self, entry: str, options: dict[str, Any], may_stop: bool = False) -> None:
        self._task = entry, options, may_stop
        # The job's thread calls these: several times a second, and if this process doesn't end when it is told to.
        self.on_poll: Callable[[], None] = lambda: None
        self.on_stuck: Callable[[], None] = lambda: None
        self._pid, self._machine = os.getpid(), this_machine()
        self._cleanup = ExitStack()
        # The process of each status, by its name. psutil remembers the start time, so a reused pid is never signalled.
        self._members: dict[str, psutil.Process | None] = {}
        self._unwatched: dict[psutil.Process, str] = {}
        self._stopped: list[psutil.Process] = []
        self._runs_command, self._over = False, Event()
        self._polling = _thread.allocate_lock()

    def __enter__(self) -> Job:
        try:
            folder = self._cleanup.enter_context(scratch_folder())
            os.mkdir(os.path.join(folder, ARRIVALS))
        except OSError:
            # Nothing can be written here, so everything goes to the inbox.
            folder = os.path.join(os.devnull, "gradblame")
        inbox = self._cleanup.enter_context(closing(Inbox()))
        self.plan = Plan(folder, inbox.address, *self._task)
        self.board = Board(self.plan, inbox)
        path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
        given = {FOLDER_VARIABLE: folder, PLAN_VARIABLE: json.dumps(asdict(self.plan)), "PYTHONPATH": path}
        self._cleanup.callback(os.environ.update, {name: os.environ[name] for name in given if name in os.environ})
        for name, value in given.items():
            self._cleanup.callback(os.environ.pop, name, None)
            os.environ[name] = value
        self._polling.acquire()
        # Not a `threading.Thread`, which a program that runs in this process would see.
        _thread.start_new_thread(self._poll, ())
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() == self._pid:
            self._over.set()
            self._cleanup.close()

    @property
    def stopped_by(self) -> Ending | None:
        return self.board.ending(STOPPING)

    def run(self, command: Sequence[str]) -> int:
        """Run the command to its end, and wait for the results. A negative status is the signal that ended it."""
        self._runs_command = True
        status = run_command(command)
        self.wait(patient=status >= 0)
        return status

    def wait(self, patient: bool) -> None:
        """Once the program has ended: give the processes that still train a moment to save their results."""
        until(lambda: self.stopped_by or not self.training(), _CATCH_UP_S if patient else 2)
        self._over.set()
        # The job's thread may still be stopping them.
        with self._polling:
            _send(self._stopped, signal.SIGTERM)

    def is_at_work(self, status: Status) -> bool:
        """Whether it may still save results. One on another machine may, until it says that it has ended."""
        return status.ended is None and (status.machine != self._machine or _is_alive(self._process_of(status)))

    def training(self) -> list[Status]:
        return [each for each in self._others() if each.trains and self.is_at_work(each)]

    def unwatched(self) -> list[str]:
        """The names of processes that loaded torch without the task."""
        # If the folder is full, a process can't say that it has arrived, but it may have joined since.
        joined = set(map(self._process_of, self.board.statuses()))
        return list(dict.fromkeys(name for process, name in self._unwatched.copy().items() if process not in joined))

    def unfinished(self) -> list[str]:
        """The names of those that began to train, and have not saved their last results."""
        begun = (each for each in self._others() if each.trains and each.ended is None)
        return [f"{each.command}, which {'still runs' if self.is_at_work(each) else 'was killed'}" for each in begun]

    def _others(self) -> list[Status]:
        return [each for each in self.board.statuses() if (each.machine, each.pid) != (self._machine, self._pid)]

    def _process_of(self, status: Status) -> psutil.Process | None:
        if status.name not in self._members:
            self._members[status.name] = _process(status.pid) if status.machine == self._machine else None
        return self._members[status.name]

    def _poll(self) -> None:
        began = due = time.monotonic()
        try:
            while not (self.plan.may_stop and self.stopped_by):
                if self._over.is_set():
                    return
                if (now := time.monotonic()) >= due:
                    self._look_for_unwatched()
                    due = now + min((now - began) / 60, 5)
                self.on_poll()
                self._over.wait(_POLL_S)
            self._stop_all()
        finally:
            self._polling.release()

    def _look_for_unwatched(self) -> None:
        known = {*map(self._process_of, self.board.statuses()), *self._unwatched}
        for process in descendants(self._pid):
            with suppress(psutil.Error, OSError):
                if process in known or self.board.has_flag(f"{ARRIVALS}/{process.pid}") or not _loaded_torch(process):
                    continue
                command = process.cmdline()
                if command and not any(part in word for word in command for part in _COMPILERS):
                    self._unwatched[process] = process_name(command)

    def _stop_all(self) -> None:
        """End the job: wait for its processes, then raise SystemExit in them, then send SIGTERM and SIGKILL."""

        def wait_while(is_busy: Callable[[Status], bool], seconds: float) -> None:
            until(lambda: not any(is_busy(each) and self.is_at_work(each) for each in self.board.statuses()), seconds)

        if not self._runs_command and not self._others():
            # A program that runs alone in this process may take as long as it needs.
            return
        wait_while(lambda status: status.in_debugger, math.inf)
        wait_while(lambda status: status.trains and not status.stopping and self.stopped_by != "halted", _CATCH_UP_S)
        wait_while(lambda status: status.stopping, _UNWIND_S[self.stopped_by or "halted"])
        wait_while(lambda status: status.in_debugger, math.inf)

        self._stopped = descendants(self._pid)
        members = {each for each in map(self._process_of, self.board.statuses()) if each and _is_alive(each)}
        beneath = {process for member in members for process in descendants(member.pid)}
        # Such as shells. A member ends its own helpers, such as DataLoader workers, unless they lead to other members.
        outsiders = [
            process
            for process in self._stopped
            if process not in members and (process not in beneath or members.intersection(descendants(process.pid)))
        ]
        self.board.raise_flag(f"{STOPPED}.{self.stopped_by}")
        _send(outsiders, signal.SIGTERM)
        _send(members, UNWIND)
        others = [process for process in (*outsiders, *members) if process.pid != self._pid]
        for number in (signal.SIGTERM, signal.SIGKILL):
            until(lambda: not any(map(_is_alive, others)), _OBEY_S)
            _send(others, number)
        if not self._runs_command and not self._over.wait(_OBEY_S):
            self.on_stuck()


def until(is_done: Callable[[], object], seconds: float) -> bool:
    """Wait for a condition, and say whether it came in time."""
    deadline = time.monotonic() + seconds
    while not (done := is_done()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(done)


def descendants(pid: int) -> list[psutil.Process]:
    """Parents come first."""
    found: list[psutil.Process] = []
    with suppress(psutil.Error, OSError):
        if not os.path.exists("/proc/thread-self/children"):
            return list(psutil.Process(pid).children(recursive=True))
        # psutil would read about every process of the machine, at 20 µs each, while the training waits for the GIL.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as children:
                found += filter(None, (_process(int(child)) for child in children.read().split()))
    return [each for child in found for each in (child, *descendants(child.pid))]


def _process(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None


def _is_alive(process: psutil.Process | None) -> bool:
    with suppress(psutil.Error):
        return process is not None and process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _loaded_torch(process: psutil.Process) -> bool:
    """By itself, and not as a fork of a process that had. Only Linux tells. psutil's `memory_maps` is far slower."""
    flags = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
    is_fork = int(flags) & _FORKED_WITHOUT_EXEC
    return not is_fork and b"/libtorch_python." in Path(f"/proc/{process.pid}/maps").read_bytes()


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
