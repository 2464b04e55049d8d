"""`gradblame run`: what is printed, what is written, and the exit status."""

from __future__ import annotations

import os
import threading
from contextlib import nullcontext, suppress
from dataclasses import replace

from gradblame.launch.clashes import own_imports
from gradblame.launch.sigterm import before_sigterm
from gradblame.launch.watched import WatchedRun
from gradblame.render.printer import Printer
from gradblame.report.codec import ReportError, to_json
from gradblame.report.files import Destination
from gradblame.report.model import Finding, Report
from gradblame.report.ranks import from_ranks, own_ranks
from gradblame.settings import Options


class RunCommand:
    """Refuses a missing program or an unwritable path when it is made, before any training."""

    def __init__(self, options: Options, strict: bool = False, json: str | None = None, html: str | None = None):
        self._strict = strict or options.halt
        self._printer = Printer(options.notes, options.program)
        self._watched = WatchedRun(options, self._found)
        self._ranks = own_ranks()
        self._json = None if json is None else Destination(json, *self._ranks)
        self._html = None if html is None else Destination(html, *self._ranks)
        if self._json and self._html and self._json.path == self._html.path:
            raise ReportError("--json and --html name the same file")
        self._writing = threading.RLock()
        self._is_written = False

    def run(self) -> int:
        self._write_draft()
        with before_sigterm(self._terminated) if self._json or self._html else nullcontext():
            report, status = self._watched.run()
            if self._watched.is_forked:
                return status
            report = from_ranks(report, self._ranks)
            self._printer.summary(report)
            self._write(report)
        has_faults = any(finding.severity != "note" for finding in report.findings)
        return 1 if report.run.ended == "halted" or (status == 0 and self._strict and has_faults) else status

    def _found(self, finding: Finding) -> None:
        self._printer.finding(replace(finding, ranks=self._ranks))
        self._write_draft()

    def _so_far(self) -> Report:
        return from_ranks(self._watched.snapshot("interrupted"), self._ranks)

    def _write_draft(self) -> None:
        """Keep the JSON current, for the endings that run no more Python: SIGKILL, a segfault, `os._exit`."""
        if self._json and not self._json.is_stream and not self._watched.is_forked:
            with self._writing, suppress(ReportError):
                if not self._is_written:
                    self._json.write(to_json(self._so_far()))

    def _terminated(self) -> None:
        # Never released, so that no other thread is midway through a file when the process dies.
        self._writing.acquire()
        if not self._is_written:
            self._write(self._so_far())

    def _write(self, report: Report) -> None:
        with self._writing:
            for destination, render in ((self._json, to_json), (self._html, _page)):
                try:
                    if destination:
                        destination.write(render(report))
                except ReportError as error:
                    self._printer.line(f"gradblame: {error}")
                except Exception as error:
                    if os.environ.get("GRADBLAME_RAISE"):
                        raise
                    self._printer.line(f"gradblame: internal error while writing the report: {error!r}")
            self._is_written = True


def _page(report: Report) -> str:
    with own_imports():
        from gradblame.render.html import render_page

        return render_page(report)
