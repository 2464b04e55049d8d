"""At level deep, checks custom Functions against finite differences, on copies of their arguments."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from gradblame.compat import modes
from gradblame.compat.interception import watch_custom_functions
from gradblame.compat.nodes import Node, custom_function, producer, sequence
from gradblame.compat.objects import is_module, parameters_in
from gradblame.compat.operations import Ops
from gradblame.compat.patches import Patches
from gradblame.compat.precision import SideEffect, plain_autograd
from gradblame.compat.randomness import RandomStreams
from gradblame.compat.tensors import distinct, is_readable, quietly
from gradblame.kinds.wrong_backward.evidence import Recomputations
from gradblame.recorder.events import PassFinished, RunEnded
from gradblame.recorder.guard import Guard
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.verify.causes import Mismatch, WrongDerivative
from gradblame.verify.functions import code_of, derivative_cause, mismatches
from gradblame.verify.isolation import isolated
from gradblame.verify.native import NativeCode
from gradblame.verify.tensors import is_inexact, tensors_in

# Early inputs can be too special to show a fault: zeros, or indices that never repeat.
_CHECKED_CALLS = (1, 2, 16, 128, 1024)
_FEW_ELEMENTS, _MOST_ELEMENTS = 1 << 16, 1 << 25
# The copy of an expanded argument holds every repeat of its elements.
_MOST_REPEATS = 16
# A smaller error may be an approximation that was chosen for speed.
_SLIGHT = 0.01
# Through these, a loss's gradient of one arrives as it is.
_PLAIN_SUMS = Ops("add sum")


@dataclass
class _Checked:
    """A call that disagrees. Its pass will show which outputs matter."""

    function: Any
    stack: CallStack
    step: int
    # By the number of the output.
    mismatches: dict[int, Mismatch]


@dataclass
class FunctionApplied:
    """An event: a custom Function has just made its result."""

    function: Any
    args: tuple[Any, ...]
    result: Any


class WrongFormulas(Tracker):
    needs = (Recomputations,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._calls: Counter[type] = Counter()
        # Each Function that could be measured: where it was applied, and its worst mismatch.
        self.measured: dict[type, tuple[CallStack, Mismatch | None]] = {}
        self._native: set[type] = set()
        # By the sequence number of the call's node.
        self._waiting: dict[int, _Checked] = {}

    def install(self, patches: Patches) -> None:
        if self.watch.options.level == "deep":
            watch_custom_functions(patches, self._announce)

    def _announce(self, function: type, args: tuple[Any, ...], result: Any) -> None:
        watch, tracer = self.watch, self.watch.tracer
        if not (watch.pauses or watch.active) and tracer.is_open and tracer.is_present and modes.is_plain_eager():
            with watch.muted(), modes.no_function_modes():
                self.guard.call(watch.announce, FunctionApplied(function, args, result))

    def _is_programs(self, function: Any) -> bool:
        code = code_of(function.backward)
        return code is not None and self.locator.is_program(code)

    @on(FunctionApplied)
    def _applied(self, event: FunctionApplied) -> Found:
        function = event.function
        with quietly():
            outputs = [tensor for _, tensor in tensors_in(event.result) if is_inexact(tensor)]
            node = next((node for node in map(producer, outputs) if custom_function(node) is function), None)
        if node is None or function in self.watch.found or not self._is_programs(function):
            return ()
        self._calls[function] += 1
        found = self._check(function, event.args, outputs) if self._calls[function] in _CHECKED_CALLS else None
        if found is not None:
            stack, worst = self.measured.get(function, (self.locator.stack(sys._getframe()), None))
            known = filter(None, [worst, *found])
            self.measured[function] = stack, max(known, key=lambda each: (not each.purpose, each.error), default=None)
        if found:
            numbered = {outputs[mismatch.output].output_nr: mismatch for mismatch in found}
            stack = self.locator.stack(sys._getframe())
            self._waiting[sequence(node)] = _Checked(function, stack, self.journal.step, numbered)
        return ()

    def _check(self, function: Any, args: tuple[Any, ...], outputs: list[Tensor]) -> list[Mismatch] | None:
        given: list[Tensor] = [tensor for _, tensor in tensors_in(args)]
        given += [param for arg in args if is_module(arg) for _, param in parameters_in(arg)]
        if not all(is_readable(each) or not each.numel() for each in given):
            return None
        stored = sum(distinct(each).numel() for each in (*given, *filter(is_readable, outputs)))
        if sum(map(Tensor.numel, given)) > min(_MOST_ELEMENTS, max(_MOST_REPEATS * stored, _FEW_ELEMENTS)):
            return None
        streams = RandomStreams()
        try:
            with plain_autograd(), isolated(function, args, self.locator.is_program) as put_back:
                return mismatches(function.apply, args, put_back, Guard.pass_on)
        except SideEffect as refusal:
            if isinstance(refusal, NativeCode):
                self._native.add(function)
            return None
        finally:
            streams.restore()

    @on(PassFinished)
    def _passed(self, event: PassFinished) -> Found:
        for node in reversed(event.active.executed) if self._waiting else ():
            checked = self._waiting.get(sequence(node))
            if checked is not None and custom_function(node) is checked.function:
                del self._waiting[sequence(node)]
                used = _outputs_used(node, event.active)
                is_loss = all(later.name() in _PLAIN_SUMS for later in event.active.graph.downstream([node])[1:])
                causes = [
                    self._cause(checked, mismatch, number not in used or (mismatch.flaw == "constant" and is_loss))
                    for number, mismatch in checked.mismatches.items()
                ]
                if checked.function not in self.watch.found:
                    yield min(causes, key=lambda cause: cause.severity == "note")

    def _cause(self, checked: _Checked, mismatch: Mismatch, is_latent: bool) -> WrongDerivative:
        function = checked.function
        cause = derivative_cause(function, function.__name__, checked.stack, mismatch, self.locator, step=checked.step)
        if mismatch.purpose or is_latent or mismatch.error < _SLIGHT:
            return replace(cause, severity="note", purpose=mismatch.purpose, is_latent=is_latent)
        return replace(cause, severity="warning", key=function)

    @on(RunEnded)
    def _ended(self, event: RunEnded) -> Found:
        for checked in self._waiting.values():
            if checked.function not in self.watch.found:
                yield self._cause(checked, next(iter(checked.mismatches.values())), is_latent=True)
        what = "custom Functions that can't be run again" if self._calls else "custom Functions (see --level deep)"
        for function in (*self._calls, *self.watch.get(Recomputations).functions):
            if function not in self.measured and function not in self.watch.found and self._is_programs(function):
                self.watch.not_checked(
                    "custom Functions that call native code" if function in self._native else what, function.__name__
                )


def _outputs_used(node: Node, active: ActivePass) -> set[int]:
    edges = [edge for consumer in active.graph.consumers[node] for edge in consumer.next_functions]
    edges += [(producer(root), root.output_nr) for root in active.roots]
    return {number for child, number in edges if child is node}
