"""Tells scripts from commands, checks that they exist, and runs a command as a shell would, passing signals on."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import NoReturn

from gradblame.launch.program import ProgramError
from gradblame.report.redaction import without_arguments

_PYTHON_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".zip")
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_CANARY_S = 0.1


def is_python_source(path: str) -> bool:
    """Whether `gradblame run -- PATH` stands for `python PATH`."""
    if path.endswith(_PYTHON_SUFFIXES):
        return True
    if os.path.isdir(path):
        return os.path.isfile(os.path.join(path, "__main__.py")) and shutil.which(path) is None
    start = _start_of(path)
    if start is None or path.endswith(".sh"):
        return False
    if start.startswith(b"#!"):
        interpreter = start.partition(b"\n")[0]
        # A console script names the Python of its own environment, which need not be ours.
        return b"python" in interpreter and (b"/env " in interpreter or not os.access(path, os.X_OK))
    try:
        with open(path, "rb") as file:
            return b"\0" not in start and bool(compile(file.read(), path, "exec", dont_inherit=True))
    except (SyntaxError, ValueError):
        return False


def check_runnable(program: Sequence[str]) -> None:
    """Refuse a script, module or command that is not there, without running any of it."""
    name = program[0]
    if name == "--":
        # It may bring a Python of its own, so ours needs no torch.
        _executable(program[1])
        return
    if name == "-m":
        package = program[1].partition(".")[0]
        if not (
            package and (package in sys.modules or PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package))
        ):
            raise ProgramError(f"no module named {program[1]!r}")
    elif _is_command(name):
        command = shlex.join(without_arguments(program))
        raise ProgramError(f"{name} is not a Python script; to run a command, write: -- {command}")
    elif not os.access(name, os.R_OK):
        raise ProgramError(f"cannot open {name}: {'permission denied' if os.path.exists(name) else 'no such file'}")
    if find_spec("torch") is None:
        raise ProgramError("torch is not installed here; install gradblame in the environment that has PyTorch")


def _is_command(name: str) -> bool:
    if name.endswith(_PYTHON_SUFFIXES) or os.path.isdir(name):
        return False
    start = _start_of(name) or b""
    is_for_another = start.startswith(b"#!") and b"python" not in start.partition(b"\n")[0]
    is_installed = not os.path.exists(name) and shutil.which(name)
    return bool(is_for_another or is_installed or start.startswith(b"\x7fELF") or (start and name.endswith(".sh")))


def run_command(command: Sequence[str]) -> int:
    """The exit status, or minus the signal that ended it."""
    with _Relay() as relay:
        path = _executable(command[0])
        try:
            try:
                # Open descriptors are inherited: MPI talks to its ranks through one.
                child = subprocess.Popen(command, executable=path, close_fds=False)
            except OSError as error:
                if error.errno != errno.ENOEXEC or b"\0" in (_start_of(path) or b""):
                    raise
                # A script with no #! line, which shells run themselves.
                child = subprocess.Popen(["/bin/sh", path, *command[1:]], close_fds=False)
        except OSError as error:
            reason = "the interpreter in its #! line is missing" if error.errno == errno.ENOENT else error.strerror
            raise ProgramError(f"cannot run {command[0]}: {reason}") from None
        relay.pass_to(child)
        return child.wait()


def become(command: Sequence[str]) -> NoReturn:
    """Replace this process with the command."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        path = _executable(command[0])
        with suppress(OSError):
            os.execv(path, list(command))
    except ProgramError:
        path = command[0]
    # The shell runs a script with no #! line, or says what is wrong.
    os.execv("/bin/sh", ["sh", "-c", '"$@"', "sh", path, *command[1:]])


def _executable(name: str) -> str:
    path = os.path.abspath(name)
    if found := shutil.which(path if os.sep in name else name) or shutil.which(path):
        return os.path.abspath(found)
    if os.path.isfile(path):
        raise ProgramError(f"cannot run {name}: it is not executable; name its interpreter, as in: -- bash {name}")
    raise ProgramError(f"cannot run {name}: {'it is a folder' if name and os.path.isdir(path) else 'no such command'}")


def _start_of(path: str) -> bytes | None:
    # Reading a pipe would use it up.
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(256)
    return None


class _Relay:
    """Passes on the signals that were sent to this process alone.

    Ctrl-C and `timeout` signal the whole process group, and a second signal would cut the command's own cleanup
    short. Nothing portable tells who else got one, so we keep an idle shell in the group, as a canary: if it
    dies, the whole group got the signal.
    """

    def __enter__(self) -> _Relay:
        self._child: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._canary = self._new_canary()
        not_ignored = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._received) for number in not_ignored}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self._canary is not None:
            self._canary.communicate()

    def pass_to(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        for number in self._early:
            child.send_signal(number)

    def _received(self, number: int, _: object) -> None:
        to_group = False
        if self._canary is not None:
            with suppress(subprocess.TimeoutExpired):
                self._canary.wait(_CANARY_S)
                self._canary.communicate()
                to_group, self._canary = True, self._new_canary()
        if self._child is None:
            self._early.append(number)
            return
        with suppress(ProcessLookupError):
            if not to_group or os.getpgid(self._child.pid) != os.getpgrp():
                self._child.send_signal(number)

    @staticmethod
    def _new_canary() -> subprocess.Popen[bytes] | None:
        try:
            # With the trap, Ctrl-\\ leaves no core file.
            script = ["/bin/sh", "-c", "trap exit QUIT; read -r _"]
            return subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        except OSError:
            return None
