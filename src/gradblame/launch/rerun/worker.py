"""Starts and supervises the runs that a `Runner` asks for.

The runner sends four descriptors for each: a connection, and the program's three streams. The supervisor reads a
`Request` from the connection, answers with the program's exit status once there is one, and lastly with a `RunEnd`.
It kills the program as soon as the runner sends anything more, or dies.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import NoReturn

from gradblame.launch.commands import become
from gradblame.launch.program import ProgramError, announce, flush_streams, run_program
from gradblame.launch.sandbox import syscalls
from gradblame.launch.sandbox.confined import Confined
from gradblame.launch.sandbox.rules import Rules
from gradblame.launch.sandbox.unconfined import Unconfined
from gradblame.launch.scratch import scratch_folder


@dataclass(frozen=True)
class Request:
    program: tuple[str, ...]
    folder: str
    environment: dict[str, str]
    rules: Rules


@dataclass(frozen=True)
class RunEnd:
    # Why the program could not be started.
    error: str | None = None
    opened: set[str] = field(default_factory=set)
    # A large file that the program wrote to, so that the run must be made again.
    written: str | None = None


def serve(descriptor: int, preloaded: str | None = None) -> NoReturn:
    """With a module to preload, scripts are run in a fork of this process, which saves importing torch each time."""
    if preloaded:
        _preload(preloaded)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=descriptor) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                requests.close()
                _supervise_and_exit(descriptors, bool(preloaded))
            for each in descriptors:
                os.close(each)
    # Shutting torch down properly would take a second more.
    os._exit(0)


def _preload(module: str) -> None:
    # Importing torch's compiler makes temporary folders, which only an exit handler would remove.
    with scratch_folder() as tempfile.tempdir:
        importlib.import_module(module)
        # Every optimizer imports the compiler, which takes seconds. This public call imports it too.
        importlib.import_module("torch").compiler.disable(_preload)
    tempfile.tempdir = None
    # The garbage collector then leaves torch's objects alone, in every run.
    gc.freeze()


def _supervise_and_exit(descriptors: list[int], is_preloaded: bool) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, stream in enumerate(descriptors[1:]):
            os.dup2(stream, number)
            os.close(stream)
        runner = Connection(descriptors[0])
        try:
            ending = _supervise(runner, runner.recv(), is_preloaded)
        except ProgramError as error:
            ending = RunEnd(str(error))
        runner.send(ending)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _supervise(runner: Connection, request: Request, is_preloaded: bool) -> RunEnd:
    os.environ.clear()
    os.environ.update(request.environment)
    sandbox = _sandbox_for(request.rules)
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        runner.close()
        ours.close()
        try:
            # So that the program's `kill 0` reaches only the program.
            os.setsid()
            if theirs.recv(1):
                try:
                    sandbox.enter()
                except OSError as error:
                    theirs.send(f"seccomp: {error.strerror}".encode())
                else:
                    theirs.close()
                    _run(request, is_preloaded)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    theirs.close()
    try:
        sandbox.attach(child)
    except OSError as error:
        raise _no_sandbox(f"ptrace: {error.strerror}") from None

    def on_exit(pid: int, status: int) -> None:
        if pid == child and not sandbox.written:
            with suppress(ConnectionError):
                runner.send(os.waitstatus_to_exitcode(status))

    def kill_when_asked() -> None:
        runner.poll(None)
        sandbox.kill_all()

    # The runner may have asked already, so the child is sent its start while it is sure to be alive.
    ours.send(b"!")
    killer = threading.Thread(target=kill_when_asked, daemon=True)
    killer.start()
    sandbox.follow(on_exit)
    if isinstance(sandbox, Unconfined):
        # Processes that the program left behind may still be training.
        killer.join()
    # The connection is reset if the child was killed before it read its start.
    with suppress(ConnectionResetError):
        if refused := ours.recv(200):
            raise _no_sandbox(refused.decode())
    return RunEnd(None, sandbox.opened, sandbox.written)


def _sandbox_for(rules: Rules) -> Confined | Unconfined:
    try:
        if rules.permissions.no_sandbox:
            return Unconfined(rules)
        if not syscalls.IS_SUPPORTED:
            raise _no_sandbox("it needs Linux on x86-64 or ARM64")
        return Confined(rules)
    except OSError as error:
        raise ProgramError(f"cannot write to {rules.folder}: {error.strerror}; set TMPDIR to another folder") from None


def _no_sandbox(reason: str) -> ProgramError:
    return ProgramError(
        f"this system does not allow the sandbox ({reason}), so the program was not run. Add --no-sandbox to run it "
        "anyway; it can then overwrite your checkpoints and logs"
    )


def _run(request: Request, is_preloaded: bool) -> NoReturn:
    os.chdir(request.folder)
    if not is_preloaded:
        become(request.program[1:] if request.program[0] == "--" else [sys.executable, *request.program])
    importlib.invalidate_caches()
    # As `sitecustomize` does in a new Python.
    importlib.import_module("gradblame.launch.startup")
    status = announce(run_program(request.program))
    # What Python does at its end, except for unloading torch, which is slow.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush_streams()
    os._exit(status & 0xFF)
