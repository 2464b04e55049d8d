"""Calls a function before SIGTERM or SIGHUP ends the process, in a way that the program can neither see nor delay.

A Python handler stops the main thread at once, but only if that thread is running Python, and under torchrun it is
often stuck in a collective. So `faulthandler`, whose handler is in C, also writes to a pipe that wakes a thread.
A handler that the program sets simply replaces both.
"""

from __future__ import annotations

import _thread
import ctypes
import faulthandler
import fcntl
import os
import signal
import time
from collections.abc import Callable

_HEAD_START_S = 0.5
_DEADLINE_S = 10


class Busy(Exception):
    """`last_act` raises it if the signal has interrupted that same work. It is then called again, in another thread."""


class _Handler(int):
    """Equals SIG_DFL, so `getsignal` reports the default: Lightning, for one, calls any other handler from its own."""

    last_act: Callable[[], None]
    number: int

    def __int__(self) -> int:
        # Or `signal.signal` would take this for SIG_DFL too.
        raise TypeError

    def __call__(self, *_: object) -> None:
        try:
            self.last_act()
        except Busy:
            return
        except BaseException:
            pass
        _die(self.number)


def arm(last_act: Callable[[], None]) -> None:
    """Unless the program handles or ignores the signal. `last_act` may run in the main thread, another, or both."""
    numbers = [int(each) for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is signal.SIG_DFL]
    for number in numbers:
        handler = _Handler(signal.SIG_DFL)
        handler.last_act, handler.number = last_act, number
        signal.signal(number, handler)
        listening, ringing = map(above_the_streams, os.pipe())
        os.set_blocking(ringing, False)
        faulthandler.register(number, file=ringing, all_threads=False, chain=True)
        # Not a `threading.Thread`, which the program would see.
        _thread.start_new_thread(_stand_by, (listening, handler))
    if numbers:
        _spare_forked_children(numbers)


def above_the_streams(descriptor: int) -> int:
    """Move it to 3 or higher. If stderr is closed, a new descriptor gets its number, and then all warnings from C."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def _stand_by(pipe: int, handler: _Handler) -> None:
    if os.read(pipe, 1):
        time.sleep(_HEAD_START_S)
        _thread.start_new_thread(handler, ())
        time.sleep(_DEADLINE_S)
        _die(handler.number)


def _die(number: int) -> None:
    # `signal.signal` works in the main thread alone.
    ctypes.pythonapi.PyOS_setsig(number, None)
    os.kill(os.getpid(), number)
    # The first process of a container is immune to signals that it doesn't handle.
    os._exit(128 + number)


def _spare_forked_children(numbers: list[int]) -> None:
    """A child shares the pipes, so its signals would end the parent too. They are blocked until it has disarmed."""
    masks = {}

    def hold() -> None:
        masks[_thread.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(_thread.get_ident()))

    def disarm() -> None:
        for number in numbers:
            if faulthandler.unregister(number):  # type: ignore[func-returns-value]
                # This leaves the program's own handler in place, or else the true default.
                signal.signal(number, signal.getsignal(number))

    os.register_at_fork(after_in_child=disarm)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)
