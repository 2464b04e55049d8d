"""The notes that say where a value with no graph came from: on tensors, and on the nodes that take them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gradblame.compat.nodes import Node
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.cuts import Cut

JOIN_KEY = "gradblame.join"
_MOST_ORIGINS = 6


@dataclass(slots=True, eq=False)
class Allocation:
    """Uninitialised memory, as `torch.empty` returns."""

    operation: str
    stack: CallStack
    update_count: int
    first_read: CallStack | None = None
    partly_written: bool = False

    @property
    def site(self) -> CallStack:
        return self.stack


Origin = Cut | Allocation


@dataclass(slots=True, eq=False)
class Tag:
    origins: tuple[Origin, ...]
    # Where the tensor was made a leaf that requires grad, and the sequence number then.
    rewrapped: CallStack | None = None
    since: int = 0


@dataclass(slots=True, eq=False)
class Join:
    """A note on a node that has an operand with no graph, such as the node of `loss + penalty.item()`."""

    origins: tuple[Origin, ...]
    is_scalar: bool
    # The number that was added, if the cut is in doubt. If it is the same at every step, no gradient was lost.
    value: float | None = None


def join_of(node: Node) -> Join | None:
    return node.metadata.get(JOIN_KEY)  # type: ignore[no-any-return]


def cuts_among(origins: Iterable[Origin]) -> list[Cut]:
    return [origin for origin in origins if isinstance(origin, Cut)]


def merged(origins: list[Origin]) -> tuple[Origin, ...]:
    """One origin for each place, the newest, in the order of the operands."""
    if len(origins) == 1:
        return (origins[0],)
    newest: dict[object, Origin] = {}
    for origin in origins:
        other = newest.setdefault(origin.site, origin)
        kept = origin if origin.update_count > other.update_count else other
        if isinstance(kept, Cut) and isinstance(origin, Cut) and isinstance(other, Cut) and origin.bits != other.bits:
            kept = replace(kept, bits=origin.bits | other.bits)
        newest[origin.site] = kept
    return tuple(newest.values())[:_MOST_ORIGINS]
