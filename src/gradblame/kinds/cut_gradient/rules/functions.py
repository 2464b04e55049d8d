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
    sequence: int
    # The sequence numbers of its inputs' nodes, and the ids of the inputs that are leaves. Then the ids of its results.
    inputs: set[int]
    outputs: list[int]
    # Its forward returns an input unchanged, so it exists only for its backward.
    is_identity: bool
    is_used: bool = False
    # Its result was freed before the calling function made its next call.
    is_discarded: bool = False


class DroppedFunctions(Tracker):
    """A result that is kept in a variable may be used after a warm-up. So that waits for the end of the run."""

    kinds = PRODUCING | {OpKind.ESCAPE, OpKind.EXPOSE}

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._while_traced = Patches()
        # The lines whose result has been used, or that have been reported.
        self._settled: set[CallStack] = set()
        # The calls since the last update, their results, and the call that has just returned.
        self._calls: list[_Applied] = []
        self._results: ByTensor[_Applied] = ByTensor()
        self._latest: _Applied | None = None
        self._in_loss: set[_Applied] = set()
        self._suspicion: Suspicion[DroppedResult] = Suspicion(watch, lambda cause: cause.applied not in self._settled)
        self._first_steps: dict[CallStack, int] = {}

    def install(self, patches: Patches) -> None:
        # Also if this tracker has failed, and gets no more events.
        patches.on_undo(self._while_traced.undo)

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
            stack, code = self.locator.stack(sys._getframe()), code_of(function.backward)
            if stack in self._settled or len(self._calls) >= _MOST_CALLS or not is_plain_eager():
                return
            outputs = [each for each in tensors_in([result]) if custom_function(producer(each)) is function]
            if not outputs or code is None or not self.locator.is_program(code):
                return
            sources = {sequence(node) if (node := producer(each)) else id(each) for each in inputs}
            is_identity = any(_is_unchanged(outputs[0], each) for each in inputs)
            number = sequence(producer(outputs[0]))
            applied = _Applied(function, stack, number, sources, list(map(id, outputs)), is_identity)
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
            reached = {*map(sequence, graph.nodes), *map(id, graph.leaves.values())}
            self._settled.update(applied.stack for applied in self._calls if applied.sequence in reached)
            self._in_loss.update(applied for applied in self._calls if not reached.isdisjoint(applied.inputs))

    @on(events.UpdateStarting)
    def _update_starting(self, event: events.UpdateStarting) -> Found:
        step = self.journal.step
        for applied in self._calls:
            stack, is_dropped = applied.stack, not applied.is_used and (applied.is_identity or applied.is_discarded)
            if not is_dropped or applied not in self._in_loss or stack in self._settled:
                continue
            first = self._first_steps.setdefault(stack, step)
            if self._suspicion.sighted(stack, _STEPS, occasion=step):
                name, at = applied.function.__name__, event.update.stack
                cause = DroppedResult(name, stack, severity="warning", step=first, at=at)
                if applied.is_discarded:
                    self._settled.add(stack)
                    yield cause
                else:
                    self._suspicion.hold(stack, cause)
        self._forget()

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for cause in self._suspicion.standing():
            yield cause if event.finished or event.limited else replace(cause, severity="note")

    def _forget(self) -> None:
        self._calls, self._in_loss, self._latest = [], set(), None
        self._results.entries.clear()


def _is_unchanged(output: Tensor, given: Tensor) -> bool:
    if not (given.requires_grad and is_readable(given) and is_readable(output) and given.shape == output.shape):
        return False
    return memory_of(given) == memory_of(output) or same_values(given.detach(), output.detach())
