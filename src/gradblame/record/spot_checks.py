"""Between close watches: cheap signs that something has changed, though no new line has made a node."""

from __future__ import annotations

from gradblame.compat.tensors import quietly, version
from gradblame.record.journal import Journal
from gradblame.record.stamps import Stamps

STEPS_APART = 16
# A gradient that is made anew for each update is written only a few times.
_MANY_WRITES = 12
_FEW_NODES = 16


class SpotChecks:
    def __init__(self, journal: Journal, stamps: Stamps) -> None:
        self._journal = journal
        self._stamps = stamps
        self._next_step = STEPS_APART
        self._most_nodes = _FEW_NODES
        # By id, so that a program with ever new optimizers does not grow it without end.
        self._reusing_gradients: set[int] = set()

    def shows_change(self) -> bool:
        """Whether graphs have begun to pile up, or gradients to be kept from one update to the next."""
        if self._journal.steps < self._next_step:
            return False
        self._next_step = self._journal.steps + STEPS_APART
        return self._nodes_have_grown() | self._gradients_are_now_kept()

    def _nodes_have_grown(self) -> bool:
        nodes = self._stamps.live_brief_nodes()
        has_grown = nodes > 3 * self._most_nodes
        if has_grown:
            self._most_nodes = nodes
        return has_grown

    def _gradients_are_now_kept(self) -> bool:
        known = len(self._reusing_gradients)
        with quietly():
            for key, optimizer in list(self._journal.optimizers.items()):
                grad = next((each.grad for each in optimizer.parameters[-4:] if each.grad is not None), None)
                if grad is not None and version(grad) > _MANY_WRITES:
                    self._reusing_gradients.add(key)
        return len(self._reusing_gradients) > known
