"""Recognises numbers that left PyTorch when they come back: by their values, or else by when they come."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from gradblame.compat.operations import MATH_FUNCTIONS, OpKind, Ops
from gradblame.recorder.calls import Call
from gradblame.source.sites import CallStack, Locator
from gradblame.trackers.origins.cuts import Doubt

_T = TypeVar("_T")
_MOST = 32
# A number is round if it is within this share of one with four digits.
_ROUND_WITHIN = 1e-13
_ARITHMETIC = Ops("add sub rsub mul div rdiv pow rpow setitem fill")
_MATH: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in sorted(MATH_FUNCTIONS - {"pow"}, key=lambda name: name != "exp")},
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}


@dataclass(slots=True)
class _Escape(Generic[_T]):
    origins: tuple[_T, ...]
    is_array: bool
    # By `__float__`, which `math` calls without being asked to.
    is_implicit: bool
    changed: bool | None
    numbers: list[float] = field(default_factory=list)
    # An array has come in since, which was presumably what it left for.
    is_answered: bool = False


class RoundTrips(Generic[_T]):
    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        # What has left since the last pass, by where it did.
        self.pending: dict[CallStack, _Escape[_T]] = {}
        # For each line: the last round between two passes that ran it, what it saw then, and if that was a change.
        self._seen: dict[CallStack, tuple[int, float, bool | None]] = {}
        self._given: dict[CallStack, float] = {}
        self._round = 0

    def next_round(self) -> None:
        self._round += 1
        self.pending.clear()
        if len(self._seen) > 10_000:
            self._seen, self._given = {}, {}

    def leave(self, call: Call, origins: tuple[_T, ...]) -> None:
        stack, numbers = self._locator.stack(call.frame), _numbers_in(call.result)
        if stack not in self.pending and len(self.pending) < _MOST:
            is_array, is_implicit = not isinstance(call.result, int | float), call.operation.name == "__float__"
            self.pending[stack] = _Escape(origins, is_array, is_implicit, self._changed(stack, numbers))
        if escape := self.pending.get(stack):
            escape.numbers += numbers[: 4 * _MOST - len(escape.numbers)]

    def returning(self, call: Call) -> list[tuple[_T, Doubt, str | None]]:
        """The origins of the call's plain operands, each with the function of `math` that it went through."""
        wraps = call.operation.kind is OpKind.WRAP
        if call.inputs if wraps else call.operation.name not in _ARITHMETIC:
            return []
        given = [arg for arg in call.args if type(arg) is not int or wraps]
        constants = call.frame.f_code.co_consts
        numbers = [x for x in _numbers_in(given) if not any(_is_in(x, constant) for constant in constants)]
        if not numbers:
            return []
        matches = [(escape, how) for escape in self.pending.values() for how in _match(escape, numbers)]
        if matches:
            return [(origin, Doubt.NONE, how) for escape, how in matches for origin in escape.origins]
        if call.frame.f_globals.get("__name__", "").startswith("torch."):
            return []
        stack = self._locator.stack(call.frame)
        # The very same object as before is a setting, and no result.
        if self._given.get(stack) is numbers[0] and type(numbers[0]) is float:
            return []
        self._given[stack], changed = numbers[0], self._changed(stack, numbers)
        found: list[tuple[_T, Doubt, str | None]] = []
        for left, escape in reversed(self.pending.items()):
            # A number that stands still while the other moves was not computed from it.
            in_step = changed is None or escape.changed is None or changed == escape.changed
            is_near = bool(left.site and stack.site and left.site.code is stack.site.code)
            is_likely = wraps or (not escape.is_answered and (is_near or (changed and escape.changed)))
            if not is_before(left, stack):
                continue
            escape.is_answered |= wraps and len(numbers) > 1
            if in_step and is_likely:
                doubt = Doubt.ARRAY if wraps and escape.is_array else Doubt.TIMING
                found += [(origin, doubt, None) for origin in escape.origins]
        return found[:3]

    def _changed(self, stack: CallStack, numbers: list[float]) -> bool | None:
        """Whether the line's numbers differ from those of the round before. None the first time."""
        last, digest = self._seen.get(stack), sum(numbers)
        if last is None or last[0] != self._round:
            last = self._seen[stack] = self._round, digest, last and last[1] != digest
        return last[2]


def _numbers_in(value: Any, depth: int = 5) -> list[float]:
    """A sample of the real numbers in a list or an array. It runs none of the user's code."""
    kind = type(value)
    if kind is float or kind is int:
        return [value]
    if kind is list or kind is tuple:
        found: list[float] = []
        for part in value[:_MOST] if depth else ():
            if len(found) < _MOST:
                found += _numbers_in(part, depth - 1)
        return found
    if (
        kind.__module__ == "numpy"
        and hasattr(kind, "flat")
        and value.dtype.kind in "fiub"
        and kind.__name__ != "memmap"
    ):
        return [float(x) for x in value.flat[:: value.size // _MOST + 1]]
    return []


def _is_in(number: float, constant: object) -> bool:
    return number is constant or (type(constant) is tuple and any(number is part for part in constant))


def _is_round(number: float) -> bool:
    """Whether a person might have typed it. Of the results of arithmetic, one in 10^9 passes by chance."""
    return abs(float(f"{number:.3e}") - number) <= _ROUND_WITHIN * abs(number)


def _match(escape: _Escape[Any], numbers: list[float]) -> Iterator[str | None]:
    """Yields once if the values prove it: a copy, a round multiple, a sum or mean, or a function of `math`."""
    left, x = escape.numbers, numbers[0]
    if any(x == each and not _is_round(x) or (x is each and type(x) is float) for each in left):
        yield None
    elif len(numbers) == 1 and not escape.is_array:
        total = sum(left)
        if any(_is_multiple(x, each) for each in (*left[-8:], total, total / len(left) if left else 0.0)):
            yield None
        elif escape.is_implicit:
            yield from [name for name in _MATH if any(_is_function(x, _MATH[name], each) for each in left[-4:])][:1]


def _is_function(x: float, function: Callable[[float], float], number: float) -> bool:
    with suppress(ArithmeticError, ValueError):
        y = function(number)
        return (x == y and x != 0) or any(_is_multiple(x, y**power) for power in (1, -1, 2, -2))
    return False


def _is_multiple(x: float, number: float) -> bool:
    return bool(x and number and not _is_round(number)) and (_is_round(x / number) or _is_round(number / x))


def is_before(first: CallStack, second: CallStack) -> bool:
    """Whether the program gets from one to the other without going round a loop, as it does from logging."""
    pairs = zip(first.calls, second.calls, strict=False)
    return next(
        (one.code is not other.code or one.offset < other.offset for one, other in pairs if one is not other), True
    )
