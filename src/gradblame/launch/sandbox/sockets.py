"""Lets a job's processes talk to each other, and to nothing else. Each public method is an action of `syscalls.py`."""

from __future__ import annotations

import errno
import os
import socket
import struct
from collections.abc import Callable, Collection
from itertools import count

from gradblame.launch.sandbox import peers, refusals
from gradblame.launch.sandbox.files import Files
from gradblame.launch.sandbox.ptrace import StoppedCall
from gradblame.launch.sandbox.rules import Rules
from gradblame.launch.sandbox.syscalls import fail
from gradblame.launch.sandbox.view import View, within

_NAME_SERVER_PORT = 53
_LONGEST_ADDRESS, _LONGEST_QUERY = 128, 512
# C's `struct msghdr` as far as we need it: the address and its length, and the list of buffers.
_MESSAGE, _MESSAGE_SPACING = struct.Struct("QI4xQ"), 64
# Services of the system that store nothing: looking up users, and the GPU's driver.
_SYSTEM_SOCKETS = (
    "/run/nscd",
    "/var/lib/sss/pipes",
    "/run/systemd/userdb",
    "/run/nvidia-persistenced",
    "/run/nvidia-fabricmanager",
    os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"),
)


class Sockets:
    """Unix sockets are made in the rules' `memory`, whose path is short, as their limit is 107 bytes."""

    def __init__(self, view: View, files: Files, rules: Rules, processes: Callable[[], Collection[int]]) -> None:
        self._view, self._files, self._folder = view, files, rules.memory
        self._allow_network, self._processes = rules.permissions.allow_network, processes
        self._numbers = count()
        self._abstract_names = {f"\0{rules.inbox}".encode()}
        self._datagram_sockets: set[str] = set()
        # Datagram sockets that are connected to the outside. That alone sends nothing, and is how programs learn
        # their own address.
        self._outside: dict[str, tuple[str, int]] = {}

    def socket(self, call: StoppedCall) -> None:
        def note(descriptor: int) -> int:
            if descriptor >= 0:
                self._datagram_sockets.add(call.opened(descriptor))
            return descriptor

        if call["type"] & 0xF != socket.SOCK_STREAM:
            call.afterwards = note

    def bind(self, call: StoppedCall) -> None:
        family, rest = _read_address(call, call["address"], call.integer("length"))
        if family != socket.AF_UNIX or not rest:
            return
        if rest.startswith(b"\0"):
            self._abstract_names.add(rest)
            return
        path = self._files.resolved(call, _path_in(rest), False).path
        if self._view.find(path):
            raise fail(errno.EADDRINUSE)
        if not self._view.is_real(path):
            place = os.path.join(self._folder, str(next(self._numbers)))
            os.symlink(place, self._view.vacant(path))
            call["address"], call["length"] = _copy_in_address(call, place)

    def connect(self, call: StoppedCall) -> None:
        self._outside.pop(call.opened(call.integer("fd")), None)
        if changed := self._checked(call, call["address"], call.integer("length"), lambda: b""):
            call["address"], call["length"] = changed

    def send(self, call: StoppedCall) -> None:
        if "message" in call:
            for index in range(call.integer("count", 1)):
                self._send_message(call, call["message"] + index * _MESSAGE_SPACING)
        elif not call["address"]:
            self.write(call)
        elif changed := self._checked(call, call["address"], call.integer("length"), lambda: _buffer_of(call)):
            call["address"], call["length"] = changed

    def _send_message(self, call: StoppedCall, at: int) -> None:
        header = call.read(at, _MESSAGE_SPACING)
        address, length, buffers = _MESSAGE.unpack_from(header)

        def content() -> bytes:
            return _start_of(call, *struct.unpack("QQ", call.read(buffers, 16)))

        self._check_connected(call, content)
        if address and (changed := self._checked(call, address, length, content)) and "count" not in call:
            call["message"] = call.copy_in(_MESSAGE.pack(*changed, buffers) + header[_MESSAGE.size :])

    def write(self, call: StoppedCall) -> None:
        self._check_connected(call, lambda: _buffer_of(call))

    def _check_connected(self, call: StoppedCall, content: Callable[[], bytes]) -> None:
        if self._outside and (peer := self._outside.get(call.opened(call.integer("fd")))):
            self._refuse_datagram(*peer, content())

    def _checked(
        self, call: StoppedCall, address: int, length: int, content: Callable[[], bytes]
    ) -> tuple[int, int] | None:
        """Refuse an address outside the job. Returns the address and length to use in its place, if any."""
        family, rest = _read_address(call, address, length)
        if family == socket.AF_UNIX and rest and not rest.startswith(b"\0"):
            path = self._files.resolved(call, _path_in(rest), True).path
            place = self._view.existing(path)
            if self._view.is_own(place) or any(within(path, each) for each in _SYSTEM_SOCKETS) or self._allow_network:
                return _copy_in_address(call, place) if within(place, self._folder) else None
            self._refuse(path)
        elif self._allow_network or family in (socket.AF_UNSPEC, socket.AF_NETLINK):
            return None
        elif family == socket.AF_UNIX and rest not in self._abstract_names:
            self._refuse("@" + os.fsdecode(rest.strip(b"\0")))
        elif family in (socket.AF_INET, socket.AF_INET6):
            packed = rest[2:6] if family == socket.AF_INET else rest[6:22]
            if len(packed) not in (4, 16):
                raise fail(errno.EINVAL)
            self._check_internet(call, socket.inet_ntop(family, packed), int.from_bytes(rest[:2]), content)
        elif family != socket.AF_UNIX:
            self._refuse(f"an address of family {family}")
        return None

    def _check_internet(self, call: StoppedCall, host: str, port: int, content: Callable[[], bytes]) -> None:
        name = call.opened(call.integer("fd"))
        kind = socket.SOCK_DGRAM if name in self._datagram_sockets else socket.SOCK_STREAM
        if peers.is_served_by(self._processes(), host, port, kind):
            return
        if kind == socket.SOCK_STREAM:
            self._refuse(peers.shown(host, port) if peers.is_served(host, port, kind) else None)
        elif call.syscall.action == "connect":
            self._outside[name] = host, port
        else:
            self._refuse_datagram(host, port, content())

    def _refuse_datagram(self, host: str, port: int, content: bytes) -> None:
        """A DNS query for this machine's own name is allowed, because the ranks find each other by it."""
        if port != _NAME_SERVER_PORT or not (name := _name_asked_for(content)):
            self._refuse(peers.shown(host, port))
        elif name.endswith(".arpa"):
            self._refuse(None)
        elif not peers.is_this_machine(name):
            self._refuse(name)

    def _refuse(self, peer: str | None) -> None:
        if peer:
            refusals.announce(refusals.of_connection(peer))
        raise fail(errno.ECONNREFUSED)


def _read_address(call: StoppedCall, address: int, length: int) -> tuple[int, bytes]:
    """The family, and the bytes after it."""
    if not 2 <= length <= _LONGEST_ADDRESS:
        raise fail(errno.EINVAL)
    data = call.read(address, length)
    return int.from_bytes(data[:2], "little"), data[2:]


def _copy_in_address(call: StoppedCall, place: str) -> tuple[int, int]:
    data = struct.pack("H", socket.AF_UNIX) + os.fsencode(place) + b"\0"
    return call.copy_in(data), len(data)


def _path_in(address: bytes) -> str:
    return os.fsdecode(address.partition(b"\0")[0])


def _buffer_of(call: StoppedCall) -> bytes:
    return _start_of(call, call["buffer"], call["size"]) if "buffer" in call else b""


def _start_of(call: StoppedCall, buffer: int, size: int) -> bytes:
    return call.read(buffer, min(size, _LONGEST_QUERY))


def _name_asked_for(query: bytes) -> str:
    """In DNS, a header of 12 bytes is followed by each part of the name, after its length."""
    parts, at = [], 12
    while at < len(query) and query[at]:
        parts.append(query[at + 1 : at + 1 + query[at]].decode("ascii", "replace"))
        at += 1 + query[at]
    return ".".join(parts)
