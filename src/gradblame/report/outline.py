"""Folds a long list of modules into a few rows, and lists the children of those whose children differ."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby

# With fewer rows than this, a module's children are listed even if they are all of one kind.
_FEW_ROWS = 4


@dataclass(frozen=True)
class Heading:
    label: str
    # Positions in the list that was folded.
    members: list[int]
    # How many parts of their dotted names the members share; None for a run of siblings.
    depth: int | None


def outline(names: Sequence[str], kinds: Sequence[Hashable], most: int) -> list[Heading]:
    """`names` are dotted; each has the kind at the same position."""
    paths = [name.split(".") for name in names]

    def kinds_of(heading: Heading) -> frozenset[Hashable]:
        return frozenset(kinds[member] for member in heading.members)

    def children(members: list[int], depth: int, room: int) -> list[Heading]:
        groups: dict[tuple[object, ...], list[int]] = {}
        for member in members:
            path = paths[member]
            groups.setdefault((*path[: depth + 1], kinds[member] if len(path) <= depth else None), []).append(member)
        found = [_heading(paths, group, depth) for group in groups.values()]
        if len(found) > min(room, 2 * _FEW_ROWS):
            found = [_together(list(run)) for _, run in groupby(found, kinds_of)]
        if len(found) > room:
            alike: dict[frozenset[Hashable], list[Heading]] = {}
            for heading in found:
                alike.setdefault(kinds_of(heading), []).append(heading)
            found = [_together(run, adjacent=False) for run in alike.values()]
        return found

    rows = children(list(range(len(names))), 0, most)
    tried: set[tuple[str, int | None]] = set()
    while True:
        closed = [row for row in rows if row.depth and len(row.members) > 1 and (row.label, row.depth) not in tried]
        row = next((each for each in closed if len(kinds_of(each)) > 1), None)
        if row is None and closed and len(rows) < _FEW_ROWS:
            row = max(closed, key=lambda each: len(each.members))
        if row is None or row.depth is None:
            return rows
        tried.add((row.label, row.depth))
        room = most - len(rows) + 1
        inside = children(row.members, row.depth, room)
        if len(inside) <= room:
            at = rows.index(row)
            rows[at : at + 1] = inside


def _heading(paths: list[list[str]], members: list[int], depth: int) -> Heading:
    path = paths[members[0]] if len(members) == 1 else paths[members[0]][: depth + 1]
    return Heading(".".join(path), members, depth + 1 if len(paths[members[0]]) > depth else None)


def _together(headings: list[Heading], adjacent: bool = True) -> Heading:
    if len(headings) == 1:
        return headings[0]
    first, last = headings[0].label, headings[-1].label
    (stem, _, start), (last_stem, _, end) = first.rpartition("."), last.rpartition(".")
    if adjacent and stem == last_stem and start.isdigit() and end.isdigit():
        label = f"{first}-{end}"
    else:
        label = f"{first} and others" if not adjacent else f"{first} and {len(headings) - 1} more"
    return Heading(label, [member for heading in headings for member in heading.members], None)
