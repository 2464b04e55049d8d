"""Which steps to trace."""

from __future__ import annotations

from gradblame.report.model import Level

# In the opening steps, a call from a new line starts the tracing again, for this many steps.
OPENING_STEPS, _STEPS_AFTER_NEWS = 50, 5
_BEFORE_FOCUS, _AFTER_FOCUS = 3, 1
_FIRST_LATER_WATCH, _LATER_WATCH_STEPS, _SPACING = 500, 3, 3
# Later, new code starts the tracing this many times, and after that once in this many steps.
_FREE_NOVELTIES, _STEPS_PER_NOVELTY = 10, 1000
_THOROUGH_STEPS = 2


class Schedule:
    def __init__(self, level: Level, focus: int | None) -> None:
        self._level = level
        self._focus = range(focus - _BEFORE_FOCUS, focus + _AFTER_FOCUS + 1) if focus else range(0)
        self._until = 1 + _STEPS_AFTER_NEWS if level == "normal" else 0
        self._next_watch = _FIRST_LATER_WATCH
        self._novelties = 0
        # No tracing is due before this step, so the hooks need not ask.
        self.quiet_until = 0

    def is_traced(self, step: int) -> bool:
        if self._level == "normal" and step >= self._next_watch:
            self.extend(step + _LATER_WATCH_STEPS - 1)
            self._next_watch = step * _SPACING
        if self._level == "deep" or step <= self._until or step in self._focus:
            return True
        due = [self._next_watch if self._level == "normal" else 2**62, *(each for each in self._focus if each > step)]
        self.quiet_until = min(*due, OPENING_STEPS + 1) if self.is_skimmed(step) else min(due)
        return False

    def is_skimmed(self, step: int) -> bool:
        """Whether an untraced step still notices a PyTorch call from a new line, which starts the tracing again."""
        return self._level == "normal" and step <= OPENING_STEPS

    def is_thorough(self, step: int) -> bool:
        """Whether to check the result of every operation and update, and not only of those that often fail."""
        return step <= _THOROUGH_STEPS or step in self._focus

    def is_asked_for(self, step: int) -> bool:
        return self._level == "deep" or step in self._focus

    def extend(self, last_step: int) -> None:
        self._until = max(self._until, last_step)
        self.quiet_until = 0

    def saw_something_new(self, step: int) -> None:
        affordable = self._novelties < _FREE_NOVELTIES + step // _STEPS_PER_NOVELTY
        if self.is_skimmed(step):
            self.extend(step + _STEPS_AFTER_NEWS)
        elif self._level == "normal" and step > self._until and affordable:
            self._novelties += 1
            self.extend(step + _LATER_WATCH_STEPS)
