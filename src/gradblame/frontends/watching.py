"""`gradblame.watch()`."""

from __future__ import annotations

from types import TracebackType
from typing import TYPE_CHECKING

from gradblame.render.printer import Printer
from gradblame.report.model import Finding, Level
from gradblame.session.start import open_session
from gradblame.settings import Options, load_options

if TYPE_CHECKING:
    from gradblame.session.session import Session


class Watch:
    """A `with` block under watch. `findings` may be read inside it and after it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._printer = Printer(options.notes, ())
        self._session: Session | None = None
        self._is_running = False

    @property
    def findings(self) -> list[Finding]:
        return self._session.report("finished").findings if self._session else []

    def __enter__(self) -> Watch:
        if self._is_running:
            raise RuntimeError("this watch is already running; call gradblame.watch() again to nest one")
        self._is_running = True
        self._session = open_session(self._options, self._printer.finding)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_running = False
        if self._session is None:
            return
        from gradblame.session.session import clean_traceback

        self._printer.summary(self._session.finish(error))
        if error is not None:
            clean_traceback(error)


def watch(level: Level | None = None, focus: int | None = None, halt: bool = False) -> Watch:
    """Watch the training inside a `with` block, and print findings to stderr as `gradblame run` does.

    `level` is "light", "normal" or "deep"; by default the project's setting, or else "normal".
    `focus` is a step to trace. With `halt`, the first error or warning raises `SystemExit(1)`.
    """
    return Watch(load_options(level=level, focus=focus, halt=halt))
