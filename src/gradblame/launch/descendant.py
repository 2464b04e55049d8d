"""Starts the job's task in a process that inherited it, and finishes it however that process ends."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from types import TracebackType
from typing import Any, NoReturn, Protocol

from gradblame.compat.patches import drop_own_frame
from gradblame.launch import sigterm
from gradblame.launch.board import Plan
from gradblame.launch.member import Member
from gradblame.report.model import Ending
from gradblame.session.ending import ending_of

_DATA_LOADERS = ("torch.utils.data.", "torchdata.")
_follows_forks = False


class Task(Protocol):
    """What a plan's entry returns."""

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        """Called once. "interrupted" with no error is a sudden end, which may come at any line and from any thread."""


class _Descendant:
    def __init__(self, plan: Plan) -> None:
        self.member = Member(plan, self._guard_the_exits)
        self._ending = threading.RLock()
        self._is_over = self._is_finishing = False
        module, _, name = plan.entry.partition(":")
        with no_collection():
            self._task: Task = getattr(import_module(module), name)(plan.options, self.member)
        atexit.register(self._at_exit)
        if not plan.exit_handlers:
            # These are called before those of `atexit`.
            threading._threading_atexits.insert(0, self._drop_exit_handlers)  # type: ignore[attr-defined]
        self._excepthook, sys.excepthook = sys.excepthook, self._uncaught

    def end(self, error: BaseException | None, sudden: bool = False) -> None:
        member = self.member
        if member.is_forked:
            return
        with self._ending:
            if self._is_finishing and sudden:
                # A pool tells its workers to end, and terminates them as they do.
                raise sigterm.Busy
            if self._is_over:
                return
            self._is_over = self._is_finishing = member.is_ending = True
            ended = "interrupted" if sudden else member.stopped_by or member.swept_up_by or ending_of(error)
            try:
                self._task.finish(ended, error)
            finally:
                member.sign_off(ended)
                self._is_finishing = False
        if not sudden:
            member.linger()

    def _uncaught(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        # Others call this hook too, and an interactive Python goes on after it.
        if self.member.is_forked or getattr(sys, "last_value", None) is not error or hasattr(sys, "ps1"):
            self._excepthook(kind, error, traceback)
            return
        clean_traceback(error)
        if not self.member.swept_up_by:
            self._excepthook(kind, error, error.__traceback__)
        # Not yet the end: torch.distributed's hook, which calls this one, prints the traceback only afterwards.
        if sys.excepthook == self._uncaught:
            self.end(error)
        else:
            atexit.register(self.end, error)

    def _at_exit(self) -> None:
        # The program may have replaced our hook. pytest sets this variable too, but shows no traceback.
        error = getattr(sys, "last_value", None)
        outermost = error is not None and error.__traceback__ and error.__traceback__.tb_frame.f_back is None
        self.end(error if outermost and not hasattr(sys, "ps1") else None)

    def _drop_exit_handlers(self) -> None:
        """They save and upload the model."""
        if self.member.trains and not self.member.is_forked:
            atexit._clear()
            # torch needs its finalizers to run before Python takes the modules apart.
            atexit.register(weakref.finalize._exitfunc)  # type: ignore[attr-defined]
            atexit.register(self._at_exit)
            if children := sys.modules.get("multiprocessing.util"):
                atexit.register(children._exit_function)

    def _guard_the_exits(self) -> None:
        """Those that run no exit handlers."""
        if threading.current_thread() is threading.main_thread():
            sigterm.arm(lambda: self.end(None, sudden=True))
        real_exit = os._exit

        @wraps(real_exit, assigned=("__name__", "__qualname__", "__doc__"))
        def _exit(status: int) -> NoReturn:
            try:
                self.end(sys.exception(), sudden=threading.current_thread() is not threading.main_thread())
            finally:
                real_exit(status)

        _exit.__module__ = "os"
        os._exit = _exit


def join(plan: Plan) -> None:
    """Called once torch has been imported."""
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and getattr(multiprocessing.current_process(), "_inheriting", False):
        # It is still importing its parent's script, and may turn out to be a DataLoader's worker.
        _start_with_target(plan)
    else:
        _start(plan).member.unwind_if_stopped()


def follow_forks(plan: Plan) -> None:
    """Call after the task has started, so that a child's own starts after the copy of this one has stepped aside."""
    global _follows_forks
    if _follows_forks or not hasattr(os, "register_at_fork"):
        return
    _follows_forks = True

    def forked() -> None:
        caller = sys._getframe().f_back
        module = caller.f_globals.get("__name__") if caller else None
        if module in ("multiprocessing.popen_fork", "multiprocessing.forkserver"):
            _start_with_target(plan)
        elif module != "subprocess":  # which is about to exec
            _start(plan)

    os.register_at_fork(after_in_child=forked)


def clean_traceback(error: BaseException) -> None:
    """Take our hooks' frames out, if there are hooks."""
    if tracebacks := sys.modules.get("gradblame.compat.tracebacks"):
        tracebacks.clean_traceback(error)


@contextmanager
def no_collection() -> Iterator[None]:
    """Our imports would tip the collector into a full pass over all of torch, which doubles start-up."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _start(plan: Plan) -> _Descendant:
    descendant = _Descendant(plan)
    follow_forks(plan)
    return descendant


def _start_with_target(plan: Plan) -> None:
    """In a child of multiprocessing, which catches its target's exception and may run no exit handlers."""
    process_class = import_module("multiprocessing.process").BaseProcess
    bootstrap = process_class._bootstrap

    def _bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        process_class._bootstrap = bootstrap
        real_run = process.run

        def run() -> None:
            descendant = _start(plan)
            try:
                descendant.member.unwind_if_stopped()
                real_run()
            except BaseException as error:
                drop_own_frame(error)
                clean_traceback(error)
                # `mp.spawn` turns its target's exception into `sys.exit(1)`.
                descendant.end(error.__context__ or error if isinstance(error, SystemExit) and error.code else error)
                if isinstance(error, Exception) and descendant.member.swept_up_by:
                    sys.exit(1)
                raise
            descendant.end(None)

        if not str(getattr(getattr(process, "_target", None), "__module__", "")).startswith(_DATA_LOADERS):
            process.run = run
        return bootstrap(process, *args, **kwargs)

    process_class._bootstrap = _bootstrap
