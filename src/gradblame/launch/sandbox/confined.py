"""Puts the parts of the sandbox together, in the process that traces the program."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Callable

import psutil

from gradblame.launch import SANDBOX_VARIABLE
from gradblame.launch.sandbox import landlock, refusals, syscalls
from gradblame.launch.sandbox.files import Files
from gradblame.launch.sandbox.large_files import LargeFiles
from gradblame.launch.sandbox.ptrace import StoppedCall, Tracer
from gradblame.launch.sandbox.rules import Content, Rules
from gradblame.launch.sandbox.sockets import Sockets
from gradblame.launch.sandbox.syscalls import fail
from gradblame.launch.sandbox.view import View


class Confined:
    """Make it, fork, and call `attach` in the parent and then `enter` in the child. It has three actions of its own."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._marker = os.path.join(rules.folder, "inside")
        # A large file that the program wrote to, so that the run must be made again.
        self.written: str | None = None
        view = View(rules.folder, rules.memory, rules.permissions.allow_write)
        # Hidden files first, because a folder may take the place of a file.
        overlay = sorted(rules.overlay.items(), key=lambda pair: pair[1].data is not None)
        for path, content in [*overlay, (self._marker, Content(b""))]:
            view.replace(path, *content)
            for compiled in _bytecode_of(path):
                view.show(compiled, None)
        self._large = large = LargeFiles(rules.written, self._start_again)
        files = Files(view, large)
        self._tracer = tracer = Tracer(lambda call: self._actions[call.syscall.action](call), large.faulted)
        self._sockets = sockets = Sockets(view, files, rules, lambda: tracer.processes)
        self._actions: dict[str, Callable[[StoppedCall], None]] = {}
        for action in {each.action for each in syscalls.SYSCALLS.values()} - {"none"}:
            owner = next(each for each in (self, files, large, sockets) if hasattr(each, action))
            self._actions[action] = getattr(owner, action)
        self.attach, self.follow, self.kill_all = tracer.attach, tracer.follow, tracer.kill_all
        self.opened = files.opened

    def enter(self) -> None:
        rules = self._rules
        os.environ[SANDBOX_VARIABLE] = self._marker
        allowed = [each if os.path.isdir(each) else os.path.dirname(each) for each in rules.permissions.allow_write]
        syscalls.give_up_privileges()
        streams = ["/proc/self/fd/1", "/proc/self/fd/2"]
        landlock.confine_writes([rules.folder, rules.memory, "/dev", "/proc", *streams, *allowed])
        syscalls.install_filter()

    def write(self, call: StoppedCall) -> None:
        self._large.write(call)
        self._sockets.write(call)

    def signal(self, call: StoppedCall) -> None:
        """A launch script's `pkill python` must not end the user's real training."""
        pid, number = call.integer("pid"), call.integer("signal")
        if not number or not pid or self._tracer.follows(pid):
            return
        if pid < -1 and -pid in map(_group_of, self._tracer.processes):
            return
        # Without a signal, this only raises if there is no such process.
        os.kill(pid, 0)
        if pid < 0 or not _has_ended(pid):
            raise fail(errno.EPERM)
        call.answer = 0

    def refuse(self, call: StoppedCall) -> None:
        refusals.announce(f"refused the system call `{call.syscall.name}`; --no-sandbox permits it")
        raise fail(errno.EPERM)

    def _start_again(self, place: str) -> None:
        self.written = place
        self.kill_all()


def _bytecode_of(path: str) -> list[str]:
    """Its `.pyc` files. Python would use them if the edited source had the same size and time, to the second."""
    folder, name = os.path.split(path)
    pattern = glob.escape(os.path.join(folder, "__pycache__", name.removesuffix("py"))) + "*.pyc"
    return glob.glob(pattern) if name.endswith(".py") else []


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None


def _has_ended(pid: int) -> bool:
    """A zombie is no longer traced, but its parent may still signal it."""
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return True
