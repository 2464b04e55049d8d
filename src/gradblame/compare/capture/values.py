"""The values that a forward pass computes, and the gradients that come back to them."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from types import FrameType
from typing import Any, Literal

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from gradblame.compare.capture.formats import format_of
from gradblame.compare.capture.places import Places
from gradblame.compare.capture.sketching import can_read, can_summarise, margin, summarise, unobserved
from gradblame.compare.recording import COMPILED, Origin, Summary, Value
from gradblame.compat.dynamo import compiles_backward, unseen
from gradblame.compat.nodes import operation
from gradblame.compat.operations import Ops
from gradblame.compat.tensors import ByTensor
from gradblame.recorder.guard import Guard
from gradblame.source.sites import CallStack, frames_from

# Beyond this a step's values are left out, and only its weights are recorded.
MOST_VALUES = 20_000
_CALL_CODE = nn.Module._call_impl.__code__
_CHECKPOINT_FILE = torch.utils.checkpoint.__file__
_LAYERS_FOLDER = os.path.dirname(nn.modules.__file__)
_KINKED_AT_ZERO, _KINKED_WHERE_EQUAL = Ops("relu leaky_relu relu6 prelu abs"), Ops("l1_loss max min maximum minimum")
_KINKED = Ops(
    " ".join(f"{kind}max_pool{n}d{more}" for kind in ("", "adaptive_") for n in "123" for more in ("", "_with_indices"))
    + " amax amin topk sort clamp clamp_min clamp_max clip hardtanh hardswish hardsigmoid rnn_relu",
    _KINKED_WHERE_EQUAL,
)
_MOST_ESCAPED = 256
_MOST_ARGUMENTS, _LONGEST_ARGUMENT = 12, 40


@dataclass(slots=True)
class Context:
    """Where the program is."""

    stack: CallStack
    # The modules that are being called, innermost first.
    modules: list[nn.Module] = field(default_factory=list)
    checkpoint: CallStack | None = None
    in_layer: bool = False
    module_called: CallStack | None = None


@dataclass(slots=True, eq=False)
class Traced:
    """A value. It lives as long as its tensor, or as something computed from that, and holds no activation."""

    number: int
    operation: str
    context: Context
    inputs: list[Traced]
    weights: list[Tensor]
    shape: list[int]
    dtype: torch.dtype
    # What it was computed in, which for float32 may be a shorter format.
    format: str
    summary: Summary
    graph: Literal["yes", "no", "hidden"]
    origin: Origin = "computed"
    arguments: list[str] = field(default_factory=list)
    is_training: bool = True
    # Whether it has a graph, or was computed from something that has.
    had_graph: bool = False
    margin: float | None = None
    backward: list[CallStack] = field(default_factory=list)
    hooked: CallStack | None = None
    gradient: Summary | None = None
    is_loss: bool = False
    # Counts of the backward passes so far, when it was collected and when its last gradient came.
    first_pass: int = 0
    last_pass: int = 0
    # The same in each micro-batch. None until a backward pass has started from it, or from what it led to.
    key: tuple[Hashable, int] | None = None


class TracedValues:
    def __init__(self, places: Places, guard: Guard, is_weight: Callable[[Tensor], bool]) -> None:
        self._places = places
        self._on_gradient = unseen(lambda value, gradient: guard.call(self._add_gradient, value, gradient))
        self._is_weight = is_weight
        self._numbers = count()
        self._traced: ByTensor[Traced] = ByTensor()
        # Where each tensor that is not a value was made.
        self._made: ByTensor[CallStack] = ByTensor()
        self._compiled_call: tuple[Context, list[Traced]] | None = None
        # Those that the backward passes since the last update started from.
        self.pending: list[Traced] = []
        self._escaped: deque[Traced] = deque(maxlen=_MOST_ESCAPED)
        self._since_pass = self._passes = 0

    @property
    def is_full(self) -> bool:
        """An evaluation with no backward pass is not worth the cost either, once it has gone on for long."""
        return len(self.pending) > MOST_VALUES or self._since_pass > MOST_VALUES * (2 if torch.is_grad_enabled() else 1)

    def context(self, frame: FrameType) -> Context:
        context = Context(self._places.locator.stack(frame))
        for caller in frames_from(frame):
            code = caller.f_code
            if code is _CALL_CODE:
                context.modules.append(caller.f_locals["self"])
                if len(context.modules) == 1:
                    call = self._places.locator.stack(caller)
                elif context.module_called is None and self._places.locator.stack(caller) is not call:
                    context.module_called = call
            elif code.co_filename == _CHECKPOINT_FILE and context.checkpoint is None:
                context.checkpoint = self._places.locator.stack(caller)
            elif not context.modules and code.co_filename.startswith(_LAYERS_FOLDER):
                context.in_layer = True
        return context

    def depends_on_weights(self, tensors: Iterable[Tensor]) -> bool:
        return any(each.requires_grad or self._is_weight(each) or self._traced.get(each) for each in tensors)

    def known(self, tensor: Tensor) -> list[Traced]:
        return [value] if (value := self._traced.get(tensor)) else []

    def note_data(self, tensors: Iterable[Tensor], stack: CallStack) -> None:
        for tensor in tensors:
            self._made.set(tensor, stack)

    def note_hook(self, tensor: Tensor, stack: CallStack) -> None:
        if value := self._traced.get(tensor):
            value.hooked = stack

    def note_escape(self, name: str, tensor: Tensor, frame: FrameType) -> None:
        """Of a value with a graph that no backward pass has reached yet."""
        value = self._traced.get(tensor)
        if value is not None and value.key is None and value.had_graph:
            facts = value.shape, value.dtype, value.format, value.summary
            self._escaped.append(
                Traced(next(self._numbers), name, self.context(frame), [], [], *facts, "no", "escaped")
            )

    def operands(self, tensors: Iterable[Tensor], context: Context) -> list[Traced]:
        """Call before the operation, which may write them."""
        readable = (each for each in tensors if not self._is_weight(each) and can_summarise(each))
        return list(dict.fromkeys(self._operand(each, context) for each in readable))

    def _operand(self, tensor: Tensor, context: Context) -> Traced:
        if value := self._traced.get(tensor):
            return value
        if has_node(tensor):
            made_by, inputs = self._compiled_call or (context, [])
            return self.add(COMPILED if self._compiled_call else operation(tensor.grad_fn), tensor, made_by, inputs)
        kept = (each for module in context.modules for each in (*module._buffers.values(), *vars(module).values()))
        is_constant = any(tensor is each for each in kept)
        value = self._new("data", tensor, Context(self._made.get(tensor) or context.stack), [], [])
        value.origin = "constant" if is_constant else "input"
        if tensor.requires_grad:
            value.graph = "hidden"
        return value

    def _new(self, name: str, tensor: Tensor, context: Context, inputs: list[Traced], weights: list[Tensor]) -> Traced:
        self._since_pass += 1
        # PyTorch switches forward-mode gradients off inside a custom Function's `forward`.
        is_hidden = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        graph: Any = "hidden" if is_hidden or compiles_backward() else "yes" if has_node(tensor) else "no"
        if tensor.is_nested:
            tensor = tensor.to_padded_tensor(0.0)
        return Traced(
            next(self._numbers),
            name,
            context,
            inputs,
            weights,
            list(tensor.shape),
            tensor.dtype,
            format_of(name, tensor.dtype, tensor.device),
            summarise(tensor),
            graph,
        )

    def add(
        self, name: str, tensor: Tensor, context: Context, inputs: list[Traced], operands: Iterable[Tensor] = ()
    ) -> Traced:
        value = self._new(name, tensor, context, inputs, [each for each in operands if self._is_weight(each)])
        value.had_graph = value.graph == "yes" or any(each.had_graph for each in inputs)
        value.is_training = not context.modules or context.modules[0].training
        self._traced.set(tensor, value)
        if value.graph == "yes":
            tensor.register_hook(partial(self._on_gradient, value))
        return value

    def entering_compiled(self, tensors: list[Tensor], frame: FrameType) -> None:
        context = self.context(frame)
        self._compiled_call = context, self.operands(tensors, context)

    def collect(self, roots: Iterable[Tensor], context: Context, are_losses: bool) -> list[Traced]:
        """Keep what a backward pass starts from, and all that it was computed from."""
        self._since_pass = 0
        self._passes += 1
        found = [value for value in self.operands(roots, context) if not self.is_full]
        for value in found:
            value.is_loss |= are_losses
        found = [value for value in (*found, *self._escaped) if value.key is None]
        self._escaped.clear()
        seen = set(found)
        for value in found:
            fresh = [each for each in value.inputs if each.key is None and each not in seen]
            seen.update(fresh)
            found += fresh
        found.sort(key=lambda value: value.number)
        repeats: Counter[Hashable] = Counter()
        for value in found:
            call = value.context.stack, value.operation, *map(id, value.context.modules[:1])
            value.key, value.first_pass = (call, repeats[call]), self._passes
            repeats[call] += 1
        self.pending += found
        return found

    def _add_gradient(self, value: Traced, gradient: Tensor | None) -> None:
        with unobserved():
            if gradient is not None and can_read(gradient):
                summary = summarise(gradient)
                value.gradient = summary if value.gradient is None else value.gradient + summary
                value.last_pass = self._passes


def has_node(tensor: Tensor) -> bool:
    try:
        return tensor.grad_fn is not None
    except RuntimeError:
        # PyTorch won't say, for a view that was taken with no graph and has been written since.
        return False


def margin_for(name: str, tensors: list[Tensor]) -> float | None:
    """For an operation whose gradient jumps at a kink: how near to it the nearest input lies."""
    if not tensors or not all(map(can_read, tensors)) or not tensors[0].is_floating_point():
        return None
    if name in _KINKED_AT_ZERO:
        return margin(tensors[0])
    if name in _KINKED_WHERE_EQUAL and len(tensors) == 2 and tensors[0].shape == tensors[1].shape:
        return margin(tensors[0] - tensors[1])
    # As near as one of so many numbers is likely to come.
    return 1 / tensors[0].numel() if name in _KINKED else None


def plain_arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[str]:
    def is_plain(thing: object) -> bool:
        if isinstance(thing, list | tuple):
            return len(thing) <= _MOST_ARGUMENTS and all(map(is_plain, thing))
        if isinstance(thing, slice):
            return is_plain([thing.start, thing.stop, thing.step])
        return thing is None or type(thing) in (bool, int, float, str, torch.dtype)

    texts = [repr(each) for each in args if is_plain(each)]
    texts += [f"{name}={each!r}" for name, each in kwargs.items() if is_plain(each) and not name.startswith("_")]
    return [text[:_LONGEST_ARGUMENT] for text in texts[:_MOST_ARGUMENTS]]


def saved_values(
    traced: list[Traced],
    places: Places,
    names: Mapping[int, str],
    weights: Mapping[int, int],
    made: Callable[[nn.Module], CallStack | None],
    evaluated: Callable[[nn.Module], CallStack | None],
    earlier_passes: int,
) -> list[Value]:
    """A step's values as the file holds them, with those of its micro-batches added up."""
    if len(traced) > MOST_VALUES:
        return []
    groups: dict[Hashable, list[Traced]] = {}
    for value in traced:
        groups.setdefault(value.key, []).append(value)
    positions = {value: position for position, group in enumerate(groups.values()) for value in group}
    values = []
    for group in groups.values():
        first, context = group[0], group[0].context
        module = context.modules[0] if context.modules else None
        gradients = [each.gradient for each in group if each.gradient]
        values.append(
            Value(
                first.operation,
                first.origin,
                places.number(context.stack),
                first.key[1] if first.key else 0,
                list(dict.fromkeys(positions[each] for value in group for each in value.inputs if each in positions)),
                [weights[id(each)] for each in first.weights if id(each) in weights],
                first.shape,
                str(first.dtype).removeprefix("torch."),
                sum((each.summary for each in group[1:]), first.summary),
                sum(gradients[1:], gradients[0]) if gradients else None,
                first.graph,
                any(each.is_loss for each in group),
                first.arguments,
                names.get(id(module), ""),
                places.optional(made(module) if module is not None and context.in_layer else None),
                places.optional(evaluated(module) if module is not None and not first.is_training else None),
                list(map(places.number, first.backward)),
                places.optional(first.hooked),
                places.optional(context.checkpoint),
                min((each.margin for each in group if each.margin is not None), default=None),
                places.optional(context.module_called),
                first.first_pass - earlier_passes,
                max(each.last_pass or each.first_pass for each in group) - earlier_passes,
            )
        )
    return values
