"""In-place writes: a log of those that PyTorch counts, and the old values behind those that it may miss."""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gradblame.compat import nodes
from gradblame.compat.nodes import next_sequence
from gradblame.compat.operations import OpKind
from gradblame.compat.tensors import (
    ByMemory,
    all_of_memory,
    base_of,
    identity,
    is_readable,
    laid_out_like,
    memory_of,
    quietly,
    same_values,
    shape_of,
    version,
)
from gradblame.record.calls import Call
from gradblame.record.events import Request
from gradblame.record.guard import Guard
from gradblame.record.journal import Journal
from gradblame.record.tracker import PRODUCING, Tracker
from gradblame.source.sites import CallStack, Locator, Site, frames_from

if TYPE_CHECKING:
    from gradblame.record.recorder import Recorder

_OPTIMIZERS = os.path.dirname(torch.optim.__file__)
_LOGGED_WRITES = 8192
_ROUNDING = 4 * torch.finfo(torch.float32).eps
_COPY_BUDGET_BYTES = 32 << 20
_LARGEST_COPY_BYTES = 8 << 20


@dataclass(slots=True, eq=False)
class Write:
    operation: str
    stack: CallStack
    memory: int
    shape: tuple[int, ...]
    # Before and after: one call may count as several writes.
    versions: tuple[int, int]
    sequence: int
    passes: int
    update_count: int
    recorded: bool
    to_weight: bool
    through_data: bool

    @property
    def hits_weight(self) -> bool:
        return (self.to_weight and not self.recorded) or self.through_data


@dataclass(slots=True, eq=False)
class Snapshot:
    """What some memory held before it may have been written behind PyTorch's back."""

    storage: weakref.ref[Any]
    memory: int
    # All of the storage; for a large one, only its sum.
    values: Tensor
    summed: bool
    sequence: int
    update_count: int
    # The write. None where NumPy shares the memory, and the write, if any, is not known yet.
    write: CallStack | None
    shared_at: CallStack | None = None
    # For `x.data = y`, which swaps the memory: x itself.
    swapped: int | None = None

    def differs_from(self, tensor: Tensor) -> bool:
        if self.swapped is not None:
            return not same_values(self.values, tensor.detach().sum() if self.summed else tensor.detach())
        flat = all_of_memory(tensor)
        if self.summed:
            return tensor.numel() >= len(flat) and not same_values(self.values, flat.sum())
        if flat.shape != self.values.shape or flat.dtype != self.values.dtype:
            return False
        old, new = laid_out_like(self.values, tensor), tensor.detach()
        if same_values(old, new):
            return False
        # A change within rounding, as from normalising twice, leaves the gradient as good as it was.
        return new.dtype is not torch.float32 or not torch.allclose(old, new, _ROUNDING, 0, equal_nan=True)


@dataclass
class WatchLines(Request):
    """NumPy writes leave no sign, so the shared memory is compared after each of the user's lines."""

    is_on: bool

    def apply(self, recorder: Recorder) -> None:
        recorder.tracer.writes.watch_lines(self.is_on)


class Writes(Tracker):
    kinds = PRODUCING | {OpKind.ESCAPE, OpKind.EXPOSE, OpKind.SET_DATA}

    def __init__(self, journal: Journal, locator: Locator, guard: Guard) -> None:
        self._journal = journal
        self._locator = locator
        self._guard = guard
        self.log: deque[Write] = deque(maxlen=_LOGGED_WRITES)
        self.snapshots: deque[Snapshot] = deque()
        self._copied_bytes = 0
        self._latest: dict[int, Snapshot] = {}
        # Memory that `.data` was taken of, with whether it is a weight's; and where NumPy came to share memory.
        self.aliased: ByMemory[bool] = ByMemory()
        self.shared: ByMemory[CallStack] = ByMemory()
        # Memory whose storage the program handles itself. It may be emptied and refilled, as offloading does.
        self.resizable: ByMemory[bool] = ByMemory()
        self._last_line: Site | None = None
        # Writes to a saved tensor inside a non-reentrant checkpoint, in order.
        self.in_checkpoints: dict[CallStack, None] = {}

    def stop(self) -> None:
        self.watch_lines(False)
        self.snapshots.clear()
        self._latest.clear()
        self._copied_bytes = 0

    def before(self, call: Call) -> None:
        if call.operation.kind is OpKind.SET_DATA and call.inputs:
            target = call.inputs[0]
            if is_readable(target) and not self.resizable.get(target) and self._locator.is_user(call.frame.f_code):
                self._keep(target, target.detach(), self._locator.stack(call.frame), swapped=identity(target))
        elif call.targets:
            for target in call.targets if self.aliased.entries or self.shared.entries else ():
                if self.aliased.get(target) is not None or self.shared.get(target):
                    self._snapshot(target, self._locator.stack(call.frame))
            call.versions = next_sequence(), [version(target) for target in call.targets]

    def after(self, call: Call) -> None:
        name, kind = call.operation.name, call.operation.kind
        if call.versions and not call.frame.f_code.co_filename.startswith(_OPTIMIZERS):
            for target, before in zip(call.targets, call.versions[1], strict=True):
                if version(target) != before:
                    self._log(call, target, call.versions[0], before)
        if not call.inputs:
            is_array = call.args and hasattr(type(call.args[0]), "__array_interface__")
            if name in ("as_tensor", "asarray", "from_numpy") and call.outputs and is_array:
                self.share(call.outputs[0], call.frame)
        elif kind is OpKind.SET_DATA:
            if self._locator.is_user(call.frame.f_code):
                self._log(call, call.inputs[0], next_sequence(), version(call.inputs[0]))
        elif kind is OpKind.EXPOSE:
            if "storage" in name and self._locator.is_user(call.frame.f_code):
                self.resizable.set(call.inputs[0], True)
        elif name in ("numpy", "__array__"):
            self.share(call.inputs[0], call.frame)
        elif name == "data":
            self.aliased.set(call.result, call.inputs[0].requires_grad and call.inputs[0].is_leaf)
        elif self.shared.entries and call.outputs and call.outputs[0].requires_grad:
            # A node may have saved the inputs, which NumPy can write at any time.
            for tensor in filter(self.shared.get, call.inputs):
                self._snapshot(tensor, None)

    def _log(self, call: Call, target: Tensor, sequence: int, version_before: int) -> None:
        base = base_of(target)
        write = Write(
            call.operation.name,
            self._locator.stack(call.frame),
            memory_of(target),
            shape_of(base),
            (version_before, version(target)),
            sequence,
            self._journal.pass_count,
            self._journal.update_count,
            torch.is_grad_enabled(),
            base.requires_grad and base.is_leaf,
            call.operation.name == "data" or bool(self.aliased.get(target)),
        )
        self.log.append(write)

    def found_in_recomputation(self, tensor: Tensor, saved_at: int) -> None:
        """The tracer is absent there, but a write that autograd tracks has left a node."""
        node, first = nodes.producer(tensor), None
        while node is not None and node.next_functions and nodes.sequence(node) >= saved_at:
            node, first = node.next_functions[0][0], nodes.made_at(node)
        if first is not None:
            self.in_checkpoints[first] = None

    def share(self, tensor: Tensor, frame: FrameType) -> None:
        if tensor.is_cpu and self._locator.is_user(frame.f_code):
            self.shared.set(tensor, self._locator.stack(frame))
            self._snapshot(tensor, None)

    def _snapshot(self, tensor: Tensor, write: CallStack | None) -> None:
        last = self._latest.get(memory_of(tensor))
        if last is not None and last.sequence == next_sequence() and last.storage() is not None:
            last.write = last.write or write
        elif is_readable(tensor) and not self.resizable.get(tensor):
            self._latest[memory_of(tensor)] = self._keep(tensor, all_of_memory(tensor), write)

    def _keep(self, tensor: Tensor, values: Tensor, write: CallStack | None, swapped: int | None = None) -> Snapshot:
        summed = values.nbytes > _LARGEST_COPY_BYTES
        snapshot = Snapshot(
            weakref.ref(tensor.untyped_storage()),
            memory_of(tensor),
            values.sum() if summed else values.clone(),
            summed,
            next_sequence(),
            self._journal.update_count,
            write,
            self.shared.get(tensor),
            swapped,
        )
        self.snapshots.append(snapshot)
        self._copied_bytes += snapshot.values.nbytes
        while self._copied_bytes > _COPY_BUDGET_BYTES or len(self.snapshots) > _LOGGED_WRITES:
            oldest = self.snapshots.popleft()
            self._copied_bytes -= oldest.values.nbytes
            if self._latest.get(oldest.memory) is oldest:
                del self._latest[oldest.memory]
        return snapshot

    def watch_lines(self, is_on: bool) -> None:
        old, new = (None, self._on_call) if is_on else (self._on_call, None)
        if sys.gettrace() == old:
            sys.settrace(new)
            for frame in frames_from(sys._getframe()):
                if self._locator.is_user(frame.f_code):
                    frame.f_trace = self._on_line if is_on else None
        self._last_line = None

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._on_line if self._locator.is_user(frame.f_code) else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        self._guard.call(self._poll, frame.f_back if event == "return" else frame)
        return self._on_line

    def _poll(self, frame: FrameType | None) -> None:
        with quietly():
            for snapshot in list(self._latest.values()):
                storage = snapshot.storage()
                if snapshot.write is None and storage is not None and self._last_line is not None:
                    now = torch.empty(0, dtype=snapshot.values.dtype, device="cpu").set_(storage)
                    if snapshot.differs_from(now):
                        snapshot.write = self._locator.stack_of_site(self._last_line)
        self._last_line = self._locator.stack(frame, whole=False).site
