"""The recorded calls. As in autograd's graph, a result refers to its call, so calls that nothing needs are freed."""

from __future__ import annotations

import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.graph.search import breadth_first
from gradblame.source.sites import CallStack

# For each type of device on which autocast is enabled, its dtype.
Autocast = tuple[tuple[str, torch.dtype], ...]


@dataclass(eq=False, slots=True)
class Memory:
    """One storage, which several views may share."""

    # Whether its values depend on a weight.
    is_live: bool
    # Whether it is that of a leaf which requires grad, such as a weight.
    is_leaf: bool = False
    writes: list[TapedCall] = field(default_factory=list)
    # The inputs that still read the program's own memory, and need a copy before anything writes to it.
    borrowers: weakref.WeakSet[Slot] | None = None


@dataclass(eq=False, slots=True, weakref_slot=True)
class Slot:
    """Stands for a tensor: either a call's result, or an input that has its `value`."""

    memory: Memory
    call: TapedCall | None = None
    value: Tensor | None = None
    is_scalar: bool = False
    is_borrowed: bool = False
    version: int = 0
    # For an input that requires grad: the program's own tensor, and the hooks that it had.
    leaf: Tensor | None = None
    hooks: Sequence[Any] = ()
    # Whether its leaf has been updated since.
    is_outdated: bool = False
    # Whether the program has read its `.grad`, which it may then pass on by hand.
    grad_is_read: bool = False


@dataclass(eq=False, slots=True)
class TapedCall:
    number: int
    function: Callable[..., Any]
    name: str
    # The arguments as `tree_flatten` gives them, with slots for tensors.
    arguments: list[Any]
    layout: Any
    stack: CallStack
    grad_enabled: bool
    autocast: Autocast = ()
    # Only if it draws random numbers: the generators, and their states before it.
    random_states: Sequence[tuple[torch.Generator, Tensor]] = ()
    # One for each tensor in its result; None for one that can have no gradient.
    results: list[Slot | None] = field(default_factory=list)
    written: Sequence[Slot] = ()
    size: int = 0
    # How it stops the gradient, if its operands have a graph. That decides how to lift the stop.
    cut: CutKind | None = None
    # With gradients off: the call that switched them off, if it was seen.
    switch: CallStack | None = None
    # Inside the forward of a custom Function that is replayed call by call, nothing is a stop.
    is_always_lifted: bool = False
    # Why it can't be replayed, as a sentence about its line.
    obstacle: str | None = None
    # Whether a backward pass has used it, or something that it was computed from.
    is_spent: bool = False

    @property
    def slots(self) -> list[Slot]:
        return [each for each in self.arguments if type(each) is Slot]

    @property
    def is_hook(self) -> bool:
        return self.name == "register_hook"

    @property
    def can_be_lifted(self) -> bool:
        return self.cut is not None or self.is_hook

    def makers(self) -> list[TapedCall]:
        return [call for slot in self.slots for call in makers_of(slot, self.number)]


@dataclass(eq=False)
class TapedPass:
    """One real `backward()`."""

    number: int
    stack: CallStack
    roots: list[Slot]
    # The gradients that it started with, which are ones for a plain loss.
    seeds: list[Slot]
    # The calls that lead to the roots, in order.
    calls: list[TapedCall]
    # The ids of `backward(inputs=...)`, if that was given.
    wanted: set[int]
    # What GradScaler multiplied the loss by.
    scale: float
    # The roots' `fingerprint`s, and by the id of each leaf the sum of its gradients' projections.
    root_prints: list[tuple[float, float]]
    projections: dict[int, float] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Slot]:
        slots = (*(slot for call in self.calls for slot in call.slots), *self.roots, *self.seeds)
        return [slot for slot in dict.fromkeys(slots) if slot.call is None]


def makers_of(slot: Slot, number: int) -> list[TapedCall]:
    """The calls that give the slot its values as call `number` sees them: its own, and the last write before."""
    writes = slot.memory.writes
    before = bisect_left(writes, number, key=lambda call: call.number)
    return [call for call in (slot.call, writes[before - 1] if before else None) if call is not None]


def calls_behind(slots: Iterable[Slot], number: int) -> list[TapedCall]:
    """All that is needed to compute the slots as call `number` sees them, in order."""
    starts = (call for slot in slots for call in makers_of(slot, number))
    return sorted(breadth_first(starts, TapedCall.makers), key=lambda call: call.number)
