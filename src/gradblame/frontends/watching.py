"""`gradblame.watch()`."""

from __future__ import annotations

from types import TracebackType
from typing import TYPE_CHECKING

from gradblame.frontends.overview import Overview
from gradblame.render.printer import Printer
from gradblame.report.model import Finding, Level, Report, Run
from gradblame.session.ending import clean_traceback
from gradblame.session.start import open_session
from gradblame.settings import Options, load_options

if TYPE_CHECKING:
    from gradblame.session.session import Session


class WatchBlock:
    """A watched `with` block. `findings` and `report` may be read inside it and after it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._printer = Printer(options.notes)
        self._session: Session | None = None
        self._result: Report | None = None
        self._is_running = False

    @property
    def findings(self) -> list[Finding]:
        return self._session.report("finished").findings if self._session else []

    @property
    def report(self) -> Overview:
        """The table of modules, the plots and the summary. Print it, save it, or let a notebook display it."""
        unwatched = Report(Run(self._options.level, 0, "finished"))
        return Overview(self._result or (self._session.report_so_far() if self._session else unwatched))

    def __enter__(self) -> WatchBlock:
        if self._is_running:
            raise RuntimeError("this watch is already running; call gradblame.watch() again to nest one")
        self._is_running, self._result = True, None
        self._session = open_session(self._options, self._show)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_running = False
        if self._session is None:
            return
        report, outer = self._session.finish(error), self._session.outer
        self._result = report
        # `gradblame run` ends with a summary of its own, which includes this block.
        if not (outer and outer.options.program):
            self._printer.summary(report)
        clean_traceback(error)

    def _show(self, finding: Finding) -> None:
        """Inside another watch, that one shows it."""
        if not (self._session and self._session.outer):
            self._printer.finding(finding)


def watch(level: Level | None = None, focus: int | None = None, halt: bool = False) -> WatchBlock:
    """Watch the training inside a `with` block, and print findings to stderr as `gradblame run` does.

    `level` is "light", "normal" or "deep"; by default the project's setting, or else "normal".
    `focus` is a step to check in detail.
    With `halt`, the first error or warning raises `SystemExit(1)`.
    """
    return WatchBlock(load_options(level=level, focus=focus, halt=halt, figures=True))
