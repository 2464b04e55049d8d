"""Copies of the elements that may soon change without PyTorch seeing it, as through `x.data` or `x.numpy()`."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from gradblame.compat.nodes import next_sequence
from gradblame.compat.operations import Ops
from gradblame.compat.samples import bits_of, some_elements
from gradblame.compat.tensors import distinct, identity, is_readable, memory_of, quietly, same_values
from gradblame.ledger.journal import Journal
from gradblame.recorder.calls import Call
from gradblame.recorder.guard import Guard
from gradblame.source.files import own_warnings_ignored
from gradblame.source.sites import CallStack, Locator, frames_from

_MOST_SNAPSHOTS = 8192
_BUDGET_BYTES = 32 << 20
# Of more than this, only evenly spread samples are kept.
_LARGEST_COPY_BYTES, _SAMPLES = 8 << 20, 2048
_ROUNDING = 4 * torch.finfo(torch.float32).eps
_BY_SELECTION = Ops("index_copy index_fill index_add index_reduce")
_BY_GATHERING = Ops("scatter scatter_add scatter_reduce")

# Takes the elements that a call writes from a tensor of its target's shape.
Part = Callable[[Tensor], Tensor]
# Sizes, strides and offset.
Layout = tuple[tuple[int, ...], tuple[int, ...], int]


def part_written(call: Call) -> Part | None:
    """What a write such as `x[i] = y` selects. None for the whole target, or for a mask on a device."""
    name, args = call.operation.name, call.args
    if not call.operation.in_place:
        return None
    if name in ("__setitem__", "index_put_") and len(args) > 1:
        index = _copied(tuple(args[1]) if name == "index_put_" else args[1])
        masks = (each for each in (index if type(index) is tuple else [index]) if isinstance(each, Tensor))
        # Indexing with a mask on a device would make the host wait.
        if not any(each.dtype is torch.bool and not each.is_cpu for each in masks):
            return lambda tensor: _indexed(tensor, index)
    elif (name in _BY_SELECTION or name in _BY_GATHERING) and len(args) > 2:
        pick, dim, places = torch.index_select if name in _BY_SELECTION else torch.gather, args[1], _copied(args[2])
        return lambda tensor: pick(tensor, dim, places)
    return None


def _indexed(tensor: Tensor, index: Any) -> Tensor:
    with own_warnings_ignored():
        return tensor[index]


def _copied(index: Any) -> Any:
    def copy(part: Any) -> Any:
        if isinstance(part, Tensor):
            return part.clone()
        return part.copy() if hasattr(part, "copy") else part.copy() if hasattr(part, "copy") else part

    return tree_map(copy, index)


def _sampled(values: Tensor) -> Tensor:
    is_large = values.numel() * values.element_size() > _LARGEST_COPY_BYTES
    return some_elements(values, _SAMPLES) if is_large else values


def _comparable(tensor: Tensor) -> Tensor:
    """Many dtypes have no kernels, so their bits are compared."""
    is_plain = tensor.dtype in (torch.float32, torch.float64) or tensor.is_complex()
    return tensor if is_plain or tensor.is_neg() else bits_of(tensor)


def _differ(old: Tensor, new: Tensor) -> Tensor:
    if not old.is_floating_point() and not old.is_complex():
        return old != new
    # A change within rounding, as from normalising twice, does not harm the gradient.
    return ~torch.isclose(old, new, _ROUNDING, 0, equal_nan=True)


@dataclass(slots=True, eq=False)
class Snapshot:
    storage: weakref.ref[Any]
    memory: int
    nbytes: int
    layout: Layout
    # Selects the copied elements from that view. None if all were copied.
    part: Part | None
    values: Tensor
    sequence: int
    update_count: int
    # The write. None where NumPy shares the memory, and the write, if any, is not known yet.
    write: CallStack | None
    shared_at: CallStack | None
    # For `x.data = y`, which replaces the memory: the identity of `x`.
    swapped: int | None
    # If it was taken during a pass: the sequence number of the thread that ran the hook.
    in_pass: int | None
    # Whether the write is a fused optimizer's.
    is_update: bool

    def now(self) -> Tensor | None:
        storage = self.storage()
        if storage is None or storage.nbytes() != self.nbytes:
            return None
        sizes, strides, offset = self.layout
        view = self.values.new_empty(0).set_(storage, offset, sizes, strides)
        return _sampled(view if self.part is None else self.part(view))

    def offsets(self) -> Tensor:
        """Where in the storage each of the values lies."""
        sizes, strides, offset = self.layout
        found = torch.full(self.values.shape, offset, device=self.values.device)
        for dim, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            shape = [size if each == dim else 1 for each in range(len(sizes))]
            along = (torch.arange(size, device=found.device) * stride).view(shape).expand(sizes)
            along = along if self.part is None else self.part(along)
            found += along if along.shape == found.shape else some_elements(along, _SAMPLES)
        return found


def _lie_in(tensor: Tensor, offsets: Tensor) -> Tensor:
    rest = offsets - int(tensor.storage_offset())
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True):
        if stride:
            rest = rest - (rest // stride).clamp(0, size - 1) * stride
    return rest == 0


def snapshot_before_change(tensor: Tensor, since: Sequence[Snapshot]) -> Snapshot | None:
    """Of the snapshots since the tensor was saved, the one from just before the write that changed it."""
    earlier: list[Snapshot] = []
    for snapshot in since:
        if snapshot.part is None and any(each.layout == snapshot.layout and each.part is None for each in earlier):
            continue
        if _shows_change(snapshot, tensor, earlier):
            # The last moment at which the values were still those that had been saved.
            same = (each for each in reversed(since) if each.layout == snapshot.layout and each.part is snapshot.part)
            return next(each for each in same if same_values(each.values, snapshot.values))
        earlier.append(snapshot)
    return None


def _shows_change(snapshot: Snapshot, tensor: Tensor, earlier: list[Snapshot]) -> bool:
    old, is_swap = snapshot.values, snapshot.swapped is not None
    new = _sampled(_comparable(tensor.detach())) if is_swap else snapshot.now()
    # Offloading swaps in a tensor of another shape or device.
    if new is None or (new.shape, new.dtype, new.device) != (old.shape, old.dtype, old.device) or torch.equal(old, new):
        return False
    if is_swap:
        return bool(_differ(old, new).any())
    if old.element_size() != tensor.element_size():
        return False
    changed = snapshot.offsets()[_differ(old, new)]
    changed = changed[_lie_in(tensor, changed)]
    # For elements that an earlier snapshot also has, that one holds the saved values.
    for each in earlier:
        if each.swapped is None and len(changed):
            changed = changed[~torch.isin(changed, each.offsets())]
    return bool(len(changed))


class Snapshots:
    def __init__(self, journal: Journal, locator: Locator, guard: Guard) -> None:
        self._journal = journal
        self._locator = locator
        self._guard = guard
        self.all: deque[Snapshot] = deque()
        self._bytes = 0
        # The newest snapshot of each view that NumPy shares.
        self._shared: dict[tuple[int, Layout], Snapshot] = {}
        self._last_line: CallStack | None = None

    def clear(self) -> None:
        self.watch_lines(False)
        self.all.clear()
        self._shared.clear()
        self._bytes = 0

    def take(
        self,
        tensor: Tensor,
        write: CallStack | None,
        shared_at: CallStack | None = None,
        part: Part | None = None,
        is_swap: bool = False,
        since: int | None = None,
        is_update: bool = False,
    ) -> None:
        """`since`: the sequence number of the pass that is running, if one is."""
        if not is_readable(tensor) or tensor.is_conj() or tensor.is_neg():
            return
        view = _comparable(tensor.detach() if part or is_swap else distinct(tensor.detach()))
        try:
            values = view if part is None else part(view)
        except (IndexError, RuntimeError, TypeError, ValueError):  # The program's own call is about to raise it.
            return
        memory = memory_of(tensor)
        if memory_of(values) == memory:
            view, part = values, None
        layout = tuple(view.shape), view.stride(), int(view.storage_offset())
        sequence, storage = max(next_sequence(), since or 0), tensor.untyped_storage()
        last = self._shared.get((memory, layout))
        if last is not None and last.sequence == sequence and last.storage() is storage and not (write or last.write):
            return
        copy = _sampled(values)
        copy = values.clone() if copy is values else copy
        snapshot = Snapshot(
            weakref.ref(storage),
            memory,
            storage.nbytes(),
            layout,
            part,
            copy,
            sequence,
            self._journal.update_count,
            write,
            shared_at,
            swapped=identity(tensor) if is_swap else None,
            in_pass=None if since is None else next_sequence(),
            is_update=is_update,
        )
        self.all.append(snapshot)
        self._bytes += snapshot.values.nbytes
        if write is None:
            self._shared[memory, layout] = snapshot
        while self._bytes > _BUDGET_BYTES or len(self.all) > _MOST_SNAPSHOTS:
            oldest = self.all.popleft()
            self._bytes -= oldest.values.nbytes
            if self._shared.get((oldest.memory, oldest.layout)) is oldest:
                del self._shared[oldest.memory, oldest.layout]

    def watch_lines(self, is_on: bool) -> None:
        """Check the shared memory after each line of the program, to find a NumPy write such as `a[0] = 1`."""
        old, new = (None, self._on_call) if is_on else (self._on_call, None)
        if sys.gettrace() == old:
            sys.settrace(new)
            for frame in frames_from(sys._getframe()):
                if self._locator.is_program(frame.f_code):
                    frame.f_trace = self._on_line if is_on else None
        self._last_line = None

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._on_line if self._locator.is_program(frame.f_code) else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        self._guard.call(self._poll, frame.f_back if event == "return" else frame)
        return self._on_line

    def _poll(self, frame: FrameType | None) -> None:
        last_line, self._last_line = self._last_line, self._locator.stack(frame, whole=False)
        if last_line is None:
            return
        with quietly():
            for snapshot in self._shared.copy().values():
                is_recent = snapshot.write is None and snapshot.update_count >= self._journal.update_count - 2
                now = snapshot.now() if is_recent else None
                if now is not None and not same_values(snapshot.values, now):
                    snapshot.write = last_line
