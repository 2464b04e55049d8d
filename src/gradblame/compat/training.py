"""Hooks on the helpers around an update: clipping, GradScaler and schedulers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import Args, wrap
from gradblame.source.sites import frames_from


def watch_clipping(patches: Patches, clipping: Callable[[Sequence[Tensor], Any, Tensor | None], None]) -> None:
    """Calls back before each clip with the parameters, the limit, and their norm unless values are clipped."""

    def by_norm(args: Args) -> None:
        if len(args) > 2 and type(args[0]) is list:
            clipping(*args[:3])

    def by_value(args: Args) -> None:
        # Programs import `clip_grad_value_` by name, so the hook is on a function that it calls.
        frame = next((frame for frame in frames_from(sys._getframe(1)) if frame.f_globals is vars(clip_grad)), None)
        if frame is not None and frame.f_code.co_name == "clip_grad_value_":
            given = frame.f_locals
            clipping(given["grads"], given["clip_value"], None)

    wrap(patches, clip_grad, "_clip_grads_with_norm_", before=by_norm)
    wrap(patches, torch.nn.utils, "clip_grads_with_norm_", before=by_norm)
    wrap(patches, clip_grad, "_group_tensors_by_device_and_dtype", before=by_value)


def watch_unscaling(patches: Patches, unscaling: Callable[[Optimizer, Tensor], None]) -> None:
    """Calls back with the scale when GradScaler first looks at an optimizer's gradients, which still carry it."""
    wrap(patches, torch.amp.GradScaler, "_unscale_grads_", before=lambda args: unscaling(args[1], args[0]._scale))


def watch_scaling(patches: Patches, scaling: Callable[[Tensor], None]) -> None:
    """Calls back with the loss that GradScaler is about to multiply."""
    wrap(patches, torch.amp.GradScaler, "scale", before=lambda args: scaling(args[1]) if args[1:] else None)


def watch_schedulers(patches: Patches, made: Callable[[Optimizer], None]) -> None:
    wrap(patches, LRScheduler, "_initial_step", before=lambda args: made(args[0].optimizer))


def rates_of(optimizer: Optimizer) -> list[tuple[float | None, list[Tensor]]]:
    """Each group's learning rate and parameters. A rate on a device is not read."""
    groups = vars(optimizer).get("param_groups", ())
    return [(_number(group.get("lr")), group["params"]) for group in groups]


def highest_rate(optimizer: Optimizer) -> float | None:
    """It runs in every step, so it builds no list."""
    highest = None
    for group in vars(optimizer).get("param_groups", ()):
        rate = group.get("lr")
        if type(rate) is not float:
            rate = _number(rate)
        if highest is None or (rate is not None and rate > highest):
            highest = rate
    return highest


def _number(value: Any) -> float | None:
    if isinstance(value, Tensor):
        return float(value) if value.is_cpu and value.numel() == 1 and not value.requires_grad else None
    return float(value) if isinstance(value, int | float) else None
