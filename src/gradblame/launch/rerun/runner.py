"""Asks the worker for a run, decides when it is over, and collects the results of its processes."""

from __future__ import annotations

import math
import os
import pickle
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Any, Self

from gradblame.launch import ARRIVALS, PRELUDE_VARIABLE
from gradblame.launch.job import Job, descendants
from gradblame.launch.member import RESULT
from gradblame.launch.program import ProgramError
from gradblame.launch.rerun.task import REQUEST, Result
from gradblame.launch.rerun.worker import Request, RunEnd
from gradblame.launch.sandbox import refusals
from gradblame.launch.sandbox.rules import Content, Rules
from gradblame.launch.scratch import scratch_folder
from gradblame.render.printer import Printer
from gradblame.settings import Options, Permissions

_ENVIRONMENT = {
    "MPLBACKEND": "Agg",
    "PYTHONBREAKPOINT": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "WANDB_MODE": "disabled",
    "COMET_MODE": "offline",
    PRELUDE_VARIABLE: "gradblame.launch.rerun.prelude",
}
# Without these, Hugging Face's libraries try again and again before they load what is in their cache.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
_NOT_IN_CACHE = re.compile(r"HF_HUB_OFFLINE|OfflineModeIsEnabled|LocalEntryNotFoundError|in offline mode")
_ACCELERATORS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/dri", "/dev/accel")
_POLL_S = 0.02
# How long processes that still train are waited for: once another has stopped, and once the program has ended.
_AFTER_STOP_S, _AFTER_END_S = 90, 10
_TAIL_CHARACTERS = 6000


def can_fork() -> bool:
    """Forking saves importing torch each time, but an accelerator's driver may not survive it, nor may macOS."""
    return sys.platform == "linux" and not any(map(os.path.exists, _ACCELERATORS))


@dataclass
class Rerun:
    # In the order in which the processes started.
    results: list[Result] = field(default_factory=list)
    # The program's, if it ended by itself. A negative one is the signal that killed it.
    status: int | None = None
    is_late: bool = False
    seconds: float = 0
    # The end of its stderr.
    said: str = ""
    refusals: list[str] = field(default_factory=list)
    # The files that it opened. Under --no-sandbox, only those of the overlay.
    opened: set[str] = field(default_factory=set)
    # The command lines of processes that loaded torch without the task.
    unwatched: list[str] = field(default_factory=list)

    @property
    def has_trained(self) -> bool:
        return any(each.training for each in self.results)

    @property
    def failure(self) -> str | None:
        """How the program failed, if it did."""
        # A shell goes on after a failure, and may even end with status 0.
        errors = [
            each for each in self.results if each.error and (each.training or self.status or not self.has_trained)
        ]
        if errors:
            return f"the program failed ({next((each for each in errors if each.training), errors[-1]).gist})"
        if self.status and self.status < 0:
            return f"the program was killed by signal {-self.status}"
        return f"the program failed with exit status {self.status}" if self.status else None

    @property
    def sandbox_fault(self) -> str | None:
        """What the sandbox refused last, which may be why the program failed."""
        return f"gradblame {self.refusals[-1]}" if self.refusals else None


class Runner:
    """With `preload`, a task's module, scripts start from a process that has imported that module and torch."""

    def __init__(self, permissions: Permissions, preload: str | None = None) -> None:
        self._permissions, self._preload = permissions, preload
        self._is_offline = not permissions.allow_network and "HF_HUB_OFFLINE" not in os.environ
        self._written: frozenset[str] = frozenset()

    def __enter__(self) -> Self:
        self._requests, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            self._worker = subprocess.Popen(
                [sys.executable, "-m", "gradblame.launch.rerun", str(theirs.fileno()), *filter(None, [self._preload])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=self._environment(),
                # The program may need some, as for `--config <(...)`.
                close_fds=False,
                # Ctrl-C is for this process, which then has the program killed.
                start_new_session=True,
            )
        return self

    def __exit__(self, *error: object) -> None:
        self._requests.close()
        # It may still be importing torch.
        self._worker.kill()
        self._worker.wait()

    def _environment(self) -> dict[str, str]:
        # Sets of strings must come in the same order in every run.
        return {"PYTHONHASHSEED": "0", **os.environ, **_ENVIRONMENT, **(_OFFLINE if self._is_offline else {})}

    def run(
        self,
        options: Options,
        task: str = "",
        request: object = None,
        overlay: Mapping[str, Content] | None = None,
        stdout: IO[Any] | None = None,
        is_shown: bool = False,
        deadline: float = math.inf,
        patience: float = 0,
    ) -> Rerun:
        """Run the program with `task`, a `RerunTask` given as `module:name`, in each process that imports torch.

        With `is_shown` it gets our stdin, and its stderr is passed on. Once a training has stopped, others that are
        still starting beside it get `patience` seconds.
        """
        while True:
            with Job(task, {}) as job, _memory_folder(job) as memory:
                scratch = job.board.folder
                try:
                    (scratch / ARRIVALS / str(self._worker.pid)).touch()
                    (scratch / REQUEST).write_bytes(pickle.dumps(request))
                except OSError:
                    raise ProgramError("cannot write to the temporary folder; set TMPDIR to one with room") from None
                folder = options.folder or os.getcwd()
                rules = Rules(self._permissions, str(scratch), memory, job.plan.inbox, overlay or {}, self._written)
                asked = Request(options.program, folder, {**self._environment(), "PWD": folder}, rules)
                with self._started(asked, stdout, is_shown) as run:
                    run.follow(job, deadline, patience)
                rerun, ending = run.rerun, run.ending
                if ending is None or ending.error:
                    raise ProgramError(ending.error if ending else f"internal error in the rerun: {rerun.said[-600:]}")
                if not ending.written:
                    return self._completed(rerun, ending, job)
            self._written |= {ending.written}
            if is_shown:
                Printer().line(f"gradblame: the program writes to {ending.written}; starting again with a copy of it.")

    @contextmanager
    def _started(self, request: Request, stdout: IO[Any] | None, is_shown: bool) -> Iterator[_Run]:
        ours, theirs = Pipe()
        reading, writing = os.pipe()
        run = _Run(ours, reading, is_shown)
        with ours, open(reading, "rb"):
            with theirs, open(writing, "wb"), open(os.devnull, "r+b") as nothing:
                streams = [(is_shown and sys.stdin) or nothing, stdout or nothing]
                with suppress(ConnectionError):
                    socket.send_fds(self._requests, [b"!"], [*(each.fileno() for each in (theirs, *streams)), writing])
            try:
                with suppress(ConnectionError):
                    ours.send(request)
                yield run
            except KeyboardInterrupt:
                # The worker may be importing torch, which we need not wait for.
                self._worker.kill()
                raise
            finally:
                run.end()

    def _completed(self, rerun: Rerun, ending: RunEnd, job: Job) -> Rerun:
        saved = (each.name + RESULT for each in job.board.statuses() if each.saves)
        rerun.results = [pickle.loads(job.board.read(name)) for name in saved]
        rerun.opened, rerun.unwatched = ending.opened, job.unwatched()
        errors = "\n".join([rerun.said, *(each.error for each in rerun.results if each.error)])
        if self._is_offline and _NOT_IN_CACHE.search(errors):
            rerun.refusals.append(refusals.of_connection("huggingface.co, for a file that is not in its cache"))
        return rerun


class _Run:
    """A rerun in progress."""

    def __init__(self, supervisor: Connection, stderr: int, is_shown: bool) -> None:
        self._supervisor, self._stderr, self._is_shown = supervisor, stderr, is_shown
        self._open: list[Any] = [supervisor, stderr]
        self.rerun = Rerun()
        self.ending: RunEnd | None = None

    def follow(self, job: Job, deadline: float, patience: float) -> None:
        rerun, started = self.rerun, time.monotonic()
        over_since, due = math.inf, 0.0
        while self._supervisor in self._open:
            self._listen(_POLL_S)
            if (now := time.monotonic()) < due:
                continue
            due = now + _POLL_S
            if job.stopped_by or rerun.status is not None:
                waited = now - (over_since := min(over_since, now))
                is_training = any(not each.stopping for each in job.training())
                if is_training and waited < (_AFTER_STOP_S if job.stopped_by else _AFTER_END_S):
                    continue
                if waited >= patience or not _is_starting(job):
                    break
            elif now - started > deadline:
                rerun.is_late = True
                break
        rerun.seconds = time.monotonic() - started
        status = rerun.status
        self.end()
        rerun.status = status
        if rerun.said and not rerun.said.endswith("\n"):
            # A progress bar was cut off.
            self._show(b"\n")

    def end(self) -> None:
        """Returns once all its processes are dead."""
        with suppress(OSError):
            self._supervisor.send(None)
        while self._supervisor in self._open:
            self._listen(None)
        # Under --no-sandbox a daemon may live on, and keep the pipe open.
        deadline = time.monotonic() + 1
        while self._open and time.monotonic() < deadline:
            self._listen(_POLL_S)

    def _listen(self, seconds: float | None) -> None:
        for ready in wait(self._open, seconds):
            try:
                if ready == self._stderr:
                    self._read_stderr()
                else:
                    self._read_message()
            except (EOFError, ConnectionError):
                self._open.remove(ready)

    def _read_message(self) -> None:
        message = self._supervisor.recv()
        if isinstance(message, RunEnd):
            self.ending = message
            raise EOFError
        self.rerun.status = message

    def _read_stderr(self) -> None:
        if not (data := os.read(self._stderr, 1 << 16)):
            raise EOFError
        self._show(data)
        rerun = self.rerun
        said = rerun.said + data.decode(errors="replace")
        rerun.refusals = list(dict.fromkeys([*rerun.refusals, *refusals.found_in(said)]))
        rerun.said = said[-_TAIL_CHARACTERS:]

    def _show(self, data: bytes) -> None:
        if self._is_shown and sys.stderr:
            with suppress(OSError):
                sys.stderr.buffer.write(data)
                sys.stderr.flush()


def _is_starting(job: Job) -> bool:
    """Whether a process has imported torch and may yet train: it is neither a launcher nor a worker of one that has."""
    statuses = job.board.statuses()
    trees = {each.pid: {each.pid, *(child.pid for child in descendants(each.pid))} for each in statuses}
    trainers = [each.pid for each in statuses if each.trains]
    others = (
        each for each in statuses if not any(each.pid in trees[pid] or pid in trees[each.pid] for pid in trainers)
    )
    return any(map(job.is_at_work, others))


@contextmanager
def _memory_folder(job: Job) -> Iterator[str]:
    """For `Rules.memory`."""
    with ExitStack() as cleanup:
        for parent in ("/dev/shm", "/tmp"):
            with suppress(OSError):
                folder = cleanup.enter_context(scratch_folder(parent))
                break
        else:
            folder = str(job.board.folder / "memory")
        yield folder
