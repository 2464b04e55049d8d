"""A program that is not Python source: found and run as a shell would, with signals passed on."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from gradblame.launch.program import ProgramError, check_program
from gradblame.report.redaction import without_arguments

_PYTHON_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".zip")
_PASSED_ON = [getattr(signal, f"SIG{name}") for name in "HUP INT QUIT TERM USR1 USR2".split() if os.name == "posix"]
_WITNESS_S = 0.1


def is_python_source(path: str) -> bool:
    """Whether `python PATH` is what the user means by this word after `--`."""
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
    if program[0] == "--":
        _executable(program[1])
        return
    name = program[0]
    if name != "-m" and not name.endswith(_PYTHON_SUFFIXES) and not os.path.isdir(name):
        start = _start_of(name) or b""
        is_for_another = start.startswith(b"#!") and b"python" not in start.partition(b"\n")[0]
        is_installed = not os.path.exists(name) and shutil.which(name)
        if is_for_another or is_installed or start.startswith(b"\x7fELF") or (start and name.endswith(".sh")):
            raise ProgramError(
                f"{name} is not a Python script; to run a command, write: -- {shlex.join(without_arguments(program))}"
            )
    check_program(program)


def command_for(program: Sequence[str]) -> list[str]:
    """What to execute for `Options.program`."""
    return list(program[1:]) if program[0] == "--" else [sys.executable, *program]


def run_command(command: Sequence[str], on_start: Callable[[int], None], **popen: Any) -> int:
    """The exit status, or minus the signal that ended it."""
    with _Relay() as relay:
        # Open descriptors are inherited: MPI talks to its ranks through one.
        popen = {"close_fds": False, **popen}
        path = _executable(command[0], popen.get("cwd") or "")
        try:
            try:
                child = subprocess.Popen(command, executable=path, **popen)
            except OSError as error:
                if error.errno != errno.ENOEXEC or b"\0" in (_start_of(path) or b""):
                    raise
                # A script with no #! line, which shells run themselves.
                child = subprocess.Popen(["/bin/sh", path, *command[1:]], **popen)
        except OSError as error:
            reason = "the interpreter in its #! line is missing" if error.errno == errno.ENOENT else error.strerror
            raise ProgramError(f"cannot run {command[0]}: {reason}") from None
        on_start(child.pid)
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


def _executable(name: str, folder: str | os.PathLike[str] = "") -> str:
    path = os.path.abspath(os.path.join(folder, name))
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
    short. Nothing portable tells who else got one, so an idle shell stands in the group as a witness.
    """

    def __enter__(self) -> _Relay:
        self._child: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._witness = self._new_witness()
        heeded = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._received) for number in heeded}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self._witness is not None:
            self._witness.communicate()

    def pass_to(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        for number in self._early:
            child.send_signal(number)

    def _received(self, number: int, _: object) -> None:
        to_group = False
        if self._witness is not None:
            with suppress(subprocess.TimeoutExpired):
                self._witness.wait(_WITNESS_S)
                self._witness.communicate()
                to_group, self._witness = True, self._new_witness()
        if self._child is None:
            self._early.append(number)
            return
        with suppress(ProcessLookupError):
            if not to_group or os.getpgid(self._child.pid) != os.getpgrp():
                self._child.send_signal(number)

    @staticmethod
    def _new_witness() -> subprocess.Popen[bytes] | None:
        try:
            # With the trap, Ctrl-\\ leaves no core file.
            script = ["/bin/sh", "-c", "trap exit QUIT; read -r _"]
            return subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        except OSError:
            return None
