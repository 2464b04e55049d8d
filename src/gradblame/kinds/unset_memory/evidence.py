"""Follows uninitialised memory, element by element, until it is written or read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from gradblame.compat.operations import CONVERSIONS, FILLS, PARTIAL_WRITES, RELABELS, OpKind, Ops
from gradblame.compat.samples import bits_of, checksum, some_elements
from gradblame.compat.tensors import ByMemory, all_of_memory, distinct, is_readable, laid_out_like, memory_of
from gradblame.kinds.hidden_write.evidence.snapshots import part_written
from gradblame.kinds.unset_memory.words import UnsetRead
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.files import own_warnings_ignored
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.tags import Allocation
from gradblame.wording.fate import Fate

_MOST_ELEMENTS = 1 << 24
_SAMPLED_ELEMENTS = 256
# Which argument, besides the first, gives elements to the result. The others are indices, masks and sizes.
_SOURCE_PLACES = {
    1: Ops("copy fill_diagonal slice_scatter select_scatter"),
    2: Ops("setitem index_put masked_fill masked_scatter put where"),
    3: Ops("index_copy index_fill scatter pad"),
}
_SOURCE_KEYWORDS = frozenset({"input", "tensors", "other", "src", "source", "value", "values", "fill_value"})
_IGNORE_INPUT_AT_BETA_ZERO = Ops("addmm baddbmm addmv addbmm addr")


@dataclass(slots=True)
class _Block:
    allocation: Allocation
    dtype: torch.dtype
    size: int
    # Evenly spread samples of the first contents. If an unset one changes, an untraced call has written it.
    garbage: Tensor
    checksum: Tensor
    # For each element of the storage, whether it is still unset. None while all are.
    mask: Tensor | None = None
    # A lower bound on the unset elements. They are counted only when it reaches 0, so that writes stay cheap.
    left: int = 0

    def unset(self, tensor: Tensor) -> Tensor:
        """Whether each of the tensor's elements is unset."""
        if self.mask is None:
            return torch.ones((), dtype=torch.bool, device="cpu").expand(tensor.shape)
        return laid_out_like(self.mask, tensor)

    def to_write(self, tensor: Tensor) -> Tensor:
        if self.mask is None:
            self.mask, self.left = torch.ones(self.size, dtype=torch.bool, device="cpu"), self.size
        return laid_out_like(self.mask, tensor)

    def is_used_up(self, written: int) -> bool:
        self.left -= written
        if self.left <= 0 and self.mask is not None:
            # The minimum avoids a count at every write to a buffer that is nearly full.
            self.left = max(int(self.mask.count_nonzero()), self.size // 64) if self.mask.any() else 0
        return self.left <= 0

    def was_written_unseen(self, tensor: Tensor) -> bool:
        if self.mask is None:
            # A kernel that writes a sparse result into memory that held zeros may change none of the samples.
            return bool(checksum(all_of_memory(tensor)) != self.checksum)
        changed = (_garbage(tensor) != self.garbage).any(1).cpu()
        return bool((changed & some_elements(self.mask, _SAMPLED_ELEMENTS)).any())


class UnsetMemory(Tracker):
    kinds = PRODUCING | {OpKind.ESCAPE, OpKind.EXPOSE}

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.blocks: ByMemory[_Block] = watch.tracer.unset
        self.was_read = False
        # Once that is reported, a huge or NaN loss needs no other explanation.
        self.is_in_a_loss = False

    def allocation_of(self, tensor: Tensor) -> Allocation | None:
        return block.allocation if (block := self.blocks.get(tensor)) else None

    def _track(self, tensor: Tensor, allocation: Allocation, unset: Tensor | None = None) -> None:
        size = _size_of_storage(tensor) if is_readable(tensor) else 0
        if 0 < size <= _MOST_ELEMENTS:
            block = _Block(allocation, tensor.dtype, size, _garbage(tensor), checksum(all_of_memory(tensor)))
            self.blocks.set(tensor, block)
            if unset is not None:
                block.to_write(tensor).copy_(unset)

    def _block_of(self, tensor: Tensor) -> _Block | None:
        block = self.blocks.get(tensor)
        if block is None:
            return None
        if block.dtype == tensor.dtype and is_readable(tensor) and _size_of_storage(tensor) == block.size:
            return block
        self.blocks.discard(tensor)
        return None

    def _is_confirmed(self, block: _Block, tensor: Tensor) -> bool:
        """Whether the elements are still unset. It makes the host wait for a device, so call it only before a read."""
        if block.was_written_unseen(tensor):
            self.blocks.discard(tensor)
            return False
        return True

    def _give_up_on(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            self.blocks.discard(tensor)

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self.blocks.entries.clear()

    def missed(self) -> None:
        self.blocks.entries.clear()

    def before(self, call: Call) -> None:
        if self.blocks.entries and any(map(self.blocks.get, call.inputs)):
            call.unset = self._read_by(call)

    def after(self, call: Call) -> None:
        kind = call.operation.kind
        if kind is OpKind.ALLOCATE:
            # PyTorch fills its own allocations, often in ways that are not traced.
            if call.outputs and self.locator.is_program(call.frame.f_code) and "out" not in call.kwargs:
                made = Allocation(call.operation.name, self.locator.stack(call.frame), self.journal.update_count)
                self._track(call.outputs[0], made)
        elif not self.blocks.entries or kind is OpKind.ESCAPE:
            return
        elif kind is OpKind.EXPOSE:
            self._give_up_on(call.inputs)
        elif call.targets:
            self._written(call)
        elif kind is OpKind.MOVE and len(call.outputs) == 1:
            self._moved(call, call.outputs[0])

    def _read_by(self, call: Call) -> tuple[Allocation, ...]:
        """The unset memory that the call computes with."""
        operation, read = call.operation, call.inputs
        if operation.kind not in (OpKind.COMPUTE, OpKind.ESCAPE) or (call.targets and operation.name in PARTIAL_WRITES):
            return ()
        # NumPy may write it, and a custom operator may take it for its result.
        if operation.name in ("numpy", "__array__") or type(call.function).__module__ == "torch._ops":
            self._give_up_on(read)
            return ()
        if _ignores_first(call) or (operation.in_place and (operation.name in FILLS or operation.name in RELABELS)):
            read = [each for each in read[1:] if not any(each is target for target in call.targets)]
        found = []
        for tensor in read:
            block = self._block_of(tensor)
            if block is not None and distinct(block.unset(tensor)).any() and self._is_confirmed(block, tensor):
                block.allocation.first_read = block.allocation.first_read or self.locator.stack(call.frame)
                block.allocation.partly_written = block.mask is not None and not distinct(block.unset(tensor)).all()
                found.append(block.allocation)
                self.was_read = True
        return tuple(found)

    def _written(self, call: Call) -> None:
        name = call.operation.name
        for target in call.targets:
            if (block := self._block_of(target)) is None:
                continue
            is_copy_of_set = name == "copy_" and not any(map(self.blocks.get, call.inputs[1:]))
            if name in PARTIAL_WRITES and call.operation.in_place and not is_copy_of_set:
                written = self._replay_write(call, block.to_write(target))
            elif target.numel() < block.size:
                written = distinct(block.to_write(target)).fill_(False).numel()
            else:
                written = None
            if written is None or block.is_used_up(written):
                self.blocks.discard(target)
            elif block.mask is not None and any(map(self.blocks.get, call.inputs[1:])):
                # Unset elements were copied in, so the samples have changed.
                block.garbage = _garbage(target)

    def _replay_write(self, call: Call, unset: Tensor) -> int | None:
        """How many elements it wrote, at most."""
        for source in call.inputs[1:]:
            if block := self._block_of(source):
                self._is_confirmed(block, source)
        if self._replay(call, unset) is None:
            return None
        part = part_written(call)
        return (unset if part is None else part(call.targets[0].detach())).numel()

    def _moved(self, call: Call, output: Tensor) -> None:
        known = [(each, block) for each in call.inputs if (block := self._block_of(each))]
        if not known or memory_of(output) in map(memory_of, call.inputs):
            return
        unset = self._mask_for(call.inputs[0]) if call.operation.name in CONVERSIONS else self._replay(call)
        if unset is None or unset.shape != output.shape or unset.dtype is not torch.bool:
            return
        if distinct(unset).any() and all(self._is_confirmed(block, each) for each, block in known):
            self._track(output, known[0][1].allocation, unset)

    def _replay(self, call: Call, target: Tensor | None = None) -> Tensor | None:
        """Make the same call on the masks of unset elements. None if it doesn't work on masks."""
        name = call.operation.name
        # `torch.where` takes its condition first, and `embedding` its indices.
        places = [int(call.function is torch.where or name == "embedding")]
        places += [place for place, names in _SOURCE_PLACES.items() if name in names]
        try:
            args = [
                self._masks_for(each) if place in places else _to_host(each) for place, each in enumerate(call.args)
            ]
            kwargs = {
                key: self._masks_for(each) if key in _SOURCE_KEYWORDS else _to_host(each)
                for key, each in call.kwargs.items()
            }
            if target is not None:
                # The source may be a part of the same memory.
                args[0] = target
                for place in places:
                    if 0 < place < len(args) and isinstance(args[place], Tensor):
                        args[place] = args[place].clone()
            with own_warnings_ignored():
                result = call.function(*args, **kwargs)
        except (RuntimeError, TypeError, IndexError, ValueError):
            return None
        result = args[0] if name == "__setitem__" else result
        return result if isinstance(result, Tensor) else None

    def _masks_for(self, value: Any) -> Any:
        return tree_map(lambda each: self._mask_for(each) if isinstance(each, Tensor) else False, value)

    def _mask_for(self, tensor: Tensor) -> Tensor:
        block = self._block_of(tensor)
        if block is None:
            return torch.zeros((), dtype=torch.bool, device="cpu").expand(tensor.shape)
        return block.unset(tensor)


def _to_host(value: Any) -> Any:
    """Masks are kept on the CPU, so that writing a slice of a device's buffer makes nobody wait."""
    return tree_map_only(Tensor, Tensor.cpu, value)


def _size_of_storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _ignores_first(call: Call) -> bool:
    """Whether the first argument lends only its shape to the result."""
    name, keywords = call.operation.name, call.kwargs
    if name == "bernoulli":
        return len(call.args) > 1 or "p" in keywords
    at_beta_zero = name in _IGNORE_INPUT_AT_BETA_ZERO and keywords.get("beta") == 0
    return at_beta_zero or name == "fill" or keywords.get("include_self") is False


def _garbage(tensor: Tensor) -> Tensor:
    """A sample of its whole storage, as a row of bits for each element, so that NaNs can be compared."""
    sample = some_elements(all_of_memory(tensor), _SAMPLED_ELEMENTS)
    return bits_of(sample).view(len(sample), -1)


def _names_outside(watch: Watch, made: Allocation) -> tuple[str, ...]:
    """The user's expressions for the unset tensors of one call into a library, such as `model.pos`; `made` first."""
    names: dict[Allocation, str] = {}
    for holder in watch.names.holders().tensors:
        other = watch.get(UnsetMemory).allocation_of(holder.thing)
        is_from_same_call = other and other.first_read and other.stack.calls == made.stack.calls
        if other and is_from_same_call and holder.expression and not holder.in_library:
            names.setdefault(other, holder.expression)
    return tuple(names[each] for each in sorted(names, key=lambda each: each is not made))


def unset_read(watch: Watch, made: Allocation, at: CallStack | None, fate: Fate | None = None) -> UnsetRead:
    journal, in_library = watch.journal, bool(made.stack.inner)
    outside = _names_outside(watch, made) if in_library else ()
    # A library may have had compiled code fill it, with values that happen to be those that were there.
    is_sure = not in_library or fate is not None
    watch.get(UnsetMemory).is_in_a_loss |= is_sure
    return UnsetRead(
        made,
        journal.step_at(made.update_count),
        at,
        fate,
        outside,
        kind="unset-memory",
        step=journal.step,
        severity="error" if is_sure else "warning",
        key=(UnsetRead, made.stack),
    )
