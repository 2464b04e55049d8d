"""The one breadth-first walk. It imports no torch, so it also serves saved graphs; for live nodes use `walk.reach`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T", bound=Hashable)


def breadth_first(starts: Iterable[_T], neighbours: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """The starts and all that they lead to, each once, nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for each in found:
        for neighbour in neighbours(each):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found
