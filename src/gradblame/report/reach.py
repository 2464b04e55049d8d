"""What `show` found that a loss reaches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradblame.report.picture import Picture

# `freed` and `stale`: reached, but through nodes at which a backward pass would fail.
# `partly cut`: reached, with another path cut. `hidden`: it may be inside a reentrant checkpoint.
Status = Literal["reached", "freed", "stale", "partly cut", "cut", "hidden", "not reached", "frozen"]


@dataclass(frozen=True)
class Part:
    """The parameters of one module that share a status."""

    name: str
    status: Status
    tensors: int
    # Where the cut is.
    place: str = ""


@dataclass(frozen=True)
class Reach:
    # The user's name for the loss, if it has one.
    loss: str | None
    parts: list[Part]
    remarks: list[str]
    picture: Picture
