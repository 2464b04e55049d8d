"""Starts trials, each in a process and a scratch folder of its own, and collects their outcomes."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Self

from gradblame.launch import sandbox
from gradblame.launch.trials.outcome import Outcome, TrialRequest

_WORKER = [sys.executable, "-m", "gradblame.launch.trials.worker"]
_ACCELERATORS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/dri", "/dev/accel")
_LATE = "late"
_TAIL_BYTES = 3000


def can_fork() -> bool:
    """Forking saves importing torch each time, but an accelerator's driver may not survive it, nor may macOS."""
    return sys.platform == "linux" and not any(map(os.path.exists, _ACCELERATORS))


class TrialRunner:
    def __init__(self, fork: bool | None = None) -> None:
        self._fork = can_fork() if fork is None else fork
        self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="gradblame-"))
        self._caches = os.path.join(self._scratch, "caches")
        os.mkdir(self._caches)
        self._log = open(os.path.join(self._scratch, "stderr"), "ab")  # noqa: SIM115
        self._numbers = count(1)
        self._server: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_server()
        self._log.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def run(self, request: TrialRequest, folder: str | None = None) -> Outcome:
        """Run the request's program from `folder`, or else from the working directory."""
        own = os.path.join(self._scratch, str(next(self._numbers)))
        os.mkdir(own)
        try:
            with open(os.path.join(own, "request"), "wb") as file:
                pickle.dump((folder or os.getcwd(), request), file)
            deadline = request.limits.deadline
            status = self._forked(own, deadline) if self._fork else self._afresh(own, deadline)
            said = _tail(os.path.join(own, "stderr")) or ("" if status == "0" else _tail(self._log.name))
            with suppress(OSError, EOFError, pickle.UnpicklingError), open(os.path.join(own, "outcome"), "rb") as file:
                outcome: Outcome = pickle.load(file)
                return replace(outcome, said=said)
            if status == _LATE:
                return Outcome(f"it was still running after {deadline:.0f} s", said=said)
            how = f"was killed by signal {status[1:]}" if status.startswith("-") else f"ended with status {status}"
            return Outcome(f"its process {how} before it could report", said=said)
        finally:
            shutil.rmtree(own, ignore_errors=True)

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*_WORKER, self._caches, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Sets of strings must come in the same order in every trial.
            env={"PYTHONHASHSEED": "0", **os.environ, **sandbox.environment(self._caches)},
            start_new_session=True,
        )

    def _forked(self, folder: str, deadline: float) -> str:
        server = self._server = self._server or self._start()
        assert server.stdin and server.stdout
        with suppress(BrokenPipeError):
            server.stdin.write(os.fsencode(f"{deadline} {folder}\n"))
            server.stdin.flush()
        if answer := server.stdout.readline():
            return answer.decode().strip()
        self._stop_server()
        return str(server.returncode)

    def _afresh(self, folder: str, deadline: float) -> str:
        with self._start(folder) as process:
            try:
                return str(process.wait(deadline))
            except subprocess.TimeoutExpired:
                return _LATE
            finally:
                with suppress(OSError, AttributeError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()

    def _stop_server(self) -> None:
        if server := self._server:
            self._server = None
            # At the end of its input it kills the trial that is running, and leaves.
            with suppress(OSError), server:
                pass


def _tail(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace").strip()
    return ""
