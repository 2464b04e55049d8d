"""What a rerun may do, and what it sees in place of the real files."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gradblame.settings import Permissions


class Content(NamedTuple):
    """What to show at a path: a file's bytes, a link's target, or None for nothing."""

    data: bytes | None
    mode: int = stat.S_IFREG | 0o644

    @classmethod
    def like(cls, path: str, data: bytes) -> Content:
        """With the mode of the file that it replaces, which may be run as a command."""
        return cls(data, os.stat(path).st_mode)


@dataclass(frozen=True)
class Rules:
    permissions: Permissions
    # Two empty folders that are removed afterwards. The second is in RAM, and has a short path.
    folder: str
    memory: str
    # The name of gradblame's own socket.
    inbox: str
    # The files that the program sees in place of the real ones, by real path.
    overlay: Mapping[str, Content]
    # Large files that an earlier attempt wrote to.
    written: frozenset[str]
