"""A program run under a session."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gradblame.compat.imports import AfterImport
from gradblame.launch.clashes import own_imports
from gradblame.launch.program import ProgramError, announce, check_program, run_program, wait_for_threads
from gradblame.report.model import Ending, Finding, Report, Run
from gradblame.session.start import open_session
from gradblame.settings import Options

if TYPE_CHECKING:
    from gradblame.session.session import Session


def check_watchable(options: Options) -> None:
    check_program(options.program)
    if find_spec("torch") is None:
        raise ProgramError("torch is not installed here; install gradblame in the environment that has PyTorch")


class WatchedRun:
    """Runs `options.program`, once in a process. Raises `ProgramError` if it can't be started."""

    def __init__(self, options: Options, on_finding: Callable[[Finding], None] | None = None) -> None:
        check_watchable(options)
        self._options = options
        self._on_finding = on_finding
        self._session: Session | None = None
        self._internal_errors = 0
        self._process = os.getpid()

    @property
    def is_forked(self) -> bool:
        """Whether this is a child that the program forked, which leaves the reporting to its parent."""
        return os.getpid() != self._process

    def run(self) -> tuple[Report, int]:
        """The report, and the status for `leave`. Python's own traceback is printed before any diagnosis of it."""
        # Importing torch ourselves would come before the script has set the variables that torch reads.
        AfterImport("torch", lambda _: self._start(), not_during="gradblame")
        error = run_program(self._options.program)
        crashed = error is not None and not isinstance(error, SystemExit)
        if error is not None and self._session is not None:
            from gradblame.session.session import clean_traceback

            clean_traceback(error)
        status = announce(error)
        if isinstance(error, Exception) and self._session is not None:
            self._session.explain(error)
        wait_for_threads()
        ended: Ending = (
            "interrupted" if isinstance(error, KeyboardInterrupt) else "exception" if crashed else "finished"
        )
        if self._session is None or self.is_forked:
            return self.snapshot(ended), status
        return self._session.stop(self._session.stopped_by or ended), status

    def snapshot(self, ended: Ending) -> Report:
        """The report so far. Safe from another thread."""
        if self._session is not None:
            return self._session.report(ended)
        return Report(Run(self._options.level, 0, ended, self._internal_errors, list(self._options.program)))

    def _start(self) -> None:
        with own_imports(), _no_collection():
            self._session = open_session(self._options, self._on_finding)
        # Counted, so that the report can't pass for a clean one.
        self._internal_errors += self._session is None


@contextmanager
def _no_collection() -> Iterator[None]:
    """Our imports would tip the collector into a full pass over all of torch, which doubles start-up."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
