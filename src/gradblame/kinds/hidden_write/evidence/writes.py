"""A log of the in-place writes that PyTorch counts, and snapshots for those that it misses."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

import torch
from torch import Tensor

from gradblame.compat import hooks, nodes
from gradblame.compat.checkpoints import watch_overwrites
from gradblame.compat.dynamo import compiles_backward
from gradblame.compat.hooks import is_part_of_step
from gradblame.compat.nodes import next_sequence
from gradblame.compat.operations import FUSED_UPDATES, OpKind
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import ByMemory, base_of, is_borrowed, memory_of, quietly, shape_of, version
from gradblame.kinds.hidden_write.evidence.saved_checks import SavedChecks
from gradblame.kinds.hidden_write.evidence.snapshots import Snapshots, part_written
from gradblame.ledger.records import Pass
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

_LOGGED_WRITES = 8192
# Each patch of `Tensor` resets its attribute cache, and Python 3.13 rebuilds that only 1,000 times.
_MOST_PATCHED_PASSES = 200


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


class Writes(Tracker):
    kinds = PRODUCING | {OpKind.ESCAPE, OpKind.EXPOSE, OpKind.SET_DATA, OpKind.HOOK}

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.log: deque[Write] = deque(maxlen=_LOGGED_WRITES)
        self.snapshots = Snapshots(watch.journal, watch.locator, watch.guard)
        # Memory that was reached through `.data`, with whether it is a weight's; and memory that NumPy shares.
        self.aliased: ByMemory[bool] = ByMemory()
        self.shared: ByMemory[CallStack] = ByMemory()
        # Memory whose storage the program handles itself. It may be emptied and refilled, as offloading does.
        self._resizable: ByMemory[bool] = ByMemory()
        # Writes to a saved tensor inside a non-reentrant checkpoint, in order.
        self.in_checkpoints: dict[CallStack, None] = {}
        # The last pass in which a node ran on changed values.
        self.changed_in: Pass | None = None
        self._checks: dict[Pass, SavedChecks] = {}
        self._while_passing = Patches()
        self._has_hooks = False
        self._patched_passes = 0

    def install(self, patches: Patches) -> None:
        watch = self.watch
        # Also if this tracker has failed, and gets no more events.
        patches.on_undo(self._while_passing.undo)
        watch_overwrites(
            patches,
            lambda: watch.tracing and bool(watch.active) and not watch.pauses,
            lambda tensor, saved_at: self.guard.call(self._found_in_recomputation, tensor, saved_at),
        )

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self._while_passing.undo()
        while self._checks:
            self._checks.popitem()[1].close()
        self.snapshots.clear()

    def _is_watched(self, tensor: Tensor, frame: FrameType) -> bool:
        return self.locator.is_program(frame.f_code) and not self._resizable.get(tensor)

    def before(self, call: Call) -> None:
        if call.operation.kind is OpKind.SET_DATA and call.inputs:
            if self._is_watched(call.inputs[0], call.frame):
                self.snapshots.take(call.inputs[0], self.locator.stack(call.frame), is_swap=True)
        elif call.targets:
            if call.operation.name in FUSED_UPDATES and not is_part_of_step(call.frame):
                for target in call.targets:
                    self.snapshots.take(target, self.locator.stack(call.frame), is_update=True)
            if self.aliased.entries or self.shared.entries:
                self._before_hidden_write(call)
            call.versions = next_sequence(), [version(target) for target in call.targets]

    def _before_hidden_write(self, call: Call) -> None:
        for target in call.targets:
            shared_at = self.shared.get(target)
            if (shared_at or self.aliased.get(target) is not None) and not self._resizable.get(target):
                self.snapshots.take(target, self.locator.stack(call.frame), shared_at, part_written(call))

    def after(self, call: Call) -> None:
        name, kind = call.operation.name, call.operation.kind
        if call.versions and not is_part_of_step(call.frame):
            for target, before in zip(call.targets, call.versions[1], strict=True):
                if version(target) != before:
                    self._log(call, target, call.versions[0], before)
        if kind is OpKind.COMPUTE or kind is OpKind.MOVE:
            if call.outputs and call.outputs[0].requires_grad:
                self._consumed(call)
        elif not call.inputs:
            is_array = call.args and hasattr(type(call.args[0]), "__array_interface__")
            if name in ("as_tensor", "asarray", "from_numpy") and call.outputs and is_array:
                self._share(call.outputs[0], call.frame)
        elif kind is OpKind.SET_DATA:
            if self.locator.is_user(call.frame.f_code):
                self._log(call, call.inputs[0], next_sequence(), version(call.inputs[0]))
        elif kind is OpKind.HOOK:
            self._has_hooks = True
        elif kind is OpKind.EXPOSE:
            if "storage" in name and self.locator.is_program(call.frame.f_code):
                self._resizable.set(call.inputs[0], True)
        elif name in ("numpy", "__array__"):
            # A node may have saved it already.
            if shared_at := self._share(call.inputs[0], call.frame):
                self.snapshots.take(call.inputs[0], None, shared_at)
        elif name == "data":
            self.aliased.set(call.result, call.inputs[0].requires_grad and call.inputs[0].is_leaf)

    def _share(self, tensor: Tensor, frame: FrameType) -> CallStack | None:
        if tensor.is_cpu and self._is_watched(tensor, frame):
            self.shared.set(tensor, self.locator.stack(frame))
        return self.shared.get(tensor)

    def _consumed(self, call: Call) -> None:
        """A node may have saved the inputs, which NumPy can write at any time."""
        for tensor in call.inputs:
            shared_at = self.shared.get(tensor) if self.shared.entries else None
            # NumPy's memory, from a conversion that was not traced.
            if shared_at is None and not tensor.requires_grad and is_borrowed(tensor):
                shared_at = self.locator.stack(call.frame)
                self.shared.set(tensor, shared_at)
            # Indexing saves its indices and masks, but not its source, which may be a whole data set.
            if shared_at and not (call.operation.kind is OpKind.MOVE and tensor.is_floating_point()):
                self.snapshots.take(tensor, None, shared_at)

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        if compiles_backward():
            return
        checks = self._checks[event.active.record] = SavedChecks(event.active, self.snapshots, self.guard)
        checks.watch_those_with_snapshots()
        # Calls are not traced during a pass, but hooks and custom Functions may write there too.
        may_run_hooks = self.watch.thorough or (self._has_hooks and self._patched_passes < _MOST_PATCHED_PASSES)
        if may_run_hooks and len(self._checks) == 1:
            self._patched_passes += 1
            hooks.watch_data(self._while_passing, self._data_in_pass)

    def _data_in_pass(self, tensor: Tensor, is_swap: bool, frame: FrameType) -> None:
        if self._checks and nodes.running_node() is not None:
            with quietly():
                self.guard.call(self._before_write_in_pass, tensor, is_swap, frame)

    def _before_write_in_pass(self, tensor: Tensor, is_swap: bool, frame: FrameType) -> None:
        """Calls are not traced here, so reading `.data` counts as the write."""
        self._has_hooks = True
        if self._is_watched(tensor, frame):
            passes = self._checks.copy()
            # An engine thread has its own node numbers, so use those of the pass.
            since = max(record.sequence for record in passes)
            self.snapshots.take(tensor, self.locator.stack(frame), is_swap=is_swap, since=since)
            for checks in passes.values():
                checks.watch_savers_of(tensor)

    @on(events.PassLeft)
    def _leave_pass(self, event: events.PassLeft) -> None:
        if checks := self._checks.pop(event.active.record, None):
            checks.close()
            self.changed_in = event.active.record if checks.saw_change else None
        if not self._checks:
            self._while_passing.undo()

    def _log(self, call: Call, target: Tensor, sequence: int, version_before: int) -> None:
        base = base_of(target)
        write = Write(
            call.operation.name,
            self.locator.stack(call.frame),
            memory_of(target),
            shape_of(base),
            (version_before, version(target)),
            sequence,
            self.journal.pass_count,
            self.journal.update_count,
            torch.is_grad_enabled(),
            base.requires_grad and base.is_leaf,
            call.operation.name == "data" or bool(self.aliased.get(target)),
        )
        self.log.append(write)

    def _found_in_recomputation(self, tensor: Tensor, saved_at: int) -> None:
        """A checkpoint's recomputation is not traced, but a write that autograd tracks has left a node."""
        node = first_write_to(tensor, lambda each: nodes.sequence(each) >= saved_at)
        if node is not None and (write := nodes.made_at(node)) is not None:
            self.in_checkpoints[write] = None


def first_write_to(tensor: Tensor, is_recent: Callable[[nodes.Node], bool]) -> nodes.Node | None:
    """The oldest recent node in a tensor's history: `mul_` after `y = x.exp(); y.mul_(2); y.add_(1)`."""
    node, first = nodes.producer(tensor), None
    while node is not None and node.next_functions and is_recent(node):
        node, first = node.next_functions[0][0], node
    return first
