"""The records of one backward pass, one optimizer and one update."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat.hooks import parameters_of
from gradblame.compat.nodes import Node
from gradblame.compat.objects import fields_of
from gradblame.source.sites import CallStack

MARK_KEY = "gradblame.mark"
# A rate that has decayed to this share of its peak counts as 0.
_NEXT_TO_NOTHING = 1e-7


@dataclass(slots=True)
class Late:
    """A number on a device, which is read later together with others."""

    is_read: bool = False
    value: float | None = None


Number = float | Late | None


def value_of(number: Number) -> float | None:
    return number.value if isinstance(number, Late) else number


@dataclass(slots=True, eq=False)
class Pass:
    """One call of `backward` or `autograd.grad`."""

    index: int
    stack: CallStack
    # How many updates had been made.
    update_count: int
    # Nodes with a lower sequence number existed before the pass.
    sequence: int
    root_sequence: int
    keeps_graph: bool
    fills_grad: bool
    # For a pass that was started from inside another: that one, and where its running node was made.
    parent: Pass | None = None
    host: CallStack | None = None
    # Made by `torch.func`, on tensors that wrap the real ones.
    transformed: bool = False
    finished: bool = False
    # The thread that started it, and whether that is another than the watch's.
    thread: int = 0
    foreign: bool = False
    # Whether it left a mark on each node that it ran.
    marked: bool = False
    # With no optimizer: whether it adds to gradients that still wait for their update.
    accumulates: bool = False
    # Without GradScaler's scale.
    loss: Number = None

    def same_call(self, other: Pass) -> bool:
        return self.stack.is_same_call(other.stack)


@dataclass(slots=True, eq=False, weakref_slot=True)
class Visit:
    """Shared by the marks of one pass, so it lives exactly as long as some part of that pass's graph."""

    by: Pass


# The last pass that ran a node, and where the node was made from which that pass came to it.
Mark = tuple[Visit, CallStack | None]


def mark_of(node: Node) -> Mark | None:
    return node.metadata.get(MARK_KEY)  # type: ignore[no-any-return]


@dataclass(slots=True)
class Rate:
    """The learning rate of one of an optimizer's groups, as far as it was seen."""

    value: float | None = None
    peak: float = 0.0
    is_rising: bool = False
    # The step since which it was 0 each time that it was read.
    zero_since: int | None = None

    def note(self, value: float | None, step: int) -> None:
        self.is_rising = value is not None and self.value is not None and value > self.value
        self.value, self.peak = value, max(self.peak, value or 0.0)
        self.zero_since = (
            (self.zero_since or step) if value is not None and value <= _NEXT_TO_NOTHING * self.peak else None
        )


@dataclass(slots=True, eq=False, weakref_slot=True)
class OptimizerRef:
    """An optimizer, held weakly."""

    ref: weakref.ref[Optimizer]
    made: CallStack | None
    # Its last update that changed the weights and not their versions, as fused optimizers do.
    uncounted: Update | None = None
    updates: int = 0
    # Where its last scheduler was made.
    scheduler: CallStack | None = None
    rates: list[Rate] = field(default_factory=list)
    # How many parameters it had when all were known to move.
    settled: int = -1

    @property
    def has_zero_rate(self) -> bool:
        return any(rate.zero_since for rate in self.rates)

    def is_behind(self, optimizer: object) -> bool:
        """Whether that is this optimizer, or a framework's wrapper around it."""
        real = self.ref()
        return real is not None and any(part is real for part in (optimizer, *dict(fields_of(optimizer)).values()))

    @property
    def is_alive(self) -> bool:
        return self.ref() is not None

    @property
    def parameters(self) -> list[Tensor]:
        optimizer = self.ref()
        return [] if optimizer is None else parameters_of(optimizer)


@dataclass(slots=True, eq=False)
class Update:
    update_count: int
    optimizer: OptimizerRef
    stack: CallStack
    sequence: int
    # How many passes had been started.
    passes: int
    had_closure: bool
    # The norm of the gradients, and the highest learning rate.
    gradient: Number = None
    rate: float | None = None
