"""Which slot stands for each of the program's tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.compat.nodes import next_sequence, sequence
from gradblame.compat.samples import fingerprint
from gradblame.compat.tensors import ByMemory, ByTensor, base_of, is_readable, memory_of, version
from gradblame.graph.search import breadth_first
from gradblame.replay.tape import Memory, Slot, TapedCall

# A small input is copied at once, because NumPy or a kernel may write to it unseen. A large one is copied only before a
# write that is seen. A tiny one is copied at each use: BatchNorm changes its statistics and not their version.
_SMALL_BYTES, _TINY_ELEMENTS = 1 << 20, 4096


class HookSpy:
    """Takes the place of a tensor's hook, and notes what that does. Only hooks that change a gradient are replayed."""

    def __init__(self, hook: Callable[[Tensor], Tensor | None]) -> None:
        self.hook = hook
        self.changes = False

    def __call__(self, gradient: Tensor) -> Tensor | None:
        if gradient is None:
            return self.hook(gradient)
        before = fingerprint(gradient)
        result = self.hook(gradient)
        after = fingerprint(gradient if result is None else result)
        # A NaN is not equal to itself.
        self.changes |= before != after and before[0] == before[0]
        return result


def spy_on_hooks(tensor: Tensor) -> list[HookSpy]:
    hooks: Any = tensor._backward_hooks or {}
    for key, hook in list(hooks.items()):
        hooks[key] = hook if type(hook) is HookSpy else HookSpy(hook)
    return list(hooks.values())


class Slots:
    def __init__(self) -> None:
        self._slots: ByTensor[Slot] = ByTensor()
        self._memories: ByMemory[Memory] = ByMemory()
        # The size of the constants that were taken since this was last set to 0, frozen weights aside.
        self.constant_bytes = 0
        # Nodes with a lower sequence number were made before the last update.
        self._updated_at = 0

    def known(self, tensor: Tensor) -> Slot | None:
        slot = self._slots.get(tensor)
        if slot is None or (memory_of(tensor) and slot.memory is not self._memories.get(tensor)):
            return None
        if slot.call is None and tensor.requires_grad != (slot.leaf is not None) and not slot.memory.writes:
            return None
        return slot

    def last_of(self, tensor: Tensor) -> Slot | None:
        """Even if the tensor has other memory by now."""
        return self._slots.get(tensor)

    def is_live(self, tensor: Tensor) -> bool:
        """Whether its values depend on a weight, with or without a graph."""
        if tensor.requires_grad and not self._has_old_graph(tensor):
            return True
        if (slot := self.known(tensor)) is not None and slot.call is not None:
            return True
        memory = self._memories.get(tensor)
        return memory is not None and memory.is_live and not memory.is_leaf

    def _has_old_graph(self, tensor: Tensor) -> bool:
        node = base_of(tensor).grad_fn
        return node is not None and sequence(node) < self._updated_at

    def is_leaf_memory(self, tensor: Tensor) -> bool:
        """Whether it is a leaf that requires grad, or shares memory with one as `weight.data` does."""
        memory = self._memories.get(tensor)
        return (memory is not None and memory.is_leaf) or (tensor.requires_grad and base_of(tensor).grad_fn is None)

    def input_for(self, tensor: Tensor) -> Slot:
        known = self.known(tensor)
        if known is not None and known.version == version(tensor) and tensor.numel() > _TINY_ELEMENTS:
            return known
        memory = self._memories.get(tensor) or Memory(is_live=False)
        slot = Slot(
            memory, None, tensor.detach(), is_scalar=_is_scalar(tensor), is_borrowed=True, version=version(tensor)
        )
        if tensor.requires_grad and not self._has_old_graph(tensor):
            memory.is_live, memory.is_leaf, slot.leaf = True, base_of(tensor).grad_fn is None, tensor
            slot.hooks = spy_on_hooks(tensor)
        elif is_readable(tensor) and not isinstance(tensor, nn.Parameter):
            self.constant_bytes += tensor.nbytes
        if is_readable(tensor) and tensor.nbytes <= _SMALL_BYTES:
            _own(slot)
        else:
            memory.borrowers = memory.borrowers if memory.borrowers is not None else weakref.WeakSet()
            memory.borrowers.add(slot)
        self._set(tensor, slot)
        return slot

    def result_for(self, tensor: Tensor, call: TapedCall) -> Slot:
        slot = Slot(self._memories.get(tensor) or Memory(is_live=True), call, is_scalar=_is_scalar(tensor))
        slot.memory.is_live = True
        self._set(tensor, slot)
        return slot

    def _set(self, tensor: Tensor, slot: Slot) -> None:
        self._slots.set(tensor, slot)
        self._memories.set(tensor, slot.memory)

    def copy_before_write(self, tensor: Tensor) -> None:
        memory = self._memories.get(tensor)
        if memory is not None and memory.borrowers:
            for slot in list(memory.borrowers):
                _own(slot)
            memory.borrowers = None

    def forget(self, tensor: Tensor) -> None:
        """For a tensor that is about to be written outside the tape. Its next use makes a new input."""
        self.copy_before_write(tensor)
        self._memories.discard(tensor)
        self._slots.discard(tensor)

    def forget_results_of(self, leaves: Iterable[Tensor]) -> None:
        """After an update, what was computed from the old weights is a constant."""
        updated, self._updated_at = set(map(id, leaves)), next_sequence()
        current = {key: slot for key, (_, slot) in list(self._slots.entries.items())}
        starts = (call for slot in current.values() for call in (slot.call, *slot.memory.writes[-1:]) if call)
        outdated: set[TapedCall] = set()
        for call in sorted(breadth_first(starts, TapedCall.makers), key=lambda each: each.number):
            if any(id(slot.leaf) in updated for slot in call.slots) or not outdated.isdisjoint(call.makers()):
                outdated.add(call)
        for key, slot in current.items():
            if id(slot.leaf) in updated or not outdated.isdisjoint((slot.call, *slot.memory.writes[-1:])):
                self._slots.entries.pop(key, None)
        for key, (_, memory) in list(self._memories.entries.items()):
            if not outdated.isdisjoint(memory.writes[-1:]):
                self._memories.entries.pop(key, None)

    def clear(self) -> None:
        self._updated_at = next_sequence()
        self._slots.entries.clear()
        self._memories.entries.clear()


def _is_scalar(tensor: Tensor) -> bool:
    return tensor.numel() == 1


def _own(slot: Slot) -> None:
    assert slot.value is not None
    if is_readable(slot.value):
        with torch.inference_mode(False):
            slot.value, slot.is_borrowed = copy_of(slot.value), False


def copy_of(tensor: Tensor) -> Tensor:
    """With the same strides, on which a `view` and the rounding of a kernel may depend."""
    if not is_readable(tensor) or tensor.is_contiguous():
        return tensor.clone()
    stored = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    if stored > max(_SMALL_BYTES, tensor.numel()):
        return tensor.clone()
    return tensor.as_strided((stored,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
