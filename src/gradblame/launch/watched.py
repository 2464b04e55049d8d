"""The watch in one process of a job: its session, and what `--halt`, `--pdb` and `--baseline` make of a finding."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from zlib import crc32

from gradblame.launch.clashes import own_imports
from gradblame.launch.commands import check_runnable
from gradblame.launch.member import Member
from gradblame.launch.program import ProgramError
from gradblame.render.printer import Printer
from gradblame.report.baseline import Baseline
from gradblame.report.codec import to_json
from gradblame.report.files import read_report
from gradblame.report.model import Ending, Finding, Report, Run
from gradblame.report.ranks import cause_of, from_ranks
from gradblame.session.start import open_session
from gradblame.settings import Options
from gradblame.source.ownership import Owner, Ownership
from gradblame.source.sites import frames_from

if TYPE_CHECKING:
    from gradblame.launch.debugger import Debugger
    from gradblame.session.session import Session

# In the job's folder: each process's report, by its suffix, and the job's baseline.
REPORT, BASELINE = ".json", "baseline"


def check_watchable(options: Options) -> None:
    check_runnable(options.program)
    # A command may bring a Python of its own.
    if options.program[0] != "--" and find_spec("torch") is None:
        raise ProgramError("torch is not installed here; install gradblame in the environment that has PyTorch")


class ProcessWatch:
    """`on_news` is called with each new finding, and with None when the training begins."""

    def __init__(
        self, options: Options, member: Member, baseline: Baseline, on_news: Callable[[Finding | None], None]
    ) -> None:
        self._options = options
        self._member = member
        self._baseline = baseline
        self._on_news = on_news
        self._session: Session | None = None
        self._internal_errors = 0
        self._may_debug = options.pdb
        # The finding for which the debugger is about to open.
        self._to_debug: Finding | None = None

    def start(self) -> None:
        """Call once torch has been imported."""
        with own_imports():
            # Halting is decided here, as the baseline's findings don't halt.
            self._session = session = open_session(replace(self._options, halt=False), self._found)
        if session is None:
            # Counted, so that the report can't pass for a clean one.
            self._internal_errors += 1
        else:
            session.on_pass, session.on_stop = self._first_pass, self._member.stop_job

    def finish(self, ended: Ending, error: BaseException | None) -> Report:
        session = self._session
        if session is None or (ended == "interrupted" and error is None and not _is_idle()):
            return self.snapshot(ended)
        self._may_debug &= ended in ("finished", "exception")
        # A pool raises its worker's exception again, here, where nothing was seen of it.
        is_a_workers = error is not None and type(error.__cause__).__name__.endswith("RemoteTraceback")
        if error is not None and not is_a_workers and not self._member.swept_up_by:
            session.explain(error)
            if self._to_debug is not None and ended == "exception":
                self._debug(lambda debugger: debugger.after_error(error))
        report = session.stop(session.stopped_by or ended)
        if self._to_debug is not None and ended == "finished":
            self._debug(lambda debugger: debugger.after_end())
        return self._as_member(report)

    def snapshot(self, ended: Ending = "interrupted") -> Report:
        """The report so far. Safe from another thread."""
        if self._session is not None:
            return self._as_member(self._session.report(ended))
        return Report(Run(self._options.level, 0, ended, self._internal_errors, list(self._options.program)))

    def _as_member(self, report: Report) -> Report:
        if self._member.swept_up_by:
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
            if self._may_debug and self._claim_debugger(finding):
                self._to_debug = finding
                # From here, or it would come after the prompt.
                if self._member.board.raise_flag(shown_flag(finding)) or not self._member.is_connected:
                    Printer(False, self._options.program).finding(finding)
                self._session.defer(self._pause)
            if self._options.halt:
                self._session.halt()
        self._on_news(finding)

    def _claim_debugger(self, finding: Finding) -> bool:
        """Only one process of a job gets the terminal, and only once."""
        self._may_debug = False
        if finding.ranks and finding.blame is None:
            # It may have come from another rank, which knows the line.
            time.sleep(1)
        return self._member.board.raise_flag("debugger")

    def _pause(self) -> None:
        if self._to_debug is not None and self._session and self._debug(lambda debugger: debugger.pause()) is False:
            self._session.halt()

    def _debug(self, enter: Callable[[Debugger], bool | None]) -> bool | None:
        self._to_debug, options = None, self._options
        with own_imports():
            from gradblame.launch.debugger import Debugger, has_input
        if options.terminal is None and not has_input():
            Printer().line("gradblame: the debugger was not opened, as there is no terminal and no input on stdin.")
            return None
        ownership = Ownership(options.libraries, options.script)
        with self._member.in_debugger():
            return enter(Debugger(lambda frame: ownership.of(frame.f_code.co_filename) is Owner.USER, options.terminal))


class InheritedWatch:
    """The task of `gradblame run` in each descendant: it saves its report, for the job to show."""

    def __init__(self, given: dict[str, Any], member: Member) -> None:
        given = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
        self._strict = given.pop("strict")
        options = Options(**given)
        options = replace(options, script=own_script() or options.script)
        known = member.board.folder / BASELINE
        self._baseline = Baseline(read_report(known) if os.path.exists(known) else None)
        self._member = member
        self._printer = Printer(options.notes, options.program)
        self._watch = ProcessWatch(options, member, self._baseline, self._news)
        self._watch.start()

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        report = self._watch.finish(ended, error)
        has_news = report.run.passes or report.run.steps or report.findings or report.run.internal_errors
        if has_news and not self._member.save(REPORT, to_json(report)):
            self._printer.line(f"gradblame: process {os.getpid()} cannot reach its job, and so reports for itself.")
            report = self._baseline.applied_to(report)
            self._printer.summary(report)
            if self._strict and ended in ("finished", "steps") and any(f.severity != "note" for f in report.findings):
                _fail_at_exit()

    def _news(self, finding: Finding | None) -> None:
        is_saved = self._member.save(REPORT, to_json(self._watch.snapshot()))
        if not is_saved and finding is not None and not self._baseline.covers(finding):
            self._printer.finding(finding)


def shown_flag(finding: Finding) -> str:
    """The flag that whoever prints this finding raises, so that the job shows it once."""
    return f"shown.{crc32(ascii((cause_of(finding), finding.severity)).encode()):x}"


def _fail_at_exit() -> None:
    """Make the exit status 1, after all of Python's own cleanup. A Python exit handler can't change the status."""
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)


def own_script() -> str | None:
    main = sys.modules.get("__main__")
    file = getattr(main, "__file__", None) or ""
    return os.path.abspath(file) if file.endswith(".py") and getattr(main, "__spec__", None) is None else None


def _is_idle() -> bool:
    """Whether a signal has found the process outside PyTorch and our hooks, as it finds a pool's worker."""
    busy = ("torch.", "gradblame.recorder.", "gradblame.compat.", "gradblame.session.")
    modules = [str(frame.f_globals.get("__name__")) for frame in frames_from(sys._getframe())]
    is_waiting = any(module.startswith(("multiprocessing.queues", "multiprocessing.synchronize")) for module in modules)
    return (
        threading.current_thread() is threading.main_thread()
        and is_waiting
        and not any(module.startswith(busy) for module in modules)
    )
