"""All that a rule may read."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from types import FrameType
from typing import TYPE_CHECKING

from gradblame.names.holders import Holders
from gradblame.source.sites import Locator, frames_from

if TYPE_CHECKING:
    from gradblame.record.recorder import Recorder


class Evidence:
    def __init__(self, recorder: Recorder, locator: Locator) -> None:
        self._recorder = recorder
        self.locator = locator
        self.journal = recorder.journal
        self.stamps = recorder.stamps
        self.origins = recorder.tracer.origins
        self.unset = recorder.tracer.unset
        self.values = recorder.tracer.values
        self.writes = recorder.tracer.writes
        # The [first, last] steps of each traced stretch.
        self.traced_steps = recorder.traced_steps
        # The `key` of each cause that has been found.
        self.found: set[Hashable] = set()
        # The frames of an exception that has already unwound them, innermost first.
        self.unwound: list[FrameType] | None = None
        # Whether the last search for holders ran into its limit.
        self.search_was_cut_short = False

    @property
    def tracing(self) -> bool:
        return self._recorder.tracing

    @property
    def blind_at(self) -> int:
        """The update count when calls last went unseen. Nothing may be concluded there from what did not happen."""
        return self._recorder.tracer.blind_at

    @property
    def in_closure(self) -> bool:
        """Whether an optimizer is calling its closure, and may change the weights between the calls."""
        return self._recorder.is_in_closure

    def holders(self) -> Holders:
        """A search of the heap, and so slow: make it only for a cause that will be returned."""
        holders = Holders(self.unwound or frames_from(sys._getframe(1)), self.locator)
        self.search_was_cut_short |= holders.cut_short
        return holders

    def focus_for(self, step: int | None) -> int | None:
        """The step for `--focus` to trace, unless this run did that."""
        step, traced = step or self.journal.step, self.traced_steps
        return None if self._recorder.tracer.is_open and traced and traced[-1][0] <= max(step - 2, 1) else step
