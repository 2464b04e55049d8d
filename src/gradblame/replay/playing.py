"""Runs the calls of one pass again, on copies, and gives its gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_unflatten

from gradblame.compat.cuts import CutKind, kind_of_cut
from gradblame.compat.memory import Headroom
from gradblame.compat.nodes import made_at, producer
from gradblame.compat.operations import describe
from gradblame.compat.precision import WIDER, Widening, no_tf32
from gradblame.compat.tensors import PLAIN_TYPES, is_out_of_memory, is_readable, memory_of
from gradblame.graph.cuts import has_graph
from gradblame.recorder.calls import tensors_in
from gradblame.replay import lifting
from gradblame.replay.slots import copy_of
from gradblame.replay.tape import Autocast, Slot, TapedCall, TapedPass
from gradblame.source.sites import CallStack

# By the id of each weight.
Gradients = dict[int, Tensor]


class CannotReplay(Exception):
    def __init__(self, reason: str, stack: CallStack | None = None) -> None:
        super().__init__(reason)
        self.reason, self.stack = reason, stack


@dataclass(frozen=True)
class Changes:
    """How a replay differs from the real pass."""

    # The stops to lift, and the hooks of weights to leave out.
    lifted: Collection[object] = ()
    # In float32 at least, with no autocast and no TF32.
    is_precise: bool = False
    # Gives a weight another value.
    moved: Callable[[Tensor], Tensor] | None = None


@dataclass
class Player:
    taped: TapedPass
    changes: Changes = Changes()
    # May replace a call's arguments, which come as a flat list. `after` is shown them with the results.
    before: Mapping[TapedCall, Callable[[list[Any]], list[Any]]] = field(default_factory=dict)
    after: Callable[[TapedCall, list[Any], list[Any]], None] | None = None
    # The stops that took a tensor with a graph.
    cuts: list[TapedCall] = field(default_factory=list)
    # The calls that took a tensor with a graph and are no stop, but gave none, as `torch.histc(x)` does.
    without_derivative: list[TapedCall] = field(default_factory=list)
    _values: dict[Slot, Any] = field(default_factory=dict)
    _leaves: dict[Slot, Tensor] = field(default_factory=dict)

    @contextmanager
    def forward(self) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """Gives the roots, and the gradients that the pass started with. Call `gradients` inside the block."""
        taped = self.taped
        with ExitStack() as stack:
            stack.callback(self._leaves.clear)
            stack.callback(self._values.clear)
            if self.changes.is_precise:
                stack.enter_context(no_tf32())
                stack.enter_context(Widening(torch.float32))
            if any(call.written and call in self.changes.lifted for call in taped.calls):
                # With gradients off, a program may overwrite what a lifted call now saves.
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(self._saved, lambda saved: saved))
            try:
                self._run_calls()
                yield [self._value(each) for each in taped.roots], [self._value(each) for each in taped.seeds]
            except CannotReplay:
                raise
            except Exception as error:
                raise _failure(error, taped.stack) from error

    def _saved(self, tensor: Tensor) -> Tensor:
        is_weight = any(memory_of(tensor) == memory_of(leaf) for leaf in self._leaves.values())
        return tensor.detach() if is_weight else tensor.detach().clone()

    def gradients(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor], weights: Collection[int]) -> Gradients:
        pairs = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if output.requires_grad]
        leaves = {
            slot: leaf for slot, leaf in self._leaves.items() if id(slot.leaf) in weights and not slot.is_outdated
        }
        found: Gradients = {}
        if pairs and leaves:
            roots, starts = zip(*pairs, strict=True)
            results = torch.autograd.grad(roots, list(leaves.values()), starts, allow_unused=True)
            for slot, gradient in zip(leaves, results, strict=True):
                if gradient is not None:
                    add_to(found, {id(slot.leaf): gradient})
        return found

    def _run_calls(self) -> None:
        calls, headroom = self.taped.calls, Headroom()
        last_uses = {slot: call for call in calls for slot in call.slots}
        kept = {*self.taped.roots, *self.taped.seeds}
        with ExitStack() as autocast:
            current: Autocast = ()
            for call in calls:
                if call.autocast != current and not self.changes.is_precise:
                    autocast.close()
                    for device_type, dtype in (current := call.autocast):
                        autocast.enter_context(torch.autocast(device_type, dtype))
                if not headroom.allows(call.size):
                    raise CannotReplay("there is too little memory left for it")
                try:
                    self._run(call)
                except CannotReplay:
                    raise
                except Exception as error:
                    raise _failure(error, call.stack) from error
                for slot in (*call.slots, *call.results):
                    if slot and last_uses.get(slot, call) is call and slot not in kept:
                        self._values.pop(slot, None)

    def _run(self, call: TapedCall) -> None:
        if call.obstacle is not None:
            raise CannotReplay(call.obstacle, call.stack)
        flat = [self._value(each) if type(each) is Slot else each for each in call.arguments]
        if call in self.before:
            flat = self.before[call](flat)
        args, kwargs = tree_unflatten(flat, call.layout)
        for generator, state in call.random_states:
            generator.set_state(state)
        if call.name == "grad":
            kwargs = {**kwargs, "retain_graph": True}
        if call.is_always_lifted or call in self.changes.lifted:
            result = lifting.lifted(call, args, kwargs, [self._values[slot] for slot in call.written])
        else:
            if call.can_be_lifted and self._cuts(call, flat):
                self.cuts.append(call)
            with torch.set_grad_enabled(call.grad_enabled):
                result = call.function(*args, **kwargs)
        results = [result] if type(result) is float else tensors_in([result])
        if call.name == "grad" and len(results) != len(call.results):
            # With a stop lifted, an input that was unused may get a gradient.
            raise CannotReplay("`autograd.grad` then gives other results", call.stack)
        values = {slot: value for slot, value in zip(call.results, results, strict=False) if slot}
        if values and _has_no_derivative(call, flat, values.values()):
            self.without_derivative.append(call)
        self._values.update(values)
        if self.after is not None:
            self.after(call, flat, results)

    def _cuts(self, call: TapedCall, arguments: list[Any]) -> bool:
        if call.is_hook and not arguments[1].changes:
            return False
        return any(map(has_graph, tensors_in(arguments)))

    def _value(self, slot: Slot) -> Any:
        if slot.call is None and slot not in self._values:
            self._values[slot] = self._input(slot)
        return self._values[slot]

    def _input(self, slot: Slot) -> Tensor:
        value, changes = slot.value, self.changes
        assert value is not None
        if slot.leaf is not None and not slot.memory.is_leaf:
            where = "on a subclass of Tensor, or in TorchScript, `torch.func`, an extension or another thread"
            if type(slot.leaf) not in PLAIN_TYPES:
                where = f"on a `{type(slot.leaf).__name__}`, which is a subclass of Tensor"
            made = made_at(node) if (node := producer(slot.leaf)) else None
            raise CannotReplay(f"it uses a tensor that was computed where gradblame can't see it: {where}", made)
        if value.layout is torch.strided and value.numel() and not value.is_nested and not is_readable(value):
            raise CannotReplay("it uses tensors that are sharded, freed, or of a subclass of Tensor")
        if changes.is_precise:
            value = value.to(WIDER[torch.float32].get(value.dtype, value.dtype))
        if slot.leaf is None:
            return value.detach() if slot.is_borrowed and not value.is_inference() else copy_of(value)
        value = changes.moved(value) if changes.moved else copy_of(value) if slot.memory.writes else value
        leaf = self._leaves[slot] = value.detach().requires_grad_()
        for spy in slot.hooks:
            if spy not in changes.lifted:
                lifting.hooked(leaf, spy)
        return leaf


def _has_no_derivative(call: TapedCall, arguments: list[Any], results: Iterable[Any]) -> bool:
    if any(each.requires_grad for each in tensors_in(results)) or call.cut is not None or not call.grad_enabled:
        return False
    operands = tensors_in(arguments[:1] if describe(call.function).first_operand_only else arguments)
    # The stops in PyTorch's own code have no `cut`.
    return any(map(has_graph, operands)) and kind_of_cut(call.name, recording=True) is CutKind.DISCRETE


def add_to(total: Gradients, more: Gradients) -> None:
    """It empties `more` as it goes, which saves memory."""
    while more:
        key, gradient = more.popitem()
        gradient = gradient.detach().to_dense()
        total[key] = total[key] + gradient if key in total else gradient


def _failure(error: Exception, stack: CallStack) -> CannotReplay:
    if is_out_of_memory(error):
        return CannotReplay("there is too little memory left for it")
    said = str(error).strip().partition("\n")[0][:100].rstrip(".")
    return CannotReplay(f"gradblame's own copy raised {type(error).__name__}: {said}", stack)
