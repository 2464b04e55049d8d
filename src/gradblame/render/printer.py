"""Printing from inside someone else's program, whatever it has done to its streams."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TextIO

from gradblame.render.modules import format_modules
from gradblame.render.terminal import WIDTH, format_finding, format_summary
from gradblame.render.text import harmless
from gradblame.report.model import Finding, Report

_NARROWEST, _WIDEST = 40, 120


class Printer:
    """Writes to whatever `sys.stderr` is at the time. Failing to write is never an error."""

    def __init__(self, notes: bool = False, program: Sequence[str] = (), launched: bool = False) -> None:
        self._launched = launched
        self._notes = notes
        self._program = program

    def finding(self, finding: Finding) -> None:
        if self._notes or finding.severity != "note":
            width, colour = screen_width(sys.stderr), wants_colour(sys.stderr)
            text = format_finding(finding, width=width, program=self._program, colour=colour, launched=self._launched)
            # The first newline also ends a line that the program left open.
            _write(f"\n{text}\n\n")

    def summary(self, report: Report) -> None:
        has_faults = any(finding.severity != "note" for finding in report.findings)
        # An exception that is none of our business gets no comment.
        has_gaps = report.run.internal_errors or any(part.what == "processes" for part in report.run.unchecked)
        if has_faults or has_gaps or report.run.ended not in ("exception", "interrupted"):
            _write(format_summary(report, notes=self._notes, colour=wants_colour(sys.stderr)) + "\n")

    def table(self, report: Report) -> None:
        _write(f"\n{format_modules(report, screen_width(sys.stderr), wants_colour(sys.stderr))}\n\n")

    def line(self, text: str) -> None:
        _write("".join(harmless(line) + "\n" for line in text.split("\n")))


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "0") not in ("", "0"):
        return True
    try:
        return stream.isatty() and os.environ.get("TERM", "dumb" if os.name == "nt" else "") != "dumb"
    except (AttributeError, OSError, ValueError):
        return False


def screen_width(stream: TextIO | None) -> int:
    width = 0
    with suppress(ValueError):
        width = int(os.environ.get("COLUMNS", ""))
    # Under `| less` or `| tee`, only stdin still knows the terminal.
    for source in (stream, sys.__stdin__):
        with suppress(AttributeError, OSError, ValueError):
            width = width or (os.get_terminal_size(source.fileno()).columns if source else 0)
    return max(_NARROWEST, min(width or WIDTH, _WIDEST))


def _write(text: str) -> None:
    stream, is_original = sys.stderr, sys.stderr is sys.__stderr__
    # The streams may be None, closed, full, or any object of the program's own.
    with suppress(Exception):
        sys.stdout.flush()
    with suppress(Exception), _bars_lifted(stream):
        if is_original and not stream.isatty():
            # Text left in the buffer by a failed write would turn the exit status into 120.
            stream.flush()
            data = text.encode(stream.encoding, "backslashreplace")
            while data:
                data = data[os.write(stream.fileno(), data) :]
        else:
            stream.write(text)
            stream.flush()


def _bars_lifted(stream: TextIO) -> AbstractContextManager[object]:
    """Clears tqdm's bars and draws them again. Rich's need nothing: they stand in for `sys.stderr`."""
    tqdm = getattr(sys.modules.get("tqdm.std"), "tqdm", None)
    if tqdm is None or not getattr(tqdm, "_instances", None):
        return nullcontext()
    lifted: AbstractContextManager[object] = tqdm.external_write_mode(file=stream)
    return lifted
