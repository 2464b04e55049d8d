"""The values that a forward pass computes, and how they are saved."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, Self

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from gradblame.compare.capture.makers import Makers
from gradblame.compare.capture.sketching import can_read, margin
from gradblame.compare.recording import Origin, Summary, Value
from gradblame.compat.operations import Ops
from gradblame.source.sites import CallStack, Locator, frames_from

# Beyond this a step's values are left out, and only its weights are recorded.
MOST_VALUES = 20_000
_CALL_CODE = nn.Module._call_impl.__code__
_CHECKPOINT_FILE = torch.utils.checkpoint.__file__
_LAYERS_FOLDER = os.path.dirname(nn.modules.__file__)
# At a kink the gradient jumps, as that of ReLU does at 0.
_KINKED_AT_ZERO, _KINKED_WHERE_EQUAL = Ops("relu leaky_relu relu6 prelu abs"), Ops("l1_loss max min maximum minimum")
_KINKED = Ops(
    " ".join(f"{kind}max_pool{n}d{more}" for kind in ("", "adaptive_") for n in "123" for more in ("", "_with_indices"))
    + " amax amin topk sort clamp clamp_min clamp_max clip hardtanh hardswish hardsigmoid rnn_relu",
    _KINKED_WHERE_EQUAL,
)
_MOST_ARGUMENTS, _LONGEST_ARGUMENT = 12, 40


@dataclass(slots=True)
class Context:
    """Where the program is."""

    stack: CallStack
    # The modules that are being called, innermost first.
    modules: list[nn.Module] = field(default_factory=list)
    checkpoint: CallStack | None = None
    # Whether the innermost is one of PyTorch's own layers, and where another module calls it.
    in_layer: bool = False
    module_called: CallStack | None = None

    @classmethod
    def at(cls, frame: FrameType, locator: Locator) -> Self:
        context = cls(locator.stack(frame))
        for caller in frames_from(frame):
            code = caller.f_code
            if code is _CALL_CODE:
                context.modules.append(caller.f_locals["self"])
                if len(context.modules) == 1:
                    call = locator.stack(caller)
                elif context.module_called is None and locator.stack(caller) is not call:
                    context.module_called = call
            elif code.co_filename == _CHECKPOINT_FILE and context.checkpoint is None:
                context.checkpoint = locator.stack(caller)
            elif not context.modules and code.co_filename.startswith(_LAYERS_FOLDER):
                context.in_layer = True
        return context


@dataclass(slots=True, eq=False)
class Traced:
    """An unsaved `Value`. It lives as long as its tensor or any result of that, and holds no activation."""

    number: int
    operation: str
    context: Context
    shape: list[int]
    dtype: torch.dtype
    # What it was computed in, which for float32 may be a shorter format.
    format: str
    summary: Summary
    graph: Literal["yes", "no", "hidden"]
    origin: Origin = "computed"
    inputs: list[Traced] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    is_training: bool = True
    # Whether it has a graph, or was computed from something that has.
    had_graph: bool = False
    margin: float | None = None
    backward: list[CallStack] = field(default_factory=list)
    hooked: CallStack | None = None
    gradient: Summary | None = None
    is_loss: bool = False
    random_states: list[int] = field(default_factory=list)
    # Counts of the backward passes so far, when it was collected and when its last gradient came.
    first_pass: int = 0
    last_pass: int = 0
    # The same in each micro-batch. None until a backward pass has started from it, or from one of its results.
    key: tuple[Hashable, int] | None = None


def margin_for(name: str, tensors: list[Tensor]) -> float | None:
    """For an operation with a kink: how near to it the nearest input lies."""
    if not tensors or not all(map(can_read, tensors)) or not tensors[0].is_floating_point():
        return None
    if name in _KINKED_AT_ZERO:
        return margin(tensors[0])
    if name in _KINKED_WHERE_EQUAL and len(tensors) == 2 and tensors[0].shape == tensors[1].shape:
        return margin(tensors[0] - tensors[1])
    # An estimate: the nearest of so many numbers is likely to come this near.
    return 1 / tensors[0].numel() if name in _KINKED else None


def plain_arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[str]:
    def is_plain(thing: Any) -> bool:
        if type(thing) in (list, tuple, torch.Size):
            return len(thing) <= _MOST_ARGUMENTS and all(map(is_plain, thing))
        if type(thing) is slice:
            return is_plain([thing.start, thing.stop, thing.step])
        return thing is None or type(thing) in (bool, int, float, str, torch.dtype)

    texts = [repr(each) for each in args if is_plain(each)]
    texts += [f"{name}={each!r}" for name, each in kwargs.items() if is_plain(each) and not name.startswith("_")]
    return [text[:_LONGEST_ARGUMENT] for text in texts[:_MOST_ARGUMENTS]]


def saved_values(
    traced: list[Traced], makers: Makers, names: Mapping[int, str], weights: Mapping[int, int], earlier_passes: int
) -> list[Value]:
    """A step's values as the file holds them, with those of its micro-batches added up."""
    if len(traced) > MOST_VALUES:
        return []
    groups: dict[Hashable, list[Traced]] = {}
    for value in traced:
        groups.setdefault(value.key, []).append(value)
    positions = {value: position for position, group in enumerate(groups.values()) for value in group}
    places = makers.places

    def saved(group: list[Traced]) -> Value:
        first, context = group[0], group[0].context
        module = context.modules[0] if context.modules else None
        inputs = (positions[each] for value in group for each in value.inputs if each in positions)
        gradients = [each.gradient for each in group if each.gradient]
        return Value(
            first.operation,
            first.origin,
            places.number(context.stack),
            repeat=first.key[1] if first.key else 0,
            inputs=list(dict.fromkeys(inputs)),
            weights=[weights[id(each)] for each in first.weights if id(each) in weights],
            shape=first.shape,
            dtype=str(first.dtype).removeprefix("torch."),
            summary=sum((each.summary for each in group[1:]), first.summary),
            gradient=sum(gradients[1:], gradients[0]) if gradients else None,
            graph=first.graph,
            is_loss=any(each.is_loss for each in group),
            arguments=first.arguments,
            module=names.get(id(module), ""),
            layer_made=places.optional(makers.made.get(module) if module is not None and context.in_layer else None),
            evaluated=places.optional(None if first.is_training else makers.evaluated.get(module)),
            backward=list(map(places.number, first.backward)),
            hooked=places.optional(first.hooked),
            checkpoint=places.optional(context.checkpoint),
            margin=min((each.margin for each in group if each.margin is not None), default=None),
            module_called=places.optional(context.module_called),
            first_pass=first.first_pass - earlier_passes,
            last_pass=max(each.last_pass or each.first_pass for each in group) - earlier_passes,
            random_states=first.random_states,
        )

    return list(map(saved, groups.values()))
