"""The watch in one process of `gradblame run`, and what `--halt`, `--pdb` and `--baseline` do with its findings."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from zlib import crc32

from gradblame.launch.clashes import own_imports
from gradblame.launch.member import Member
from gradblame.render.printer import Printer
from gradblame.report.baseline import Baseline
from gradblame.report.codec import to_json
from gradblame.report.files import read_report
from gradblame.report.model import Ending, Finding, Report, Run
from gradblame.report.ranks import cause_of, from_ranks
from gradblame.session.start import open_session
from gradblame.settings import Options
from gradblame.source.sites import frames_from

if TYPE_CHECKING:
    from gradblame.session.session import Session

# The name of the job's baseline on its board.
BASELINE = "baseline"


class ProcessWatch:
    """`on_news` is called with each new finding, and with None when the training begins."""

    def __init__(
        self, options: Options, member: Member, baseline: Baseline, on_news: Callable[[Finding | None], None]
    ) -> None:
        self._options, self._member, self._baseline, self._on_news = options, member, baseline, on_news
        self._printer = Printer(options.notes, options.program)
        self._session: Session | None = None
        self._could_not_start = False
        self._may_debug = options.pdb
        self._must_debug = False

    def start(self) -> None:
        """Call once torch has been imported."""
        with own_imports():
            # Halting is decided here, because the baseline's findings don't halt.
            self._session = session = open_session(replace(self._options, halt=False), self._found)
        self._could_not_start = session is None
        if session is not None:
            session.on_pass, session.on_stop = self._first_pass, self._member.stop_job

    def stop(self, ended: Ending, error: BaseException | None) -> Report:
        session = self._session
        if session is None or (ended == "interrupted" and error is None and not _is_idle()):
            return self.snapshot(ended)
        self._may_debug &= ended in ("finished", "exception")
        # A pool raises its worker's exception again in this process, which saw nothing of it.
        is_a_workers = error is not None and type(error.__cause__).__name__.endswith("RemoteTraceback")
        if error is not None and not is_a_workers and not self._member.stopped_elsewhere:
            session.explain(error)
            if ended == "exception":
                self._debug(lambda debugger: debugger.after_error(error))
        report = session.stop(session.stopped_by or ended)
        if ended == "finished":
            self._debug(lambda debugger: debugger.after_end())
        return self._as_member(report)

    def snapshot(self, ended: Ending = "interrupted") -> Report:
        """The report so far. Safe from another thread."""
        if self._session is not None:
            return self._as_member(self._session.report(ended))
        # A failed start counts as an internal error, so that the report doesn't look clean.
        return Report(Run(self._options.level, 0, ended, int(self._could_not_start), list(self._options.program)))

    def _as_member(self, report: Report) -> Report:
        if self._member.stopped_elsewhere:
            report = replace(report, findings=[each for each in report.findings if each.kind != "unexplained"])
        return from_ranks(report, self._ranks())

    def _ranks(self) -> list[int]:
        return [] if (rank := self._member.rank) is None else [rank]

    def _first_pass(self, _: object) -> None:
        assert self._session is not None
        self._session.on_pass = None
        self._member.began_training()
        self._on_news(None)

    def _found(self, finding: Finding) -> None:
        assert self._session is not None
        finding = replace(finding, ranks=self._ranks())
        if finding.severity != "note" and not self._baseline.covers(finding):
            if self._may_debug:
                self._claim_debugger(self._session, finding)
            if self._options.halt:
                self._session.halt()
        self._on_news(finding)

    def _claim_debugger(self, session: Session, finding: Finding) -> None:
        """Only one process of a job gets the terminal, and only once."""
        self._may_debug = False
        if finding.ranks and finding.blame is None:
            # The fault may have come from another rank, which knows the line.
            time.sleep(1)
        if self._member.board.raise_flag("debugger"):
            self._must_debug = True
            # The job would print it only after the prompt.
            if self._member.board.raise_flag(shown_flag(finding)) or not self._member.is_connected:
                self._printer.finding(finding)
            session.defer(lambda: self._debug(lambda debugger: debugger.pause(on_quit=session.halt)))

    def _debug(self, enter: Callable[[Any], None]) -> None:
        """If a finding waits for the debugger, call `enter` with a `Debugger`."""
        if not self._must_debug:
            return
        self._must_debug = False
        with own_imports():
            from gradblame.launch.debugger import Debugger, has_input
        if self._options.terminal is None and not has_input():
            self._printer.line("gradblame: the debugger was not opened, as there is no terminal and no input on stdin.")
            return
        with self._member.in_debugger():
            enter(Debugger(self._options))


class ChildWatch(ProcessWatch):
    """The task of `gradblame run` in each process beneath gradblame's. It saves its report, and the job shows that."""

    def __init__(self, given: dict[str, Any], member: Member) -> None:
        # JSON has turned the tuples into lists.
        given = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
        options = replace(Options(**given), script=own_script() or given["script"])
        known = member.board.folder / BASELINE
        super().__init__(options, member, Baseline(read_report(known) if os.path.exists(known) else None), self._save)
        self.start()

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        report = self.stop(ended, error)
        if report.has_content and not self._member.save(to_json(report)):
            self._printer.line(f"gradblame: process {os.getpid()} cannot reach its job, and so reports for itself.")
            report = self._baseline.applied_to(report)
            self._printer.summary(report)
            if self._options.strict and ended in ("finished", "steps") and report.faults:
                # Exit with 1 after all of Python's own cleanup. A Python exit handler can't change the status.
                libc = ctypes.CDLL(None)
                libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)

    def _save(self, finding: Finding | None) -> None:
        is_saved = self._member.save(to_json(self.snapshot()))
        if not is_saved and finding is not None and not self._baseline.covers(finding):
            self._printer.finding(finding)


def shown_flag(finding: Finding) -> str:
    """The flag that a process raises when it prints this finding, so that the job doesn't print it again."""
    return f"shown.{crc32(ascii((cause_of(finding), finding.severity)).encode()):x}"


def own_script() -> str | None:
    """The path of the script that this process runs, unless it runs a module."""
    main = sys.modules.get("__main__")
    file = getattr(main, "__file__", None) or ""
    return os.path.abspath(file) if file.endswith(".py") and getattr(main, "__spec__", None) is None else None


def _is_idle() -> bool:
    """Whether a signal found the process waiting for work, as a pool's worker does, and not in PyTorch or our hooks."""
    busy = ("torch.", "gradblame.recorder.", "gradblame.compat.", "gradblame.session.")
    modules = [str(frame.f_globals.get("__name__")) for frame in frames_from(sys._getframe())]
    is_waiting = any(module.startswith(("multiprocessing.queues", "multiprocessing.synchronize")) for module in modules)
    is_busy = any(module.startswith(busy) for module in modules)
    return threading.current_thread() is threading.main_thread() and is_waiting and not is_busy
