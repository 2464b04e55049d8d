"""Follows a change in some slots of the input through a forward pass, to where it first reaches the others."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gradblame.compat.interception import unobserved
from gradblame.compat.modes import transforms_active
from gradblame.compat.operations import OpKind, describe
from gradblame.compat.tensors import base_of, memory_of
from gradblame.graph.search import breadth_first
from gradblame.source.sites import CallStack, Locator
from gradblame.verify.subject import Subject
from gradblame.verify.tensors import is_inexact, listed_tensors

# As a share of a tensor's typical value. Rounding in float64 is a million times less.
_NOISE = 1e-9
_PRODUCING = (OpKind.COMPUTE, OpKind.VIEW, OpKind.MOVE, OpKind.WRAP)


def changed(now: Tensor, then: Tensor) -> Tensor:
    now, then = now.to_dense(), then.to_dense()
    if not is_inexact(now) or not now.numel():
        return now != then
    # Not the largest value, which may be a mask's.
    typical = float(then.abs().nan_to_num(0, 0).median())
    return ~torch.isclose(now, then, rtol=_NOISE, atol=_NOISE * min(typical or 1e-3, 1e3), equal_nan=True)


def is_clean(changes: Tensor, slots: Tensor, dim: int | None = None) -> bool:
    """Whether only these slots have changed: along `dim`, or else along some axis, or a factor of a merged one."""
    count, kept = len(slots), ~slots.to(changes.device)
    for axis in range(changes.dim()) if dim is None else [dim]:
        size = changes.shape[axis]
        if size and not size % count:
            along = changes.movedim(axis, 0).reshape(size, -1).any(1)
            if not (along.view(count, -1)[kept].any() and along.view(-1, count)[:, kept].any()):
                return True
    return not changes.any()


@dataclass
class TrailStep:
    """One operation of the forward pass."""

    name: str
    stack: CallStack
    module: str | None
    # The earlier steps that gave it an operand in which other slots have changed.
    unclean_sources: list[int]


class Trail(TorchFunctionMode):
    """One forward pass. The first pass keeps each operation's results, and later ones compare with those."""

    def __init__(self, subject: Subject, locator: Locator, first: Trail | None = None, slots: Tensor | None = None):
        super().__init__()
        self._subject, self._locator, self._first, self._slots = subject, locator, first or self, slots
        # Of the first pass: the results in order, BatchNorm's statistics, and the calls whose mixing is intended.
        self._results: list[list[Tensor]] = []
        self.statistics: list[tuple[Tensor, Tensor]] = []
        self.held: set[CallStack] = set()
        self._steps: list[TrailStep] = []
        self._calls = self._norms = 0
        # By a tensor's id or its memory: the tensor, the step that made it, and whether it is clean.
        self._made: dict[int, tuple[Tensor, int, bool]] = {}
        self._modules: list[nn.Module] = []
        self._hooks = ExitStack()

    def again(self, slots: Tensor | None = None) -> Trail:
        """A later pass. If `slots` is given, it records where their change reaches other slots."""
        return Trail(self._subject, self._locator, self, slots)

    def __enter__(self) -> Self:
        self._names = self._subject.names_of_copies()
        hooks = nn.modules.module
        self._hooks.enter_context(
            hooks.register_module_forward_pre_hook(lambda module, _: self._modules.append(module))
        )
        self._hooks.enter_context(hooks.register_module_forward_hook(self._leave, always_call=True))
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def _leave(self, *_: object) -> None:
        del self._modules[-1:]

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        self._hooks.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, describe(func)
        if func is F.batch_norm and kwargs["training"]:
            args, kwargs = self._with_first_statistics(args[0], kwargs)
        elif func is F.dropout:
            # Where shapes depend on the data, so does which random numbers each sample gets.
            kwargs = {**kwargs, "training": False}
        result = func(*args, **kwargs)
        if operation.kind in _PRODUCING and not transforms_active():
            with unobserved():
                outputs = _tensors([args[0] if operation.in_place else result])
                self._note(operation.name, _tensors([*args, *kwargs.values()]), outputs)
        return result

    def _with_first_statistics(self, values: Tensor, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        known = self._first.statistics
        if self._first is self:
            others = [axis for axis in range(values.dim()) if axis != 1]
            known.append((values.detach().mean(others), values.detach().var(others, correction=0)))
        self._norms += 1
        return (values, *known[min(self._norms, len(known)) - 1]), {**options, "training": False}

    def _note(self, name: str, operands: list[Tensor], outputs: list[Tensor]) -> None:
        first = self._first
        if first is self:
            self._results.append([output.clone() for output in outputs])
            return
        self._calls += 1
        if self._slots is None and not first.held:
            return
        before = next(iter(first._results[self._calls - 1 : self._calls]), [])
        are_alike = [each.shape for each in before] == [each.shape for each in outputs]
        stack = self._locator.stack(sys._getframe())
        if stack in first.held and are_alike:
            for output, old in zip(outputs, before, strict=True):
                output.data = old.clone()
        if self._slots is None:
            return
        sources = [self._made.get(id(each)) or self._made.get(id(base_of(each))) for each in operands]
        module = next((self._names[id(each)] for each in reversed(self._modules) if id(each) in self._names), None)
        self._steps.append(TrailStep(name, stack, module, [made[1] for made in sources if made and not made[2]]))
        for place, output in enumerate(outputs):
            clean = are_alike and is_clean(changed(output, before[place]), self._slots)
            self._made[id(output)] = self._made[memory_of(output)] = output, len(self._steps) - 1, clean
            if any(output is each for each in operands) and not clean:
                self._made[id(base_of(output))] = base_of(output), len(self._steps) - 1, clean

    def first_mixer(self, output: Tensor) -> TrailStep | None:
        """Back from the output, the earliest step whose operands were all clean.

        Going forward would stop at harmless ones, such as attention's scores before their mask.
        """
        if (made := self._made.get(memory_of(output))) is None:
            return None
        return self._steps[min(breadth_first([made[1]], lambda place: self._steps[place].unclean_sources))]


def _tensors(values: list[Any]) -> list[Tensor]:
    return [each for each in listed_tensors(values) if each.layout is torch.strided]
