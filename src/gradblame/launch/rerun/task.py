"""What the tasks of all reruns share: how a process gets its request, returns its result, and stops."""

from __future__ import annotations

import atexit
import os
import pickle
import sys
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn
from zlib import crc32

from gradblame.launch.member import Member
from gradblame.launch.program import flush_streams
from gradblame.report.versions import PYTHON

# The name, on the job's board, of what is asked of each process.
REQUEST = "request"


class Training(NamedTuple):
    """One of the trainings that a job runs, named so that it is found again in another run. Its ranks share it."""

    script: str
    # How many trainings of that script came before it.
    number: int

    @property
    def flag(self) -> str:
        return f"training.{crc32(ascii(self.script).encode())}.{self.number}"


@dataclass(frozen=True)
class Result:
    # None for a process that only launched others, or prepared their data.
    training: Training | None
    rank: int
    value: Any
    # The exception that ended the process. Its stderr may go to a log, which is thrown away with the sandbox.
    error: str | None = None
    # A command may bring a Python of its own.
    python: str = PYTHON

    @property
    def gist(self) -> str:
        line = (self.error or "").partition("\n")[0]
        return line if len(line) <= 120 else line[:117] + "..."


class RerunTask:
    def __init__(self, member: Member) -> None:
        self.member = member
        self.request = pickle.loads(member.board.read(REQUEST))
        self.training: Training | None = None
        # Python calls these before the handlers of `atexit`.
        threading._threading_atexits.insert(0, self._drop_exit_handlers)  # type: ignore[attr-defined]

    def began_training(self) -> None:
        if self.training is not None:
            return
        self.member.began_training()
        board, module = self.member.board, getattr(sys.modules.get("__main__"), "__spec__", None)
        training = Training(module.name.removesuffix(".__main__") if module else os.path.basename(sys.argv[0]), 0)
        while not board.raise_flag(own := f"{training.flag}.{self.member.rank}") and board.has_flag(own):
            training = Training(training.script, training.number + 1)
        board.raise_flag(training.flag)
        self.training = training

    def hand_in(self, value: object, error: BaseException | None = None) -> None:
        text = f"{type(error).__name__}: {str(error).strip()}" if isinstance(error, Exception) else None
        self.member.save(pickle.dumps(Result(self.training, self.member.rank or 0, value, text)))

    def stop(self) -> NoReturn:
        """Wait to be killed. Unwinding would run the program's `finally` blocks, which save and upload the model."""
        flush_streams()
        self.member.stop_job("steps")
        while self.member.is_connected:
            time.sleep(0.5)
        os._exit(0)

    def _drop_exit_handlers(self) -> None:
        """The program's own may save and upload a model that is only half trained."""
        if self.member.status.trains and not self.member.is_forked:
            atexit._clear()
            # torch needs its finalizers to run before Python clears the modules.
            atexit.register(weakref.finalize._exitfunc)  # type: ignore[attr-defined]
            atexit.register(self.member.at_exit)
            if children := sys.modules.get("multiprocessing.util"):
                atexit.register(children._exit_function)
