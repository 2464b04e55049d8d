"""Follows the gradients back from the loss, through values that both runs have, to where they first differ."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from gradblame.compare.flows import is_scalar, moment_gap, order_gap
from gradblame.compare.forward import Flows
from gradblame.compare.recording import COMPILED, Value

How = Literal["cut", "uncut", "function", "hook", "checkpoint", "operation", "missing"]


@dataclass(frozen=True)
class BackwardCulprit:
    """The operation in whose backward the gradients first differ."""

    value: Value
    how: How
    # The factor by which the gradient that it passes back differs, if that is all the difference.
    factor: float | None = None
    # For `uncut`, the old run's cut; for `missing`, what the old run's gradient came through.
    old: Value | None = None


class Backward:
    def __init__(self, flows: Flows, tolerance: float, is_new: Callable[[Value], bool]) -> None:
        self._flows = flows
        self._values = flows.new.values
        self._tolerance = tolerance
        self._is_new = is_new
        self._shared = [each for each, value in enumerate(self._values) if value.graph != "hidden" and self._olds(each)]
        # All gradients may carry a factor from the loss, as when it is scaled by hand.
        self.factor = 1.0
        measured = [each for each in self._shared if self._values[each].gradient and not is_scalar(self._values[each])]
        if measured and not any(self._agrees(each, 1.0) for each in measured):
            self.factor = self._own_factor(measured[-1]) or 1.0
        self._agreeing = {each for each in self._shared if self._agrees(each, self.factor)}

    def _olds(self, position: int) -> list[Value]:
        return [each for each in self._flows.equals(position) if each.graph != "hidden"]

    def _agrees(self, position: int, factor: float) -> bool:
        value = self._values[position]
        return any(self._is_like(old, value, factor) for old in self._olds(position))

    def _is_like(self, old: Value, new: Value, factor: float) -> bool:
        if old.gradient is None or new.gradient is None:
            return not any(each.gradient and each.gradient.moments[1] for each in (old, new))
        if is_scalar(new) or not (old.gradient.finite and new.gradient.finite):
            return old.gradient.finite == new.gradient.finite
        expected, got = old.gradient.times(factor), new.gradient
        if old.summary.count == new.summary.count and expected.count != got.count:
            # One run reaches it in several passes. Only what is linear adds up over those.
            gap = math.dist(expected.samples, got.samples) / (math.hypot(*expected.samples) or 1)
            return old.shape[1:] != new.shape[1:] or gap <= 10 * self._tolerance
        if old.summary.count != new.summary.count:
            return True
        gaps = moment_gap(expected, got), order_gap(expected, got, old.shape, new.shape) or 0
        return max(gaps) <= self._tolerance

    def _own_factor(self, position: int) -> float | None:
        got = self._values[position].gradient
        for old in self._olds(position):
            if got and old.gradient and old.gradient.moments[1] and got.moments[1]:
                size = got.moments[1] / old.gradient.moments[1]
                for factor in (size, -size):
                    if self._is_like(old, self._values[position], factor):
                        return factor
        return None

    def in_values(self) -> BackwardCulprit | None:
        shared = set(self._shared)
        for position in reversed(self._shared):
            if position in self._agreeing or self._is_only_logged(position):
                continue
            # The gradient may be divided differently among a tensor's views, while the tensor's own agrees.
            twins = {
                each for each in self._values[position].inputs if each in shared and self._are_equal(each, position)
            }
            if self._values[position].graph == "no":
                return self._cut_before(position)
            if not twins & self._agreeing:
                factor = self._own_factor(position)
                return self._among(self._flows.new.consumers[position], position, factor and factor / self.factor)
        return None

    def in_weights(self, weights: Iterable[int]) -> BackwardCulprit | None:
        """For gradients that are right for every activation, and wrong for these weights."""
        wrong = set(weights)
        users = [each for each, value in enumerate(self._values) if wrong.intersection(value.weights)]
        # Which weights compiled code uses is not known.
        compiled = [each for each, value in enumerate(self._values) if value.operation == COMPILED]
        return self._among(users[-8:] or compiled[-1:])

    def _is_only_logged(self, position: int) -> bool:
        return self._values[position].origin == "escaped" and any(
            value.gradient and self._are_equal(each, position) for each, value in enumerate(self._values)
        )

    def _are_equal(self, first: int, second: int) -> bool:
        return moment_gap(self._values[first].summary, self._values[second].summary) < 1e-12

    def _cut_before(self, position: int) -> BackwardCulprit:
        """Back through values that have no graph, to the first of them."""
        values = self._values
        while earlier := [each for each in values[position].inputs if each < position and self._was_connected(each)]:
            if any(values[each].graph == "yes" for each in values[position].inputs):
                break
            position = earlier[-1]
        return BackwardCulprit(values[position], "cut")

    def _was_connected(self, position: int) -> bool:
        value, olds = self._values[position], self._olds(position)
        is_computed = bool(value.inputs or value.weights)
        return value.graph == "no" and (any(each.gradient for each in olds) if olds else is_computed)

    def _among(
        self, consumers: list[int], source: int | None = None, factor: float | None = None
    ) -> BackwardCulprit | None:
        """The likeliest operation between a gradient that differs and the equal ones that it was computed from."""
        values, flow = self._values, self._flows.new
        between = sorted(
            flow.downstream(consumers, lambda each: each not in self._agreeing or not values[each].gradient)
        )
        if not between:
            return None
        for position in between:
            value = values[position]
            had_graph = value.weights or any(values[each].graph == "yes" for each in value.inputs)
            is_cut = had_graph and value.graph == "no" and "float" in value.dtype
            if is_cut and position not in self._agreeing and (self._olds(position) or self._is_new(value)):
                return BackwardCulprit(value, "cut")
        if source is not None and (uncut := self._no_longer_cut(source)):
            return uncut
        is_plain = not any(values[each].backward or values[each].hooked is not None for each in between)
        if source is not None and is_plain and (missing := self._missing(source, between)):
            return missing
        had_checkpoint = any(each.checkpoint is not None for each in self._flows.old.values)
        kinds: list[tuple[How, Callable[[Value], object]]] = [
            ("function", lambda value: value.backward),
            ("hook", lambda value: value.hooked is not None),
            ("checkpoint", lambda value: value.checkpoint is not None and not had_checkpoint),
            ("operation", lambda value: value.graph != "no" and self._is_new(value)),
            ("checkpoint", lambda value: value.checkpoint is not None),
        ]
        for how, test in kinds:
            if found := [values[each] for each in between if test(values[each])]:
                return BackwardCulprit(next(filter(self._is_new, found), found[0]), how, factor)
        return BackwardCulprit(values[between[0]], "operation", factor)

    def _missing(self, source: int, between: list[int]) -> BackwardCulprit | None:
        """A Function, a hook or a further use that gave this value a gradient in the old run, and is gone."""
        old, values = self._flows.old, self._values
        twins = [each for each, value in enumerate(old.values) if any(value is other for other in self._olds(source))]
        uses = [*twins, *(each for twin in twins for each in old.consumers[twin])]
        operations = {values[each].operation for each in (source, *between)}
        changed = [values[each] for each in between if self._is_new(values[each])]
        for value, position in ((old.values[each], each) for each in uses if old.values[each].gradient):
            is_function = value.operation.endswith(".apply") and value.operation not in operations
            is_unhooked = value.hooked is not None and values[source].hooked is None
            if is_function or is_unhooked or not (changed or self._flows.olds_equals(position)):
                return BackwardCulprit([*changed, values[source]][0], "missing", old=value)
        return None

    def _no_longer_cut(self, source: int) -> BackwardCulprit | None:
        """Of the new run's uses of a value, the one that got it detached in the old run."""
        old, consumers = self._flows.old, self._flows.new.consumers[source]

        def was_cut(position: int) -> bool:
            equals = self._flows.olds_equals(position)
            return old.values[position].graph == "no" and any(self._values[each].gradient for each in equals)

        cut = next((each for each in self._olds(source) if each.graph == "no"), None)
        if cut is None or any(self._values[each].graph == "no" and self._are_equal(each, source) for each in consumers):
            return None
        # A value has no graph either if it was computed from one that was cut.
        position = next(each for each, value in enumerate(old.values) if value is cut)
        while earlier := [each for each in old.values[position].inputs if each < position and was_cut(each)]:
            position = earlier[-1]
        equals = [each for user in old.consumers[position] for each in self._flows.olds_equals(user)]
        near = [self._values[each] for each in (*equals, *self._flows.olds_equals(position), consumers[0])]
        return BackwardCulprit(next(filter(self._is_new, near), near[0]), "uncut", old=old.values[position])
