"""Printing from inside someone else's program, whatever it has done to its streams."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TextIO

from gradblame.render.modules import format_modules
from gradblame.render.terminal import WIDTH, format_finding, format_summary
from gradblame.render.text import harmless
from gradblame.report.model import Finding, Report

_NARROWEST, _WIDEST = 40, 120
_LONGEST_SILENCE_S = 30


class Printer:
    """Writes to whatever `sys.stderr` is at the time. Failing to write is never an error."""

    def __init__(self, notes: bool = False, program: Sequence[str] = (), launched: bool = False) -> None:
        self._notes, self._program, self._launched = notes, program, launched

    def finding(self, finding: Finding) -> None:
        if self._notes or finding.severity != "note":
            width, colour = screen_width(sys.stderr), wants_colour(sys.stderr)
            text = format_finding(finding, width=width, program=self._program, colour=colour, launched=self._launched)
            # The first newline also ends a line that the program left open.
            _write(f"\n{text}\n\n")

    def summary(self, report: Report) -> None:
        run = report.run
        # An exception that has nothing to do with gradients gets no comment, nor does a signal before any training.
        is_unrelated = (
            run.ended == "exception" or (run.ended == "interrupted" and not run.steps)
        ) and not report.faults
        if not is_unrelated or run.internal_errors or run.has_missed_processes:
            _write(summary_for(sys.stderr, report, self._notes) + "\n")

    def table(self, report: Report) -> None:
        _write(f"\n{format_modules(report, screen_width(sys.stderr), wants_colour(sys.stderr))}\n\n")

    def line(self, text: str) -> None:
        _write("".join(harmless(line) + "\n" for line in text.split("\n")))


class Progress:
    """Prints nothing for a short `check_gradients`, and for a long one a line now and then, which suits logs too."""

    def __init__(self, wait: float = 2.0) -> None:
        self._wait, self._passes = wait, 0
        self._start = self._last = time.monotonic()

    def __call__(self, stage: str) -> None:
        self._passes += 1
        if (now := time.monotonic()) - self._last >= self._wait:
            self._last, self._wait = now, min(2 * self._wait, _LONGEST_SILENCE_S)
            Printer().line(f"check_gradients: {stage} (forward pass {self._passes}, {now - self._start:.0f} s)")


def summary_for(stream: TextIO, report: Report, notes: bool) -> str:
    width = screen_width(stream) if _is_terminal(stream) else None
    return format_summary(report, notes=notes, colour=wants_colour(stream), width=width)


def wants_colour(stream: TextIO) -> bool:
    is_forced = os.environ.get("FORCE_COLOR", "0") not in ("", "0")
    return not os.environ.get("NO_COLOR") and (is_forced or (_is_terminal(stream) and os.environ.get("TERM") != "dumb"))


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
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
    """Clears tqdm's bars and draws them again. Rich's bars need nothing, because Rich replaces `sys.stderr`."""
    tqdm = getattr(sys.modules.get("tqdm.std"), "tqdm", None)
    if tqdm is None or not getattr(tqdm, "_instances", None):
        return nullcontext()
    lifted: AbstractContextManager[object] = tqdm.external_write_mode(file=stream)
    return lifted
