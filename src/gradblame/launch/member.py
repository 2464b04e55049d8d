"""One process's part in a job."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from gradblame.launch import ARRIVALS
from gradblame.launch.board import STOPPED, STOPPING, Board, Plan, Status
from gradblame.launch.processes import Process
from gradblame.report.model import Ending
from gradblame.report.ranks import launcher_rank
from gradblame.report.redaction import process_name

# Asks a member to unwind. Any process without a handler ignores it.
UNWIND = getattr(signal, "SIGURG", None)
_LONGEST_LINGER_S = 120
# For launchers to hear of the stop before they see their children go.
_HEAD_START_S = 0.3


class Member:
    def __init__(self, plan: Plan, on_training: Callable[[], None] | None = None, board: Board | None = None) -> None:
        """`board` is the job's own, for a member in the job's process."""
        self.board = board or Board(plan)
        me = Process.of(os.getpid())
        stem = str(self.board.folder / f"{time.time_ns()}-{me.pid}")
        self._status = Status(stem, me.pid, me.started, process_name(sys.orig_argv or ["python"]), rank=launcher_rank())
        self._on_training = on_training
        # Why this process was unwound, if it was.
        self.stopped_by: Ending | None = None
        # The program is over, so that there is nothing left to unwind.
        self.is_ending = False
        self._post()
        if plan.may_stop and UNWIND is not None and threading.current_thread() is threading.main_thread():
            signal.signal(UNWIND, lambda *_: self.unwind_if_stopped())

    @property
    def is_connected(self) -> bool:
        """False on a machine that doesn't share the job's folder, and once the job is over."""
        return self.board.has_flag(ARRIVALS)

    @property
    def is_forked(self) -> bool:
        """Whether this is only a copy, in a child of the process that it stands for."""
        return os.getpid() != self._status.pid

    @property
    def trains(self) -> bool:
        return self._status.trains

    @property
    def rank(self) -> int | None:
        """What torch.distributed says or last said, or else the launcher."""
        dist = sys.modules.get("torch.distributed")
        if hasattr(dist, "is_initialized") and dist is not None and dist.is_initialized() and dist.get_world_size() > 1:
            self._status.rank = dist.get_rank()
        return self._status.rank

    @property
    def swept_up_by(self) -> Ending | None:
        """The stop of the job that an error here would only be a consequence of, as a lost connection is."""
        if self._status.stopping:
            return None
        return self.board.ending(STOPPED) or ("halted" if self.board.ending(STOPPING) == "halted" else None)

    def path(self, suffix: str) -> Path:
        return self._status.files(suffix)

    def save(self, suffix: str, data: bytes | str) -> bool:
        """Whether the job will get it."""
        is_written = self.board.write(self.path(suffix), data)
        self._status.saves += is_written
        return is_written and self._post()

    def began_training(self) -> None:
        """From now on the job waits for this process's results."""
        if not self._status.trains:
            self._status.trains, self._status.rank = True, self.rank
            self._post()
            if self._on_training is not None:
                self._on_training()

    def stop_job(self, ended: Ending) -> None:
        """Call just before unwinding this process."""
        self.stopped_by, self._status.stopping = ended, True
        self._post()
        self.board.raise_flag(f"{STOPPING}.{ended}")

    def unwind_if_stopped(self) -> None:
        if not (self.is_ending or self.stopped_by or self.is_forked) and (ended := self.board.ending(STOPPED)):
            self.stopped_by = ended
            raise SystemExit(int(ended == "halted"))

    @contextmanager
    def in_debugger(self) -> Iterator[None]:
        """The job is not stopped meanwhile."""
        self._status.in_debugger = True
        self._post()
        try:
            yield
        finally:
            self._status.in_debugger = False
            self._post()

    def sign_off(self, ended: Ending) -> None:
        self.is_ending, self._status.ended = True, ended
        self._post()

    def linger(self) -> None:
        """If this process stopped the job, its parent must not take that for success, and go on to what comes next."""
        if self._status.stopping and self.is_connected:
            deadline = time.monotonic() + _LONGEST_LINGER_S
            while self.is_connected and not self.board.ending(STOPPED) and time.monotonic() < deadline:
                time.sleep(0.05)
            time.sleep(_HEAD_START_S)

    def _post(self) -> bool:
        return self.board.write(self.path(".status"), json.dumps(asdict(self._status)))
