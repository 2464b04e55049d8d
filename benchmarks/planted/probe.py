"""Runs train.py without gradblame, for a few updates, and saves what it did.

python probe.py gradients OUT      the gradients and the change of the weights at each update, and any error
python probe.py anomaly OUT        the same in anomaly mode, with the forward trace that PyTorch prints
python probe.py lines OUT FOLDER   which lines in FOLDER ran, and which expressions a gradient came back through
"""

from __future__ import annotations

import os
import pickle
import random
import runpy
import sys
import traceback
import warnings
from contextlib import ExitStack
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

UPDATES = 12


class Lines(TorchFunctionMode):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.folder = folder
        self.ran: set[tuple[str, int]] = set()
        # By the file and the span of an expression: how many dimensions its value has.
        self.flows: dict[tuple[Any, ...], int] = {}

    def trace(self, frame: FrameType, event: str, _: object) -> Any:
        if not frame.f_code.co_filename.startswith(self.folder) or frame.f_code.co_name == "<module>":
            return None
        self.ran.add((frame.f_code.co_filename, frame.f_lineno))
        return self.trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.grad_fn is not None:
            frame, dims = sys._getframe(1), result.dim()
            while frame and not frame.f_code.co_filename.startswith(self.folder):
                frame = frame.f_back
            if frame:
                key = (frame.f_code.co_filename, *list(frame.f_code.co_positions())[frame.f_lasti // 2])
                result.grad_fn.register_prehook(lambda _: self.flows.update({key: dims}))
        return result


def flat(tensors: list[torch.Tensor]) -> np.ndarray:
    return np.concatenate([each.detach().to_dense().flatten().float().numpy() for each in tensors])


def main(mode: str, target: str, folder: str = "") -> None:
    seen: dict[str, Any] = {"gradients": [], "updates": [], "error": None}
    lines, starts = Lines(folder), []

    def finish() -> None:
        sys.settrace(None)
        with open(target, "wb") as file:
            pickle.dump(seen | {"ran": lines.ran, "flows": lines.flows}, file)
        os._exit(0)

    def weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
        return [each for group in optimizer.param_groups for each in group["params"]]

    def after_update(optimizer: torch.optim.Optimizer, *_: object) -> None:
        weights = weights_of(optimizer)
        seen["gradients"].append(flat([each * 0 if each.grad is None else each.grad for each in weights]))
        seen["updates"].append(flat(weights) - starts.pop())
        if len(seen["updates"]) == UPDATES:
            finish()

    register_optimizer_step_pre_hook(lambda optimizer, *_: starts.append(flat(weights_of(optimizer))))
    register_optimizer_step_post_hook(after_update)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    sys.argv, sys.path[0] = ["train.py"], os.getcwd()
    with ExitStack() as stack, warnings.catch_warnings(record=True) as caught:
        if mode == "lines":
            stack.enter_context(lines)
            sys.settrace(lines.trace)
        elif mode == "anomaly":
            stack.enter_context(torch.autograd.set_detect_anomaly(True, check_nan=False))
        try:
            runpy.run_path("train.py", run_name="__main__")
        except Exception as error:
            seen["error"] = str(error)
            forward = [str(each.message) for each in caught if "forward call" in str(each.message)]
            seen["trace"] = forward[-1] if forward else traceback.format_exc()
    finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
