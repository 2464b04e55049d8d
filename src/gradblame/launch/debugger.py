"""`--pdb`: Python's debugger, in the innermost frame that is the user's."""

from __future__ import annotations

import fcntl
import os
import pdb
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType, TracebackType
from typing import TextIO

from gradblame.settings import Options
from gradblame.source.ownership import Owner, Ownership
from gradblame.source.sites import STAND_IN, entries, frames_from

# The terminal's streams, while the user steps through the program.
_kept_open: list[ExitStack] = []


def has_input() -> bool:
    """Whether anybody could answer the prompt. A batch job's stdin is empty, or a pipe that stays silent."""
    with suppress(OSError):
        return os.isatty(0) or any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


class _Pdb(pdb.Pdb):
    def do_EOF(self, arg: str) -> bool | None:
        """Ctrl-D quits. At the end of a file of commands, the training goes on."""
        return super().do_EOF(arg) if _is_terminal(self.stdin) else self.do_continue("")


class Debugger:
    def __init__(self, options: Options) -> None:
        self._ownership = Ownership(options.libraries, options.script)
        # The job's terminal, for a process whose launcher has redirected its streams.
        self._terminal = options.terminal

    def _is_user(self, frame: FrameType) -> bool:
        return self._ownership.of(frame.f_code.co_filename) is Owner.USER

    def pause(self, on_quit: Callable[[], None]) -> None:
        """Stop the running program where it is."""
        frames = list(frames_from(sys._getframe(1)))
        own = [each for each in frames if each.f_code.co_name != STAND_IN and self._is_user(each)] or frames[-1:]
        frame = own[0]
        with self._opened() as (debugger, streams):
            # `set_trace` would only stop at the next line, and so after an update that is about to begin.
            for each in frames_from(frame):
                each.f_trace = debugger.trace_dispatch
            debugger.botframe = own[-1]
            debugger.interaction(frame, None)
            if not debugger.quitting and (debugger.breaks or debugger.stoplineno != -1):
                # The user is stepping, so the prompt will be back.
                _kept_open.append(streams.pop_all())
                sys.settrace(debugger.trace_dispatch)
            else:
                for each in frames_from(frame):
                    each.f_trace = None
        if debugger.quitting:
            on_quit()

    def after_error(self, error: BaseException) -> None:
        trail = list(entries(error.__traceback__))
        while len(trail) > 1 and not self._is_user(trail[-1].tb_frame):
            trail.pop()
        traceback = None
        for entry in reversed(trail):
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        with self._opened() as (debugger, _):
            debugger.interaction(None, traceback)

    def after_end(self) -> None:
        """For a finding that needed the whole run. Of the program, only its globals are left."""
        code = compile("__import__('sys')._getframe()", "<the program has ended>", "eval")
        frame = eval(code, vars(sys.modules["__main__"]))
        with self._opened() as (debugger, _):
            debugger.interaction(None, TracebackType(None, frame, frame.f_lasti, 1))

    @contextmanager
    def _opened(self) -> Iterator[tuple[pdb.Pdb, ExitStack]]:
        with ExitStack() as streams:
            stdin: TextIO | None = None
            stdout: TextIO | None = None
            if self._terminal is not None and not (_is_terminal(sys.stdin) and _is_terminal(sys.stdout)):
                with suppress(OSError):
                    stdin = streams.enter_context(open(self._terminal))
                    stdout = streams.enter_context(open(self._terminal, "w", buffering=1))
            elif getattr(sys.stdin, "name", 0) not in ("<stdin>", 0) and "multiprocessing" in sys.modules:
                # multiprocessing gives its children an empty `sys.stdin`, but leaves the descriptor alone.
                with suppress(OSError):
                    stdin, stdout = streams.enter_context(open(os.dup(0))), sys.stdout
            debugger = _Pdb(stdin=stdin, stdout=stdout, skip=["gradblame.*", "contextlib"], nosigint=True)
            debugger.reset()
            yield debugger, streams


def _is_terminal(stream: object) -> bool:
    try:
        return os.isatty(stream.fileno())  # type: ignore[attr-defined]
    except (AttributeError, OSError, ValueError):
        return False
