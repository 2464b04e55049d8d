"""Recognises a value that left PyTorch when it comes back: by its numbers, or else by the time at which it comes.

penalty = out.abs().mean().item()    # it leaves
loss = error + 0.1 * penalty         # it comes back, as a round multiple
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from gradblame.compat.operations import MATH_FUNCTIONS, OpKind, Ops
from gradblame.recorder.calls import Call
from gradblame.source.sites import CallStack, Locator
from gradblame.trackers.origins.arithmetic import is_multiple, is_round
from gradblame.trackers.origins.cuts import Cut, Doubt
from gradblame.trackers.origins.tags import Origin, cuts_among

# How many numbers are taken from one array, and kept for one line.
_SAMPLE_SIZE, _MOST_NUMBERS = 32, 128
# How many of a line's last numbers are tried as a multiple, and as the argument of a function.
_TRIED_MULTIPLES, _TRIED_ARGUMENTS = 8, 4
_MOST_PENDING, _MOST_GUESSES, _MOST_LINES = 32, 3, 10_000
_ARITHMETIC = Ops("add sub rsub mul div rdiv pow rpow setitem fill")
_MATH: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in sorted(MATH_FUNCTIONS - {"pow"}, key=lambda name: name != "exp")},
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}


@dataclass(slots=True)
class _Escape:
    """What left PyTorch at one line."""

    origins: tuple[Origin, ...]
    is_array: bool
    # By `__float__`, which `math.exp(x)` calls.
    is_implicit: bool
    changed: bool | None
    numbers: list[float] = field(default_factory=list)
    # An array has come back since then, and was probably the result.
    has_returned: bool = False


class RoundTrips:
    """A round is the time between two backward passes."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        # What has left in this round.
        self.pending: dict[CallStack, _Escape] = {}
        # For each line: the last round in which it ran, the sum of its numbers then, and whether that had changed.
        self._seen: dict[CallStack, tuple[int, float, bool | None]] = {}
        self._given: dict[CallStack, float] = {}
        self._round = 0

    def next_round(self) -> None:
        self._round += 1
        self.pending.clear()
        if len(self._seen) > _MOST_LINES:
            self._seen, self._given = {}, {}

    def leave(self, call: Call, origins: tuple[Origin, ...]) -> None:
        stack, numbers = self._locator.stack(call.frame), _numbers_in(call.result)
        if stack not in self.pending and len(self.pending) < _MOST_PENDING:
            is_array, is_implicit = not isinstance(call.result, int | float), call.operation.name == "__float__"
            self.pending[stack] = _Escape(origins, is_array, is_implicit, self._changed(stack, numbers))
        if escape := self.pending.get(stack):
            escape.numbers += numbers[: _MOST_NUMBERS - len(escape.numbers)]

    def returning(self, call: Call) -> list[Origin]:
        """The origins of the Python numbers and NumPy arrays among the call's arguments."""
        wraps = call.operation.kind is OpKind.WRAP
        if call.inputs if wraps else call.operation.name not in _ARITHMETIC:
            return []
        given = [arg for arg in call.args if type(arg) is not int or wraps]
        constants = call.frame.f_code.co_consts
        numbers = [x for x in _numbers_in(given) if not any(_is_in(x, constant) for constant in constants)]
        if not numbers:
            return []
        matches = [(escape, name) for escape in self.pending.values() for name in _matches(escape, numbers)]
        if matches or call.is_from_torch:
            return [origin for escape, name in matches for origin in _returned(escape.origins, Doubt.NONE, name)]
        return self._guesses(self._locator.stack(call.frame), numbers, wraps)

    def _guesses(self, stack: CallStack, numbers: list[float], wraps: bool) -> list[Origin]:
        """For a result of any other computation, such as `np.diff(out.detach().numpy()).mean()`."""
        # The same float object as last time is a setting, such as `args.weight`.
        if self._given.get(stack) is numbers[0] and type(numbers[0]) is float:
            return []
        self._given[stack], changed = numbers[0], self._changed(stack, numbers)
        found: list[Origin] = []
        for left, escape in reversed(self.pending.items()):
            if not is_before(left, stack):
                continue
            # If only one of the two changes from step to step, the number was not computed from what left.
            change_together = changed is None or escape.changed is None or changed == escape.changed
            is_near = bool(left.site and stack.site and left.site.code is stack.site.code)
            is_likely = wraps or (not escape.has_returned and (is_near or (changed and escape.changed)))
            escape.has_returned |= wraps and len(numbers) > 1
            if change_together and is_likely:
                found += _returned(
                    cuts_among(escape.origins), Doubt.ARRAY if wraps and escape.is_array else Doubt.TIMING
                )
        return found[:_MOST_GUESSES]

    def _changed(self, stack: CallStack, numbers: list[float]) -> bool | None:
        """Whether the line's numbers differ from those of the round before. None the first time."""
        last, digest = self._seen.get(stack), sum(numbers)
        if last is None or last[0] != self._round:
            last = self._seen[stack] = self._round, digest, last and last[1] != digest
        return last[2]


def _returned(origins: Iterable[Origin], doubt: Doubt, function: str | None = None) -> list[Origin]:
    return [
        replace(each, returned=True, function=function, doubt=max(doubt, each.doubt)) if isinstance(each, Cut) else each
        for each in origins
    ]


def _numbers_in(value: Any, depth: int = 5) -> list[float]:
    """A sample of the real numbers in a list or an array. It runs none of the user's code."""
    kind = type(value)
    if kind is float or kind is int:
        return [value]
    if depth and (kind is list or kind is tuple):
        found: list[float] = []
        for part in value[:_SAMPLE_SIZE]:
            if len(found) < _SAMPLE_SIZE:
                found += _numbers_in(part, depth - 1)
        return found
    is_array = kind.__module__ == "numpy" and hasattr(kind, "flat") and kind.__name__ != "memmap"
    if is_array and value.dtype.kind in "fiub":
        return [float(x) for x in value.flat[:: value.size // _SAMPLE_SIZE + 1]]
    return []


def _is_in(number: float, constant: object) -> bool:
    return number is constant or (type(constant) is tuple and any(number is part for part in constant))


def _matches(escape: _Escape, numbers: list[float]) -> list[str | None]:
    """[None] if the first number is a copy, multiple, sum or mean of what left. ["exp"] if it is `math.exp` of it."""
    left, x = escape.numbers, numbers[0]
    if any((x == each and not is_round(x)) or (x is each and type(x) is float) for each in left):
        return [None]
    if len(numbers) > 1 or escape.is_array or not left:
        return []
    if any(is_multiple(x, each) for each in (*left[-_TRIED_MULTIPLES:], sum(left), sum(left) / len(left))):
        return [None]
    for name, function in _MATH.items():
        if escape.is_implicit and any(_is_function(x, function, each) for each in left[-_TRIED_ARGUMENTS:]):
            return [name]
    return []


def _is_function(x: float, function: Callable[[float], float], number: float) -> bool:
    with suppress(ArithmeticError, ValueError):
        y = function(number)
        return (x == y and x != 0) or any(is_multiple(x, y**power) for power in (1, -1, 2, -2))
    return False


def is_before(first: CallStack, second: CallStack) -> bool:
    """Whether the first line comes earlier in the program's text. A line that logs at the end of a loop does not."""
    pairs = zip(first.calls, second.calls, strict=False)
    return next(
        (one.code is not other.code or one.offset < other.offset for one, other in pairs if one is not other), True
    )
