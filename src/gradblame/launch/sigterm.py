"""A last act before SIGTERM ends the process, which the program can neither see nor delay.

A Python handler stops the main thread at once, but only if that thread is running Python, and under torchrun it is
often stuck in a collective. So `faulthandler`, whose handler is in C, also writes to a pipe that wakes a thread.
A handler that the program sets simply replaces both.
"""

from __future__ import annotations

import _thread
import ctypes
import faulthandler
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_HEAD_START_S = 0.5
_DEADLINE_S = 10


class Busy(Exception):
    """From a last act that has interrupted the very work it would do. It is called again, from another thread."""


class _Handler(int):
    """Equals SIG_DFL, so `getsignal` reports the default: Lightning, for one, calls any other handler from its own."""

    last_act: Callable[[], None]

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
        _die()


@contextmanager
def before_sigterm(last_act: Callable[[], None]) -> Iterator[None]:
    is_armed = arm(last_act)
    pid = os.getpid()
    try:
        yield
    finally:
        # A forked child was disarmed at birth, and may since have armed for itself.
        if is_armed and os.getpid() == pid:
            _disarm()


def arm(last_act: Callable[[], None]) -> bool:
    """Unless the program handles the signal. `last_act` may be called from the main thread, another, or both."""
    if not hasattr(faulthandler, "register") or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return False
    handler = _Handler(signal.SIG_DFL)
    handler.last_act = last_act
    signal.signal(signal.SIGTERM, handler)
    listening, ringing = map(above_the_streams, os.pipe())
    os.set_blocking(ringing, False)
    faulthandler.register(signal.SIGTERM, file=ringing, all_threads=False, chain=True)
    _spare_forked_children()
    # Not a `threading.Thread`, which the program would see.
    _thread.start_new_thread(_stand_by, (listening, handler))
    return True


def above_the_streams(descriptor: int) -> int:
    """Where stderr is closed the pipe may get its number, and any warning from C would then go into it."""
    import fcntl

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def _stand_by(pipe: int, handler: _Handler) -> None:
    if os.read(pipe, 1):
        time.sleep(_HEAD_START_S)
        _thread.start_new_thread(handler, ())
        time.sleep(_DEADLINE_S)
        _die()


def _die() -> None:
    # `signal.signal` works in the main thread alone.
    ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)
    os.kill(os.getpid(), signal.SIGTERM)
    # The first process of a container is immune to signals that it doesn't handle.
    os._exit(128 + signal.SIGTERM)


def _disarm() -> None:
    """Leave the program's own handler in place, or else the true default."""
    if faulthandler.unregister(signal.SIGTERM):  # type: ignore[func-returns-value]
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _spare_forked_children() -> None:
    """A child shares the pipe, so its SIGTERM is held back until it has disarmed, lest it end the parent."""
    masks = {}

    def hold() -> None:
        masks[_thread.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(_thread.get_ident()))

    os.register_at_fork(after_in_child=_disarm)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)
