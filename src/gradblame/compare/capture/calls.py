"""Follows each call of PyTorch: the values that it computes, or its writes to weights and gradients."""

from __future__ import annotations

import inspect
import sys
import zlib
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import count
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from gradblame.compare.capture.formats import format_name, format_of
from gradblame.compare.capture.makers import Makers
from gradblame.compare.capture.sketching import can_read, can_summarise, summarise
from gradblame.compare.capture.updates import Updates
from gradblame.compare.capture.values import MOST_VALUES, Context, Traced, margin_for, plain_arguments
from gradblame.compare.recording import COMPILED
from gradblame.compat.dynamo import compiles_backward, unseen
from gradblame.compat.interception import in_function_forward, unobserved, watch_custom_functions
from gradblame.compat.nodes import node_of, operation
from gradblame.compat.objects import fields_of, modules_in, namespace, registered
from gradblame.compat.operations import OpKind, canonical
from gradblame.compat.patches import Patches
from gradblame.compat.randomness import python_random_state, torch_random_state
from gradblame.compat.reruns import is_eager
from gradblame.compat.tensors import ByTensor
from gradblame.graph.search import breadth_first
from gradblame.recorder import events
from gradblame.recorder.calls import Call, tensors_in
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack, frames_from

_PRODUCING = (OpKind.COMPUTE, OpKind.VIEW, OpKind.MOVE, OpKind.CREATE, OpKind.WRAP, OpKind.BACKWARD)
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_MOST_ESCAPED = 256


class _Started(NamedTuple):
    """What was noted before a call, which may write its operands."""

    call: Call
    context: Context
    tensors: list[Tensor]
    targets: list[Tensor]
    # None for an operation on data alone, outside the model.
    operands: list[Traced] | None = None
    margin: float | None = None


class Calls(Tracker):
    needs = (Makers, Updates)
    kinds = frozenset(OpKind)
    needs_every_call = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._makers, self._updates = watch.get(Makers), watch.get(Updates)
        self._on_gradient = unseen(lambda value, gradient: self.guard.call(self._add_gradient, value, gradient))
        self._started: _Started | None = None
        self._numbers = count()
        self._traced: ByTensor[Traced] = ByTensor()
        # Where each tensor that is not a value was made.
        self._made: ByTensor[CallStack] = ByTensor()
        self._compiled_call: tuple[Context, list[Traced]] | None = None
        self._escaped: deque[Traced] = deque(maxlen=_MOST_ESCAPED)
        self._since_pass = self._passes = 0
        self._random_states: list[int] = []
        # Where values with a graph were computed, whether or not a loss was made from them.
        self.stacks: dict[CallStack, None] = {}
        # By the id of a weight: where it was frozen, and where it was given a hook.
        self.frozen: dict[int, CallStack] = {}
        self.hooked: dict[int, CallStack] = {}

    def install(self, patches: Patches) -> None:
        watch_custom_functions(patches, lambda *facts: self.guard.call(self._function_applied, *facts))

    @property
    def _is_looking(self) -> bool:
        return not self._updates.is_updating and is_eager()

    @property
    def _is_full(self) -> bool:
        """Whether to stop keeping values: the step has too many or is not wanted, or a long evaluation is running."""
        most = MOST_VALUES * (2 if torch.is_grad_enabled() else 1)
        return self._updates.is_early or len(self._updates.coming.values) > MOST_VALUES or self._since_pass > most

    def before(self, call: Call) -> None:
        self._started = None
        if self._is_looking:
            is_full = self._is_full
            with unobserved():
                self._started = self._start(call, is_full)

    def _start(self, call: Call, is_full: bool) -> _Started | None:
        kind, name, updates, targets = call.operation.kind, call.operation.name, self._updates, call.targets
        if kind is OpKind.SET_DATA or name == "all_reduce":
            targets = call.inputs[:1]
        elif name.startswith("embedding") and targets:
            # With `max_norm` it rescales the rows that it reads. That belongs to the next update.
            updates.measure()
            updates.follow(targets)
            targets = []
        if targets:
            is_known = updates.writing(targets, canonical(name) in ("zero", "foreachzero"), name == _UNSCALE)
            if is_known or any(isinstance(each, nn.Parameter) for each in targets):
                return None
        if kind in (OpKind.SET_GRAD, OpKind.SET_REQUIRES_GRAD, OpKind.HOOK) and call.inputs:
            self._note_setting(call, call.inputs[0])
        if kind is OpKind.ESCAPE and call.inputs:
            self._note_escape(name, call.inputs[0], call.frame)
        if kind not in _PRODUCING or is_full or name in ("backward", _UNSCALE):
            return None
        tensors = [] if kind is OpKind.CREATE or name.startswith("new") else call.inputs
        context = Context.at(call.frame, self.locator)
        uses_weights = any(each.requires_grad or updates.is_weight(each) or self._traced.get(each) for each in tensors)
        if not (uses_weights or (context.modules and _has_parameters(context.modules[-1]))):
            return _Started(call, context, tensors, targets)
        return _Started(call, context, tensors, targets, self._operands(tensors, context), margin_for(name, tensors))

    def _note_setting(self, call: Call, tensor: Tensor) -> None:
        kind, setting = call.operation.kind, [*call.args[1:], *call.kwargs.values(), True][0]
        if kind is OpKind.SET_GRAD:
            weight = self._updates.weights.get(id(tensor))
            if weight is not None and weight.is_fed and tensor.grad is not None:
                self._updates.changing_gradient(weight, self._makers.here(), not torch.is_tensor(setting))
        elif kind is OpKind.SET_REQUIRES_GRAD:
            if not setting and isinstance(tensor, nn.Parameter):
                self.frozen[id(tensor)] = self._makers.stack()
        elif call.operation.name != "retain_grad":
            if tensor.is_leaf:
                self.hooked[id(tensor)] = self._makers.stack()
            elif value := self._traced.get(tensor):
                value.hooked = self._makers.stack()

    def _note_escape(self, name: str, tensor: Tensor, frame: FrameType) -> None:
        """`loss.item()` or `x.numpy()`, of a value with a graph that no backward pass has reached yet."""
        value = self._traced.get(tensor)
        if value is not None and value.key is None and value.had_graph:
            facts = Context.at(frame, self.locator), value.shape, value.dtype, value.format, value.summary
            self._escaped.append(Traced(next(self._numbers), name, *facts, "no", "escaped"))

    def after(self, call: Call) -> None:
        started, self._started = self._started, None
        with unobserved():
            if call.operation.name == _UNSCALE and self._is_looking:
                self._unscaled(*call.args[1:3])
            elif started is not None and started.call is call:
                self._add_results(started, call)

    def _unscaled(self, found_inf: Tensor, inverse_scale: Tensor) -> None:
        coming = self._updates.coming
        if (inverse := float(inverse_scale)) > 0 and inverse != 1:
            coming.loss_scale = 1 / inverse
        if float(found_inf) and coming.overflowed is None:
            coming.overflowed = self._makers.here()

    def _add_results(self, started: _Started, call: Call) -> None:
        name, context = call.operation.name, started.context
        outputs = [each for each in started.targets or tensors_in([call.result]) if not isinstance(each, nn.Parameter)]
        if started.operands is None:
            for output in outputs:
                self._made.set(output, context.stack)
            return
        for output in filter(can_summarise, outputs):
            if output.requires_grad and output._base is None and output.is_leaf:
                continue
            value = self._add(name, output, context, started.operands, started.tensors)
            value.arguments, value.margin = plain_arguments(call.args, call.kwargs), started.margin
            if started.targets and output._base is not None and (whole := self._traced.get(output._base)):
                self._add(name, output._base, context, [whole, value])
        # A new forward pass has begun, so the last update is over. Its gradients need not be kept any longer.
        if any(node_of(each) is not None for each in outputs):
            self._updates.measure()

    def _function_applied(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        if not (self.watch.tracer.is_present and self._is_looking) or self.watch.active or self._is_full:
            return
        with unobserved():
            context, tensors = Context.at(sys._getframe(1), self.locator), tensors_in(args)
            code = getattr(inspect.unwrap(function.backward), "__code__", None)
            for output in tensors_in([result]):
                if can_read(output) and node_of(output) is not None:
                    inputs = [*self._operands(tensors, context), *filter(None, [self._traced.get(output)])]
                    value = self._add(f"{function.__name__}.apply", output, context, inputs, tensors)
                    value.backward = self._makers.statements_of(code) if code else []

    @on(events.CompiledCall)
    def _before_compiled(self, event: events.CompiledCall) -> None:
        """Compiled code runs as it always does, so only what goes in and what comes out is seen."""
        if self._is_looking:
            wrapper = next((each for each in frames_from(event.frame) if "kwargs" in each.f_code.co_varnames), None)
            arguments = [wrapper.f_locals.get("args"), wrapper.f_locals.get("kwargs")] if wrapper else []
            with unobserved():
                context = Context.at(event.frame, self.locator)
                self._compiled_call = context, self._operands(tensors_in(tree_leaves(arguments)), context)
                self._updates.measure()

    def _operands(self, tensors: Iterable[Tensor], context: Context) -> list[Traced]:
        readable = (each for each in tensors if not self._updates.is_weight(each) and can_summarise(each))
        return list(dict.fromkeys(self._traced.get(each) or self._untraced(each, context) for each in readable))

    def _untraced(self, tensor: Tensor, context: Context) -> Traced:
        if (node := node_of(tensor)) is not None:
            made_by, inputs = self._compiled_call or (context, [])
            return self._add(COMPILED if self._compiled_call else operation(node), tensor, made_by, inputs)
        value = self._new("data", tensor, Context(self._made.get(tensor) or context.stack))
        kept = (each for module in context.modules for _, each in (*registered(module, "_buffers"), *fields_of(module)))
        value.origin = "constant" if any(tensor is each for each in kept) else "input"
        if tensor.requires_grad:
            value.graph = "hidden"
        return value

    def _new(self, name: str, tensor: Tensor, context: Context) -> Traced:
        self._since_pass += 1
        is_hidden = in_function_forward() or compiles_backward()
        graph: Any = "hidden" if is_hidden else "no" if node_of(tensor) is None else "yes"
        if tensor.is_nested:
            tensor = tensor.to_padded_tensor(0.0)
        facts = list(tensor.shape), tensor.dtype, format_of(name, tensor.dtype, tensor.device), summarise(tensor)
        before, self._random_states = self._random_states, _random_states()
        drawn = [each for each in self._random_states if each not in before]
        return Traced(next(self._numbers), name, context, *facts, graph, random_states=drawn)

    def _add(
        self, name: str, tensor: Tensor, context: Context, inputs: list[Traced], operands: Iterable[Tensor] = ()
    ) -> Traced:
        value = self._new(name, tensor, context)
        value.inputs, value.weights = inputs, list(filter(self._updates.is_weight, operands))
        value.had_graph = value.graph == "yes" or any(each.had_graph for each in inputs)
        value.is_training = not context.modules or dict.get(namespace(context.modules[0]), "training", True)
        self._traced.set(tensor, value)
        if value.graph == "yes":
            self.stacks[context.stack] = None
            tensor.register_hook(partial(self._on_gradient, value))
        return value

    def _add_gradient(self, value: Traced, gradient: Tensor | None) -> None:
        with unobserved():
            if gradient is not None and can_read(gradient):
                summary = summarise(gradient)
                value.gradient = summary if value.gradient is None else value.gradient + summary
                value.last_pass = self._passes

    @on(events.PassSeen)
    def _collect(self, event: events.PassSeen) -> None:
        """Keep what a backward pass starts from, and all that it was computed from."""
        record, updates = event.active.record, self._updates
        if updates.is_early or updates.is_updating or record.transformed or record.parent is not None:
            return
        self._since_pass = 0
        self._passes += 1
        with unobserved():
            roots = self._operands(event.active.roots, Context.at(sys._getframe(), self.locator))
        if self._is_full:
            roots = []
        for value in roots:
            value.is_loss |= record.fills_grad
        starts = [value for value in (*roots, *self._escaped) if value.key is None]
        self._escaped.clear()
        found = breadth_first(starts, lambda value: [each for each in value.inputs if each.key is None])
        repeats: Counter[Hashable] = Counter()
        for value in sorted(found, key=lambda value: value.number):
            call = value.context.stack, value.operation, *map(id, value.context.modules[:1])
            value.key, value.first_pass = (call, repeats[call]), self._passes
            repeats[call] += 1
            updates.follow(value.weights, used=True)
            updates.coming.values.append(value)
            # The dtype of a value with no gradient is saved with that value, and counts only if the runs differ there.
            if value.graph != "no" or value.format != format_name(value.dtype):
                updates.coming.formats.add(value.format)


def _random_states() -> list[int]:
    python, numpy = python_random_state()
    # NumPy's is a name, a table and a place in that.
    return [torch_random_state(), hash(python[1]), zlib.crc32(*numpy[1:3]) if numpy[:1] == ["MT19937"] else 0]


def _has_parameters(module: nn.Module) -> bool:
    return any(registered(each, "_parameters") for _, each in modules_in(module))
