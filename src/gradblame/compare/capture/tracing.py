"""The function mode of a recording: it sees each operation, and tells values from writes to weights and gradients."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gradblame.compare.capture.makers import Optimizers
from gradblame.compare.capture.places import Places
from gradblame.compare.capture.sketching import can_read, can_summarise, unobserved
from gradblame.compare.capture.steps import Steps
from gradblame.compare.capture.values import Context, Traced, TracedValues, has_node, margin_for, plain_arguments
from gradblame.compare.recording import Updater
from gradblame.compat import modes
from gradblame.compat.dynamo import around_compiled_calls
from gradblame.compat.interception import watch_custom_functions
from gradblame.compat.operations import Operation, OpKind, canonical, describe
from gradblame.compat.patches import Patches
from gradblame.recorder.guard import Guard
from gradblame.source.sites import CallStack, frames_from

_PRODUCING = (OpKind.COMPUTE, OpKind.VIEW, OpKind.MOVE, OpKind.CREATE, OpKind.WRAP, OpKind.BACKWARD)
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_LONGEST_LIST = 4096


@dataclass(slots=True)
class _Call:
    name: str
    context: Context
    tensors: list[Tensor]
    targets: list[Tensor]
    # None for an operation on data alone, outside the model.
    operands: list[Traced] | None
    margin: float | None = None


class Tracing(TorchFunctionMode):
    def __init__(
        self, places: Places, guard: Guard, values: TracedValues, steps: Steps, optimizers: Optimizers
    ) -> None:
        self._places = places
        self._guard = guard
        self._values = values
        self._steps = steps
        self._optimizers = optimizers
        self._thread = threading.get_ident()
        self._operations: dict[object, Operation] = {}
        self._is_open = self._inside = False
        self._aside = 0
        self._fast_paths = modes.FastPathHider(self._step_aside)
        # Within an optimizer's step, past its closure.
        self.is_updating = False
        # Within a step that has a closure: what to call before its first write to a weight.
        self.before_write: Callable[[], None] | None = None
        # By the id of the weight.
        self.frozen: dict[int, CallStack] = {}
        self.hooked: dict[int, CallStack] = {}

    def install(self, patches: Patches) -> None:
        around_compiled_calls(patches, self._before_compiled, self._guard.call)
        watch_custom_functions(patches, self._function_applied)
        patches.on_undo(self._fast_paths.stop)
        patches.on_undo(lambda: self._set_open(False))
        self._set_open(True)

    def _set_open(self, is_open: bool) -> None:
        self._is_open = is_open
        # Inside the handler, PyTorch has taken the mode off, and puts it back itself.
        if not self._inside and threading.get_ident() == self._thread:
            modes.place_mode(self, is_open and not self._aside)

    @property
    def _is_looking(self) -> bool:
        is_here = self._is_open and threading.get_ident() == self._thread
        return is_here and not (self._aside or self._inside or self.is_updating) and _is_eager()

    def _before_compiled(self) -> Callable[[], None]:
        """Compiled code runs as it always does, so only what goes in and what comes out is seen."""
        if self._is_looking:
            self._guard.call(self._entering_compiled, sys._getframe(1))
        return self._step_aside()

    def _step_aside(self) -> Callable[[], None]:
        if threading.get_ident() != self._thread:
            return lambda: None
        self._aside += 1
        self._set_open(self._is_open)
        return self._come_back

    def _come_back(self) -> None:
        self._aside -= 1
        self._set_open(self._is_open)

    def _entering_compiled(self, frame: FrameType) -> None:
        wrapper = next((each for each in frames_from(frame) if "kwargs" in each.f_code.co_varnames), frame)
        arguments = [wrapper.f_locals.get("args"), wrapper.f_locals.get("kwargs")]
        with unobserved():
            self._values.entering_compiled(tensors_in(arguments), frame)
            self._steps.measure_updates()

    def _function_applied(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        if self._is_looking and not self._values.is_full:
            self._guard.call(self._add_function, function, args, result, sys._getframe(1))

    def _add_function(self, function: Any, args: tuple[Any, ...], result: Any, frame: FrameType) -> None:
        with unobserved():
            context, tensors = self._values.context(frame), tensors_in(args)
            code = getattr(inspect.unwrap(function.backward), "__code__", None)
            outputs = [each for each in tensors_in([result]) if can_read(each) and has_node(each)]
            operands = self._values.operands(tensors, context) if outputs else []
            for output in outputs:
                inside = self._values.known(output)
                value = self._values.add(f"{function.__name__}.apply", output, context, operands + inside, tensors)
                value.backward = self._places.statements_of(code) if code else []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operation = self._operations.get(func) or self._operations.setdefault(func, describe(func))
        if operation.name == "dim" or self._fast_paths.is_hiding:
            self._guard.call(self._fast_paths.called_from, sys._getframe(1))
        if operation.kind is OpKind.NOTHING or not self._is_looking:
            return func(*args, **kwargs)
        self._inside = True
        try:
            call = self._guard.call(self._before, operation, args, kwargs, sys._getframe(1))
            result = func(*args, **kwargs)
            if call is not None or operation.name == _UNSCALE:
                self._guard.call(self._after, call, args, kwargs, result)
            return result
        finally:
            self._inside = False

    def _before(
        self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType
    ) -> _Call | None:
        kind, values = operation.kind, self._values
        is_full = values.is_full
        with unobserved():
            writes = operation.in_place or kwargs.get("inplace") or kind is OpKind.SET_DATA
            targets = tensors_in([args[:1] if writes or operation.name == "all_reduce" else (), kwargs.get("out")])
            if not args and operation.in_place:
                targets = tensors_in(kwargs.values())[:1]
            if targets and self._is_bookkeeping(targets, operation):
                return None
            if kind in (OpKind.SET_GRAD, OpKind.SET_REQUIRES_GRAD, OpKind.HOOK):
                self._note(operation, args, kwargs)
            if kwargs.get("max_norm") is not None and operation.name.startswith("embedding"):
                # It rescales the rows that it reads, which is part of the step to come.
                self._steps.measure_updates()
                self._steps.follow(args[1:2])
            if kind is OpKind.ESCAPE:
                values.note_escape(operation.name, args[0], frame)
            if kind not in _PRODUCING or is_full or operation.name == "backward":
                return None
            tensors = tensors_in(args[:1] if operation.first_operand_only else [args, kwargs])
            if kind is OpKind.CREATE or operation.name.startswith("new"):
                tensors = []
            context = values.context(frame)
            call = _Call(operation.name, context, tensors, targets, None)
            if values.depends_on_weights(tensors) or (context.modules and _has_parameters(context.modules[-1])):
                call.operands, call.margin = values.operands(tensors, context), margin_for(call.name, tensors)
            return call

    def _is_bookkeeping(self, targets: list[Tensor], operation: Operation) -> bool:
        """Whether the targets are weights or their gradients, which is then noted."""
        steps = self._steps
        weights = [weight for target in targets for weight in steps.weights_in(target)]
        gradients = [weight for target in targets for weight in steps.gradients_in(target)]
        if weights and self.before_write and any(self._optimizers.holds(each.tensor) for each in weights):
            self.before_write()
        elif weights or gradients:
            stack = self._places.here()
            for weight in gradients:
                if canonical(operation.name) in ("zero", "foreachzero"):
                    steps.clearing_gradient(weight, stack)
                else:
                    steps.handling_gradient(weight, None if operation.name == _UNSCALE else stack)
            by_hand = [
                each for each in weights if each.is_fed and not self._optimizers.rules_out_hand_updates(each.tensor)
            ]
            for weight in set(weights).difference(by_hand):
                steps.writing(weight, stack)
            if by_hand:
                steps.updating(by_hand, [Updater("", self._places.number(stack))] * len(by_hand))
        return bool(weights or gradients) or any(isinstance(each, nn.Parameter) for each in targets)

    def _note(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tensor, setting = args[0], [*args[1:], *kwargs.values(), True][0]
        if operation.kind is OpKind.SET_GRAD:
            weight = self._steps.weights.get(id(tensor))
            if weight is not None and weight.is_fed and tensor.grad is not None:
                note = self._steps.handling_gradient if torch.is_tensor(setting) else self._steps.clearing_gradient
                note(weight, self._places.here())
        elif operation.kind is OpKind.SET_REQUIRES_GRAD:
            if not setting and isinstance(tensor, nn.Parameter):
                self.frozen[id(tensor)] = self._places.here()
        elif operation.name != "retain_grad" and tensor.is_leaf:
            self.hooked[id(tensor)] = self._places.here()
        elif operation.name != "retain_grad":
            self._values.note_hook(tensor, self._places.here())

    def _after(self, call: _Call | None, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        with unobserved():
            if call is None or call.name == _UNSCALE:
                return self._unscaled(*args[1:3])
            outputs = [each for each in call.targets or tensors_in([result]) if not isinstance(each, nn.Parameter)]
            if call.operands is None:
                return self._values.note_data(outputs, call.context.stack)
            for output in filter(can_summarise, outputs):
                if output.requires_grad and output._base is None and output.is_leaf:
                    continue
                value = self._values.add(call.name, output, call.context, call.operands, call.tensors)
                value.arguments, value.margin = plain_arguments(args, kwargs), call.margin
                if call.targets and output._base is not None and self._values.known(output._base):
                    whole = [*self._values.known(output._base), value]
                    self._values.add(call.name, output._base, call.context, whole)
            # A new forward pass has begun, so the last update is over. Its gradients need not be kept any longer.
            if any(map(has_node, outputs)):
                self._steps.measure_updates()

    def _unscaled(self, found_inf: Tensor, inverse_scale: Tensor) -> None:
        coming = self._steps.coming
        if (inverse := float(inverse_scale)) > 0 and inverse != 1:
            coming.loss_scale = 1 / inverse
        if float(found_inf):
            coming.overflowed = coming.overflowed or self._places.here()


def _is_eager() -> bool:
    """A profiler is no obstacle, but tracing is, and so is a checkpoint that counts operations."""
    return not (torch._C._len_torch_dispatch_stack() or modes.transforms_active() or torch._C._is_tracing())


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def tensors_in(things: Iterable[object], depth: int = 4) -> list[Tensor]:
    found = []
    for thing in things:
        if isinstance(thing, Tensor):
            found.append(thing)
        elif depth and isinstance(thing, list | tuple | dict) and len(thing) <= _LONGEST_LIST:
            found += tensors_in(thing.values() if isinstance(thing, dict) else thing, depth - 1)
    return found
