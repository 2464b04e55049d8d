"""A way for a process to reach its job when the job's folder is full, missing or removed. Only Linux has it.

It is a socket with no file. The kernel holds a message until the job reads it, so the sender seldom has to wait.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
import sys
import threading
from contextlib import suppress

from gradblame.launch.sigterm import above_the_streams

_TIMEOUT_S = 10
_CREDENTIALS = struct.Struct("iII")


class Inbox:
    """`address` is empty where there can be none."""

    def __init__(self) -> None:
        self.address = ""
        self._files: dict[str, bytes] = {}
        self._lock = threading.RLock()
        if sys.platform == "linux":
            with suppress(OSError):
                address = f"gradblame-{os.urandom(8).hex()}"
                self._socket = socket.socket(fileno=above_the_streams(socket.socket(socket.AF_UNIX).detach()))
                self._socket.bind(f"\0{address}")
                self._socket.listen(socket.SOMAXCONN)
                self._socket.setblocking(False)
                self.address = address

    def files(self) -> dict[str, bytes]:
        """The latest content that was sent under each name."""
        with self._lock:
            with suppress(OSError):
                while self._is_open():
                    self._receive(self._socket.accept()[0])
            return dict(self._files)

    def close(self) -> None:
        with self._lock:
            if self._is_open():
                # Forked children hold it too, and would keep it listening.
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                self._socket.close()
            elif self.address:
                self._socket.detach()

    def _is_open(self) -> bool:
        """The program may have closed it, and opened something of its own under that number."""
        try:
            return bool(self.address) and self._socket.getsockname() == f"\0{self.address}".encode()
        except OSError:
            return False

    def _receive(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream, suppress(OSError, ValueError):
            if _is_same_user(connection):
                connection.settimeout(_TIMEOUT_S)
                name, size = stream.readline().decode().split()
                # It is shorter if the sender was killed.
                if len(data := stream.read()) == int(size):
                    self._files[name] = data


def send(address: str, name: str, data: bytes) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        # The system's timeout, because Python's raises a TimeoutError, which a program's signal handler may raise too.
        connection.setblocking(True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _TIMEOUT_S, 0))
        connection.connect(f"\0{address}")
        if not _is_same_user(connection):
            raise PermissionError(errno.EPERM, "the job has ended, and another user has taken its address")
        # Without the flag, a program that has restored SIGPIPE would die of a job that has just ended.
        connection.sendall(f"{name} {len(data)}\n".encode() + data, socket.MSG_NOSIGNAL)


def _is_same_user(connection: socket.socket) -> bool:
    """Anyone can connect to a socket with no file, as it has no permissions."""
    _, user, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return bool(user == os.geteuid())
