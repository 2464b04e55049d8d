"""For `--no-sandbox`: what Python alone can do. It shows the overlay to `open` and `import`, and refuses sockets."""

from __future__ import annotations

import _io
import builtins
import errno
import io
import os
import pickle
import signal
import socket
import sys
import tokenize
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gradblame.launch import SANDBOX_VARIABLE, UNCONFINED
from gradblame.launch.program import announce, run_program
from gradblame.launch.sandbox import peers, refusals
from gradblame.launch.sandbox.rules import Content, Rules

# In the rerun's folder. The overlay's files are numbered there, and each gets a flag once it has been opened.
_RULES, _FILE, _OPENED = "rules", "overlay.{}", "opened.{}"


class Unconfined:
    """Has the same methods as `Confined`."""

    written = None

    def __init__(self, rules: Rules) -> None:
        self._rules, self._child = rules, 0
        Path(rules.folder, _RULES).write_bytes(pickle.dumps((os.getpid(), rules)))
        for number, content in enumerate(rules.overlay.values()):
            if content.data is not None:
                Path(rules.folder, _FILE.format(number)).write_bytes(content.data)

    @property
    def opened(self) -> set[str]:
        folder, overlay = self._rules.folder, self._rules.overlay
        return {path for number, path in enumerate(overlay) if Path(folder, _OPENED.format(number)).exists()}

    def attach(self, pid: int) -> None:
        self._child = pid

    def enter(self) -> None:
        os.environ[SANDBOX_VARIABLE] = UNCONFINED

    def follow(self, on_exit: Callable[[int, int], None]) -> None:
        on_exit(*os.waitpid(self._child, 0))

    def kill_all(self) -> None:
        # torchrun gives each rank a process group of its own.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        with suppress(OSError):
            os.killpg(self._child, signal.SIGKILL)


def install(folder: str) -> None:
    """In each Python process of the rerun, before its program starts."""
    supervisor, rules = pickle.loads(Path(folder, _RULES).read_bytes())
    if rules.overlay:
        _show_overlay(folder, rules.overlay)
    if not rules.permissions.allow_network:
        sys.addaudithook(lambda event, args: _check_socket(supervisor, event, args))


def _show_overlay(folder: str, overlay: Mapping[str, Content]) -> None:
    numbers = {path: number for number, path in enumerate(overlay)}
    # Bytecode must not be read for an edited source. PYTHONDONTWRITEBYTECODE keeps it from being written.
    sources = {os.path.splitext(path)[0] for path in overlay if path.endswith(".py")}

    def place_of(file: Any) -> Any:
        if isinstance(file, int):
            return file
        path = Path(os.path.realpath(os.fsdecode(file)))
        if path.parent.name == "__pycache__" and str(path.parents[1] / path.name.partition(".")[0]) in sources:
            return os.path.join(folder, "absent")
        if (number := numbers.get(str(path))) is None:
            return file
        os.close(os.open(os.path.join(folder, _OPENED.format(number)), os.O_CREAT | os.O_WRONLY))
        return os.path.join(folder, _FILE.format(number))

    def run_edited_script(event: str, args: tuple[Any, ...]) -> None:
        # Python opens its main script in C.
        if event == "cpython.run_file" and os.path.realpath(args[0]) in overlay:
            raise SystemExit(announce(run_program(sys.argv)))

    real_open = io.open
    builtins.open = io.open = lambda file, *args, **kwargs: real_open(place_of(file), *args, **kwargs)  # type: ignore[assignment]
    vars(tokenize)["_builtin_open"] = io.open
    _io.open_code = io.open_code = lambda path: real_open(place_of(path), "rb")
    sys.addaudithook(run_edited_script)


def _check_socket(supervisor: int, event: str, args: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = os.fsdecode(args[0] or "")
        is_name = ":" not in host and not host.replace(".", "").isdecimal()
        if is_name and not peers.is_this_machine(host):
            _refuse(host)
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        sender, address = args
        if sender.family in (socket.AF_INET, socket.AF_INET6) and address:
            host, port = address[:2]
            job = [each.pid for each in psutil.Process(supervisor).children(recursive=True)]
            if not peers.is_served_by(job, host, port, sender.type) and peers.is_served(host, port, sender.type):
                _refuse(peers.shown(host, port))


def _refuse(peer: str) -> None:
    refusals.announce(refusal := refusals.of_connection(peer))
    raise ConnectionRefusedError(errno.ECONNREFUSED, f"gradblame {refusal}")
