"""Follows each `load_state_dict` up to the next backward pass: what it loaded, and what became of those weights."""

from __future__ import annotations

import math
import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor, nn

from gradblame.compat.modules import watch_files, watch_state_dicts
from gradblame.compat.objects import entries_of, is_a, is_module, modules_in, parameters_in, registered
from gradblame.compat.operations import CONVERSIONS, DRAWS, FILLS, OpKind, canonical
from gradblame.compat.patches import Patches
from gradblame.compat.samples import checksum
from gradblame.compat.tensors import ByMemory, ByTensor, is_readable, memory_of, quietly, shape_of, version
from gradblame.ledger.weights import Moment
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.extra_tracing import ExtraTracing, StretchEnded

# A line that loads at every step, as for a target network, is followed only at first.
_LOOKS, _MOST_LOADS = 2, 16

Shape = tuple[int, ...]


@dataclass(eq=False)
class LoadTarget:
    """One parameter of the model."""

    key: str
    shape: Shape
    is_loaded: bool
    # Whether its values were read since the load, and the line that replaced them before that.
    is_used: bool = False
    overwritten: CallStack | None = None


@dataclass(eq=False)
class Load:
    # None for a file that was read, until some model is loaded.
    model: weakref.ref[nn.Module] | None
    stack: CallStack
    step: int
    slots: list[LoadTarget]
    # The checkpoint's entries that the model has no place for, with their shapes if they are tensors.
    unexpected: dict[str, Shape | None]
    # The checksum of the largest weight.
    checksum: int
    matched_a_key: bool = True
    # If the dict only refers to the model's own weights: where `state_dict()` made it, and whether it was edited.
    own: Moment | None = None
    was_edited: bool = False
    was_trained: bool = False
    # Whether the model has had gradients in this run, as one has whose best checkpoint is restored at the end.
    ends_training: bool = False
    # Whether some calls went unseen, which may have used its weights.
    has_gaps: bool = False
    places: ByMemory[LoadTarget] = field(default_factory=ByMemory)

    @property
    def is_unused(self) -> bool:
        return not self.has_gaps and not any(slot.is_used for slot in self.slots)


class Loads(Tracker):
    needs = (ExtraTracing,)
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.ESCAPE, OpKind.EXPOSE, OpKind.SET_DATA, OpKind.CREATE})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        watch.get(ExtraTracing).observers.append(self)
        # Those since the last pass.
        self.pending: list[Load] = []
        # Earlier ones whose model is alive, and may yet be used.
        self.waiting: list[Load] = []
        # Random tensors that were made since the last load, and what was computed from them.
        self._random: ByMemory[bool] = ByMemory()
        self._looks: Counter[CallStack] = Counter()
        # For the last tensor of each state dict: when that was taken, and the sum of its tensors' versions.
        self._taken: ByTensor[tuple[Moment, int]] = ByTensor()

    def install(self, patches: Patches) -> None:
        watch_state_dicts(patches, partial(self._hook, self._taking), partial(self._hook, self._loading))
        watch_files(patches, partial(self._hook, self._read))

    def _hook(self, handler: Any, *given: Any) -> None:
        if self.guard.call(self.watch.may_look):
            with quietly():
                self.guard.call(handler, *given)

    def _taking(self, state: Any) -> None:
        tensors = _tensors_of(state)
        if tensors:
            self.watch.catch_up()
            at = Moment(self.locator.stack(sys._getframe()), self.journal.pass_count, self.journal.update_count)
            self._taken.set(tensors[-1], (at, sum(map(version, tensors))))

    def _may_follow(self, stack: CallStack) -> bool:
        self._looks[stack] += 1
        return self._looks[stack] <= (_MOST_LOADS if self.pending else _LOOKS)

    def _read(self, content: Any) -> None:
        """A checkpoint holds a state dict, or is one."""
        if not is_a(content, dict) or not self._may_follow(stack := self.locator.stack(sys._getframe())):
            return
        states = map(_tensors_of, [content, *(part for _, part in entries_of(content))])
        matrices = max(([each for each in state if each.dim() > 1] for state in states), key=len)
        if matrices and all(each.is_floating_point() and is_readable(each) for each in matrices):
            self.watch.catch_up()
            load = Load(None, stack, self.journal.steps, [], {}, int(checksum(max(matrices, key=Tensor.numel))))
            for matrix in matrices:
                load.slots.append(LoadTarget("", shape_of(matrix), True))
                load.places.set(matrix, load.slots[-1])
            self._follow(load)

    def _follow(self, load: Load) -> None:
        load.has_gaps = not self.watch.get(ExtraTracing).start()
        self.pending = [*self.pending, load][-_MOST_LOADS:]

    def _loading(self, model: nn.Module, arguments: tuple[Any, ...], keys: Any) -> None:
        self.pending = [load for load in self.pending if load.model is not None]
        given = next((each for each in arguments if is_a(each, dict)), None)
        if given is None or not self._may_follow(stack := self.locator.stack(sys._getframe())):
            return
        state, missing = dict(entries_of(given)), set(keys.missing_keys)
        params = _parameters_by_key(model)
        if not params or not all(map(is_readable, params.values())):
            return
        # Tied weights have several keys, and a checkpoint may hold only one of them.
        filled = {memory_of(param) for key, param in params.items() if key not in missing}
        self.watch.catch_up()
        unexpected: dict[str, Any] = {key: state.get(key) for key in keys.unexpected_keys}
        shapes = {key: shape_of(value) if is_a(value, Tensor) else None for key, value in unexpected.items()}
        largest = checksum(max(params.values(), key=Tensor.numel))
        load = Load(weakref.ref(model), stack, self.journal.steps, [], shapes, int(largest), len(shapes) < len(state))
        for key, param in params.items():
            if load.places.get(param) is None:
                load.slots.append(LoadTarget(key, shape_of(param), memory_of(param) in filled))
                load.places.set(param, load.slots[-1])
            self._fill(param, memory_of(param) in filled, load)
        self._see_if_own(load, params, state)
        load.ends_training = any(weight and weight.fills for weight in map(self.watch.accounts.get, params.values()))
        self._follow(load)

    def _fill(self, param: Tensor, is_loaded: bool, load: Load) -> None:
        """Several loads may each fill a part of one model, and a second try may follow one that failed."""
        for earlier in self.pending:
            if (slot := earlier.places.get(param)) and (own := load.places.get(param)):
                slot.is_loaded = own.is_loaded = is_loaded or slot.is_loaded
                slot.overwritten = None if is_loaded else slot.overwritten

    def _see_if_own(self, load: Load, params: dict[str, Tensor], state: dict[str, Any]) -> None:
        if not all(type(state.get(key)) is Tensor and _is_same(state[key], param) for key, param in params.items()):
            return
        tensors = _tensors_of(state)
        if taken := next(filter(None, map(self._taken.get, tensors)), None):
            # The load itself has written each tensor once.
            load.own, load.was_edited = taken[0], sum(map(version, tensors)) - taken[1] > len(tensors)
            updates = {update.optimizer for update in self.journal.updates_since(taken[0].update_count)}
            trained = {id(param) for optimizer in updates for param in optimizer.parameters}
            load.was_trained = not trained.isdisjoint(map(id, params.values()))

    def before(self, call: Call) -> None:
        """After `weight.data = new` the weight has other memory, so its slot is looked up first."""
        if call.operation.kind is OpKind.SET_DATA and len(call.inputs) == 2 and self._random.get(call.inputs[1]):
            for load in self.pending:
                if slot := load.places.get(call.inputs[0]):
                    self._overwrite(slot, call.frame)

    def after(self, call: Call) -> None:
        if not (self.pending or self.waiting):
            return
        is_random = call.operation.name in DRAWS or any(map(self._random.get, call.inputs))
        if is_random and call.outputs and not call.targets and self.pending:
            self._random.set(call.outputs[0], True)
        if call.operation.kind in (OpKind.CREATE, OpKind.SET_DATA):
            return
        for load in (*self.pending, *self.waiting):
            for tensor in call.inputs:
                slot = load.places.get(tensor)
                if slot is None:
                    continue
                if call.operation.name in CONVERSIONS and call.outputs:
                    load.places.set(call.outputs[0], slot)
                elif not any(tensor is each for each in call.targets):
                    slot.is_used = True
                elif _initialises(call, is_random) and tensor.numel() == math.prod(slot.shape):
                    self._overwrite(slot, call.frame)

    def _overwrite(self, slot: LoadTarget, frame: FrameType) -> None:
        if slot.is_loaded and not slot.is_used:
            slot.overwritten = slot.overwritten or self.locator.stack(frame)

    @on(events.Registered)
    def _registered(self, event: events.Registered) -> None:
        """`model.encoder = Encoder()`, with the shapes of the one that was loaded."""
        old = dict(registered(event.owner, "_modules")).get(event.name) if self.pending else None
        if old is None or not is_module(event.member):
            return
        before, after = ([param for _, param in parameters_in(each)] for each in (old, event.member))
        if not all(map(is_readable, before + after)) or [*map(shape_of, before)] != [*map(shape_of, after)]:
            return
        for load in self.pending:
            for param, new in zip(before, after, strict=True):
                if not load.has_gaps and (slot := load.places.get(param)) and not load.places.get(new):
                    self._overwrite(slot, sys._getframe())

    @on(StretchEnded)
    def _stopped(self, event: StretchEnded) -> None:
        if event.was_cut_short:
            self.missed()

    @on(events.CompiledCall)
    def missed(self, event: object = None) -> None:
        for load in (*self.pending, *self.waiting):
            load.has_gaps = True


def _parameters_by_key(model: nn.Module) -> dict[str, Tensor]:
    members = ((path, *entry) for path, module in modules_in(model) for entry in registered(module, "_parameters"))
    return {f"{path}.{name}" if path else name: param for path, name, param in members}


def _tensors_of(state: Any) -> list[Tensor]:
    return [value for _, value in entries_of(state) if type(value) is Tensor] if is_a(state, dict) else []


def _is_same(given: Tensor, param: Tensor) -> bool:
    return memory_of(given) == memory_of(param)


def _initialises(call: Call, is_random: bool) -> bool:
    """A copy may bring in the checkpoint's values again, unless it copies random numbers."""
    return call.operation.name in FILLS and (is_random or "copy" not in canonical(call.operation.name))
