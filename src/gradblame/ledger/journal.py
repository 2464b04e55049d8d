"""The cheap record: backward passes, updates and steps. It is bounded and holds no tensor."""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat.nodes import BORN_KEY, Node, born, stamp_of
from gradblame.compat.tensors import quietly, version
from gradblame.ledger.accounts import Accounts
from gradblame.ledger.records import OptimizerRef, Pass, Update
from gradblame.ledger.weights import Ledger, Moment, Weight
from gradblame.source.sites import CallStack

_REMEMBERED = 1024
# An optimizer that has not stepped for this many passes is not what drives the training.
_IDLE_PASSES = 1000


@dataclass(slots=True, eq=False)
class Replacement:
    """Parameters that took the place of some that an optimizer holds."""

    stack: CallStack
    update_count: int
    old: set[Weight]
    new: set[Weight]


class Journal:
    def __init__(self) -> None:
        self.passes: deque[Pass] = deque(maxlen=_REMEMBERED)
        self.updates: deque[Update] = deque(maxlen=_REMEMBERED)
        self.replacements: deque[Replacement] = deque(maxlen=64)
        # Replaced, never changed, so that any thread may go through it.
        self.optimizers: dict[int, OptimizerRef] = {}
        self.ledger = Ledger()
        self.accounts = Accounts(self.ledger)
        self.pass_count = 0
        self.skipped_updates = 0
        # Updates so far. With no optimizer, backward passes count as updates.
        self.update_count = 0
        # The step of the last update.
        self.steps = 0
        # The optimizers, or else the lines that call backward, that have updated in this step and in the last.
        self._members: set[Hashable] = set()
        self._previous_members: set[Hashable] = set()
        self._round_is_over = True
        # If there is no optimizer: how many passes the last whole step had, and how many this one has had.
        self._usual_passes = self._passes_in_step = 0
        self._passes_at_update = 0
        # For each recent update, the step that it was part of, and the sequence number at its time.
        self._update_steps: deque[int] = deque(maxlen=_REMEMBERED)
        self._update_sequences: deque[int] = deque(maxlen=_REMEMBERED)
        # For each line that calls backward: what made the next update, the last time.
        self._followers: dict[object, Hashable] = {}

    def optimizer_ref(self, optimizer: Optimizer, made: CallStack | None = None) -> OptimizerRef:
        self.forget_dead_optimizers()
        if id(optimizer) not in self.optimizers:
            self.optimizers = {**self.optimizers, id(optimizer): OptimizerRef(weakref.ref(optimizer), made)}
            self._passes_at_update = self.pass_count
            # The next job of a sweep starts a new step, also while something still holds the last job's optimizer.
            self._round_is_over |= made is not None and self._members == self._previous_members
        return self.optimizers[id(optimizer)]

    def forget_dead_optimizers(self) -> None:
        """No weakref callback does this, as the collector could run it while a hook reads the table."""
        dead = [known for known in self.optimizers.values() if not known.is_alive]
        if dead:
            self.optimizers = {key: known for key, known in self.optimizers.items() if known not in dead}
            # A loop that makes a new optimizer each time round still makes steps.
            self._round_is_over |= not self._members.isdisjoint(dead)

    def forget_unrelated_optimizers(self, fed: Collection[int]) -> None:
        """A notebook keeps the optimizers of earlier cells. Ignore them if this pass reaches none of their weights."""
        are_left_over = not self.updates and all(each.made is None for each in self.optimizers.values())
        if are_left_over and self.trained_parameters().keys().isdisjoint(fed):
            self.optimizers = {}

    def trained_parameters(self) -> dict[int, Tensor]:
        return {id(each): each for known in self.optimizers.values() for each in known.parameters}

    @property
    def passes_make_steps(self) -> bool:
        return not self.optimizers or self.pass_count - self._passes_at_update > _IDLE_PASSES + 1

    @property
    def optimizers_are_idle(self) -> bool:
        return self.pass_count - self._passes_at_update == _IDLE_PASSES

    def see_if_accumulating(self) -> None:
        """An optimizer whose gradients have gone on adding up is waiting for a large batch, and is not idle."""
        with quietly():
            gradients = (param.grad for param in self.trained_parameters().values())
            if any(grad is not None and version(grad) > _IDLE_PASSES / 2 for grad in gradients):
                self._passes_at_update = self.pass_count

    def step_for(self, updater: Hashable) -> int:
        """The step that an update by this optimizer, or this backward line, would be part of."""
        return self.steps + (self._round_is_over or updater in self._members)

    def add_pass(self, record: Pass) -> None:
        self.passes.append(record)
        self.pass_count += 1

    def add_update(self, update: Update) -> None:
        self.updates.append(update)
        update.optimizer.updates += 1
        self._passes_at_update = self.pass_count
        self.count_update(update.optimizer, update.sequence)

    def add_skipped_update(self, optimizer: OptimizerRef, sequence: int) -> None:
        self.skipped_updates += 1
        self._passes_at_update = self.pass_count
        self.count_update(optimizer, sequence)

    def step_of_pass(self, record: Pass) -> int:
        """For a program with no optimizer."""
        return self.steps if record.accumulates else self.step_for(record.stack.origin)

    def count_pass(self, record: Pass) -> None:
        """With no optimizer, each pass stands in for the update that the program may make by hand after it."""
        if self.step_of_pass(record) > self.steps:
            self._usual_passes, self._passes_in_step = self._passes_in_step, 0
        self._passes_in_step += 1
        self.count_update(record.stack.origin, record.sequence, record.accumulates)

    def count_update(self, updater: Hashable, sequence: int, is_same_step: bool = False) -> None:
        if not is_same_step and (self._round_is_over or updater in self._members):
            self.steps += 1
            self._previous_members, self._members = self._members, {updater}
            self._round_is_over = False
        else:
            self._members.add(updater)
        if self.passes:
            self._followers[self.passes[-1].stack.origin] = updater
        self.update_count += 1
        self._update_steps.append(self.steps)
        self._update_sequences.append(sequence)

    @property
    def step(self) -> int:
        """The current step. That is certain only at the next update, so this assumes that the last step repeats."""
        last = self.passes[-1] if self.passes and self.passes[-1].update_count == self.update_count else None
        everyone_updated = bool(self.optimizers) and self._members.issuperset(self.optimizers.values())
        if (
            last is not None
            and self.updates
            and last.root_sequence < self.updates[-1].sequence
            and not everyone_updated
        ):
            return self.steps
        if last is not None and last.accumulates:
            return self.steps
        if last is None and self._passes_in_step < self._usual_passes and not self.optimizers:
            return self.steps
        if last is not None and last.stack.origin in self._followers:
            return self.step_for(self._followers[last.stack.origin])
        if last is not None and self.passes_make_steps:
            return self.step_for(last.stack.origin)
        return self.steps + (self._round_is_over or everyone_updated or self._members == self._previous_members)

    def optimizer_after(self, record: Pass) -> OptimizerRef | None:
        """The optimizer that made the next update, the last time that this line called backward."""
        follower = self._followers.get(record.stack.origin)
        return follower if isinstance(follower, OptimizerRef) else None

    def step_at(self, update_count: int) -> int | None:
        """The step of what happened after so many updates; None if that is too long ago."""
        if update_count >= self.update_count:
            return self.step
        if update_count == 0:
            return 1
        return (
            self._update_steps[update_count - self.update_count]
            if self.update_count - update_count <= len(self._update_steps)
            else None
        )

    def step_of(self, node: Node) -> int | None:
        stamp = stamp_of(node)
        if stamp is not None and stamp.foreign and BORN_KEY not in node.metadata:
            return None
        older = bisect_right(self._update_sequences, born(node))
        forgotten = self.update_count - len(self._update_sequences)
        return None if forgotten and not older else self.step_at(forgotten + older)

    def updates_since(self, update_count: int) -> list[Update]:
        found = []
        for update in reversed(self.updates):
            if update.update_count < update_count:
                break
            found.append(update)
        return found[::-1]

    def changed_since(self, record: Pass, leaves: Iterable[Tensor]) -> dict[int, Update | Moment]:
        """By id, the leaves that have changed since the pass, each with its first update or else its last write."""
        by_id = {id(leaf): leaf for leaf in leaves}
        written = {key: weight.written for key, leaf in by_id.items() if (weight := self.accounts.get(leaf))}
        changed: dict[int, Update | Moment] = {
            key: at for key, at in written.items() if at and at.passes > record.index
        }
        later = [update for update in self.updates_since(record.update_count) if update.passes > record.index]
        for update in {update.optimizer: update for update in reversed(later)}.values():
            changed |= {id(param): update for param in update.optimizer.parameters if id(param) in by_id}
        return changed
