"""The values of one step as a graph, and which of them two runs share."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from gradblame.compare.recording import Summary, Value
from gradblame.compare.runs import RecordedRun
from gradblame.compat.operations import CONVERSIONS, SCALINGS, Ops
from gradblame.graph.search import breadth_first

_RESCALING = Ops("", SCALINGS, CONVERSIONS)
# A sum over this many elements averages out rounding and real differences, so it gets a tighter limit.
_MANY = 64
# A difference of up to this many times the tolerance is slight.
SLIGHT = 20


class StepFlow:
    """One step's values, over all ranks. Their gradients are as they would be in one process with no GradScaler."""

    def __init__(self, runs: Sequence[RecordedRun], step: int, passes: float) -> None:
        """Only the first `passes` backward passes count."""
        self.run = runs[0]
        self.step = self.run.step(step)
        merged: dict[Hashable, Value] = {}
        for run in (each for each in runs if step <= len(each.process.steps)):
            recorded = run.step(step)
            for position, value in enumerate(recorded.values):
                key = self._call(run, value), value.repeat
                gradient = value.gradient and value.gradient.times(1 / recorded.loss_scale / len(runs))
                if run is self.run:
                    merged[(*key, position) if key in merged else key] = replace(value, gradient=gradient)
                elif first := merged.get(key):
                    gradient = first.gradient + gradient if first.gradient and gradient else first.gradient
                    merged[key] = replace(first, summary=first.summary + value.summary, gradient=gradient)
        values = list(takewhile(lambda value: value.first_pass <= passes, merged.values()))
        self.values = [
            replace(
                value,
                inputs=[each for each in value.inputs if each < len(values)],
                graph=value.graph if value.last_pass <= passes else "hidden",
            )
            for value in values
        ]
        self.passes = [stack for number, stack in enumerate(self.step.passes, 1) if number <= passes]
        self.consumers: list[list[int]] = [[] for _ in self.values]
        for position, value in enumerate(self.values):
            for each in value.inputs:
                self.consumers[each].append(position)

    @staticmethod
    def _call(run: RecordedRun, value: Value) -> Hashable:
        lines = tuple((line.file, line.line, line.column) for line in run.lines(value.stack))
        return lines, value.operation, value.module

    @cached_property
    def loops(self) -> list[tuple[list[int], Value]]:
        """Values that the other run may compute in one call: the results of a loop, or micro-batches' losses."""
        groups = defaultdict(list)
        for position, value in enumerate(self.values):
            groups[self._call(self.run, value)].append(position)
        found = []
        for group in (each for each in groups.values() if len(each) > 1):
            first, *others = (self.values[each] for each in group)
            found.append((group, replace(first, summary=sum((each.summary for each in others), first.summary))))
        for position, value in enumerate(self.values):
            if is_scalar(value) and value.summary.calls > 1:
                total = value.summary.moments[0] / self.run.process.world_size
                whole = replace(value.summary, calls=1, count=1, moments=[total, abs(total), total * total])
                found.append(([position], replace(value, summary=whole)))
        return found

    @cached_property
    def first_uses(self) -> dict[int, int]:
        """For each weight, the first value that is computed from it and from another value."""
        backwards = reversed([*enumerate(self.values)])
        return {weight: position for position, value in backwards if value.inputs for weight in value.weights}

    @cached_property
    def layer_calls(self) -> dict[Hashable, list[int]]:
        calls: dict[Hashable, list[int]] = defaultdict(list)
        for position, value in enumerate(self.values):
            if value.weights and value.inputs:
                shapes = tuple(tuple(self.run.weights[each].shape) for each in value.weights)
                calls[value.operation, shapes, value.summary.count].append(position)
        return calls

    def forget_order(self) -> None:
        def unordered(summary: Summary) -> Summary:
            return replace(summary, ordered=[0.0] * len(summary.ordered))

        self.values[:] = [
            replace(value, summary=unordered(value.summary), gradient=value.gradient and unordered(value.gradient))
            for value in self.values
        ]
        vars(self).pop("loops", None)

    def upstream(self, starts: Iterable[int]) -> set[int]:
        return set(breadth_first(starts, lambda position: self.values[position].inputs))

    def downstream(self, starts: Iterable[int], through: Callable[[int], bool] = lambda _: True) -> set[int]:
        return set(breadth_first(starts, lambda position: self.consumers[position] if through(position) else []))

    @cached_property
    def losses(self) -> list[list[int]]:
        """For each backward pass: what it starts from, and then that loss before each scaling, as in `loss / 4`."""
        chains = [[position] for position, value in enumerate(self.values) if value.is_loss]
        # A program may get its gradients from `autograd.grad` alone.
        chains = chains or [
            [each] for each, value in enumerate(self.values) if value.gradient and not self.consumers[each]
        ]
        for chain in chains:
            while (value := self.values[chain[-1]]).operation in _RESCALING:
                inputs = [each for each in value.inputs if self.values[each].graph == "yes" and each not in chain]
                if len(inputs) != 1:
                    break
                chain += inputs
        return chains


def is_scalar(value: Value) -> bool:
    return value.summary.count == value.summary.calls


def moment_gap(old: Summary, new: Summary) -> float:
    """How much the numbers differ, in whatever order. A value that each micro-batch computes again counts once."""
    if old.count != new.count and old.count * new.calls != new.count * old.calls:
        return math.inf
    (old_total, *olds), (new_total, *news) = ([each / side.count for each in side.moments] for side in (old, new))
    gaps = [abs(a - b) / max(a, b) if a != b else 0.0 for a, b in zip(olds, news, strict=True)]
    return max(gaps[0], gaps[1] / 2, abs(old_total - new_total) / (max(olds[0], news[0]) or 1))


def order_gap(old: Summary, new: Summary, old_shape: list[int], new_shape: list[int]) -> float | None:
    """An estimate of the relative difference, element by element. None where the shapes allow none."""
    if old_shape[1:] != new_shape[1:] or old.count != new.count:
        return None
    pairs = [(old.samples, new.samples)] if len(new_shape) > 1 else []
    if old_shape == new_shape and old.calls == new.calls == 1:
        pairs.append((old.ordered, new.ordered))
    size = math.sqrt(max(old.moments[2], new.moments[2]) * len(old.samples))
    return max((math.dist(a, b) / (max(size, math.hypot(*a)) or 1) for a, b in pairs), default=None)


@dataclass(frozen=True)
class Equals:
    """For each value of one flow, those of the other that hold the same numbers."""

    equals: list[list[int]]
    # Values whose numbers the other run has, under the same shape, only in another order.
    reordered: set[int]


def find_equals(flow: StepFlow, other: StepFlow, tolerance: float) -> Equals:
    def level(value: Value) -> float:
        return value.summary.moments[1] / value.summary.count

    singles = [([position], value) for position, value in enumerate(other.values) if value.origin != "escaped"]
    candidates = sorted([*singles, *other.loops], key=lambda each: level(each[1]))
    levels = [level(value) for _, value in candidates]
    found = Equals([[] for _ in flow.values], set())

    def look_for(positions: list[int], value: Value) -> None:
        limit = tolerance if value.summary.count < _MANY else tolerance / 8
        limit = limit if "float" in value.dtype else 1e-12
        window = slice(
            bisect_left(levels, level(value) * (1 - limit)), bisect_right(levels, level(value) * (1 + 2 * limit))
        )
        # Without this limit, a run full of zeros would take quadratic time.
        alike = [each for each in candidates[window][:256] if moment_gap(each[1].summary, value.summary) <= limit]
        gaps = [order_gap(each.summary, value.summary, each.shape, value.shape) for _, each in alike]
        ordered = [gap <= tolerance for gap in gaps if gap is not None]
        # Where the batch is divided in another way, shapes can agree by chance.
        is_divided = any(
            gap is None
            and (each.operation, each.summary.count) == (value.operation, value.summary.count)
            and each.summary.calls != value.summary.calls
            for (_, each), gap in zip(alike, gaps, strict=True)
        )
        if ordered and not any(ordered) and not is_divided:
            # A slight change can leave the sums within their limit. Another order changes much more.
            if min(gap for gap in gaps if gap is not None) > min(SLIGHT * tolerance, 0.05):
                found.reordered.update(positions)
            return
        equals = [
            member for (group, _), gap in zip(alike, gaps, strict=True) if (gap or 0) <= tolerance for member in group
        ]
        for position in positions:
            found.equals[position] = found.equals[position] or sorted(set(equals))

    for position, value in enumerate(flow.values):
        look_for([position], value)
    for positions, value in flow.loops:
        look_for(positions, value)
    return found
