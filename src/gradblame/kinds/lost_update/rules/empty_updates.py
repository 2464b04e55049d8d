"""An optimizer whose `step()` never finds a gradient: its weights are all frozen, or no backward pass reaches them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gradblame.compat.nodes import next_sequence
from gradblame.kinds.lost_update.words import EmptyUpdate, InNoOptimizer
from gradblame.ledger.records import OptimizerRef, Update
from gradblame.ledger.weights import Contribution
from gradblame.recorder import events
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.movement import Movement
from gradblame.trackers.origins.origins import Origins

# The report comes at the end of a run with at least so many updates, or else after the larger number.
_FEWEST_UPDATES, _LONG_ENOUGH = 3, 200


@dataclass
class _Empty:
    optimizer: OptimizerRef
    cause: EmptyUpdate
    # What the backward pass just before the update gave to other weights.
    passed: Contribution | None


class EmptyUpdates(Tracker):
    """An optimizer may wait for a later phase while others train. So it counts only if its own pass is wasted."""

    needs = (Bookkeeper, Origins, Movement)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._empty: Suspicion[_Empty] = Suspicion(watch, self._stands)

    def room(self) -> int:
        return 0 if self._empty.held else super().room()

    @on(events.UpdateStarting)
    @on(events.UntracedUpdate)
    def _update_starting(self, event: events.UpdateStarting | events.UntracedUpdate) -> Found:
        update, held = event.update, self._empty.held
        optimizer = update.optimizer
        # The second update, since a program may make a first one only to avoid a scheduler's warning.
        is_new = self.watch.tracing and optimizer.updates == 1
        if not is_new and optimizer not in held:
            return
        if any(param.grad is not None for param in optimizer.parameters):
            held.pop(optimizer, None)
        elif is_new:
            self._suspect(update)
        elif not self._stands(held[optimizer]):
            del held[optimizer]
        elif optimizer.updates >= _LONG_ENOUGH:
            yield replace(held.pop(optimizer).cause, updates=optimizer.updates)

    def _suspect(self, update: Update) -> None:
        watch, optimizer, last = self.watch, update.optimizer, self.watch.ledger.last
        weights = dict.fromkeys(map(watch.accounts.of, optimizer.parameters))
        # Other optimizers may work with no gradient. If the weights have had one, it was cleared: that is stale-grad.
        is_plain = type(optimizer.ref()).__module__.startswith("torch.optim")
        if not is_plain or not weights or any(weight.fills or weight.moved for weight in weights):
            return
        is_frozen = not any(param.requires_grad for param in optimizer.parameters)
        has_pass = last is not None and last.by.update_count == update.update_count
        # A loop with no forward pass may only plot a schedule, or skip to its place in one.
        has_forward = next_sequence() > self.journal.updates[-1].sequence
        if not (is_frozen and has_pass) and not (has_forward and self._has_no_backward()):
            return
        holders = watch.names.holders()
        freezing = watch.get(Origins).last_freezing_of(next(iter(weights)))
        cause = EmptyUpdate(
            step=self.journal.step,
            names=list(watch.names.of_weights(weights, holders).values()),
            optimizer=watch.names.of_optimizer(optimizer, holders),
            optimizer_made=optimizer.made,
            at=update.stack,
            is_frozen=is_frozen,
            frozen=freezing.site.stack if freezing and is_frozen else None,
        )
        self._empty.hold(optimizer, _Empty(optimizer, cause, last))

    def _stands(self, empty: _Empty) -> bool:
        if (InNoOptimizer, empty.optimizer) in self.watch.found:
            return False
        if empty.passed is None:
            return self._has_no_backward()
        return not (empty.passed.taken or any(each.found for each in empty.passed.applied.values()))

    def _has_no_backward(self) -> bool:
        return not any(record.fills_grad for record in self.journal.passes)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for empty in self._empty.standing():
            has_moved = any(
                weight.moved for weight in self.watch.ledger.weights if empty.optimizer in weight.optimizers
            )
            if empty.optimizer.updates >= _FEWEST_UPDATES and not has_moved:
                cause = replace(empty.cause, updates=empty.optimizer.updates)
                yield cause if event.finished or event.limited else replace(cause, severity="note")
