"""Between traced steps: cheap signs that something has changed, though no new line has made a node."""

from __future__ import annotations

from weakref import WeakKeyDictionary, WeakSet

from gradblame.compat.nodes import next_sequence
from gradblame.compat.tensors import version
from gradblame.record.journal import Journal, OptimizerRef
from gradblame.record.stamps import Stamps

STEPS_APART = 16
# A gradient that is made anew for each update is written only a few times.
_MANY_WRITES = 12
_FEW_NODES = 16


class SpotChecks:
    def __init__(self, journal: Journal, stamps: Stamps) -> None:
        self._journal = journal
        self._stamps = stamps
        self._next_steps: WeakKeyDictionary[OptimizerRef, int] = WeakKeyDictionary()
        self._most_nodes = _FEW_NODES
        # The step and the sequence number at the last check, and how many nodes a step made before the last two.
        self._counted = 0, 0
        self._node_rates = [-1.0, -2.0]
        self._keeping_gradients: WeakSet[OptimizerRef] = WeakSet()

    def shows_change(self, optimizer: OptimizerRef) -> bool:
        """Whether graphs have begun to pile up or to be larger, or gradients to be kept from one update to the next."""
        if self._journal.steps < self._next_steps.get(optimizer, 0):
            return False
        self._next_steps[optimizer] = self._journal.steps + STEPS_APART
        return self._nodes_have_grown() | self._steps_make_more_nodes() | self._now_keeps_gradients(optimizer)

    def _nodes_have_grown(self) -> bool:
        nodes = self._stamps.live_brief_nodes()
        has_grown = nodes > 3 * self._most_nodes
        if has_grown:
            self._most_nodes = nodes
        return has_grown

    def _steps_make_more_nodes(self) -> bool:
        """After a steady stretch, as when layers are unfrozen."""
        (then, first), now, last = self._counted, self._journal.steps, next_sequence()
        if now - then < STEPS_APART:
            return False
        (earlier, previous), rate = self._node_rates, (last - first) / (now - then)
        self._counted, self._node_rates = (now, last), [previous, rate]
        return rate > previous == earlier

    def _now_keeps_gradients(self, optimizer: OptimizerRef) -> bool:
        """Only of the optimizer that has just stepped: another's weights may be in another thread's hands."""
        grad = next((param.grad for param in reversed(optimizer.parameters) if param.grad is not None), None)
        is_news = grad is not None and version(grad) > _MANY_WRITES and optimizer not in self._keeping_gradients
        if is_news:
            self._keeping_gradients.add(optimizer)
        return is_news
