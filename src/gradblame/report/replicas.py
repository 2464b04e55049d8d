"""What one rank knows of its copy of the weights. Ranks are compared only when their reports are merged.

Lines, wrappers and lists of weights are stored once, and referred to by their index.
"""

from __future__ import annotations

import base64
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

# What DistributedDataParallel did for an update: it averaged the gradients, was under `no_sync`, or was not called.
Sync = Literal["averaged", "no_sync", "bypassed"]
# What a collective was given: the weights' own memory, their gradients', or other tensors of their size.
Payload = Literal["weights", "gradients", "copies"]


@dataclass(frozen=True)
class SavedLine:
    """A call in the user's code, as `Event` shows one."""

    file: str
    line: int
    code: str | None = None
    column: int | None = None
    end_column: int | None = None
    # It has a comment that ignores split-replicas.
    silenced: bool = False


@dataclass(frozen=True)
class Wrapper:
    """A DistributedDataParallel."""

    name: str | None
    made: int | None
    ranks: list[int]
    # Whether ranks are known to count the same updates, as they don't under `Join`, and its forward passes were seen.
    comparable: bool = True


@dataclass(frozen=True)
class Copy:
    """One rank's copy of a weight."""

    # Its key in the ledger.
    key: int
    shape: list[int]
    name: str | None = None
    made: int | None = None
    # The wrapper whose model has it, and what that does with it. "late": added or unfrozen after the wrapping.
    wrapper: int | None = None
    standing: Literal["outside", "averaged", "ignored", "late"] = "outside"
    # All its elements started at one value, as a zero bias does. It then starts equal on all ranks, shared or not.
    constant: bool = False


@dataclass(frozen=True)
class Forward:
    wrapper: int
    sync: Sync
    # The forward pass, or the call that bypassed the wrapper; and the `no_sync`.
    at: int | None = None
    no_sync: int | None = None


@dataclass(frozen=True)
class Exchange:
    """The collectives of one line, between two updates."""

    at: int | None
    operation: str
    payload: Payload
    ranks: list[int]
    # Whether a backward pass had begun since the last update.
    after_backward: bool
    # The weights that it was given, or whose shape its tensors had. Empty for a flat buffer.
    keys: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class UpdateChecksums:
    """One update. Its checksums are `packed`, one for each weight of `keys`; NaN is unknown."""

    step: int
    optimizer: int
    # How many updates that optimizer had made, this one included: ranks are compared by it.
    count: int
    keys: int
    before: str
    gradients: str
    after: str
    update: int | None = None
    backward: int | None = None
    forwards: list[Forward] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    # The program's last write to a weight since the previous update, and its last change to a gradient.
    written: int | None = None
    reworked: int | None = None


@dataclass(frozen=True)
class Replica:
    # The same on the ranks of one job.
    job: str
    rank: int
    world_size: int
    lines: list[SavedLine] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)
    weights: list[Copy] = field(default_factory=list)
    # The line that made each optimizer.
    optimizers: list[int | None] = field(default_factory=list)
    key_lists: list[list[int | None]] = field(default_factory=list)
    snapshots: list[UpdateChecksums] = field(default_factory=list)
    # Those that followed the last update.
    last_exchanges: list[Exchange] = field(default_factory=list)


def packed(checksums: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(checksums)}d", *checksums)).decode()


def unpacked(text: str) -> tuple[float, ...]:
    """Raises `ValueError` if it is damaged."""
    data = base64.b64decode(text, validate=True)
    if len(data) % 8:
        raise ValueError("the checksums are cut short")
    return struct.unpack(f"<{len(data) // 8}d", data)
