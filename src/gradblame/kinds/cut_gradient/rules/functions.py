"""A custom Function whose result is dropped, so that its backward never runs.

ReverseGradient.apply(features)    # it should be `features = ReverseGradient.apply(features)`
domain_head(features)
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from gradblame.compat.interception import around_custom_functions
from gradblame.compat.modes import is_plain_eager
from gradblame.compat.nodes import custom_function, producer, sequence
from gradblame.compat.operations import OpKind
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import ByTensor, is_readable, memory_of, quietly, same_values
from gradblame.kinds.cut_gradient.words.causes import DroppedResult
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call, tensors_in
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.verify.functions import code_of

_STEPS = 3
_MOST_CALLS = 256


@dataclass(eq=False)
class _Applied:
    function: type
    stack: CallStack
    # The sequence numbers of its inputs' nodes, and the ids of the inputs that are leaves. Then the ids of its results.
    inputs: set[int]
    outputs: list[int]
    # Its forward returns an input unchanged, so it exists only for its backward.
    is_identity: bool
    is_used: bool = False
    # Its result was freed before the calling function made its next call.
    is_discarded: bool = False


class DroppedFunctions(Tracker):
    """A Function is no longer followed once any pass has run its backward."""

    kinds = PRODUCING | {OpKind.ESCAPE, OpKind.EXPOSE}

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._while_traced = Patches()
        self._settled: set[type] = set()
        # The calls since the last update, their results, and the call that has just returned.
        self._calls: list[_Applied] = []
        self._results: ByTensor[_Applied] = ByTensor()
        self._latest: _Applied | None = None
        self._in_loss: set[_Applied] = set()
        self._suspicion: Suspicion[DroppedResult] = Suspicion(watch)

    @on(events.TracingStarted)
    def _start(self, event: events.TracingStarted) -> None:
        around_custom_functions(self._while_traced, self._applying)

    @on(events.TracingStopped)
    def _stop(self, event: events.TracingStopped) -> None:
        self._while_traced.undo()
        self._forget()

    def _applying(self, function: type, args: tuple[Any, ...]) -> Any:
        if not self.watch.tracer.is_present or self.watch.active:
            return None
        return lambda result: self.guard.call(self._applied, function, args, result)

    def _applied(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        with quietly():
            inputs = tensors_in(args)
            self._mark_used(inputs, extends_graph=True)
            if function in self._settled or len(self._calls) >= _MOST_CALLS or not is_plain_eager():
                return
            outputs = [each for each in tensors_in([result]) if custom_function(producer(each)) is function]
            code = code_of(function.backward)
            if not outputs or code is None or not self.locator.is_program(code):
                return
            sources = {sequence(node) if (node := producer(each)) else id(each) for each in inputs}
            is_identity = any(_is_unchanged(outputs[0], each) for each in inputs)
            applied = _Applied(
                function, self.locator.stack(sys._getframe()), sources, list(map(id, outputs)), is_identity
            )
            self._calls.append(applied)
            self._latest = applied
            for output in outputs:
                self._results.set(output, applied)

    def after(self, call: Call) -> None:
        if self._results.entries:
            self._mark_used(call.inputs, any(output.requires_grad for output in call.outputs))
        if latest := self._latest:
            self._latest, origin = None, latest.stack.origin
            is_freed = self._results.entries.keys().isdisjoint(latest.outputs)
            is_running = any(origin and site.code is origin.code for site in self.locator.stack(call.frame).frames)
            latest.is_discarded = is_freed and is_running

    def _mark_used(self, tensors: list[Tensor], extends_graph: bool) -> None:
        for applied in filter(None, map(self._results.get, tensors)):
            # To log the result of an identity, the program would not have needed the Function.
            applied.is_used |= extends_graph or not applied.is_identity

    @on(events.PassStarting)
    def _pass_starting(self, event: events.PassStarting) -> None:
        if self._calls:
            graph = event.active.graph
            self._settled.update(filter(None, map(custom_function, graph.nodes)))
            reached = {*map(sequence, graph.nodes), *map(id, graph.leaves.values())}
            self._in_loss.update(applied for applied in self._calls if not reached.isdisjoint(applied.inputs))

    @on(events.UpdateStarting)
    def _update_starting(self, event: events.UpdateStarting) -> Found:
        step = self.journal.step
        for applied in self._calls:
            is_dropped = not applied.is_used and (applied.is_identity or applied.is_discarded)
            if is_dropped and applied in self._in_loss and applied.function not in self._settled:
                cause = DroppedResult(applied.function.__name__, applied.stack, step=step, at=event.update.stack)
                self._suspicion.held.setdefault(applied.stack, replace(cause, severity="warning"))
                if self._suspicion.sighted(applied.stack, _STEPS, occasion=step):
                    self._settled.add(applied.function)
                    yield self._suspicion.held.pop(applied.stack)
        self._forget()

    def _forget(self) -> None:
        self._calls, self._in_loss, self._latest = [], set(), None
        self._results.entries.clear()


def _is_unchanged(output: Tensor, given: Tensor) -> bool:
    if not (given.requires_grad and is_readable(given) and is_readable(output) and given.shape == output.shape):
        return False
    return memory_of(given) == memory_of(output) or same_values(given.detach(), output.detach())
