"""Finds a tensor's account in the ledger, without holding the tensor."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from gradblame.compat.tensors import identity, memory_of, shape_of
from gradblame.ledger.weights import Ledger, Weight


@dataclass(slots=True)
class _Entry:
    weight: Weight
    identity: int
    memory: int
    storage: weakref.ref[Any] | None

    @property
    def is_alive(self) -> bool:
        return self.storage is None or self.storage() is not None


class Accounts:
    """PyTorch won't swap a parameter that has a weak reference, and a new tensor may take over a dead one's id.

    So an id counts only while the tensor's storage lives, or an optimizer that holds the tensor does. Reruns allow
    such swaps, and there a weight's own `ref` decides.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._entries: dict[int, _Entry] = {}
        self._by_memory: dict[int, _Entry] = {}
        self._sweep_at = 1024

    def get(self, tensor: Tensor) -> Weight | None:
        entry = self._entries.get(id(tensor))
        if entry is None:
            return None
        weight = entry.weight
        if weight.ref is not None and weight.ref() is not tensor:
            return None
        if entry.is_alive and entry.memory == memory_of(tensor) and entry.identity == identity(tensor):
            return weight
        if weight.ref or any(held is tensor for optimizer in weight.optimizers for held in optimizer.parameters):
            return self.anchor(tensor, weight)
        return None

    def of(self, tensor: Tensor) -> Weight:
        """The account of a leaf, which is opened if need be."""
        if (weight := self.get(tensor)) is None:
            shape = () if nn.parameter.is_lazy(tensor) else shape_of(tensor)
            weight = self.anchor(tensor, Weight(shape, isinstance(tensor, nn.Parameter)))
        return weight

    def behind(self, tensor: Tensor) -> Weight | None:
        """The weight whose memory the tensor shares."""
        entry = self._by_memory.get(memory_of(tensor))
        return entry.weight if entry is not None and entry.is_alive else None

    def anchor(self, tensor: Tensor, weight: Weight) -> Weight:
        """Call again when the tensor has been given other memory."""
        if len(self._entries) + len(self._by_memory) > self._sweep_at:
            self._sweep()
        memory = memory_of(tensor)
        storage = weakref.ref(tensor.untyped_storage()) if memory else None
        entry = self._entries[id(tensor)] = _Entry(weight, identity(tensor), memory, storage)
        if memory:
            self._by_memory[memory] = entry
        return weight

    def _sweep(self) -> None:
        for key, entry in self._entries.copy().items():
            weight = entry.weight
            if not (entry.is_alive or weight.has_optimizer or (weight.ref and weight.ref() is not None)):
                self._ledger.close(self._entries.pop(key).weight)
        self._by_memory = {key: entry for key, entry in self._by_memory.items() if entry.is_alive}
        self._sweep_at = 1024 + 4 * len(self._entries)
