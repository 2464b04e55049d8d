"""How much memory is left. Linux kills a process that runs out, so a replay must stop before that."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

# A container's limit and what it uses, in the two versions of cgroups.
_CONTAINER = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))
_STATISTICS = ("inactive_file", "total_inactive_file")
_RESERVE, _BETWEEN_LOOKS = 256 << 20, 64 << 20


def free_bytes() -> int:
    free = int(psutil.virtual_memory().available)
    for limit, used in _CONTAINER:
        limit_file = Path("/sys/fs/cgroup", limit)
        # Without a limit, the file says "max".
        with suppress(OSError, ValueError):
            rows = dict(line.split() for line in limit_file.with_name("memory.stat").read_text().splitlines())
            cached = max(int(rows.get(name, 0)) for name in _STATISTICS)
            free = min(free, int(limit_file.read_text()) - int(Path("/sys/fs/cgroup", used).read_text()) + cached)
    return free


class Headroom:
    """For the host's memory. A device raises an error that can be caught."""

    def __init__(self) -> None:
        self._unlooked = 0

    def allows(self, size: int) -> bool:
        """Whether a result of this size fits, and the few of its size that its backward needs."""
        self._unlooked += size
        if self._unlooked < _BETWEEN_LOOKS:
            return True
        self._unlooked = 0
        return free_bytes() > _RESERVE + 4 * size
