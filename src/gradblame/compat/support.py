"""Checks that the private parts of PyTorch that gradblame needs are still there."""

from __future__ import annotations

import re
from operator import attrgetter

import torch

OLDEST_SUPPORTED = (2, 6)

_FOR_ANY_WATCH = (
    "autograd._engine_run_backward",
    "optim.Optimizer._patch_step_function",
    "_C._autograd._get_sequence_nr",
    "_C._autograd.SavedTensor",
    "_C._functions.AccumulateGrad",
    "_C._current_autograd_node",
    "_C._dynamo.eval_frame.set_eval_frame",
    "_C._len_torch_dispatch_stack",
    "_C._are_functorch_transforms_active",
    "_C.DisableTorchFunction",
)
_FOR_TRACING = (
    "_C._len_torch_function_stack",
    "_C._get_function_stack_at",
    "_C._push_on_torch_function_stack",
    "_C._pop_torch_function_stack",
    "overrides._push_mode",
    "_GLOBAL_DEVICE_CONTEXT",
    "fx.traceback.format_stack",
    "__getattr__",
)


def release() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])


def _missing(paths: tuple[str, ...]) -> str | None:
    for path in paths:
        try:
            attrgetter(path)(torch)
        except AttributeError:
            return f"torch {torch.__version__} lacks torch.{path}"
    return None


def obstacle_to_watching() -> str | None:
    if release() < OLDEST_SUPPORTED:
        return f"torch {torch.__version__} is older than {'.'.join(map(str, OLDEST_SUPPORTED))}"
    return _missing(_FOR_ANY_WATCH)


def obstacle_to_tracing() -> str | None:
    import torch.fx.traceback  # noqa: F401

    return _missing(_FOR_TRACING)
