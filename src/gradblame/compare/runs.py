"""One process of a recording, with the look-ups that a comparison needs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gradblame.compare.recording import Change, Line, RecordedRank, RecordedWeight, Sketch, StackId, Step, Updater
from gradblame.compare.sketches import Layout, Vector, assembled, scaled

Quantity = Literal["gradient", "update", "descent"]


@dataclass(frozen=True)
class Group:
    """One weight, or several that together make what is one in the other run."""

    members: tuple[int, ...]
    layout: Layout = "flat"


class RecordedRun:
    """A `step` is a position in the recording, from 1. Users are shown its `number`."""

    def __init__(self, process: RecordedRank) -> None:
        self.process = process
        self.weights = process.weights
        self._changes = [{change.weight: change for change in step.changes} for step in process.steps]

    @cached_property
    def trained(self) -> set[int]:
        changes = (change for step in self.process.steps for change in step.changes)
        return {each.weight for each in changes if each.gradient or (each.update and each.update.norm > 0)}

    def step(self, step: int) -> Step:
        return self.process.steps[step - 1]

    def number(self, step: int) -> int:
        return self.step(step).number or step

    def members(self, group: Group) -> list[RecordedWeight]:
        return [self.weights[index] for index in group.members]

    def changes(self, group: Group, step: int) -> list[Change]:
        return [self._changes[step - 1].get(index) or Change(index) for index in group.members]

    def updaters(self, group: Group, step: int) -> list[Updater]:
        updaters = self.step(step).updaters
        return [updaters[change.updater] for change in self.changes(group, step) if change.updater is not None]

    def _assembled(self, group: Group, sketches: Iterable[Sketch | None]) -> Vector:
        return assembled(list(zip((each.shape for each in self.members(group)), sketches, strict=True)), group.layout)

    def start(self, group: Group) -> Vector:
        return self._assembled(group, (weight.start for weight in self.members(group)))

    def vector(self, group: Group, step: int, quantity: Quantity) -> Vector:
        return self._assembled(group, (getattr(change, quantity) for change in self.changes(group, step)))

    def raw_gradient(self, group: Group, step: int) -> Vector:
        """As backward left it, but without GradScaler's factor."""
        factor, changes = 1 / self.step(step).loss_scale, self.changes(group, step)
        sketches = (scaled(each.raw_gradient, factor) if each.raw_gradient else each.gradient for each in changes)
        return self._assembled(group, sketches)

    def lines(self, stack: StackId | None) -> list[Line]:
        return [] if stack is None else [self.process.lines[index] for index in self.process.stacks[stack]]

    def line(self, stack: StackId | None) -> Line | None:
        """The user's innermost."""
        return next((line for line in reversed(self.lines(stack)) if not line.in_library), None)

    @cached_property
    def statements(self) -> set[int]:
        return {line.statement for line in self.process.lines}
