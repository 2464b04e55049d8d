"""Records each call on a value that depends on a weight."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils._pytree import tree_flatten

from gradblame.compat.checkpoints import around_recomputations, is_reentrant_checkpoint
from gradblame.compat.collectives import in_place_exchange, watch_untraced_collectives
from gradblame.compat.cuts import CutKind, kind_of_cut
from gradblame.compat.interception import around_custom_functions, only_marks_graph
from gradblame.compat.modes import transforms_active
from gradblame.compat.objects import is_module
from gradblame.compat.operations import OpKind, describe, is_in_place
from gradblame.compat.patches import Patches
from gradblame.compat.randomness import generators_for
from gradblame.compat.samples import fingerprint
from gradblame.compat.tensors import base_of, is_finite, is_readable, memory_of, quietly
from gradblame.graph.cuts import is_among, is_cut, is_pytorchs_own
from gradblame.recorder.calls import Call, tensors_in
from gradblame.recorder.watch import Tracker, Watch
from gradblame.replay import lifting
from gradblame.replay.escapes import Escapes, rejoined_number, rejoined_tensor
from gradblame.replay.slots import Slots, spy_on_hooks
from gradblame.replay.tape import Slot, TapedCall
from gradblame.source.sites import CallStack, frames_from
from gradblame.trackers.origins.arithmetic import is_round
from gradblame.verify.tensors import is_inexact

_RECORDED = frozenset({OpKind.COMPUTE, OpKind.VIEW, OpKind.MOVE, OpKind.WRAP, OpKind.BACKWARD})
_DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps")
# A stretch with gradients off that is longer than this is an evaluation, whose inputs must not all be kept.
_MOST_CALLS, _MOST_CONSTANT_BYTES = 500_000, 1 << 30


@dataclass
class _Forward:
    """A custom Function's forward that is running."""

    function: Any
    call: TapedCall
    given: list[Tensor]
    random_states: list[tuple[torch.Generator, Tensor]]
    # Whether its forward's own calls are replayed. Otherwise the Function is applied again.
    is_opened: bool
    writes: list[TapedCall] = field(default_factory=list)
    # In a checkpoint, where gradients are always off: the switches that are in force, the checkpoint's own first.
    switches: list[bool] = field(default_factory=list)


@dataclass(frozen=True)
class Arrival:
    """A call got a number or an array that may have been computed from an escaped value, in a way that is unknown."""

    left: CallStack
    values: tuple[float, ...]


class Taping(Tracker):
    kinds = frozenset(OpKind) - {OpKind.NOTHING}
    needs_every_call = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.slots, self.escapes = Slots(), Escapes()
        self.numbers = count()
        self.is_on = True
        # Called before the program writes to a leaf that requires grad, and with a tensor whose `.grad` it assigns.
        self.on_leaf_write: Callable[[Tensor], None] = lambda _: None
        self.on_set_grad: Callable[[Call], None] = lambda _: None
        self.arrivals: dict[TapedCall, Arrival] = {}
        # Where each hook was registered, and each Function whose forward is replayed call by call was applied.
        self.hook_lines: dict[object, CallStack] = {}
        self.opened: dict[Any, CallStack] = {}
        self.recomputes = self.has_overflowed = False
        self._open: tuple[Call, TapedCall, list[tuple[torch.Generator, Tensor]]] | None = None
        self._is_in_call = False
        self._forwards: list[_Forward] = []
        self._switch: CallStack | None = None
        self._calls_without_graph = 0
        # By memory: a collective that fills it, perhaps later and from another thread. It is recorded at the next use.
        self._exchanges: dict[int, tuple[Tensor, TapedCall]] = {}

    def install(self, patches: Patches) -> None:
        around_custom_functions(patches, lambda function, args: self.guard.call(self._applying, function, args))
        around_recomputations(patches, lambda _: setattr(self, "recomputes", True))
        watch_untraced_collectives(patches, lambda *call: self.guard.call(self._before_untraced_collective, *call))

    def clear(self) -> None:
        self.slots.clear()
        self.arrivals.clear()
        self.after_update()

    def after_update(self) -> None:
        self.escapes, self._exchanges = Escapes(), {}

    @property
    def _is_recording(self) -> bool:
        return self.is_on and not (self.watch.active or self.watch.pauses or transforms_active())

    def before(self, call: Call) -> None:
        self._open, self._is_in_call = None, True
        if self._is_recording:
            with quietly():
                self._before(call)

    def after(self, call: Call) -> None:
        opened, self._open, self._is_in_call = self._open, None, False
        if self._is_recording:
            with quietly():
                if opened is not None and opened[0] is call:
                    self._finish(*opened)
                else:
                    self._after_other(call)

    def raised(self, call: Call) -> None:
        self._open, self._is_in_call = None, False

    def _before(self, call: Call) -> None:
        kind, slots = call.operation.kind, self.slots
        if kind is OpKind.SWITCH_GRAD and self._forwards:
            _follow_switch(self._forwards[-1].switches, call)
        elif kind is OpKind.SWITCH_GRAD and torch.is_grad_enabled():
            self._switch = None if call.args[0] else self.locator.stack(call.frame)
        elif kind is OpKind.SET_GRAD:
            self.on_set_grad(call)
        elif kind is OpKind.EXPOSE and (exchange := in_place_exchange(call.function, call.args, call.kwargs)):
            self._exchanging(call, *exchange)
        if kind not in _RECORDED or call.operation.name == "backward":
            return
        if self._exchanges:
            for tensor in (*call.inputs, *call.targets):
                self._settle(tensor)
        # `F.embedding(max_norm=...)` writes its weight. A replay that does so again changes nothing more.
        targets = [] if call.operation.name.startswith("embedding") else call.targets
        has_numbers = bool(self.escapes) and kind is not OpKind.WRAP and any(map(self._source, call.args))
        if weights := [each for each in targets if self._is_weight(each)]:
            for tensor in weights:
                self.on_leaf_write(tensor)
        elif all(map(is_inexact, targets)) and (has_numbers or any(map(slots.is_live, (*call.inputs, *targets)))):
            return self._begin(call, targets)
        for tensor in targets:
            slots.forget(tensor)

    def _is_weight(self, tensor: Tensor) -> bool:
        """A leaf that was made on the tape, as by `h.detach().requires_grad_()`, is none."""
        slot = self.slots.known(tensor)
        return self.slots.is_leaf_memory(tensor) and (slot is None or slot.call is None or slot.memory.is_leaf)

    def _source(self, value: object) -> tuple[Slot, float] | None:
        return self.escapes.source_of_number(value) if isinstance(value, float) and not is_round(value) else None

    def _begin(self, call: Call, targets: list[Tensor]) -> None:
        for tensor in targets:
            if not self.slots.is_live(tensor):
                # After `out[i].copy_(h)`, all of `out` depends on a weight.
                self.slots.input_for(base_of(tensor)).memory.is_live = True
            self.slots.copy_before_write(tensor)
        taped = self._taped(call.function, call.operation.name, call.args, call.kwargs, call.frame)
        taped.written = [self.slot_of(each) for each in targets]
        if self.escapes.suspect is not None and not self._forwards:
            numbers = tuple(each for each in taped.arguments if isinstance(each, float) and not is_round(each))
            if numbers:
                self.arrivals[taped] = Arrival(self.escapes.suspect.stack, numbers)
        generators = generators_for(call.inputs, call.kwargs.get("generator"))
        self._open = call, taped, [(each, each.get_state()) for each in generators]

    def _taped(
        self, function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], frame: FrameType
    ) -> TapedCall:
        stack = self.locator.stack(frame)
        leaves, layout = tree_flatten((args, kwargs))
        # A tensor that is given twice, as in `x - x`, gets one slot.
        slots = {id(each): each for each in leaves if isinstance(each, Tensor)}
        found = {key: self.slot_of(tensor) for key, tensor in slots.items()}
        arguments = [found.get(id(each)) or self._plain(each, stack) for each in leaves]
        autocast = tuple(
            (kind, torch.get_autocast_dtype(kind)) for kind in _DEVICE_TYPES if torch.is_autocast_enabled(kind)
        )
        taped = TapedCall(
            next(self.numbers), function, name, arguments, layout, stack, torch.is_grad_enabled(), autocast
        )
        taped.switch = None if torch.is_inference_mode_enabled() else self._switch
        taped.is_spent = any(slot.call is not None and slot.call.is_spent for slot in found.values())
        if self._forwards:
            forward = self._forwards[-1]
            is_checkpoint = is_reentrant_checkpoint(forward.function)
            taped.grad_enabled = forward.call.grad_enabled and (forward.switches[1:] or [True])[-1]
            taped.is_always_lifted = forward.call.is_always_lifted or (forward.call.grad_enabled and not is_checkpoint)
            taped.switch = forward.call.switch or forward.call.stack
            hidden = (each for each in slots.values() if isinstance(each, Parameter) and each.requires_grad)
            forward.is_opened |= any(not is_among(each, forward.given) for each in hidden)
        return taped

    def slot_of(self, tensor: Tensor) -> Slot:
        slots = self.slots
        self._settle(tensor)
        known, base = slots.known(tensor), tensor._base
        if known is not None and known.call is not None and self._has_become_weight(tensor):
            slots.forget(tensor)
        elif known is not None and (known.call or known.leaf is not None or (known.memory.is_live and base is None)):
            return known
        is_view = base is not None and base.dtype == tensor.dtype and is_readable(tensor) and is_readable(base)
        if base is not None and is_view and slots.is_live(base):
            return self._view_of(base, tensor)
        return slots.input_for(tensor)

    def _has_become_weight(self, tensor: Tensor) -> bool:
        """As `nn.Parameter(teacher.weight.detach().clone())` does, once an optimizer has it."""
        if not tensor.requires_grad or tensor._base is not None or tensor.grad_fn is not None:
            return False
        return id(tensor) in self.journal.trained_parameters() if self.journal.optimizers else type(tensor) is Parameter

    def _view_of(self, base: Tensor, view: Tensor) -> Slot:
        """For a view that was made unseen, or before its base depended on a weight."""
        offset = view.storage_offset() - base.storage_offset()
        taped = self._taped(
            lifting.strided_view, "view", (base, view.shape, view.stride(), offset), {}, sys._getframe()
        )
        taped.grad_enabled = True
        taped.results = [slot := self.slots.result_for(view, taped)]
        return slot

    def _plain(self, value: Any, stack: CallStack) -> Any:
        if self.escapes and (source := self._source(value)):
            leaves, layout = tree_flatten(((value, source[1], source[0]), {}))
            call = TapedCall(next(self.numbers), rejoined_number, "item", leaves, layout, stack, True)
            call.results = [slot := Slot(source[0].memory, call)]
            return slot
        return value.copy() if type(value).__name__ == "ndarray" else value

    def _finish(self, call: Call, taped: TapedCall, states: list[tuple[torch.Generator, Tensor]]) -> None:
        results = tensors_in([call.result])
        if not (taped.written or any(map(is_inexact, results))):
            self.arrivals.pop(taped, None)
            return
        taped.random_states = [(each, state) for each, state in states if not torch.equal(each.get_state(), state)]
        if not is_pytorchs_own(call.frame):
            taped.cut = _cut_by(call, taped, results)
        # `w.float()` may return `w` itself, which keeps its slot and its graph.
        same = [] if call.targets or is_in_place(call.operation.name) else call.inputs
        self._keep(taped, results, same)
        self._limit_growth(taped)

    def _keep(self, taped: TapedCall, results: Sequence[Tensor], unchanged: Sequence[Tensor] = ()) -> None:
        taped.results = [
            self.slots.result_for(each, taped) if is_inexact(each) and not is_among(each, unchanged) else None
            for each in results
        ]
        taped.size = sum(each.nbytes for each in results if each._base is None and is_readable(each))
        for memory in dict.fromkeys(slot.memory for slot in taped.written):
            memory.is_live = True
            memory.writes.append(taped)
        if taped.written:
            for forward in self._forwards:
                forward.writes.append(taped)

    def _limit_growth(self, taped: TapedCall) -> None:
        if taped.grad_enabled and taped.cut is None:
            self._calls_without_graph = self.slots.constant_bytes = 0
        self._calls_without_graph += 1
        if self._calls_without_graph > _MOST_CALLS or self.slots.constant_bytes > _MOST_CONSTANT_BYTES:
            self._calls_without_graph = self.slots.constant_bytes = 0
            self.has_overflowed = True
            self.clear()

    def _after_other(self, call: Call) -> None:
        kind, name = call.operation.kind, call.operation.name
        subject = call.inputs[0] if call.inputs else None
        if subject is None:
            if kind is OpKind.WRAP and self.escapes and is_inexact(call.result):
                self._came_back(call)
        elif kind is OpKind.HOOK and name == "register_hook":
            self._hooked(call, subject)
        elif kind is OpKind.GET_GRAD and (slot := self.slots.known(subject)) and slot.call is not None:
            slot.grad_is_read = True
        elif kind is OpKind.SET_DATA:
            self._data_assigned(call)
        elif call.function is None and kind is OpKind.WRAP and isinstance(call.args[0], list | tuple):
            self._gathered(call)
        elif not (is_inexact(subject) and self.slots.is_live(subject)):
            return
        elif kind is OpKind.ESCAPE and name != "__int__" and is_readable(subject):
            self._escaped(call, subject)
        elif kind is OpKind.SET_REQUIRES_GRAD:
            self._flagged(call, subject)
        elif call.function is None and kind is OpKind.WRAP:
            # `nn.Parameter(x)`, `Variable(x)` and `torch.Tensor(x)`
            is_stop, flag = call.result.grad_fn is None, call.result.requires_grad
            taped = self._taped(lifting.rewrapped, name, (subject, is_stop, flag), {}, call.frame)
            taped.cut = CutKind.DETACH if is_stop else None
            self._keep(taped, [call.result])

    def _gathered(self, call: Call) -> None:
        """`torch.FloatTensor([a, b])` is replayed as `torch.tensor([a, b])`."""
        if is_inexact(call.result) and any(map(self.slots.is_live, call.inputs)):
            options = {"dtype": call.result.dtype, "device": call.result.device}
            taped = self._taped(torch.tensor, "tensor", call.args[:1], options, call.frame)
            taped.cut = CutKind.WRAP
            self._keep(taped, [call.result])

    def _escaped(self, call: Call, tensor: Tensor) -> None:
        taped = self._taped(Tensor.detach, call.operation.name, (tensor,), {}, call.frame)
        taped.cut = CutKind.ESCAPE
        taped.results = [slot := Slot(taped.slots[0].memory, taped)]
        self.escapes.leave(slot, tensor, taped.stack)

    def _came_back(self, call: Call) -> None:
        result, suspect = call.result, self.escapes.suspect
        if not is_readable(result):
            return
        number = self._source(call.args[-1]) if call.args and result.numel() == 1 else None
        found = (None, [number[0]]) if number else self.escapes.sources_of_tensor(result)
        # As in `total = torch.tensor(0.0)`.
        is_literal = bool(call.args) and type(call.args[-1]) is float and is_round(call.args[-1])
        if found is None and (suspect is None or is_literal or call.operation.name == "full" or not is_finite(result)):
            return
        places, sources = found or (None, [])
        # The constant is a tensor of its own, since the result becomes live.
        args = (result.detach().clone(), places, number[1] if number else 1.0, *sources)
        taped = self._taped(rejoined_tensor, call.operation.name, args, {}, call.frame)
        taped.grad_enabled = True
        self._keep(taped, [result])
        if found is None and suspect is not None:
            self.arrivals[taped] = Arrival(suspect.stack, fingerprint(result))

    def _hooked(self, call: Call, tensor: Tensor) -> None:
        spy = spy_on_hooks(tensor)[-1]
        self.hook_lines[spy] = self.locator.stack(call.frame)
        if (slot := self.slots.known(tensor)) is not None and slot.call is None:
            slot.hooks = [*slot.hooks, spy]
        elif slot is not None:
            taped = self._taped(lifting.hooked, "register_hook", (tensor, spy), {}, call.frame)
            taped.written = [slot]
            self._keep(taped, [])

    def _flagged(self, call: Call, tensor: Tensor) -> None:
        if (slot := self.slots.known(tensor)) is not None and slot.call is not None:
            taped = self._taped(lifting.flagged, "requires_grad_", (tensor, tensor.requires_grad), {}, call.frame)
            taped.cut, taped.written = None if tensor.requires_grad else CutKind.FROZEN, [slot]
            self._keep(taped, [tensor])

    def _data_assigned(self, call: Call) -> None:
        tensor, new = call.args
        old = self.slots.last_of(tensor)
        if tensor.is_leaf and tensor.requires_grad and (old is None or old.call is None):
            self.on_leaf_write(tensor)
        elif is_inexact(new) and ((old is not None and old.call is not None) or self.slots.is_live(new)):
            taped = self._taped(lifting.assigned, "data=", (old, new), {}, call.frame)
            taped.cut = CutKind.DATA
            self._keep(taped, [tensor])

    def _before_untraced_collective(self, function: Any, kwargs: dict[str, Any], frame: FrameType) -> None:
        if self._is_recording:
            with quietly():
                self._before(Call(function, describe(function), (), kwargs, frame))

    def _exchanging(self, call: Call, sent: list[Tensor], filled: list[Tensor], factor: float) -> None:
        for forward in self._forwards:
            forward.call.obstacle = f"`{forward.function.__name__}` communicates with other ranks"
        is_live = len(sent) == 1 and is_inexact(sent[0]) and self.slots.is_live(sent[0])
        source = self.slot_of(sent[0]) if is_live else None
        for tensor in filled:
            if source is None and not self.slots.is_live(tensor) or self.slots.is_leaf_memory(tensor):
                self.slots.forget(tensor)
            elif memory_of(tensor):
                self.slots.copy_before_write(tensor)
                args = (tensor, None, source, factor)
                taped = self._taped(lifting.exchanged, call.operation.name, args, {}, call.frame)
                taped.cut, taped.written = CutKind.COLLECTIVE, taped.slots[:1]
                self._exchanges[memory_of(tensor)] = tensor, taped

    def _settle(self, tensor: Tensor) -> None:
        if self._exchanges and (waiting := self._exchanges.pop(memory_of(tensor), None)):
            filled, taped = waiting
            taped.arguments[1], taped.number = self.slots.input_for(filled.detach().clone()), next(self.numbers)
            self._keep(taped, [filled])

    def _applying(self, function: type, args: tuple[Any, ...]) -> Callable[[Any], object] | None:
        if self._is_in_call or not (self._is_recording and self.watch.tracer.is_present):
            return None
        with quietly():
            given = tensors_in(args)
            applied = lifting.marked if only_marks_graph(function) else function.apply  # type: ignore[attr-defined]
            taped = self._taped(applied, function.__name__, args, {}, sys._getframe())
            is_checkpoint = is_reentrant_checkpoint(function)
            if is_checkpoint and not self._forwards:
                # With no such input, its result has no graph, whatever weights it uses.
                taped.switch = None if taped.grad_enabled else taped.switch
                taped.grad_enabled &= any(each.requires_grad for each in given)
            # It would use the real weights again, and not their copies.
            is_opened = is_checkpoint or any(map(is_module, args))
            states = [(each, each.get_state()) for each in generators_for(given, None)]
            self._forwards.append(forward := _Forward(function, taped, given, states, is_opened))
        return lambda result: self.guard.call(self._applied, forward, result)

    def _applied(self, forward: _Forward, result: object) -> None:
        self._forwards.pop()
        self._is_in_call, taped = False, forward.call
        with quietly():
            results = tensors_in([result])
            if forward.is_opened and taped.obstacle is None:
                if not is_reentrant_checkpoint(forward.function):
                    self.opened.setdefault(forward.function, taped.stack)
                self.recomputes |= is_reentrant_checkpoint(forward.function)
                for outer in self._forwards:
                    outer.is_opened = True
            elif any(slot.memory.is_live for slot in taped.slots):
                self._as_one_call(forward, results)

    def _as_one_call(self, forward: _Forward, results: list[Tensor]) -> None:
        taped = forward.call
        memories = {slot.memory for write in forward.writes for slot in write.written}
        for memory in memories:
            memory.writes = [write for write in memory.writes if write.number < taped.number]
        taped.written = [slot for slot in taped.slots if slot.memory in memories]
        states = forward.random_states
        taped.random_states = [(each, state) for each, state in states if not torch.equal(each.get_state(), state)]
        taped.cut = None if taped.grad_enabled else CutKind.NO_GRAD
        self._keep(taped, results)


def _cut_by(call: Call, taped: TapedCall, results: list[Tensor]) -> CutKind | None:
    """Also where the operands have no graph now, since they may get one when an earlier stop is lifted."""
    kind = kind_of_cut(call.operation.name, taped.grad_enabled)
    if kind is CutKind.GRADIENT and call.kwargs.get("create_graph"):
        return None
    if kind is CutKind.WRAP and not all(is_cut(each, call.inputs) for each in results):
        # `torch.as_tensor(x)` keeps the graph.
        return None if taped.grad_enabled else CutKind.NO_GRAD
    return None if kind is CutKind.DISCRETE else kind


def _follow_switch(switches: list[bool], call: Call) -> None:
    """`no_grad` and the like switch by making a `set_grad_enabled`, both as they begin and as they end."""
    callers = [frame.f_code.co_name for frame in islice(frames_from(call.frame), 2)]
    if "__exit__" in callers:
        del switches[-1:]
    elif callers[0] == "__init__":
        switches.append(bool(call.args[0]))
