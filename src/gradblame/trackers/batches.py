"""Remembers which samples each DataLoader put into its last few batches, so that a bad row can be given its index."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any

from gradblame.compat.loaders import watch_loaders
from gradblame.compat.nodes import next_sequence
from gradblame.compat.patches import Patches
from gradblame.recorder.watch import Tracker, Watch
from gradblame.source.samples import Samples
from gradblame.source.sites import CallStack

_MOST_LOADERS, _MOST_BATCHES, _MOST_AHEAD = 4, 256, 2


@dataclass(slots=True)
class _Epoch:
    """Batches that are fetched with no forward pass between them form a group. In a plain loop each has one batch."""

    stack: CallStack
    batches: deque[Any] = field(default_factory=lambda: deque(maxlen=_MOST_BATCHES))
    chosen: int = 0
    fetched: int = 0
    # The number of the first batch of the first three groups, and of the last group.
    first_starts: list[int] = field(default_factory=list)
    start: int = 0
    # The sequence number of the next node when the last group was fetched.
    sequence: int = -1

    def indices_in_use(self, passes: int) -> Any:
        """`passes` counts those that have begun since the last group. Accelerate's loader is one batch ahead."""
        starts = self.first_starts
        sizes = [end - start for start, end in zip(starts, [*starts[1:], self.fetched], strict=True)]
        ahead = sizes[0] - sizes[1] if len(sizes) > 1 else 0
        number = min(self.start + max(passes - 1, 0), self.fetched - 1) - ahead
        # A GAN makes a few passes with each batch. After more than that, this loader is no longer in use.
        if passes > self.fetched - self.start + _MOST_AHEAD:
            return None
        is_known = 0 <= ahead <= _MOST_AHEAD and 0 < self.chosen - number <= len(self.batches)
        return self.batches[number - self.chosen] if is_known else None


class Batches(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        # By the id of the sampler's iterator, which would keep the data set alive.
        self._epochs: dict[int, _Epoch] = {}

    def install(self, patches: Patches) -> None:
        call = self.guard.call
        watch_loaders(patches, lambda *given: call(self._fetching, *given), lambda *given: call(self._chosen, *given))

    def _fetching(self, key: object, number: int) -> None:
        if get_ident() != self.watch.thread:
            return
        epoch, sequence = self._epochs.pop(id(key), None), next_sequence()
        if number == 0 and (epoch is None or epoch.fetched > 1 or epoch.sequence != sequence):
            epoch = _Epoch(self.locator.stack(sys._getframe()))
        if epoch is None:
            return
        if epoch.sequence != sequence:
            epoch.start, epoch.sequence = number, sequence
            epoch.first_starts = [*epoch.first_starts, number][:3]
        epoch.fetched = number + 1
        self._epochs[id(key)] = epoch
        if len(self._epochs) > _MOST_LOADERS:
            del self._epochs[next(iter(self._epochs))]

    def _chosen(self, key: object, indices: Any) -> None:
        if epoch := self._epochs.get(id(key)):
            epoch.batches.append(tuple(indices) if type(indices) is list else None)
            epoch.chosen += 1

    def samples(self, batch_size: int, rows: Sequence[int], count: int) -> Samples | None:
        """For rows of the batch that is being trained on. None unless exactly one DataLoader can have given it."""
        found = []
        latest = max((epoch.sequence for epoch in self._epochs.values()), default=0)
        passes = [record for record in self.journal.passes if record.sequence > latest and record.parent is None]
        if not rows:
            return None
        for epoch in self._epochs.values():
            indices = epoch.indices_in_use(len(passes)) if epoch.sequence == latest else None
            if indices and len(indices) == batch_size and all(type(index) is int for index in indices):
                found.append(Samples(tuple(indices[row] for row in rows), count, epoch.stack))
        return found[0] if len(found) == 1 else None
