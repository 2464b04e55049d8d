"""One process of a recording, with the look-ups that a comparison needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gradblame.compare.recording import Change, Line, RecordedRank, RecordedWeight, StackId, Updater
from gradblame.compare.sketches import Layout, Vector, assembled, scaled

Quantity = Literal["gradient", "update", "descent"]


@dataclass(frozen=True)
class Group:
    """One weight, or several that together make what is one in the other run."""

    members: tuple[int, ...]
    layout: Layout = "flat"


class RecordedRun:
    """Steps count from 1."""

    def __init__(self, process: RecordedRank) -> None:
        self.process = process
        self.weights = process.weights
        self._changes = [{change.weight: change for change in step.changes} for step in process.steps]

    @cached_property
    def trained(self) -> set[int]:
        return {key for step in self._changes for key, change in step.items() if change.gradient or _moved(change)}

    def members(self, group: Group) -> list[RecordedWeight]:
        return [self.weights[index] for index in group.members]

    def changes(self, group: Group, step: int) -> list[Change]:
        return [self._changes[step - 1].get(index) or Change(index) for index in group.members]

    def updaters(self, group: Group, step: int) -> list[Updater]:
        updaters = self.process.steps[step - 1].updaters
        return [updaters[change.updater] for change in self.changes(group, step) if change.updater is not None]

    def start(self, group: Group) -> Vector:
        return assembled([(weight.shape, weight.start) for weight in self.members(group)], group.layout)

    def vector(self, group: Group, step: int, quantity: Quantity) -> Vector:
        sketches = [getattr(change, quantity) for change in self.changes(group, step)]
        return assembled(list(zip((each.shape for each in self.members(group)), sketches, strict=True)), group.layout)

    def raw_gradient(self, group: Group, step: int) -> Vector:
        """As backward left it, but for GradScaler's factor."""
        factor = 1 / self.process.steps[step - 1].loss_scale
        sketches = [
            scaled(each.raw_gradient, factor) if each.raw_gradient else each.gradient
            for each in self.changes(group, step)
        ]
        return assembled(list(zip((each.shape for each in self.members(group)), sketches, strict=True)), group.layout)

    def lines(self, stack: StackId | None) -> list[Line]:
        return [] if stack is None else [self.process.lines[index] for index in self.process.stacks[stack]]

    def line(self, stack: StackId | None) -> Line | None:
        """The user's innermost."""
        return next((line for line in reversed(self.lines(stack)) if not line.in_library), None)

    @cached_property
    def statements(self) -> set[int]:
        return {line.statement for line in self.process.lines}


def _moved(change: Change) -> bool:
    return change.update is not None and change.update.norm > 0


def reach(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    seen = set(starts)
    waiting = list(seen)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen
