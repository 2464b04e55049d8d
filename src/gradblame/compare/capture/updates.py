"""Follows each weight: its start, the gradients that were applied to it, and how far each update moved it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from gradblame.compare.capture.formats import format_name
from gradblame.compare.capture.makers import Makers
from gradblame.compare.capture.sketching import can_read, sketch
from gradblame.compare.capture.values import Traced
from gradblame.compare.recording import Change, Sketch, StackId, Updater
from gradblame.compare.sketches import difference, scaled
from gradblame.compat import hooks
from gradblame.compat.samples import fingerprint
from gradblame.compat.scaler import overflow_flag
from gradblame.compat.tensors import memory_of
from gradblame.ledger.records import Update
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.trackers.identities import HandUpdates, Identities

# Gradients up to this size in all are copied, in case the update changes or clears them.
_MOST_COPIED_BYTES = 16 << 20
# Following starts this many steps before `--from`.
_LEAD = 3
# The position of its weight is filled in at the end.
_blank = partial(Change, 0)


@dataclass(slots=True, eq=False)
class Followed:
    tensor: Tensor
    # The round in which it was first seen, from 1, and its values then.
    step: int
    start: Sketch
    # As of the last update that was measured.
    latest: Sketch
    used: bool = False
    # Whether a backward pass has reached it since its last update.
    is_fed: bool = False
    # What `autograd.grad` returned for it.
    returned: Tensor | None = None
    # A copy from before a write that came ahead of its update, if there was room for one.
    unwritten: Tensor | None = None
    # For its next update.
    change: Change = field(default_factory=_blank)

    @property
    def gradient(self) -> Tensor | None:
        gradient = self.returned if self.tensor.grad is None else self.tensor.grad
        return gradient if gradient is not None and can_read(gradient) else None


@dataclass(slots=True, eq=False)
class Round:
    """One `Step` of the file, in the making. That has one gradient for each weight.

    So it ends when a weight is about to be updated again, from a new pass. Mostly that is where the watch's step ends.
    """

    # The watch's step at its last update.
    number: int = 1
    changes: dict[Followed, Change] = field(default_factory=dict)
    values: list[Traced] = field(default_factory=list)
    updaters: list[Updater] = field(default_factory=list)
    passes: list[StackId] = field(default_factory=list)
    # Of the weights, and of the arithmetic that their gradients come through.
    formats: set[str] = field(default_factory=set)
    loss_scale: float = 1.0
    overflowed: StackId | None = None


class _Applied(NamedTuple):
    """A gradient as an update got it, for `Change.descent`."""

    gradient: Tensor
    fingerprint: tuple[float, float]
    # Of the weight times the gradient, before the update.
    product: Sketch
    loss_scale: float


class Updates(Tracker):
    needs = (Identities, HandUpdates, Makers)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._makers = watch.get(Makers)
        # Called with the step before each new round of updates. It doesn't return once there are enough steps.
        self.before_step: Callable[[int], None] = lambda step: None
        # By the id of the tensor.
        self.weights: dict[int, Followed] = {}
        self.unread: dict[int, Tensor] = {}
        self._held: set[int] = set()
        self.rounds: list[Round] = []
        # What has happened since the last update, and will belong to the round of the next.
        self.coming = Round()
        # True inside `optimizer.step()`, once the gradients are taken.
        self.is_updating = False
        # An update with a closure. Its gradients are taken just before it first writes a weight.
        self._open: Update | None = None
        self._by_memory: dict[int, list[Followed]] = {}
        self._by_gradient: dict[int, list[Followed]] = {}
        # For the weights that this round has updated: how many passes had been made by then.
        self._updated_after: dict[Followed, int] = {}
        # The weights that may have moved since they were last measured.
        self._moving: dict[Followed, _Applied | None] = {}
        self._copied = 0
        # The backward passes of the rounds that came before `--from`.
        self.dropped_passes = 0

    @property
    def is_early(self) -> bool:
        """Nothing is followed until shortly before `--from`. Where a step starts is only known once it has ended."""
        return self.journal.steps < self.watch.options.first_step - _LEAD

    def _start_round(self, number: int) -> None:
        if self.rounds and self.rounds[-1].number < self.watch.options.first_step:
            self.dropped_passes += len(self.rounds.pop().passes)
            for weight in self.weights.values():
                weight.step, weight.start = 1, weight.latest
        self.rounds.append(Round(number))

    def is_weight(self, tensor: Tensor) -> bool:
        return isinstance(tensor, nn.Parameter) or id(tensor) in self._held

    def _may_update_by_hand(self, weight: Followed) -> bool:
        """Beside an optimizer, a bare tensor that follows its gradient is an input, such as an adversarial example."""
        is_input = bool(self._held) and not isinstance(weight.tensor, nn.Parameter)
        return id(weight.tensor) not in self._held and not is_input

    def _waiting_by_hand(self) -> list[Followed]:
        return [each for each in self.weights.values() if each.is_fed and self._may_update_by_hand(each)]

    def follow(self, tensors: Iterable[Tensor], used: bool = False) -> list[Followed]:
        found = []
        for tensor in tensors:
            weight = self.weights.get(id(tensor))
            if weight is None and can_read(tensor):
                start = sketch(tensor)
                weight = self.weights[id(tensor)] = Followed(tensor, len(self.rounds) + 1, start, start)
            if weight is not None:
                weight.used |= used
                found.append(weight)
            elif used and tensor.requires_grad and tensor.numel():
                self.unread[id(tensor)] = tensor
        return found

    def _follow_all(self) -> None:
        registered = (weight.ref() for weight in self.watch.get(Identities).registered if weight.ref)
        held = [each for optimizer in self._makers.optimizers for each in optimizer.parameters]
        # An optimizer that is made again for each step still counts as the holder in between.
        self._held.update(map(id, held))
        self.follow(each for each in (*registered, *held) if each is not None)

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        record = event.active.record
        if self.is_early or self.is_updating or record.transformed:
            return
        leaves = event.active.graph.leaves.values()
        if record.parent is not None:
            self.follow(filter(self.is_weight, leaves), used=True)
            return
        self._follow_all()
        reached, waiting = self.follow(leaves, used=True), self._waiting_by_hand()
        if not self._take_unseen_updates() and waiting and self._replace(reached, waiting):
            self._take_unapplied(waiting, self._step_by_hand)
            for weight in reached:
                weight.step = len(self.rounds) + 1
        self.measure()
        self.coming.passes.append(self._makers.places.number(record.stack))

    def _replace(self, reached: list[Followed], waiting: list[Followed]) -> bool:
        """Whether the program updates by making new tensors: `w = (w - rate * grad).detach().requires_grad_()`."""
        is_new = not any(each in waiting or self.is_weight(each.tensor) for each in reached)
        return is_new and not self._held and not any(each.updaters for each in self.rounds)

    def _take_unseen_updates(self) -> bool:
        """Record updates that no traced call made, as through NumPy. Returns whether there were any."""
        changed = {id(weight.ref()) for weight in self.watch.get(HandUpdates).changed if weight.ref}
        if moved := [each for each in self._waiting_by_hand() if id(each.tensor) in changed]:
            self._round_for(dict.fromkeys(moved, Updater("", None)))
            self._moving |= dict.fromkeys(moved)
        return bool(moved)

    def _take_unapplied(self, weights: list[Followed], number: int) -> None:
        self.before_step(number)
        self._start_round(number)
        self._absorb()
        for weight in weights:
            self._note_unapplied(weight)
            weight.is_fed, weight.returned = False, None

    def _note_unapplied(self, weight: Followed) -> None:
        gradient = weight.gradient
        self.rounds[-1].changes[weight] = _blank(gradient=None if gradient is None else sketch(gradient))

    @on(events.PassCounted)
    def _after_pass(self, event: events.PassCounted) -> None:
        active = event.active
        if self.is_updating or active.record.transformed:
            return
        if active.record.fills_grad:
            for weight in filter(None, map(self.weights.get, active.fed)):
                weight.is_fed = True
                # This pass has added to the gradient, so what was done to it before is no longer the last change.
                weight.change.raw_gradient, weight.change.handled_early = None, next(iter(weight.change.handled), None)
        else:
            for tensor, gradient in zip(hooks.wanted_inputs(active.call), event.result, strict=False):
                if (known := self.weights.get(id(tensor))) and gradient is not None:
                    known.is_fed = True
                    known.returned = gradient.detach() if known.returned is None else known.returned + gradient.detach()
        self._by_memory, self._by_gradient = {}, {}
        for weight in self.weights.values():
            self._by_memory.setdefault(memory_of(weight.tensor), []).append(weight)
            if weight.is_fed and weight.tensor.grad is not None:
                self._by_gradient.setdefault(memory_of(weight.tensor.grad), []).append(weight)

    def writing(self, targets: list[Tensor], is_clearing: bool, is_unscaling: bool) -> bool:
        """Call before a write. Returns whether it goes to a weight or to a gradient that waits for its update."""
        weights, owners = [], []
        for target in targets:
            nearby = self._by_memory.get(memory_of(target), ())
            known = self.weights.get(id(target))
            weights += [known] if known else [each for each in nearby if _overlap(target, each.tensor)]
            nearby = self._by_gradient.get(memory_of(target), ())
            owners += [each for each in nearby if each.is_fed and _overlap(target, each.tensor.grad)]
        if self._open and any(id(each.tensor) in self._held for each in weights):
            self._take_gradients(self._open)
        elif weights or owners:
            here = self._makers.here()
            for weight in owners:
                self.changing_gradient(weight, None if is_unscaling else here, is_clearing)
            by_hand = [each for each in weights if each.is_fed and self._may_update_by_hand(each)]
            for weight in set(weights).difference(by_hand):
                self._writing_weight(weight, here)
            if by_hand:
                self._updating(dict.fromkeys(by_hand, Updater("", here)))
        return bool(weights or owners)

    def changing_gradient(self, weight: Followed, stack: StackId | None, is_clearing: bool) -> None:
        """Call before a gradient that no update has applied yet is written or replaced. GradScaler has no stack."""
        change, gradient = weight.change, weight.gradient
        if is_clearing:
            change.discarded = stack if change.discarded is None else change.discarded
            return
        if change.raw_gradient is None and gradient is not None:
            change.raw_gradient = sketch(gradient)
        if stack is not None and stack not in change.handled:
            change.handled.append(stack)

    def _writing_weight(self, weight: Followed, stack: StackId) -> None:
        """For a write that applies no gradient: a clamp, a decay by hand, or a moving average."""
        if weight.is_fed:
            change = weight.change
            if not change.written:
                weight.unwritten = self._copy(weight.tensor)
        else:
            # After a backward pass it belongs to the next update, unless the weight has already had its own.
            is_past = self.rounds and (weight in self._updated_after or not self.coming.passes)
            change = (self.rounds[-1] if is_past else self.coming).changes.setdefault(weight, _blank())
            self._moving.setdefault(weight, None)
        if stack not in change.written:
            change.written.append(stack)

    @on(events.UpdateSeen)
    def _before_update(self, event: events.UpdateSeen) -> None:
        if self.is_early:
            return
        self._makers.note_state(event.update)
        if event.update.had_closure:
            self._open = event.update
        else:
            self._take_gradients(event.update)

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        if self._open and self.coming.passes:
            self._take_gradients(self._open, self.journal.steps)
        self._open, self.is_updating = None, False
        for weight in self._waiting_by_hand():
            if self.rounds and weight not in self.rounds[-1].changes:
                self._note_unapplied(weight)

    def _take_gradients(self, update: Update, step: int | None = None) -> None:
        self._open, self.is_updating = None, True
        self._follow_all()
        optimizer, updaters = update.optimizer.ref(), self._makers.updaters_of(update)
        assert optimizer is not None
        if (flag := overflow_flag(optimizer)) is not None and float(flag):
            self.coming.overflowed = self._makers.places.number(update.stack)
        self.follow((each for each in update.optimizer.parameters if each.grad is not None), used=True)
        weights = {each: updaters[id(each.tensor)] for each in self.follow(update.optimizer.parameters)}
        # GradScaler leaves it to a fused optimizer to divide by this.
        scale = vars(optimizer).get("grad_scale")
        self._updating(weights, step or self.journal.step_for(update.optimizer), 1.0 if scale is None else float(scale))

    def _updating(self, updaters: dict[Followed, Updater], step: int | None = None, loss_scale: float = 1.0) -> None:
        """Call before the update. `step` is None for one by hand."""
        current = self._round_for(updaters, step)
        if loss_scale != 1.0:
            current.loss_scale = loss_scale
        for weight in updaters:
            change, gradient, weight.returned = current.changes[weight], weight.gradient, None
            self._moving.setdefault(weight, None)
            if change.gradient is None and gradient is not None:
                change.gradient = scaled(sketch(gradient), 1 / loss_scale)
                current.formats |= {format_name(gradient.dtype), format_name(weight.tensor.dtype)}
                before, weight.unwritten = weight.unwritten if change.written else weight.tensor, None
                if before is not None:
                    kept = gradient.detach() if (copy := self._copy(gradient)) is None else copy
                    self._moving[weight] = _Applied(kept, fingerprint(kept), sketch(before, kept), loss_scale)

    def _copy(self, tensor: Tensor) -> Tensor | None:
        size = tensor.numel() * tensor.element_size()
        if self._copied + size > _MOST_COPIED_BYTES:
            return None
        self._copied += size
        return tensor.detach().to_dense().clone()

    @property
    def _step_by_hand(self) -> int:
        """With no optimizer, the journal has already counted the update, at the end of its pass."""
        return self.journal.steps if self.journal.passes_make_steps else self.journal.step

    def _round_for(self, updaters: dict[Followed, Updater], step: int | None = None) -> Round:
        passes = self.journal.pass_count
        again = [self._updated_after[each] for each in updaters if each in self._updated_after]
        is_new = not self.rounds or (bool(again) and (min(again) < passes or not passes))
        if step and not updaters and self.rounds:
            # None of this optimizer's weights can be read.
            is_new = step > self.rounds[-1].number
        if is_new or step:
            self.before_step(step := step or self._step_by_hand)
        if is_new:
            self.measure()
            self._start_round(step or 1)
            self._updated_after.clear()
        current = self._absorb()
        current.number = step or current.number
        for weight, updater in updaters.items():
            if weight not in self._updated_after:
                if (updater := replace(updater, passes=len(current.passes))) not in current.updaters:
                    current.updaters.append(updater)
                change, earlier, weight.change = weight.change, current.changes.get(weight, _blank()), _blank()
                change.updater, change.update = current.updaters.index(updater), earlier.update
                change.written += earlier.written
                current.changes[weight] = change
            weight.is_fed, self._updated_after[weight] = False, passes
        return current

    def _absorb(self) -> Round:
        current, coming, self.coming = self.rounds[-1], self.coming, Round()
        current.values += coming.values
        current.passes += coming.passes
        current.formats |= coming.formats
        current.changes = coming.changes | current.changes
        if current.overflowed is None:
            current.overflowed = coming.overflowed
        if coming.loss_scale != 1.0:
            current.loss_scale = coming.loss_scale
        return current

    def measure(self) -> None:
        """Call once the program has gone on to other work, so that a clamp after the update counts as part of it."""
        if not self._moving:
            return
        moving, self._moving, self._copied = self._moving, {}, 0
        for weight, applied in moving.items():
            change = self.coming.changes.get(weight) or (self.rounds[-1].changes.get(weight) if self.rounds else None)
            if change is None or not can_read(weight.tensor):
                continue
            before, weight.latest = weight.latest, sketch(weight.tensor)
            change.update = difference(weight.latest, difference(before, change.update) if change.update else before)
            # A gradient that was too large to copy may have been changed since.
            if applied and change.gradient and fingerprint(applied.gradient) == applied.fingerprint:
                product = sketch(weight.tensor, applied.gradient)
                change.descent = scaled(difference(product, applied.product), 1 / applied.loss_scale)
                change.descent_scale = applied.product.norm / applied.loss_scale

    def finish(self) -> None:
        """For a program that has ended. One that only computes gradients has the last of them for its one step."""
        self.watch.get(HandUpdates).look()
        self._take_unseen_updates()
        waiting = [each for each in self.weights.values() if each.is_fed]
        if not self.rounds and (waiting or self.unread):
            self._take_unapplied(waiting, 1)
        self.rounds = [each for each in self.rounds if each.number >= self.watch.options.first_step]


def _overlap(tensor: Tensor, other: Tensor | None) -> bool:
    """Several may lie in one storage, as in DDP's buckets, and a freed storage's address is used again."""
    if other is None or not memory_of(tensor) or memory_of(other) != memory_of(tensor):
        return False
    start, other_start = tensor.storage_offset(), other.storage_offset()
    return start < other_start + other.numel() and other_start < start + tensor.numel()
