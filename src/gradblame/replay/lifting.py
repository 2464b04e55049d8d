"""How each stop-gradient is lifted, and the functions that stand on the tape for calls that can't run as they were."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.compat.tensors import base_of
from gradblame.recorder.calls import tensors_in
from gradblame.replay.slots import HookSpy
from gradblame.replay.tape import TapedCall


def lifted(call: TapedCall, args: Sequence[Any], kwargs: dict[str, Any], targets: Sequence[Tensor]) -> Any:
    """The call's usual values, with the graph that they would have without the stop. Gradients are on."""
    if call.is_hook:
        return None
    match call.cut:
        case CutKind.DETACH | CutKind.FROZEN if call.name in ("detach_", "requires_grad_"):
            return args[0]
        case CutKind.DETACH | CutKind.DATA | CutKind.ESCAPE:
            # The result shares the memory of `x` in `x.detach()`, `x.data` and `x.item()`, and of `y` in `x.data = y`.
            source = args[1] if call.name == "data=" else args[0]
            return source.view_as(source)
        case CutKind.WRAP if call.name in ("linspace", "logspace"):
            return _spaced(call, args, kwargs)
        case CutKind.WRAP:
            sources = tensors_in(args[1:] if call.name.startswith("new") else args)
            zeros = torch.cat([_zero(each).flatten() for each in sources])
            copy = call.function(*args, **kwargs).detach()
            return copy + zeros.to(copy).reshape(copy.shape if len(zeros) > 1 else ())
        case CutKind.GRADIENT:
            return call.function(*args, **{**kwargs, "create_graph": True})
        case CutKind.COLLECTIVE:
            return _exchanged_with_graph(*args)
    if any(base_of(each).is_leaf and base_of(each).requires_grad for each in targets):
        # Autograd can't record a write to a leaf.
        with torch.no_grad():
            return call.function(*args, **kwargs)
    if isinstance(out := kwargs.get("out"), Tensor):
        return out.copy_(call.function(*args, **{key: value for key, value in kwargs.items() if key != "out"}))
    if call.name == "normal" and len(args) == 2:
        # `Normal.sample()`. PyTorch gives this call a derivative of zero, so it is lifted as `rsample()`.
        mean, std = args
        sample = call.function(*args, **kwargs).detach()
        return sample + _zero(mean) + ((sample - mean) / std).detach() * _zero(std)
    return call.function(*args, **kwargs)


def _spaced(call: TapedCall, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    given = dict(zip(("start", "end", "steps", "base"), args, strict=False)) | kwargs
    points: Tensor = call.function(*args, **kwargs)
    shares = torch.linspace(0, 1, len(points), dtype=points.dtype, device=points.device)
    shift = (1 - shares) * _zero(given["start"]) + shares * _zero(given["end"])
    moved: Tensor = points + shift if call.name == "linspace" else points * given.get("base", 10.0) ** shift
    return moved.to(points.dtype)


def _zero(value: Any) -> Any:
    """Zero, with the derivative of the value."""
    return value - value.detach() if isinstance(value, Tensor) else 0.0


def strided_view(base: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    return base.as_strided(shape, strides, base.storage_offset() + offset)


def rewrapped(tensor: Tensor, is_stop: bool, requires_grad: bool) -> Tensor:
    return tensor.detach().requires_grad_(requires_grad) if is_stop else tensor.view_as(tensor)


def flagged(tensor: Tensor, requires_grad: bool) -> Tensor:
    """With an earlier stop lifted, the tensor is no leaf any more."""
    if tensor.is_leaf:
        return tensor.requires_grad_(requires_grad)
    return tensor if requires_grad else tensor.detach()


def assigned(tensor: Tensor | None, new: Tensor) -> Tensor:
    if tensor is None:
        return new.detach()
    tensor.data = new
    return tensor


def hooked(tensor: Tensor, spy: HookSpy) -> None:
    if spy.changes and tensor.requires_grad:
        tensor.register_hook(spy.hook)


def marked(*args: Any) -> tuple[Tensor, ...]:
    """For PyTorch's Functions that pass their tensors on, only to be told of the backward pass."""
    return tuple(each.view_as(each) for each in tensors_in(args))


def exchanged(filled: Tensor, values: Tensor, sent: Tensor | None, factor: float) -> Tensor:
    """A collective writes what the real one brought. A replay never communicates."""
    filled.data.copy_(values)
    return filled


def _exchanged_with_graph(filled: Tensor, values: Tensor, sent: Tensor | None, factor: float) -> Tensor:
    """An estimate: the other ranks' losses are taken to depend on this rank's tensor as its own does on theirs."""
    if sent is None or not sent.requires_grad:
        return exchanged(filled, values, sent, factor)
    if filled.numel() % sent.numel():
        raise RuntimeError("the gradient that it loses is on another rank")
    zeros = factor * _zero(sent).flatten().repeat(filled.numel() // sent.numel())
    return filled.copy_(values + zeros.view(filled.shape))
