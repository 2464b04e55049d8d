"""Hooks on what a program does to a model between steps: switching its mode, evaluating it, saving and loading it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from gradblame.compat.dynamo import hidden_alone, is_being_inlined
from gradblame.compat.objects import is_a, modules_in, namespace
from gradblame.compat.patches import Patches, drop_own_frame
from gradblame.compat.wrapping import Args, call_unseen, wrap


class _Nesting(threading.local):
    is_inside = False


def _after_outermost(patches: Patches, name: str, after: Callable[[Args, Any], None]) -> None:
    """For a method of `nn.Module` that may call itself on each submodule. `after` gets the keywords' values too."""
    original, nesting = getattr(nn.Module, name), _Nesting()

    @hidden_alone
    def method(*args: Any, **kwargs: Any) -> Any:
        if is_being_inlined():
            return original(*args, **kwargs)
        was_inside, nesting.is_inside = nesting.is_inside, True
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            nesting.is_inside = was_inside
        if not was_inside:
            call_unseen(after, (*args, *kwargs.values()), result)
        return result

    patches.set(nn.Module, name, method)


def watch_modes(patches: Patches, switched: Callable[[nn.Module], None]) -> None:
    """Calls back after `model.train()` and `model.eval()`."""
    _after_outermost(patches, "train", lambda args, _: switched(args[0]))


def watch_no_grad(patches: Patches, entering: Callable[[FrameType], None]) -> None:
    """Calls back with the frame that enters `torch.no_grad()`, `torch.inference_mode()` or the like."""

    def hook(block: Any) -> None:
        original = block.__enter__

        @hidden_alone
        def __enter__(self: Any) -> Any:
            if not is_being_inlined():
                call_unseen(entering, sys._getframe(1))
            return original(self)

        patches.set(block, "__enter__", __enter__)

    for block in (torch.no_grad, torch.inference_mode, torch.set_grad_enabled):
        hook(block)


def watch_state_dicts(
    patches: Patches, taken: Callable[[Any], None], loaded: Callable[[nn.Module, Any, Any], None]
) -> None:
    """`taken` gets the result of `state_dict()`. `loaded` gets the module, the arguments and the unmatched keys."""
    _after_outermost(patches, "state_dict", lambda _, state: taken(state))
    _after_outermost(patches, "load_state_dict", lambda args, keys: loaded(args[0], args[1:], keys))


def watch_files(patches: Patches, read: Callable[[Any], None]) -> None:
    """Calls back with what `torch.load` returns. That function itself is left alone, so that it can be pickled."""
    wrap(patches, torch.serialization, "_load", after=lambda _, result: read(result))


def is_training(module: nn.Module) -> bool:
    return dict.get(namespace(module), "training") is not False


def layers_with_modes(root: nn.Module) -> dict[str, nn.Module]:
    """The layers that compute something else in eval mode, by their paths."""
    return {path: module for path, module in modules_in(root) if drops_out(module) or keeps_statistics(module)}


def drops_out(module: nn.Module) -> bool:
    fields = namespace(module)
    if is_a(module, nn.RNNBase):
        return bool(fields.get("dropout") and fields.get("num_layers", 1) > 1)
    is_attention = is_a(module, nn.MultiheadAttention)
    return bool(fields.get("dropout") if is_attention else is_a(module, _DropoutNd) and fields.get("p"))


def keeps_statistics(module: nn.Module) -> bool:
    return is_a(module, _NormBase) and bool(namespace(module).get("track_running_stats"))
