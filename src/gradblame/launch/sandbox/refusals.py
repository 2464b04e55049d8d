"""What the sandbox did not allow, and the flag that would. Each is a line on the rerun's stderr."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from functools import cache

_LINE = re.compile(r"gradblame: (refused [^\n]* permits it)\.\n")


def of_connection(host: str) -> str:
    return f"refused a connection to {host}; --allow-network permits it"


def of_write(path: str, reason: str) -> str:
    return f"refused a write to {path}, as {reason}; --allow-write {shlex.quote(path)} permits it"


@cache
def announce(refusal: str) -> None:
    """Once, however often the program tries again."""
    printable = "".join(each if each.isprintable() else "?" for each in refusal)
    with suppress(OSError):
        os.write(2, f"gradblame: {printable}.\n".encode())


def found_in(stderr: str) -> list[str]:
    return _LINE.findall(stderr)
