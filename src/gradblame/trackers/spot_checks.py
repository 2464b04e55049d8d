"""Cheap checks between traced steps. They start the tracing again if the training changes and no new line runs."""

from __future__ import annotations

from weakref import WeakKeyDictionary, WeakSet

from torch import Tensor

from gradblame.compat.nodes import next_sequence
from gradblame.compat.tensors import version
from gradblame.ledger.records import OptimizerRef
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on

_STEPS_APART = 16
# A gradient that is set to None after each update is written only a few times.
_MANY_WRITES = 12
# Graphs are piling up if the number of live nodes grows by this factor, from at least `_FEW_NODES`.
_GROWTH, _FEW_NODES = 3, 16


class SpotChecks(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._next_steps: WeakKeyDictionary[OptimizerRef, int] = WeakKeyDictionary()
        self._most_nodes = _FEW_NODES
        # The step and the sequence number at the last check, and the nodes per step at the last two checks.
        self._counted = 0, 0
        self._node_rates = [-1.0, -2.0]
        self._keeping_gradients: WeakSet[OptimizerRef] = WeakSet()
        self._with_gradients: WeakSet[OptimizerRef] = WeakSet()

    def room(self) -> int:
        return _STEPS_APART // 2 if self.watch.tracer.is_on else 2 * _STEPS_APART

    @on(events.UpdateCounted)
    def _check(self, event: events.UpdateCounted) -> None:
        optimizer = event.update.optimizer
        if self.journal.steps < self._next_steps.get(optimizer, 0) or not self.watch.may_look():
            return
        self._next_steps[optimizer] = self.journal.steps + _STEPS_APART
        # Other optimizers may be in use on another thread.
        grad = next((param.grad for param in reversed(optimizer.parameters) if param.grad is not None), None)
        gradients_differ = self._now_keeps_gradients(optimizer, grad) | self._now_has_none(optimizer, grad)
        if self._nodes_have_grown() | self._steps_make_more_nodes() | gradients_differ:
            self.watch.saw_something_new()

    def _nodes_have_grown(self) -> bool:
        nodes = self.watch.stamps.live_brief_nodes()
        has_grown = nodes > _GROWTH * self._most_nodes
        if has_grown:
            self._most_nodes = nodes
        return has_grown

    def _steps_make_more_nodes(self) -> bool:
        """Whether the number of nodes in a step was steady and has now risen, as when layers are unfrozen."""
        (then, first), now, last = self._counted, self.journal.steps, next_sequence()
        if now - then < _STEPS_APART:
            return False
        (earlier, previous), rate = self._node_rates, (last - first) / (now - then)
        self._counted, self._node_rates = (now, last), [previous, rate]
        return rate > previous == earlier

    def _now_has_none(self, optimizer: OptimizerRef, grad: Tensor | None) -> bool:
        """Whether its weights have stopped getting gradients, as after `model = copy.deepcopy(best)`."""
        had_gradients = optimizer in self._with_gradients
        if grad is None:
            self._with_gradients.discard(optimizer)
        else:
            self._with_gradients.add(optimizer)
        return had_gradients and grad is None

    def _now_keeps_gradients(self, optimizer: OptimizerRef, grad: Tensor | None) -> bool:
        """Whether `zero_grad` seems to be no longer called."""
        is_news = grad is not None and version(grad) > _MANY_WRITES and optimizer not in self._keeping_gradients
        if is_news:
            self._keeping_gradients.add(optimizer)
        return is_news
