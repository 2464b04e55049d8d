"""Finds the first value of the forward pass that differs between two runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gradblame.compare.flows import Equals, StepFlow, find_equals, is_scalar, moment_gap, order_gap
from gradblame.compare.recording import Value
from gradblame.compat.operations import MOVES, VIEWS, Ops, canonical

_REARRANGING = Ops("data T mT", VIEWS, MOVES)


@dataclass(frozen=True)
class ForwardCulprit:
    """The new run's first differing value, and the old run's corresponding value if that is known."""

    new: Value
    old: Value | None = None
    is_reordered: bool = False
    # The old run has this value too, and goes on from it.
    is_shared: bool = False
    # Its operand, if the old run had that value too, but did more to it before using it.
    given: Value | None = None
    # If it starts a chain of new statements, any of which may be the wrong one: the last value of that chain.
    last: Value | None = None


class Flows:
    def __init__(self, old: StepFlow, new: StepFlow, tolerance: float, is_new: Callable[[Value], bool]) -> None:
        self.old, self.new = old, new
        self._tolerance = tolerance
        # Whether the old program lacks the statement that computes a value.
        self._is_new = is_new
        self._forward = find_equals(new, old, tolerance)
        if _is_shuffled(new, self._forward):
            old.forget_order()
            new.forget_order()
            self._forward = find_equals(new, old, tolerance)
        self._back = find_equals(old, new, tolerance)
        self._differing, self._old_differing = _differing(new, self._forward), _differing(old, self._back)

    @property
    def can_tell(self) -> bool:
        return bool(self.old.losses and self.new.losses)

    @cached_property
    def losses_agree(self) -> bool:
        """Up to a last scaling, and however the losses are divided among backward passes."""
        sides = (self.new, self._forward, self.old), (self.old, self._back, self.new)
        return self.totals_agree or all(
            any(not set(alike.equals[each]).isdisjoint(theirs) for each in chain for theirs in other.losses)
            for flow, alike, other in sides
            for chain in flow.losses
        )

    @property
    def totals_agree(self) -> bool:
        totals = [
            sum(flow.values[chain[0]].summary.moments[0] for chain in flow.losses)
            / (flow.step.loss_scale * flow.run.process.world_size)
            for flow in (self.old, self.new)
        ]
        return math.isclose(*totals, rel_tol=self._tolerance)

    def in_inputs(self) -> ForwardCulprit | None:
        """The first input that differs, unless a value of the model differs before it."""
        olds = [self.old.values[each] for each in self._old_differing if self.old.values[each].origin == "input"]
        for position in self._differing:
            value = self.new.values[position]
            if value.origin == "input" and not is_scalar(value):
                for old in olds:
                    fits = old.shape[1:] == value.shape[1:] or old.summary.count == value.summary.count
                    if fits and ("float" in old.dtype) == ("float" in value.dtype):
                        return ForwardCulprit(value, old, position in self._forward.reordered)
            elif value.weights or self._counterpart(position) is not None:
                break
        return None

    @property
    def all_agree(self) -> bool:
        """Whether each run has all the values of the other's layers, and not only its loss."""
        sides = (self.new, self._differing), (self.old, self._old_differing)
        return not any(flow.values[each].weights for flow, differing in sides for each in differing)

    @cached_property
    def _other_input(self) -> tuple[int, Value] | None:
        """A layer's call that gives another result than the old run's, though one of its other calls gives this too."""
        olds, news = self.old.layer_calls, self.new.layer_calls
        unequal, old_unequal = set(self._differing), set(self._old_differing)
        pairs = [
            (new, old)
            for layer, calls in news.items()
            if len(calls) == len(olds.get(layer, ()))
            for new, old in zip(calls, olds[layer], strict=True)
            if (old in old_unequal and self._forward.equals[new]) or (new in unequal and self._back.equals[old])
        ]
        return (min(pairs)[0], self.old.values[min(pairs)[1]]) if pairs else None

    def in_layers(self) -> bool:
        """Whether values differ before the loss. A small difference may not show in the loss itself."""
        if self._other_input:
            return True
        sides = (self.new, self._differing), (self.old, self._old_differing)
        if all(any(flow.values[each].weights for each in differing) for flow, differing in sides):
            return True
        return any(self._counterpart(each) and not is_scalar(self.new.values[each]) for each in self._differing)

    def in_forward(self) -> ForwardCulprit | None:
        values = self.new.values
        if idle := self._idle():
            return idle
        differing = [each for each in self._differing if values[each].origin != "input" or len(self._differing) == 1]
        if (call := self._other_input) and all(call[0] <= each for each in differing):
            return ForwardCulprit(values[call[0]], call[1])
        # A value with no equal may only be part of another way to compute the same result. Prefer one that the old
        # run computes by the same operation from the same inputs.
        for position in differing:
            if old := self._counterpart(position):
                return ForwardCulprit(values[position], old, position in self._forward.reordered)
        unequal = set(differing)
        first = [each for each in differing if unequal.isdisjoint(values[each].inputs)] or differing
        if not first:
            return ForwardCulprit(values[self.new.losses[-1][-1]], self._first_old(), is_shared=True)

        def rank(position: int) -> tuple[bool, bool]:
            value = values[position]
            only_moves = value.operation in _REARRANGING and position not in self._forward.reordered
            return not self._is_new(value), only_moves or not (value.inputs or value.weights)

        position = min(first, key=rank)
        # Slicing and stacking make values that the old run never had. What is computed from them matters.
        while rank(position)[1] and (later := [each for each in self.new.consumers[position] if each > position]):
            if rank(later[0])[0] > rank(position)[0]:
                break
            position = later[0]
        value, old = values[position], self._first_old()
        skipped = (each for each in value.inputs if old and not set(self._forward.equals[each]).isdisjoint(old.inputs))
        given = None if self._is_new(value) else next(filter(self._is_new, map(values.__getitem__, skipped)), None)
        is_reordered = position in self._forward.reordered
        return ForwardCulprit(value, old, is_reordered, given=given, last=self._last_step(position))

    def _last_step(self, start: int) -> Value | None:
        """The last of the new statements that a value goes through in its module. There the result surely differs."""
        values, unequal = self.new.values, set(self._differing)

        def is_on_the_way(position: int) -> bool:
            value = values[position]
            return position in unequal and self._is_new(value) and value.module == values[start].module

        way = [values[each] for each in sorted(self.new.downstream([start], is_on_the_way)) if is_on_the_way(each)]
        lines = {self.new.run.line(value.stack) for value in way if value.operation not in _REARRANGING}
        return way[-1] if len({(each.file, each.statement) for each in lines if each}) > 1 else None

    def in_loss(self) -> list[Value]:
        """The single numbers that the loss is made from and that differ, the likeliest cause first."""
        scalars = [
            each for each in self._differing if is_scalar(self.new.values[each]) and self.new.values[each].inputs
        ]
        return [self.new.values[each] for each in sorted(scalars, key=lambda each: self._counterpart(each) is None)]

    def _first_old(self) -> Value | None:
        values = (self.old.values[each] for each in self._old_differing)
        return next((each for each in values if each.inputs and each.operation not in _REARRANGING), None)

    def _idle(self) -> ForwardCulprit | None:
        """An operation that changed its input in the old run and now hands it on, as dropout in eval mode does."""
        old = self._first_old()
        if old is None:
            return None
        for position, value in enumerate(self.new.values):
            is_alike = value.operation == old.operation and value.inputs
            if is_alike and all(old.inputs[0] in self._forward.equals[each] for each in (position, value.inputs[0])):
                return ForwardCulprit(value, old)
        return None

    @cached_property
    def _old_by_operation(self) -> dict[str, list[Value]]:
        found = defaultdict(list)
        for value in (self.old.values[each] for each in self._old_differing):
            if all(self._back.equals[each] for each in value.inputs):
                found[canonical(value.operation)].append(value)
        return found

    def _counterpart(self, position: int) -> Value | None:
        """The old run's result of the same operation on the same inputs."""
        value, equals = self.new.values[position], self._forward.equals
        if value.origin != "computed" or not all(equals[each] for each in value.inputs):
            return None
        for old in self._old_by_operation.get(canonical(value.operation), ()):
            has_inputs = all(not set(equals[each]).isdisjoint(old.inputs) for each in value.inputs)
            is_as_large = old.summary.count == value.summary.count or value.operation not in _REARRANGING
            has_as_many = (len(old.inputs), len(old.weights)) == (len(value.inputs), len(value.weights))
            if has_inputs and is_as_large and has_as_many:
                return old
        return None

    def output_gap(self, old_weight: int, new_weight: int) -> tuple[float, bool] | None:
        """How far apart the first results are that were computed with a weight, and whether that is beyond rounding."""
        at_old, at_new = self.old.first_uses.get(old_weight), self.new.first_uses.get(new_weight)
        if at_old is None or at_new is None:
            return None
        old, new = self.old.values[at_old], self.new.values[at_new]
        gap = max(moment_gap(old.summary, new.summary), order_gap(old.summary, new.summary, old.shape, new.shape) or 0)
        differs = gap > self._tolerance
        # The two need not correspond: one run may add the bias in the same call, and the other in the next.
        corresponds = at_new in self._differing and canonical(old.operation) == canonical(new.operation)
        return None if math.isinf(gap) or (differs and not corresponds) else (gap, differs)

    def equals(self, position: int) -> list[Value]:
        return [self.old.values[each] for each in self._forward.equals[position]]

    def olds_equals(self, position: int) -> list[int]:
        return self._back.equals[position]


def _is_shuffled(flow: StepFlow, alike: Equals) -> bool:
    """Whether all of the batch comes in another order, targets too, which by itself changes no gradient."""
    inputs = {each: value.shape[:1] for each, value in enumerate(flow.values) if value.origin == "input"}
    lengths = [length for each, length in inputs.items() if each in alike.reordered]
    return bool(lengths) and all(each in alike.reordered for each, length in inputs.items() if length == lengths[0])


def _differing(flow: StepFlow, alike: Equals) -> list[int]:
    """Values that the other run lacks. One is left out if a later result of it is the same in both runs."""

    def is_telling(value: Value) -> bool:
        total, _, squares = value.summary.moments
        varies = squares * value.summary.count > total * total * (1 + 1e-6)
        return varies and "float" in value.dtype and not is_scalar(value) and value.operation not in _REARRANGING

    rejoined = flow.upstream(each for each, value in enumerate(flow.values) if alike.equals[each] and is_telling(value))
    unequal = (each for each, value in enumerate(flow.values) if not alike.equals[each] and value.origin != "escaped")
    return [each for each in unequal if each not in rejoined]
