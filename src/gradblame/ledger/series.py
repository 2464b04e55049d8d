"""One number for each step of a run, such as its loss, in bounded memory."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from functools import reduce

_RECENT, _MOST_SPANS = 512, 512


@dataclass(slots=True)
class StepSpan:
    """The values of some steps in a row. The lowest and the highest are kept with their steps, so a peak survives."""

    first: int
    last: int
    count: int
    total: float
    # Each is a value and its step.
    low: tuple[float, int]
    high: tuple[float, int]

    @property
    def mean(self) -> float:
        return self.total / self.count

    def joined(self, later: StepSpan) -> StepSpan:
        count, total = self.count + later.count, self.total + later.total
        return StepSpan(self.first, later.last, count, total, min(self.low, later.low), max(self.high, later.high))


class Series:
    def __init__(self) -> None:
        # The last steps and their values, NaN and Inf included.
        self.recent: deque[tuple[int, float]] = deque(maxlen=_RECENT)
        # The finite values of the whole run. Whenever there are too many spans, neighbours are joined.
        self.spans: list[StepSpan] = []
        # The first step and its value.
        self.start: tuple[int, float] | None = None
        # The step since which every value has been NaN or Inf.
        self.bad_since: int | None = None
        self._width = 1

    def add(self, step: int, value: float) -> None:
        self.recent.append((step, value))
        self.start = self.start or (step, value)
        if not math.isfinite(value):
            self.bad_since = self.bad_since or step
            return
        self.bad_since = None
        spans = self.spans
        if spans and (span := spans[-1]).count < self._width:
            span.last, span.count, span.total = step, span.count + 1, span.total + value
            if value < span.low[0]:
                span.low = value, step
            elif value > span.high[0]:
                span.high = value, step
            return
        if len(spans) == _MOST_SPANS:
            spans[:] = map(StepSpan.joined, spans[::2], spans[1::2])
            self._width *= 2
        spans.append(StepSpan(step, step, 1, value, (value, step), (value, step)))

    def at(self, step: int) -> float | None:
        """None unless the step is recent."""
        return next((value for at, value in reversed(self.recent) if at == step), None)

    def over(self, first: int, last: int) -> StepSpan | None:
        """The finite values of these steps. If the first is not recent, a few steps around them count too."""
        if self.recent and first >= self.recent[0][0]:
            values = [(value, step) for step, value in self.recent if first <= step <= last and math.isfinite(value)]
            spans = [StepSpan(step, step, 1, value, (value, step), (value, step)) for value, step in values]
        else:
            spans = [span for span in self.spans if span.last >= first and span.first <= last]
        return reduce(StepSpan.joined, spans) if spans else None
