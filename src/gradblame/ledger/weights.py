"""The one account of each weight: who holds it, what its `.grad` holds, and what became of that.

The bookkeeper writes it during traced steps, and the rules read it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from gradblame.ledger.records import OptimizerRef, Pass
from gradblame.source.sites import CallStack

_REMEMBERED = 64


@dataclass(frozen=True, slots=True)
class Moment:
    """A line, and how many passes and updates had begun when it ran."""

    stack: CallStack
    passes: int
    update_count: int


@dataclass(slots=True, eq=False, weakref_slot=True)
class Weight:
    """A leaf tensor that requires grad, or did."""

    shape: tuple[int, ...]
    is_parameter: bool = True
    # Its place in the order in which optimizers and passes met the weights: the same in every run and on every rank.
    key: int | None = None
    # Only in reruns: a key that is the same after an edit, such as "Linear.weight #3", and a weak reference to it.
    lasting_key: str | None = None
    ref: Callable[[], Tensor | None] | None = None
    # Where a module registered it.
    made: CallStack | None = None
    # The optimizers that had been built by then.
    made_after: tuple[OptimizerRef, ...] = ()
    optimizers: list[OptimizerRef] = field(default_factory=list)
    # What its `.grad` holds now, oldest first.
    holds: list[Contribution] = field(default_factory=list)
    # The last pass that filled `.grad`, and how many did.
    filled_by: Pass | None = None
    fills: int = 0
    # When the program last computed with the values of `.grad`, cleared it, and wrote the weight itself.
    read: Moment | None = None
    cleared: Moment | None = None
    written: Moment | None = None
    # When it last changed `.grad` in place, other than by clearing or clipping it.
    reworked: Moment | None = None
    # Whether the program has ever taken its gradient element by element, and not just a figure such as its norm.
    is_taken: bool = False
    # Where it last computed a new weight from such a read, out of place: `w = w - rate * w.grad`.
    shifted: Moment | None = None
    # How many updates found a gradient in it.
    updates: int = 0
    # Whether it was checked, and finite, just before its last update.
    was_finite: bool = False
    # How many traced passes reached it.
    passes: int = 0
    # Whether any bit of it has changed since the training first met it. None where it can't be read.
    moved: bool | None = None
    # In 16 bits: the share of its elements that get a gradient and still have their first value.
    stuck: float | None = None

    @property
    def is_written_without_gradient(self) -> bool:
        """Whether the program changes it by hand, but never from its `.grad`, as for a target network or an EMA."""
        return self.written is not None and self.fills > 0 and not self.is_taken and not self.optimizers

    @property
    def has_optimizer(self) -> bool:
        return any(optimizer.is_alive for optimizer in self.optimizers)


@dataclass(slots=True, eq=False)
class Contribution:
    """What one pass added to the `.grad` of some weights."""

    by: Pass
    weights: frozenset[Weight]
    # Hooks of the program's saw the gradients go by.
    hooked: bool = False
    # The program multiplied or divided the loss by a constant.
    weighted: bool = False
    # The program read the gradient of a tensor that is not a weight, such as an adversarial example.
    probed: bool = False
    # It took only a figure from the gradients, such as their norm.
    measured: bool = False
    # It copied or changed them, or they disappeared while no call was seen.
    taken: bool = False
    applied: dict[OptimizerRef | None, Application] = field(default_factory=dict)
    # Where each weight's share of it was cleared.
    cleared: dict[Weight, CallStack] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Application:
    """One update, with the gradients that it found."""

    # None for an update that is written by hand.
    optimizer: OptimizerRef | None
    at: Moment
    had_closure: bool = False
    found: dict[Weight, tuple[Contribution, ...]] = field(default_factory=dict)
    # Made for these weights since their last update, and cleared before this one.
    lost: dict[Contribution, list[Weight]] = field(default_factory=dict)


# Gradients that no update has applied yet, ones that one has, none in the tensors given, or no tensors.
ClipFound = Literal["fresh", "used", "cleared", "nothing"]


@dataclass(slots=True, eq=False)
class Clip:
    at: Moment
    weights: frozenset[Weight]
    limit: float
    found: ClipFound
    # The norm of used gradients.
    norm: float | None = None
    # Where GradScaler took its scale out of those gradients afterwards, and that scale.
    unscaled: tuple[CallStack, float] | None = None


class Ledger:
    def __init__(self) -> None:
        self.weights: set[Weight] = set()
        self.clips: deque[Clip] = deque(maxlen=_REMEMBERED)
        self.last: Contribution | None = None
        self.applications: deque[Application] = deque(maxlen=_REMEMBERED)
        self._lost: dict[Weight, deque[Contribution]] = {}
        self._holding: set[Weight] = set()
        self._keys = 0

    def enter(self, weight: Weight, optimizer: OptimizerRef | None = None) -> None:
        """The weight takes part in the training."""
        if weight.key is None:
            weight.key, self._keys = self._keys, self._keys + 1
            self.weights.add(weight)
        if optimizer is not None and optimizer not in weight.optimizers:
            weight.optimizers = [*(other for other in weight.optimizers if other.is_alive), optimizer]

    def fill(self, contribution: Contribution) -> None:
        self.last = contribution
        self._holding |= contribution.weights
        for weight in contribution.weights:
            # A program may never clear its gradients. The oldest and the newest are enough for a report.
            del weight.holds[8:-8]
            weight.holds.append(contribution)
            weight.filled_by, weight.fills = contribution.by, weight.fills + 1

    def read(self, weight: Weight, at: Moment, elementwise: bool) -> None:
        weight.read, weight.is_taken = at, weight.is_taken or elementwise
        for contribution in weight.holds:
            contribution.taken |= elementwise
            contribution.measured = True

    def clear(self, weight: Weight, at: Moment) -> None:
        weight.cleared = at
        for contribution in weight.holds:
            contribution.cleared[weight] = at.stack
            if not any(weight in application.found for application in contribution.applied.values()):
                self._lost.setdefault(weight, deque(maxlen=_REMEMBERED)).append(contribution)
        weight.holds = []

    def release(self, weight: Weight) -> None:
        """`.grad` now holds what the program put there."""
        for contribution in weight.holds:
            contribution.taken = True
        weight.holds = []

    def supply(self, weight: Weight) -> None:
        """The program gives the weight a gradient of its own, so what it cleared before was not for the next update."""
        self.release(weight)
        self._lost.pop(weight, None)

    def apply_by_hand(self, weight: Weight, at: Moment) -> None:
        """All such writes between two passes make one update."""
        last = self.applications[-1] if self.applications else None
        self.apply(
            last if last and not last.optimizer and last.at.passes == at.passes else Application(None, at), [weight]
        )

    def apply(self, application: Application, weights: Iterable[Weight]) -> None:
        for weight in weights:
            if weight.holds and weight not in application.found:
                application.found[weight] = tuple(weight.holds)
                weight.updates += 1
                for contribution in weight.holds:
                    contribution.applied.setdefault(application.optimizer, application)
            for contribution in self._lost.pop(weight, ()):
                application.lost.setdefault(contribution, []).append(weight)
        if self.applications and self.applications[-1] is application:
            return
        if len(self.applications) == _REMEMBERED:
            # Otherwise gradients that are never cleared would keep every update of the run in memory.
            self.applications[0].found = dict.fromkeys(self.applications[0].found, ())
            self.applications[0].lost = {}
        self.applications.append(application)

    def close(self, weight: Weight) -> None:
        """The tensor is gone."""
        self.weights.discard(weight)
        self._holding.discard(weight)
        self._lost.pop(weight, None)

    def forget_gradients(self) -> None:
        """Anything may happen to them while no step is traced."""
        for weight in self._holding:
            weight.holds = []
        self._holding, self._lost, self.last = set(), {}, None
        self.clips.clear()
