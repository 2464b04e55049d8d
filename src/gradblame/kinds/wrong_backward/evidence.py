"""Samples what a checkpoint or a custom Function computes, and what it computes again in the backward pass."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from threading import get_ident
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gradblame.compat.checkpoints import SavedWatcher, is_reentrant_checkpoint, watch_checkpoints
from gradblame.compat.interception import around_custom_functions
from gradblame.compat.modes import is_plain_eager
from gradblame.compat.nodes import custom_function, made_at, producer, running_node
from gradblame.compat.operations import COMPARISONS, DRAWS, FILLS, ROUNDINGS, Ops
from gradblame.compat.patches import Patches
from gradblame.compat.randomness import python_random_state, torch_random_state
from gradblame.compat.samples import some_elements
from gradblame.compat.tensors import base_of, is_readable, quietly, shape_of, version
from gradblame.graph.walk import inputs_of, reach
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call, tensors_in
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack, frames_from

_BLOCK_KEY = "gradblame.block"
_SAMPLED_ELEMENTS = 256
_MOST_SAMPLES = 2000
_SEED_ELEMENTS = 2
_RANDOM = Ops("scaled_dot_product_attention multi_head_attention_forward lstm gru rrelu gumbel_softmax", DRAWS, FILLS)
_NORMS = (F.batch_norm.__code__, F.instance_norm.__code__)
# From our hook, past PyTorch's and our wrappers, to the function that saves a tensor.
_FRAMES_TO_NORM = 12
_STEPS = Ops("argmax argmin heaviside", COMPARISONS, ROUNDINGS)
# Blocks are sampled before the first passes of a traced stretch, and then before one in so many.
_FIRST_PASSES, _PASSES_APART = 4, 8
# A Function that has recomputed nothing after so many calls is left alone.
_TRIAL_CALLS = 32


@dataclass(slots=True, eq=False)
class TensorSample:
    """A few of a tensor's elements, from fixed places."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    values: Tensor | None
    storage: weakref.ref[Any] | None
    version: int
    weight: Weight | None
    stack: CallStack | None


@dataclass(slots=True, eq=False)
class Block:
    """One run of a checkpoint or of a Function's forward."""

    # None for a non-reentrant checkpoint.
    function: type | None
    stack: CallStack
    step: int
    # What a non-reentrant checkpoint saved, in order; otherwise what the block computed, its outputs last.
    samples: list[TensorSample] = field(default_factory=list)
    outputs: int = 0
    # How many of the samples were there when the last call ended.
    examined: int = 0
    inputs: list[weakref.ref[Any]] = field(default_factory=list)
    # How many operations used each parameter.
    weights: Counter[Weight] = field(default_factory=Counter)
    # The first operation that drew from PyTorch's random state, and whether another stream was drawn from.
    draw: tuple[str, CallStack] | None = None
    has_own_stream: bool = False
    # Whether it compared or rounded, so that its backward may well differentiate something smoother.
    has_steps: bool = False
    # The random states when it began, and each that PyTorch's came to after that.
    python_state: object = None
    torch_states: list[int] = field(default_factory=list)
    has_ended: bool = False


@dataclass(slots=True, eq=False)
class Recomputation:
    block: Block
    stack: CallStack
    # Whether it drew other random numbers from PyTorch than the block did.
    is_redrawn: bool
    # What it saved, in order; or the roots of its pass.
    samples: list[TensorSample] = field(default_factory=list)
    weights: Counter[Weight] = field(default_factory=Counter)
    starts_from_inputs: bool = False
    # The `torch.cat` nearest to the first saved tensor whose shape is not the forward's.
    joined: CallStack | None = None


def _is_running_statistic(tensor: Tensor) -> bool:
    """A norm saves those, and updates them at each run, though in training its backward doesn't use them."""
    callers = islice(frames_from(sys._getframe(1)), _FRAMES_TO_NORM)
    return tensor.dim() == 1 and not tensor.requires_grad and any(frame.f_code in _NORMS for frame in callers)


def _drop_padded(saved: list[TensorSample], inputs: list[Tensor]) -> None:
    """A GPU's attention kernel pads the `logsumexp` that it saves, and leaves the padding unset."""
    for sample in saved:
        if len(sample.shape) == 3 and sample.dtype is torch.float32 and all(sample.shape != x.shape for x in inputs):
            sample.values = None


def _note_join(again: Recomputation, tensor: Tensor) -> None:
    place, samples = len(again.samples), again.block.samples
    if again.joined is not None or place >= len(samples):
        return
    with quietly():
        if samples[place].shape != shape_of(tensor) and (last := producer(tensor)) is not None:
            joins = (node for node in reach([last], inputs_of) if node.name() == "CatBackward0")
            again.joined = next(map(made_at, joins), None)


class Recomputations(Tracker):
    kinds = PRODUCING

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._thread = get_ident()
        self._open: list[Block] = []
        self._passes = 0
        # How often each Function has been sampled.
        self.functions: Counter[type] = Counter()
        self._hosts: set[type] = set()
        self._state_before_pass: int | None = None
        # Those of the outermost pass that is running, or that ran last.
        self.made: list[Recomputation] = []

    def install(self, patches: Patches) -> None:
        guarded = self.guard.call
        around_custom_functions(patches, lambda function, args: guarded(self._applying, function, args))
        watch_checkpoints(patches, lambda: guarded(self._checkpointing), lambda block: guarded(self._repeating, block))

    @on(events.TracingStarted)
    def _start(self, event: events.TracingStarted) -> None:
        self._passes = 0

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self.made, self._open = [], []

    @on(events.PassStarting)
    def _before_pass(self, event: events.PassStarting) -> None:
        if event.active.record.parent is None:
            self.made = []
            self._state_before_pass = torch_random_state() if self.functions else None

    @on(events.PassDone)
    def _after_marks(self, event: events.PassDone) -> None:
        self._passes += 1

    def after(self, call: Call) -> None:
        if not self._open:
            return
        bases = (base_of(tensor) for tensor in call.inputs)
        weights = [self.journal.accounts.of(base) for base in bases if isinstance(base, torch.nn.Parameter)]
        is_view = bool(call.outputs) and base_of(call.outputs[0]) is not call.outputs[0]
        state = torch_random_state()
        for block in self._open:
            block.weights.update(
                () if is_view and isinstance(base_of(call.outputs[0]), torch.nn.Parameter) else weights
            )
            block.has_own_stream |= call.kwargs.get("generator") not in (None, torch.default_generator)
            if "attention" in call.operation.name and block.function is None:
                _drop_padded(block.samples[block.examined :], call.inputs)
            block.examined = len(block.samples)
            block.has_steps |= call.operation.name in _STEPS
            if state != block.torch_states[-1]:
                block.torch_states.append(state)
                # The program may also have seeded it just before.
                if block.draw is None and (call.operation.name in _RANDOM or "dropout" in call.operation.name):
                    block.draw = call.operation.name, self.locator.stack(call.frame)
            if block.function and not is_reentrant_checkpoint(block.function) and len(block.samples) < _MOST_SAMPLES:
                block.samples += map(self._sample, call.outputs)

    def _begin(self, function: type | None) -> Block | None:
        is_due = self.watch.thorough or self._passes < _FIRST_PASSES or not self._passes % _PASSES_APART
        is_traced = self.watch.tracer.is_open and self.watch.tracer.is_present
        if not (is_due and is_traced and torch.is_grad_enabled() and is_plain_eager()) or running_node():
            return None
        block = Block(function, self.locator.stack(sys._getframe(1)), self.journal.step)
        with quietly():
            block.python_state, block.torch_states = python_random_state(), [torch_random_state()]
        self._open.append(block)
        return block

    def _end(self, block: Block) -> None:
        self._open = [other for other in self._open if other is not block]
        block.has_own_stream |= python_random_state() != block.python_state
        block.python_state, block.has_ended = None, True

    def _sample(self, tensor: Tensor, stack: CallStack | None = None) -> TensorSample:
        values = storage = None
        if is_readable(tensor) and tensor.numel():
            storage = weakref.ref(tensor.untyped_storage())
            # Bytes are a kernel's scratch memory. Attention kernels save a seed, which is unset without dropout.
            is_seed = tensor.dtype in (torch.uint64, torch.int64) and tensor.numel() <= _SEED_ELEMENTS
            is_scratch = tensor.dtype is torch.uint64 or (tensor.itemsize == 1 and tensor.dtype is not torch.bool)
            if not (is_seed or is_scratch or tensor.is_complex()):
                values = some_elements(tensor, _SAMPLED_ELEMENTS).float()
        weight = self.journal.accounts.behind(tensor) if storage else None
        return TensorSample(shape_of(tensor), tensor.dtype, values, storage, version(tensor), weight, stack)

    def _checkpointing(self) -> SavedWatcher | None:
        if (block := self._begin(None)) is None:
            return None
        return SavedWatcher(self._saver(block.samples), lambda: self.guard.call(self._end, block), block)

    def _repeating(self, block: Block) -> SavedWatcher | None:
        # Before the block has ended, it is a pass inside the block that asks.
        if not block.has_ended or len(self.made) > _MOST_SAMPLES:
            return None
        with quietly():
            is_redrawn = len(block.torch_states) > 1 and torch_random_state() != block.torch_states[0]
        again = Recomputation(block, self.locator.stack(sys._getframe(1)), is_redrawn)
        self.made.append(again)
        save = self._saver(again.samples)

        def save_again(tensor: Tensor) -> None:
            self.guard.call(_note_join, again, tensor)
            save(tensor)

        return SavedWatcher(save_again, lambda: None)

    def _saver(self, samples: list[TensorSample]) -> Callable[[Tensor], None]:
        def save(tensor: Tensor) -> None:
            with quietly():
                stack = self.locator.stack(sys._getframe(1))
                # Selective checkpointing counts operations, so it must not see ours.
                is_free = is_plain_eager() and len(samples) < _MOST_SAMPLES and not _is_running_statistic(tensor)
                samples.append(
                    self._sample(tensor, stack)
                    if is_free
                    else TensorSample(shape_of(tensor), tensor.dtype, None, None, 0, None, stack)
                )

        return lambda tensor: self.guard.call(save, tensor)

    def _applying(self, function: type, args: tuple[Any, ...]) -> Callable[[Any], None] | None:
        if self.functions[function] >= _TRIAL_CALLS and function not in self._hosts:
            return None
        if (block := self._begin(function)) is None:
            return None
        self.functions[function] += 1
        return lambda result: self.guard.call(self._applied, block, args, result)

    def _applied(self, block: Block, args: tuple[Any, ...], result: Any) -> None:
        self._end(block)
        with quietly():
            outputs = [tensor for tensor in tensors_in([result]) if tensor.requires_grad]
            nodes = [node for node in map(producer, outputs) if node and custom_function(node) is block.function]
            if nodes:
                block.samples += map(self._sample, outputs)
                block.outputs = len(outputs)
                block.inputs = [weakref.ref(each.untyped_storage()) for each in tensors_in(args) if is_readable(each)]
                nodes[0].metadata[_BLOCK_KEY] = block

    @on(events.PassSeen)
    def _nested_pass(self, event: events.PassSeen) -> None:
        """On whichever thread the engine runs the Function's backward."""
        active = event.active
        if not (self.watch.tracing and active.record.parent is not None and is_plain_eager()):
            return
        host = running_node()
        block = host.metadata.get(_BLOCK_KEY) if host is not None else None
        if block is None or len(self.made) > _MOST_SAMPLES:
            return
        self._hosts.add(block.function)
        # One that restores the state has come to one of the block's again, or gone back to the one before the pass.
        restored = (*block.torch_states, self._state_before_pass)
        is_redrawn = len(block.torch_states) > 1 and torch_random_state() not in restored
        again = Recomputation(block, active.record.stack, is_redrawn, [self._sample(root) for root in active.roots])
        inputs = [storage() for storage in block.inputs]
        for node, leaf in active.graph.leaves.items():
            if isinstance(leaf, torch.nn.Parameter):
                again.weights[self.journal.accounts.of(leaf)] = len(active.graph.consumers[node])
            elif is_readable(leaf):
                again.starts_from_inputs |= any(leaf.untyped_storage() is storage for storage in inputs)
        self.made.append(again)
