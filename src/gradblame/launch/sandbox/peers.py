"""Tells the job's own processes, which may talk to each other, from the services around it."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psutil


def is_this_machine(host: str) -> bool:
    """For a name or an address. It looks nothing up."""
    try:
        address = _address(host)
    except ValueError:
        return host.partition(".")[0].lower() in ("", "localhost", socket.gethostname().partition(".")[0].lower())
    if address.is_loopback or address.is_unspecified:
        return True
    own = (each for interface in psutil.net_if_addrs().values() for each in interface)
    return any(each.family in (socket.AF_INET, socket.AF_INET6) and _address(each.address) == address for each in own)


def is_served_by(pids: Iterable[int], host: str, port: int, kind: int) -> bool:
    """Whether one of these processes is what answers at this address."""
    if not is_this_machine(host):
        return False
    for pid in pids:
        with suppress(psutil.Error):
            if any(_answers(each, host, port, kind) for each in psutil.Process(pid).net_connections()):
                return True
    return False


def is_served(host: str, port: int, kind: int) -> bool:
    """Whether anything may answer there. If not, as when a rank connects before rank 0 listens, we say nothing."""
    try:
        return not is_this_machine(host) or any(_answers(each, host, port, kind) for each in psutil.net_connections())
    except psutil.Error:
        return True


def shown(host: str, port: int) -> str:
    with suppress(ValueError):
        host = str(_address(host))
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _answers(connection: Any, host: str, port: int, kind: int) -> bool:
    if connection.type != kind or not connection.laddr or connection.laddr.port != port:
        return False
    if kind == socket.SOCK_STREAM and connection.status != psutil.CONN_LISTEN:
        return False
    bound = _address(connection.laddr.ip)
    try:
        called = _address(host)
    except ValueError:
        return True
    if bound.is_unspecified:
        return bound.version >= called.version
    return bound == called or (called.is_unspecified and bound.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
