"""GradScaler skips an update by not calling the optimizer, so no step hook hears of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from gradblame.compat.dynamo import is_being_inlined, unseen
from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import transparent


class _Proxy:
    """Notes whether the optimizer is asked to step. Reading the scaler's flag would wait for the device."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.was_asked = False

    def __getattr__(self, name: str) -> Any:
        self.was_asked |= name == "step"
        return getattr(self.optimizer, name)


def watch_skipped_updates(patches: Patches, skipped: Callable[[Optimizer], None]) -> None:
    original: Any = GradScaler._maybe_opt_step
    skipped = unseen(skipped)

    @transparent
    def _maybe_opt_step(scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        proxy = None if is_being_inlined() else _Proxy(optimizer)
        result = original(scaler, proxy or optimizer, *args, **kwargs)
        if proxy is not None and not proxy.was_asked:
            skipped(optimizer)
        return result

    patches.set(GradScaler, "_maybe_opt_step", _maybe_opt_step)


def overflow_flag(optimizer: Optimizer) -> Tensor | None:
    """During a fused optimizer's step under GradScaler: nonzero if it is to skip the update itself."""
    flag = vars(optimizer).get("found_inf")
    return flag if type(flag) is Tensor else None
