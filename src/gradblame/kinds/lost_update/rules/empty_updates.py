"""An optimizer whose `step()` finds no gradient: its weights are all frozen, or `backward()` is never called."""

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
    earlier_updates: int

    @property
    def updates(self) -> int:
        return self.optimizer.updates - self.earlier_updates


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
        if not self.watch.tracing and optimizer not in held:
            return
        if any(param.grad is not None for param in optimizer.parameters):
            held.pop(optimizer, None)
        elif optimizer not in held:
            # A program may make one empty update only to avoid a scheduler's warning.
            if self._has_reason(update) and self._empty.sighted(optimizer, needed=2):
                self._suspect(update)
        elif not self._stands(held[optimizer]):
            del held[optimizer]
        elif held[optimizer].updates >= _LONG_ENOUGH:
            yield replace(held.pop(optimizer).cause, updates=_LONG_ENOUGH)

    def _has_reason(self, update: Update) -> bool:
        optimizer, last = update.optimizer, self.watch.ledger.last
        # Other optimizers may work with no gradient.
        if not type(optimizer.ref()).__module__.startswith("torch.optim") or not optimizer.parameters:
            return False
        if last is not None:
            is_frozen = not any(param.requires_grad for param in optimizer.parameters)
            return is_frozen and last.by.update_count == update.update_count
        # A loop with no forward pass may only plot a schedule, or skip to its place in one.
        has_forward = next_sequence() > (self.journal.updates[-1].sequence if self.journal.updates else 0)
        return has_forward and self._has_no_backward()

    def _suspect(self, update: Update) -> None:
        watch, optimizer, last = self.watch, update.optimizer, self.watch.ledger.last
        weights, is_frozen = dict.fromkeys(map(watch.accounts.of, optimizer.parameters)), last is not None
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
        self._empty.hold(optimizer, _Empty(optimizer, cause, last, optimizer.updates - 1))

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
            # With no backward pass, the program may update the weights by other means.
            weights = (weight for weight in self.watch.ledger.weights if empty.optimizer in weight.optimizers)
            if empty.updates >= _FEWEST_UPDATES and (empty.passed or not any(weight.moved for weight in weights)):
                cause = replace(empty.cause, updates=empty.updates)
                yield cause if event.finished or event.limited else replace(cause, severity="note")
