"""Follows each weight through the first steps: its start, the gradients that were applied, and how far it moved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from gradblame.compare.capture.formats import format_name
from gradblame.compare.capture.sketching import can_read, sketch
from gradblame.compare.capture.values import Traced, TracedValues
from gradblame.compare.recording import Change, Sketch, Updater
from gradblame.compare.sketches import difference, scaled
from gradblame.compat.tensors import memory_of
from gradblame.source.sites import CallStack

# Gradients up to this size in all are copied, in case the update changes or clears them.
_MOST_COPIED_BYTES = 16 << 20
# A step with more backward passes than this will never end: nothing is being updated.
_MOST_PASSES = 4096
_PROBED = 64


@dataclass(slots=True, eq=False)
class ChangeDraft:
    """A `Change` in the making."""

    change: Change = field(default_factory=lambda: Change(0))
    handled: list[CallStack] = field(default_factory=list)
    written: list[CallStack] = field(default_factory=list)
    discarded: CallStack | None = None
    handled_early: CallStack | None = None


@dataclass(slots=True, eq=False)
class Followed:
    tensor: Tensor
    step: int
    start: Sketch
    # As of the last update that was measured.
    latest: Sketch
    probe: Tensor
    used: bool = False
    # Whether a backward pass has reached it since its last update.
    is_fed: bool = False
    # What `autograd.grad` returned for it.
    returned: Tensor | None = None
    # A copy from before a write that came ahead of its update, if there was room for one.
    unwritten: Tensor | None = None
    # For its next update.
    draft: ChangeDraft = field(default_factory=ChangeDraft)


@dataclass(slots=True, eq=False)
class Round:
    """One step: it ends when a weight that it has updated is about to be updated from a new backward pass."""

    drafts: dict[Followed, ChangeDraft] = field(default_factory=dict)
    values: list[Traced] = field(default_factory=list)
    updaters: list[Updater] = field(default_factory=list)
    passes: list[CallStack] = field(default_factory=list)
    # Of the weights, and of the arithmetic that their gradients come through.
    formats: set[str] = field(default_factory=set)
    loss_scale: float = 1.0
    overflowed: CallStack | None = None


class Steps:
    """`enough` is called, and doesn't return, as one step more than was wanted begins its update."""

    def __init__(self, wanted: Callable[[], int], values: TracedValues, enough: Callable[[], None]) -> None:
        self._wanted = wanted
        self._values = values
        self._enough = enough
        self.weights: dict[int, Followed] = {}
        self.unread: dict[int, Tensor] = {}
        self.rounds: list[Round] = []
        # What has happened since the last update, and will belong to the step of the next.
        self.coming = Round()
        self._by_memory: dict[int, list[Followed]] = {}
        self._gradients: dict[int, list[Followed]] = {}
        self._pass_count = 0
        self._updated_after: dict[Followed, int] = {}
        # Weights that may have moved: each with the gradient that it applied, and its product with that.
        self._moving: dict[Followed, tuple[Tensor, Sketch] | None] = {}
        self._copied = 0

    def follow(self, tensors: Iterable[Tensor], used: bool = False) -> list[Followed]:
        found = []
        for tensor in tensors:
            weight = self.weights.get(id(tensor))
            if weight is None and can_read(tensor):
                start = sketch(tensor)
                weight = self.weights[id(tensor)] = Followed(tensor, len(self.rounds) + 1, start, start, _probe(tensor))
            if weight is not None:
                weight.used |= used
                found.append(weight)
            elif used and tensor.requires_grad and tensor.numel():
                self.unread[id(tensor)] = tensor
        return found

    def begin_pass(self, stack: CallStack, reached: list[Followed], is_held: Callable[[Tensor], bool]) -> None:
        self._notice_unseen_updates(reached, is_held)
        self.measure_updates()
        self.count_pass()
        self.coming.passes.append(stack)
        if len(self.coming.passes) > _MOST_PASSES:
            self._enough()

    def count_pass(self) -> None:
        self._pass_count += 1

    def _notice_unseen_updates(self, reached: list[Followed], is_held: Callable[[Tensor], bool]) -> None:
        """Updates that no traced operation made: through NumPy, in compiled code, or by making new weights."""
        waiting = [each for each in self.weights.values() if each.is_fed and not is_held(each.tensor)]
        moved = [each for each in waiting if can_read(each.tensor) and not _is_same(_probe(each.tensor), each.probe)]
        if moved:
            self._round_for(moved, [Updater("", None)] * len(moved))
            self._moving.update(dict.fromkeys(moved))
        elif (
            waiting
            and not any(step.updaters for step in self.rounds)
            and not any(
                each in waiting or is_held(each.tensor) or isinstance(each.tensor, torch.nn.Parameter)
                for each in reached
            )
        ):
            self._close_unapplied(waiting)
            for weight in reached:
                weight.step = len(self.rounds) + 1

    def _close_unapplied(self, weights: list[Followed]) -> None:
        self._begin_round()
        self._absorb()
        self._take_unapplied(weights)

    def end_pass(self, fed: list[Followed], returned: list[tuple[Followed, Tensor]]) -> None:
        for weight in fed:
            weight.is_fed = True
            # What was done to the gradient before this pass is no longer the last word.
            weight.draft.change = replace(weight.draft.change, raw_gradient=None)
            weight.draft.handled_early = next(iter(weight.draft.handled), None)
        for weight, gradient in returned:
            weight.is_fed = True
            weight.returned = gradient if weight.returned is None else weight.returned + gradient
        self._by_memory, self._gradients = {}, {}
        for weight in self.weights.values():
            self._by_memory.setdefault(memory_of(weight.tensor), []).append(weight)
            if weight.is_fed and weight.tensor.grad is not None:
                self._gradients.setdefault(memory_of(weight.tensor.grad), []).append(weight)

    def weights_in(self, tensor: Tensor) -> list[Followed]:
        """The weights that a write to this tensor changes."""
        weight = self.weights.get(id(tensor))
        return [weight] if weight else _sharing(self._by_memory, tensor, lambda each: each.tensor)

    def gradients_in(self, tensor: Tensor) -> list[Followed]:
        return [each for each in _sharing(self._gradients, tensor, lambda each: each.tensor.grad) if each.is_fed]

    def clearing_gradient(self, weight: Followed, stack: CallStack) -> None:
        weight.draft.discarded = weight.draft.discarded or stack

    def handling_gradient(self, weight: Followed, stack: CallStack | None) -> None:
        """Call before a gradient that no update has applied yet is written or replaced. GradScaler has no stack."""
        draft, gradient = weight.draft, weight.tensor.grad
        if draft.change.raw_gradient is None and gradient is not None and can_read(gradient):
            draft.change = replace(draft.change, raw_gradient=sketch(gradient))
        if stack is not None and stack not in draft.handled:
            draft.handled.append(stack)

    def writing(self, weight: Followed, stack: CallStack) -> None:
        """Call before a write that is no update: a clamp, a decay by hand, or a moving average."""
        if not weight.is_fed:
            # After a backward pass it is part of the update to come, unless the weight has had its own.
            is_past = self.rounds and (weight in self._updated_after or not self.coming.passes)
            draft = (self.rounds[-1] if is_past else self.coming).drafts.setdefault(weight, ChangeDraft())
            self._moving.setdefault(weight, None)
        else:
            draft = weight.draft
            if not draft.written:
                weight.unwritten = self._copy(weight.tensor)
        if stack not in draft.written:
            draft.written.append(stack)

    def updating(self, weights: list[Followed], updaters: list[Updater], loss_scale: float = 1.0) -> None:
        """Call before the update. A fused optimizer is yet to divide the gradients by `loss_scale`."""
        step = self._round_for(weights, updaters)
        if loss_scale != 1.0:
            step.loss_scale = loss_scale
        for weight in weights:
            draft = step.drafts[weight]
            gradient = weight.tensor.grad
            gradient = weight.returned if gradient is None else gradient
            weight.returned = None
            if draft.change.gradient is None and gradient is not None and can_read(gradient):
                draft.change = replace(draft.change, gradient=scaled(sketch(gradient), 1 / loss_scale))
                step.formats |= {format_name(gradient.dtype), format_name(weight.tensor.dtype)}
                before, weight.unwritten = weight.unwritten if draft.written else weight.tensor, None
                if before is not None:
                    kept = gradient.detach() if (copy := self._copy(gradient)) is None else copy
                    self._moving[weight] = kept, sketch(before, kept)
            self._moving.setdefault(weight, None)

    def _copy(self, tensor: Tensor) -> Tensor | None:
        size = tensor.numel() * tensor.element_size()
        if self._copied + size > _MOST_COPIED_BYTES:
            return None
        self._copied += size
        return tensor.detach().to_dense().clone()

    def _round_for(self, weights: list[Followed], updaters: list[Updater]) -> Round:
        again = [self._updated_after[each] for each in weights if each in self._updated_after]
        if not self.rounds or (again and (min(again) < self._pass_count or not self._pass_count)):
            self.measure_updates()
            self._begin_round()
        step = self._absorb()
        for weight, updater in zip(weights, updaters, strict=True):
            if weight not in self._updated_after:
                if (updater := replace(updater, passes=len(step.passes))) not in step.updaters:
                    step.updaters.append(updater)
                draft, weight.draft = weight.draft, ChangeDraft()
                earlier = step.drafts.get(weight, ChangeDraft())
                draft.written += earlier.written
                draft.change = replace(draft.change, updater=step.updaters.index(updater), update=earlier.change.update)
                step.drafts[weight] = draft
            weight.is_fed = False
            self._updated_after[weight] = self._pass_count
        return step

    def _begin_round(self) -> None:
        if len(self.rounds) >= self._wanted():
            self._enough()
        self.rounds.append(Round())
        self._updated_after.clear()

    def _absorb(self) -> Round:
        step, coming, self.coming = self.rounds[-1], self.coming, Round()
        step.values += self._values.pending
        self._values.pending = []
        step.passes += coming.passes
        step.formats |= coming.formats
        step.drafts = coming.drafts | step.drafts
        step.overflowed = step.overflowed or coming.overflowed
        if coming.loss_scale != 1.0:
            step.loss_scale = coming.loss_scale
        return step

    def note_unapplied(self, is_held: Callable[[Tensor], bool]) -> None:
        """After an optimizer's update: the gradients of weights that no optimizer holds."""
        for weight in self.weights.values():
            if weight.is_fed and not is_held(weight.tensor) and weight not in self.rounds[-1].drafts:
                self.rounds[-1].drafts[weight] = ChangeDraft(Change(0, gradient=_gradient_of(weight)))

    def _take_unapplied(self, weights: Iterable[Followed]) -> None:
        for weight in weights:
            self.rounds[-1].drafts[weight] = ChangeDraft(Change(0, gradient=_gradient_of(weight)))
            weight.is_fed, weight.returned = False, None

    def measure_updates(self) -> None:
        """Call once the program has gone on to other work, so that a clamp after the update counts as part of it."""
        if not self._moving:
            return
        moving, self._moving, self._copied = self._moving, {}, 0
        for weight, applied in moving.items():
            draft = self.coming.drafts.get(weight) or (self.rounds[-1].drafts.get(weight) if self.rounds else None)
            if draft is None or not can_read(weight.tensor):
                continue
            before, weight.latest, weight.probe = weight.latest, sketch(weight.tensor), _probe(weight.tensor)
            if draft.change.update:
                before = difference(before, draft.change.update)
            draft.change = replace(draft.change, update=difference(weight.latest, before))
            if applied and draft.change.gradient:
                draft.change = _with_descent(draft.change, weight, *applied, self.rounds[-1].loss_scale)

    def finish(self, is_held: Callable[[Tensor], bool]) -> None:
        """For a program that has ended by itself. One that only computes a gradient has that for its one step."""
        waiting = [each for each in self.weights.values() if each.is_fed]
        if waiting and len(self.rounds) < self._wanted():
            self._notice_unseen_updates([], is_held)
        if waiting and not self.rounds:
            self._close_unapplied(waiting)
        self.measure_updates()


def _with_descent(change: Change, weight: Followed, gradient: Tensor, before: Sketch, loss_scale: float) -> Change:
    assert change.gradient
    norm = math.sqrt(sum(torch.linalg.vector_norm(part, dtype=_wide(part)).item() ** 2 for part in _parts(gradient)))
    # A gradient that was too large to copy may have been changed since.
    for scale in (1.0, loss_scale):
        if math.isclose(norm, change.gradient.norm * scale, rel_tol=1e-6):
            descent = scaled(difference(sketch(weight.tensor, gradient), before), 1 / scale)
            return replace(change, descent=descent, descent_scale=before.norm / scale)
    return change


def _parts(tensor: Tensor) -> Iterable[Tensor]:
    return torch.split(tensor.to_dense().reshape(-1), 1 << 18)


def _wide(tensor: Tensor) -> torch.dtype | None:
    return None if tensor.is_mps else torch.complex128 if tensor.is_complex() else torch.float64


def _gradient_of(weight: Followed) -> Sketch | None:
    gradient = weight.returned if weight.tensor.grad is None else weight.tensor.grad
    return sketch(gradient) if gradient is not None and can_read(gradient) else None


def _probe(tensor: Tensor) -> Tensor:
    """A few numbers that any update changes."""
    values = tensor.detach().to_dense().reshape(-1)
    return torch.cat([values[:: max(len(values) // _PROBED, 1)], values.sum(0, keepdim=True).to(values.dtype)])


def _is_same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first.nan_to_num(), second.to(first).nan_to_num())


def _sharing(
    index: dict[int, list[Followed]], tensor: Tensor, of: Callable[[Followed], Tensor | None]
) -> list[Followed]:
    """Several may lie in one storage, as DDP's buckets do, and a freed storage's address is used again."""
    memory, found = memory_of(tensor), []
    for weight in index.get(memory, ()) if memory else ():
        other = of(weight)
        if other is not None and memory_of(other) == memory:
            start, other_start = tensor.storage_offset(), other.storage_offset()
            if start < other_start + other.numel() and other_start < start + tensor.numel():
                found.append(weight)
    return found
