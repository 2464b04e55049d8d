"""Hooks on backward passes, on optimizers and their updates, and on assignments to modules and to `.data`."""

from __future__ import annotations

import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from gradblame.compat import nodes
from gradblame.compat.dynamo import hidden, hidden_alone, is_being_inlined, leave_uncompiled, unseen
from gradblame.compat.patches import Patches, drop_own_frame
from gradblame.compat.tensors import PLAIN_TYPES
from gradblame.compat.wrapping import Leave, transparent, wrap
from gradblame.source.libraries import LIBRARIES
from gradblame.source.sites import frames_from

_T = TypeVar("_T")

# One call of the engine: roots, the other positional arguments, the keywords.
EngineCall = tuple[Sequence[Any], list[Any], dict[str, Any]]

_STEP_WRAPPER_CODE = Optimizer.profile_hook_step(print).__code__
_OPTIMIZERS = os.path.dirname(torch.optim.__file__) + os.sep
_CLIPPERS = ("clip_grad.py", *(each.clipping_file for each in LIBRARIES if each.clipping_file))
# What `Module.to`, `.float()` and the like run.
CONVERSION_CODE = torch.nn.Module._apply.__code__


def keeps_graph(call: EngineCall) -> bool:
    return bool(call[1][1])


def keep_graph(call: EngineCall) -> None:
    """Make a pass that is about to run keep its graph, as `retain_graph=True` does."""
    call[1][1] = True


def start_gradients(call: EngineCall) -> list[Tensor]:
    """One for each root. For a plain loss it is a 1."""
    return [each for root, each in zip(call[0], call[1][0], strict=True) if isinstance(root, Tensor)]


def extends_graph(call: EngineCall) -> bool:
    return bool(call[1][2])


def fills_grad(call: EngineCall) -> bool:
    """True for `backward`, False for `autograd.grad`."""
    return bool(call[2].get("accumulate_grad", True))


def wanted_inputs(call: EngineCall) -> Sequence[Any]:
    return call[1][3] or ()


def node_behind(root: Any) -> nodes.Node | None:
    """The node of a root or an input, which may be a tensor or a `GradientEdge`."""
    return root.grad_fn if isinstance(root, Tensor) else getattr(root, "node", None)


def watch_passes(
    patches: Patches,
    begin: Callable[[EngineCall], _T | None],
    end: Callable[[_T, EngineCall, Any], None],
    fail: Callable[[_T, EngineCall, BaseException], None],
) -> None:
    """`begin` returns None to leave a pass alone. It runs for every pass, so it avoids the calls that `wrap` adds."""
    original = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
    begin, end, fail = unseen(begin), unseen(end), unseen(fail)

    @hidden_alone
    def _engine_run_backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        call = roots, [*args], kwargs
        token = begin(call)
        try:
            result = original(roots, *call[1], **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            if token is not None:
                fail(token, call, error)
            raise
        if token is not None:
            end(token, call, result)
        return result

    patches.set(torch.autograd, "_engine_run_backward", _engine_run_backward)


def watch_updates(
    patches: Patches, before: Callable[[Optimizer, bool], None], after: Callable[[Optimizer], None]
) -> None:
    """`before` is also told whether the step was given a closure."""
    before, after = unseen(before), unseen(after)

    @hidden
    def before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not is_being_inlined():
            before(optimizer, _closure_in(args, kwargs) is not None)

    @hidden
    def after_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not is_being_inlined():
            after(optimizer)

    # Dynamo makes no graph of PyTorch's wrapper around a step, but would drop the hooks from it.
    leave_uncompiled(patches, _STEP_WRAPPER_CODE)
    patches.on_undo(register_optimizer_step_pre_hook(before_step).remove)
    patches.on_undo(register_optimizer_step_post_hook(after_step).remove)


def watch_new_optimizers(patches: Patches, made: Callable[[Optimizer], None]) -> None:
    wrap(patches, Optimizer, "_patch_step_function", after=lambda args, _: made(args[0]))


def around_zero_grad(patches: Patches, enter: Callable[[], Leave | None]) -> None:
    wrap(patches, Optimizer, "zero_grad", around=lambda _: enter())


def before_module_calls(patches: Patches, action: Callable[[], None]) -> None:
    """Not a global forward hook, which `torch.compile` would warn about."""
    wrap(patches, torch.nn.Module, "__call__", before=lambda _: action())


def may_overwrite_gradients(optimizer_class: type) -> bool:
    """Some use `.grad` as scratch space, as Schedule-Free does, so their gradients must be measured before the step.

    PyTorch's own are measured after it: under GradScaler, the fused ones unscale only inside it.
    """
    return not optimizer_class.__module__.startswith("torch.")


def is_inner_step() -> bool:
    """From a step hook: whether this step is part of another, as `super().step()` is.

    A step that is called from another's closure, as in Lightning's `training_step`, is an update of its own.
    """
    # Not this frame: a list that held it would be a cycle, and keep every caller's variables alive.
    frames = list(frames_from(sys._getframe(1)))
    steps = [index for index, frame in enumerate(frames) if frame.f_code is _STEP_WRAPPER_CODE]
    if len(steps) < 2:
        return False
    outer = frames[steps[1]].f_locals
    closure = _code_of(_closure_in(outer["args"], outer["kwargs"]))
    return all(frame.f_code is not closure for frame in frames[steps[0] : steps[1]])


def is_part_of_step(frame: FrameType) -> bool:
    """Whether PyTorch's optimizer code runs under the step hooks. A call of `torch.optim.functional.adam` has none."""
    is_optimizers = frame.f_code.co_filename.startswith(_OPTIMIZERS)
    return is_optimizers and any(caller.f_code is _STEP_WRAPPER_CODE for caller in frames_from(frame))


def _closure_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[1] if len(args) > 1 and callable(args[1]) else kwargs.get("closure")


def _code_of(function: Any) -> CodeType | None:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def handles_grads_routinely(code: CodeType) -> bool:
    """Whether this code reads every `.grad` in any program, as an optimizer does. Such a read shows no intent."""
    return code is CONVERSION_CODE or code.co_filename.startswith(_OPTIMIZERS) or code.co_filename.endswith(_CLIPPERS)


def is_clipping(code: CodeType) -> bool:
    return code.co_filename == torch.nn.utils.clip_grad.__file__


def hooks_registered() -> int:
    """Goes up with each hook that anyone puts on a tensor, a node or a module."""
    return torch.utils.hooks.RemovableHandle.next_id


def watch_registrations(patches: Patches, replaced: Callable[[torch.nn.Module, str, Any, Any], None]) -> None:
    """For `module.name = new`, calls back with the module, the name, its old parameter or submodule and the new one."""
    replaced = unseen(replaced)

    @hidden
    def registered(module: torch.nn.Module, name: str, new: Any) -> None:
        if not is_being_inlined():
            old = module._parameters.get(name, module._modules.get(name))
            if new is not None and old is not new:
                replaced(module, name, old, new)

    patches.on_undo(torch.nn.modules.module.register_module_parameter_registration_hook(registered).remove)
    patches.on_undo(torch.nn.modules.module.register_module_module_registration_hook(registered).remove)


def existing_optimizers() -> list[Optimizer]:
    classes: list[type[Optimizer]] = [Optimizer]
    for each in classes:
        classes.extend(each.__subclasses__())
    # A class's step is hooked when its first instance is made, so a fresh process needs no search.
    used = {id(each) for each in classes if getattr(each.step, "hooked", False)}
    return [thing for thing in gc.get_objects() if id(type(thing)) in used] if used else []


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in vars(optimizer).get("param_groups", ()) for parameter in group["params"]]


def skips_overflows(optimizer: Optimizer) -> bool:
    """Whether GradScaler has left it to a fused optimizer to skip this update."""
    return vars(optimizer).get("found_inf") is not None


def watch_data(patches: Patches, before: Callable[[Tensor, bool, FrameType], None]) -> None:
    """Sees `.data` used where no function mode is on, as in a backward hook.

    `before` is given the tensor, whether its `.data` is being assigned, and the caller.
    """
    original, before = inspect.getattr_static(Tensor, "data"), unseen(before)

    @transparent
    def access(tensor: Tensor, *value: Tensor) -> Any:
        if type(tensor) in PLAIN_TYPES and not is_being_inlined():
            before(tensor, bool(value), sys._getframe(2))
        return original.__set__(tensor, *value) if value else original.__get__(tensor)

    patches.set(Tensor, "data", property(access, access))


def note_saved_tensor_hooks(patches: Patches) -> None:
    if not nodes.CAN_PEEK_AT_SAVED:
        block = torch.autograd.graph.saved_tensors_hooks
        wrap(patches, block, "__enter__", before=lambda args: nodes.hook_blocks.entered(args[0]))
        wrap(patches, block, "__exit__", after=lambda args, _: nodes.hook_blocks.left(args[0]))
        patches.on_undo(nodes.hook_blocks.forget)
