"""Follows uninitialised memory, element by element, until it is written or read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.operations import CONVERSIONS, FILLS, PARTIAL_WRITES, RELABELS, OpKind, Ops
from gradblame.compat.tensors import ByMemory, all_of_memory, is_readable, laid_out_like, memory_of
from gradblame.record.calls import Call
from gradblame.record.journal import Journal
from gradblame.record.origins import Allocation
from gradblame.record.tracker import PRODUCING, Tracker
from gradblame.source.files import own_warnings_ignored
from gradblame.source.sites import Locator

_MOST_ELEMENTS = 1 << 24
_WITNESSES = 256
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
    # For each element of the storage, whether it is still unset.
    unset: Tensor
    # Evenly spread samples of the garbage. If an unset one changes, something wrote unseen.
    witnesses: Tensor


class UnsetMemory(Tracker):
    kinds = PRODUCING | {OpKind.ESCAPE, OpKind.EXPOSE}

    def __init__(self, journal: Journal, locator: Locator) -> None:
        self._journal = journal
        self._locator = locator
        self.blocks: ByMemory[_Block] = ByMemory()
        self.was_read = False

    def _track(self, tensor: Tensor, allocation: Allocation, unset: Tensor | None) -> None:
        if (
            not is_readable(tensor)
            or not 0 < tensor.untyped_storage().nbytes() // tensor.element_size() <= _MOST_ELEMENTS
        ):
            return
        flat = all_of_memory(tensor)
        mask = torch.full(flat.shape, unset is None, dtype=torch.bool, device="cpu")
        if unset is not None:
            laid_out_like(mask, tensor).copy_(unset)
        self.blocks.set(tensor, _Block(allocation, tensor.dtype, mask, _witnesses(tensor).clone()))

    def _block_of(self, tensor: Tensor) -> _Block | None:
        """The tensor's block, if what is known of it still holds."""
        block = self.blocks.get(tensor)
        if block is None:
            return None
        if block.dtype == tensor.dtype and is_readable(tensor) and len(all_of_memory(tensor)) == len(block.unset):
            still_unset = _samples(block.unset).to(tensor.device)
            if torch.equal(_witnesses(tensor)[still_unset], block.witnesses[still_unset]):
                return block
        self.blocks.discard(tensor)
        return None

    def give_up_on(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            self.blocks.discard(tensor)

    def stop(self) -> None:
        self.blocks.entries.clear()

    missed = stop

    def before(self, call: Call) -> None:
        if self.blocks.entries:
            call.unset = self._read_by(call)

    def after(self, call: Call) -> None:
        if call.operation.kind is OpKind.ALLOCATE:
            # What PyTorch and libraries allocate, they fill, often in ways that can't be seen from here.
            if call.outputs and self._locator.is_user(call.frame.f_code) and "out" not in call.kwargs:
                made = Allocation(call.operation.name, self._locator.stack(call.frame), self._journal.update_count)
                self._track(call.outputs[0], made, None)
        elif call.operation.kind is OpKind.EXPOSE:
            self.give_up_on(call.inputs)
        elif self.blocks.entries and call.operation.kind is not OpKind.ESCAPE:
            self._follow(call)

    def _read_by(self, call: Call) -> tuple[Allocation, ...]:
        """The unset memory that the call computes with."""
        operation = call.operation
        if operation.kind is OpKind.MOVE or (call.targets and operation.name in PARTIAL_WRITES):
            # Drops any block that was written unseen, before its mask is copied.
            for tensor in call.inputs:
                self._block_of(tensor)
            return ()
        if operation.kind is not OpKind.COMPUTE and operation.kind is not OpKind.ESCAPE:
            return ()
        read = call.inputs
        if operation.name in ("numpy", "__array__"):
            self.give_up_on(read)
            return ()
        if _ignores_first(call) or (operation.in_place and (operation.name in FILLS or operation.name in RELABELS)):
            read = [each for each in read[1:] if not any(each is target for target in call.targets)]
        found = []
        for tensor in read:
            block = self._block_of(tensor)
            if block is not None and laid_out_like(block.unset, tensor).any():
                block.allocation.first_read = block.allocation.first_read or self._locator.stack(call.frame)
                block.allocation.partly_written = not block.unset.all()
                found.append(block.allocation)
                self.was_read = True
        return tuple(found)

    def _follow(self, call: Call) -> None:
        known = [block for each in (*call.targets, *call.inputs) if (block := self.blocks.get(each)) is not None]
        if not known:
            return
        if call.operation.name in PARTIAL_WRITES and call.targets:
            self._replay_write(call)
        elif call.targets:
            for target in call.targets:
                self._filled(target)
        elif call.operation.kind is OpKind.MOVE and len(call.outputs) == 1:
            output = call.outputs[0]
            if all(memory_of(output) != memory_of(each) for each in call.inputs):
                self._replay_move(call, output, known[0].allocation)

    def _filled(self, tensor: Tensor) -> None:
        block = self.blocks.get(tensor)
        if block is None:
            return
        fits = block.dtype == tensor.dtype and len(all_of_memory(tensor)) == len(block.unset)
        if fits:
            laid_out_like(block.unset, tensor).fill_(False)
        if not fits or not block.unset.any():
            self.blocks.discard(tensor)

    def _replay_move(self, call: Call, output: Tensor, allocation: Allocation) -> None:
        converts = call.operation.name in CONVERSIONS
        unset = self._shadow(call.inputs[0]) if converts else self._replay(call)
        if unset is not None and unset.shape == output.shape and unset.dtype is torch.bool and unset.any():
            self._track(output, allocation, unset)

    def _replay_write(self, call: Call) -> None:
        target = call.targets[0]
        block = self.blocks.get(target)
        if block is None:
            return
        unset = self._replay(call)
        if unset is not None:
            laid_out_like(block.unset, target).copy_(unset)
        if unset is None or not block.unset.any():
            self.blocks.discard(target)

    def _replay(self, call: Call) -> Tensor | None:
        """Do to the masks what was done to the values. None if masks don't allow it."""
        name = call.operation.name
        # `torch.where` takes its condition first, and `embedding` its indices.
        places = [int(call.function is torch.where or name == "embedding")]
        places += [place for place, names in _SOURCE_PLACES.items() if name in names]
        try:
            args = [self._shadows(each) if place in places else each for place, each in enumerate(call.args)]
            kwargs = {
                key: self._shadows(each) if key in _SOURCE_KEYWORDS else each for key, each in call.kwargs.items()
            }
            with own_warnings_ignored():
                result = call.function(*args, **kwargs)
        except (RuntimeError, TypeError, IndexError, ValueError):
            return None
        result = args[0] if name == "__setitem__" else result
        return result if isinstance(result, Tensor) else None

    def _shadows(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._shadows(each) for each in value]
        return self._shadow(value) if isinstance(value, Tensor) else False

    def _shadow(self, tensor: Tensor) -> Tensor:
        block = self.blocks.get(tensor)
        if block is None:
            return torch.zeros((), dtype=torch.bool, device="cpu").expand(tensor.shape)
        return laid_out_like(block.unset, tensor).clone()


def _ignores_first(call: Call) -> bool:
    """Whether the first argument lends only its shape to the result."""
    name, keywords = call.operation.name, call.kwargs
    if name == "bernoulli":
        return len(call.args) > 1 or "p" in keywords
    at_beta_zero = name in _IGNORE_INPUT_AT_BETA_ZERO and keywords.get("beta") == 0
    return at_beta_zero or name == "fill" or keywords.get("include_self") is False


def _samples(flat: Tensor) -> Tensor:
    return flat[:: max(len(flat) // _WITNESSES, 1)]


def _witnesses(tensor: Tensor) -> Tensor:
    """As rows of bytes, which can be indexed and compared whatever the dtype."""
    flat = all_of_memory(tensor)
    return _samples(flat).resolve_conj().resolve_neg().unsqueeze(1).view(torch.uint8)


def asks_for_size(args: tuple[Any, ...]) -> bool:
    """Whether `torch.FloatTensor(*args)` allocates, rather than copies."""
    return bool(args) and (isinstance(args[0], torch.Size) or all(hasattr(type(each), "bit_length") for each in args))
