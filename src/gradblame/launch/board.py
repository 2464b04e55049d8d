"""The files and flags through which a job's processes talk. They are in the job's folder, or else in its inbox."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradblame.launch.inbox import Inbox, send
from gradblame.report.model import Ending

# Flags. The first says that a process has reached `--steps` or `--halt`; the second, that the others were told to end.
STOPPING, STOPPED = "stopping", "stopped"


@dataclass(frozen=True)
class Plan:
    """What each process of a job must do. It is passed in the environment."""

    folder: str
    # The address of the job's `Inbox`.
    inbox: str
    # As `module:name`. Each process calls it with `options` and its `Member`, and gets a `Task`.
    entry: str
    options: dict[str, Any]
    # Whether a process may ask for the whole job to stop.
    may_stop: bool


@dataclass
class Status:
    """What a process says about itself."""

    # The names of its files start with this.
    name: str
    pid: int
    # From `this_machine`.
    machine: str
    # Without its arguments.
    command: str
    trains: bool = False
    in_debugger: bool = False
    # It has reached `--steps` or `--halt`, and is ending.
    stopping: bool = False
    # Set once all its results are saved.
    ended: Ending | None = None
    # How often it has saved its results.
    saves: int = 0


def this_machine() -> str:
    """Equal for processes to which a pid means the same. A container may share the host's name, but not its pids."""
    with suppress(OSError):
        return f"{os.uname().nodename} {os.readlink('/proc/self/ns/pid')}"
    return os.uname().nodename


class Board:
    """A failed write raises nothing. Only gradblame's own process has the `inbox`, and sees what was sent to it."""

    def __init__(self, plan: Plan, inbox: Inbox | None = None) -> None:
        self.folder = Path(plan.folder)
        self._address, self._inbox = plan.inbox, inbox
        self._sent: set[str] = set()
        self._known: dict[str, Status] = {}

    def statuses(self) -> list[Status]:
        """Of all processes that have imported torch, except DataLoader workers, in the order in which they did."""
        known, names = dict(self._known), set(self._received())
        with suppress(OSError):
            names.update(os.listdir(self.folder))
        for name in names:
            if name.endswith(".status") and (name not in known or known[name].ended is None):
                with suppress(OSError, ValueError, TypeError):
                    known[name] = Status(**json.loads(self.read(name)))
        self._known = known
        return [known[name] for name in sorted(known)]

    def read(self, file: str | Path) -> bytes:
        path, received = self.folder / file, self._received()
        return received[path.name] if path.name in received else path.read_bytes()

    def write(self, file: str | Path, data: bytes | str) -> bool:
        """Whether it succeeded. Readers never see half of it."""
        draft, path = self.folder / f"{os.urandom(6).hex()}.tmp", self.folder / file
        content = data.encode() if isinstance(data, str) else data
        # `read` prefers the inbox, so a file that was sent once must be sent from then on.
        if path.name not in self._sent and _succeeds(lambda: (draft.write_bytes(content), draft.replace(path))):
            return True
        _succeeds(draft.unlink)
        return self._send(path.name, content)

    def raise_flag(self, name: str) -> bool:
        """Whether this process was the first to raise it."""
        if _succeeds(lambda: (self.folder / name).touch(exist_ok=False)):
            return True
        return not self.has_flag(name) and self._send(name, b"")

    def has_flag(self, name: str) -> bool:
        return _succeeds((self.folder / name).stat) or name in self._received()

    def ending(self, flag: str) -> Ending | None:
        """Why the job is `STOPPING` or `STOPPED`, if it is."""
        endings: tuple[Ending, ...] = ("halted", "steps")
        return next((ending for ending in endings if self.has_flag(f"{flag}.{ending}")), None)

    def _send(self, name: str, data: bytes) -> bool:
        is_sent = bool(self._address) and _succeeds(lambda: send(self._address, name, data))
        if is_sent:
            self._sent.add(name)
        return is_sent

    def _received(self) -> dict[str, bytes]:
        return self._inbox.files() if self._inbox else {}


def _succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except OSError as error:
        # With no errno, it is a TimeoutError from the program's own signal handler, which the program must get.
        if error.errno is None:
            raise
        return False
    return True
