"""A process joins its job once it imports torch, or is forked from one that has. DataLoader workers never join."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

from gradblame.compat.patches import drop_own_frame
from gradblame.launch.board import Plan
from gradblame.launch.member import Member
from gradblame.session.ending import clean_traceback

_DATA_LOADERS = ("torch.utils.data.", "torchdata.")
_follows_forks = False


def join(plan: Plan) -> None:
    """Called once torch has been imported."""
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and getattr(multiprocessing.current_process(), "_inheriting", False):
        # It is still importing its parent's script, and may turn out to be a DataLoader's worker.
        _start_with_target(plan)
    else:
        _start(plan).unwind_if_stopped()


def follow_forks(plan: Plan) -> None:
    """Call after the task has started. A child then first stops its copy of this task, and then starts its own."""
    global _follows_forks

    def forked() -> None:
        caller = sys._getframe().f_back
        module = caller.f_globals.get("__name__") if caller else None
        if module in ("multiprocessing.popen_fork", "multiprocessing.forkserver"):
            _start_with_target(plan)
        elif module != "subprocess":  # which is about to exec
            _start(plan)

    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(after_in_child=forked)


def _start(plan: Plan) -> Member:
    member = Member(plan)
    member.start_task()
    follow_forks(plan)
    return member


def _start_with_target(plan: Plan) -> None:
    """In a child of multiprocessing, which catches its target's exception and may run no exit handlers."""
    process_class = import_module("multiprocessing.process").BaseProcess
    bootstrap = process_class._bootstrap

    def _bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        process_class._bootstrap = bootstrap
        real_run = process.run

        def run() -> None:
            member = _start(plan)
            try:
                member.unwind_if_stopped()
                real_run()
            except BaseException as error:
                drop_own_frame(error)
                clean_traceback(error)
                # `mp.spawn` turns its target's exception into `sys.exit(1)`.
                is_failure = isinstance(error, SystemExit) and error.code
                member.finish_task((is_failure and error.__context__) or error)
                if isinstance(error, Exception) and member.stopped_elsewhere:
                    sys.exit(1)
                raise
            member.finish_task(None)

        if not str(getattr(getattr(process, "_target", None), "__module__", "")).startswith(_DATA_LOADERS):
            process.run = run
        return bootstrap(process, *args, **kwargs)

    process_class._bootstrap = _bootstrap
