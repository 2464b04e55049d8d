"""The folder through which the processes of a job talk. What can't be written there is sent to the job's inbox."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradblame.launch.inbox import Inbox, send
from gradblame.launch.processes import Process
from gradblame.report.model import Ending

# Flags. The first says that a process has met `--steps` or `--halt`; the second, that the rest were told to end.
STOPPING, STOPPED = "stopping", "stopped"


@dataclass(frozen=True)
class Plan:
    """What each process of a job is to do. It travels in the environment."""

    folder: str
    # The function that is called in each, as `module:name`.
    entry: str
    options: dict[str, Any]
    # Whether a process may ask for the whole job to stop.
    may_stop: bool
    # Whether a process that has trained runs the program's `atexit` handlers.
    exit_handlers: bool = True
    # The address of the job's `Inbox`.
    inbox: str = ""


@dataclass
class Status:
    """What a process says about itself."""

    # The path of its files, less their suffixes.
    stem: str
    pid: int
    started: str
    # Without its arguments.
    command: str
    host: str = field(default_factory=platform.node)
    rank: int | None = None
    trains: bool = False
    in_debugger: bool = False
    # It has met the job's limit, and is being unwound.
    stopping: bool = False
    # Set once all its results are saved.
    ended: Ending | None = None
    # How often it has saved something.
    saves: int = 0

    @property
    def process(self) -> Process | None:
        """None if it runs on another machine."""
        return Process(self.pid, self.started) if self.host == platform.node() else None

    @property
    def is_at_work(self) -> bool:
        return self.ended is None and (self.process is None or self.process.is_alive)

    def files(self, suffix: str) -> Path:
        return Path(self.stem + suffix)


class Board:
    """Failing to write is never an error. Only the job's own process has the `inbox`, and sees what was sent."""

    def __init__(self, plan: Plan, inbox: Inbox | None = None) -> None:
        self.folder = Path(plan.folder)
        self._address, self._inbox = plan.inbox, inbox
        self._sent: set[str] = set()
        self._known: dict[str, Status] = {}

    def statuses(self) -> list[Status]:
        """In the order in which the processes joined."""
        known, names = dict(self._known), set(self._received())
        with suppress(OSError):
            names.update(os.listdir(self.folder))
        for name in names:
            if name.endswith(".status") and (name not in known or known[name].ended is None):
                with suppress(OSError, ValueError, TypeError):
                    known[name] = Status(**json.loads(self.read(self.folder / name)))
        self._known = known
        return [known[name] for name in sorted(known)]

    def read(self, path: Path) -> bytes:
        received = self._received()
        return received[path.name] if path.name in received else path.read_bytes()

    def write(self, path: Path, data: bytes | str) -> bool:
        """Readers never see half of it."""
        draft = self.folder / f"{os.urandom(6).hex()}.tmp"
        content = data.encode() if isinstance(data, str) else data
        # What was sent once is always sent, since it is read in place of the file.
        if path.name not in self._sent and _succeeds(lambda: (draft.write_bytes(content), draft.replace(path))):
            return True
        _succeeds(draft.unlink)
        return self._send(path.name, content)

    def raise_flag(self, name: str) -> bool:
        """Whether this process was the first to."""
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
        # Then it is not the system's, but a TimeoutError from the program's own signal handler.
        if error.errno is None:
            raise
        return False
    return True
