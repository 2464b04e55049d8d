"""What only reruns need of PyTorch's private parts."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from gradblame.compat.modes import transforms_active
from gradblame.compat.nodes import Node
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import _Note

_HOOK_NUMBERS = count(1 << 40)


def weak_reference(tensor: Tensor) -> Callable[[], Tensor | None]:
    """Under `allow_swaps`, `module.to(...)` can still swap a parameter that has this one."""
    return _Note(tensor, lambda _: None)


def is_eager() -> bool:
    """As `is_plain_eager`, but a profiler may be on."""
    return not (torch._C._len_torch_dispatch_stack() or transforms_active() or torch._C._is_tracing())


def run_scripts_as_python(patches: Patches) -> None:
    """A `@torch.jit.script` function hides its calls. A traced one is left alone: it may differ from its source."""
    scripted, call = torch.jit._state._jit_caching_layer, torch._C.ScriptFunction.__call__

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        source = getattr(self, "_torchdynamo_inline", None)
        return source(*args, **kwargs) if source is not None and source in scripted else call(self, *args, **kwargs)

    patches.set(torch._C.ScriptFunction, "__call__", __call__)


def uncounted_prehook(node: Node, hook: Callable[..., Any]) -> RemovableHandle:
    """The rules tell by `hooks_registered` whether the program has set a hook, so this one leaves that count alone."""
    programs, RemovableHandle.next_id = RemovableHandle.next_id, next(_HOOK_NUMBERS)
    try:
        return node.register_prehook(hook)  # type: ignore[no-any-return]
    finally:
        RemovableHandle.next_id = programs
