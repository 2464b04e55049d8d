"""Checks one call of a custom Function by itself, and measures whether a mismatch is intended."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from inspect import CO_VARARGS, ismethod, unwrap
from itertools import repeat
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from gradblame.source.flow import nodes_in
from gradblame.source.landmarks import formula_in
from gradblame.source.sites import CallStack, Locator, Site
from gradblame.source.syntax import SourceNode, source_nodes
from gradblame.verify.causes import Mismatch, Purpose, WrongDerivative
from gradblame.verify.differences import FiniteDifferences
from gradblame.verify.subject import Subject, Variable, output_weights
from gradblame.verify.tensors import is_inexact, noise_like, norm, tensors_in

# To find a jump, as in `x.round()`, an argument is shifted by the share `_WAY`, and that interval is halved
# `_HALVINGS` times. A smooth function's change is then far below the share `_JUMP` of its change over the interval.
_WAY, _HALVINGS, _JUMP = 0.3, 20, 1e-4
_FAINT = 1e-4
# A backward is linear in the gradient that it is given, if it is so within this share.
_LINEAR_WITHIN = 1e-3


def mismatches(
    apply: Callable[..., Any],
    args: Sequence[Any],
    on_run: Callable[[], None] = lambda: None,
    on_error: Callable[[Exception], None] = lambda _: None,
) -> list[Mismatch] | None:
    """A mismatch for each output whose derivative the backward gets wrong. None if the check is undecided."""
    for dtype in (torch.float64, torch.float32):
        # It is the user's code, which need not work in this precision.
        try:
            return _Application(apply, args, dtype, on_run).mismatches()
        except Exception as error:
            on_error(error)
    return None


class _Application:
    """The call as a model, whose outputs are each multiplied by a factor."""

    def __init__(
        self, apply: Callable[..., Any], args: Sequence[Any], dtype: torch.dtype, on_run: Callable[[], None]
    ) -> None:
        self._apply, self._args, self._dtype, self._on_run = apply, args, dtype, on_run
        self._subject = Subject(self, args, {}, None, dtype=dtype)
        self._subject.on_run = on_run
        self._factors: Sequence[Any] = ()
        self._outputs: list[Tensor] = []

    def __deepcopy__(self, memo: object) -> _Application:
        return self

    def __call__(self, *args: Any) -> list[Tensor]:
        outputs = [tensor for _, tensor in tensors_in(self._apply(*args)) if is_inexact(tensor)]
        self._outputs = [output.detach() for output in outputs]
        factors = zip(outputs, self._factors or repeat(1), strict=False)
        return [output * (factor * output.requires_grad) for output, factor in factors]

    def _weighing(self, output: int, factor: Any) -> FiniteDifferences:
        self._factors = [factor if place == output else 0 for place in range(len(self._outputs))]
        self._subject.move()
        return FiniteDifferences(self._subject)

    def _output_at(self, output: int, variable: Variable | None = None, share: float = 0.0) -> Tensor:
        self._subject.value({variable: variable.shift(share)} if variable else {})
        return self._outputs[output]

    def mismatches(self) -> list[Mismatch] | None:
        differences, variables = FiniteDifferences(self._subject), self._subject.variables
        if not all(map(differences.is_finite, variables)) or not differences.is_baseline(self._subject.value({})):
            return None
        if differences.judge(variables).outcome == "agrees":
            return []
        return [found for output in range(len(self._outputs)) for found in self._mismatch(output)] or None

    def _mismatch(self, output: int) -> Iterator[Mismatch]:
        differences = self._weighing(output, 1)
        wrong = [each for each in self._subject.variables if differences.judge([each]).outcome == "differs"]
        if not wrong:
            return
        first = wrong[0]
        pairs = [(each.gap, each.numeric) for each in (differences.compare([first], None, seed) for seed in range(5))]
        gap, slope = (math.hypot(*column) for column in zip(*pairs, strict=True))
        place = next(n for n, arg in enumerate(self._args) if any(first.original is t for _, t in tensors_in(arg)))
        found = Mismatch(output, place, len(wrong) == 1, gap / (slope or gap))
        gradient = differences.gradient(first)
        if any(self._is_identity(output, variable) for variable in self._subject.variables):
            yield replace(found, purpose="identity")
        elif self._weighing(output, 0).gradient(first).any():
            yield replace(found, flaw="constant")
        else:
            doubled = self._weighing(output, -2).gradient(first)
            is_linear = norm(doubled + 2 * gradient) <= _LINEAR_WITHIN * norm(gradient)
            # A loss that was computed elsewhere and passed in has no slope to compare with. Its backward must
            # still be linear in the incoming gradient.
            is_ready_made = torch.equal(self._output_at(output), self._output_at(output, first, _WAY))
            is_scalar = self._outputs[output].numel() == 1
            if (is_linear or not (is_ready_made and is_scalar)) and (
                purpose := self._purpose(output, wrong, differences)
            ):
                yield replace(found, purpose=purpose)
            elif not gradient.any():
                yield replace(found, flaw="missing" if self._args[place] is first.original else "nested")
            elif is_linear:
                yield found
            elif self._is_right_for_a_faint_gradient(output, first):
                yield replace(found, purpose="filter")
            else:
                yield replace(found, flaw="nonlinear")

    def _is_right_for_a_faint_gradient(self, output: int, variable: Variable) -> bool:
        """A small positive gradient is changed neither by clipping nor by guided backpropagation's mask."""
        factor = _FAINT * output_weights(self._outputs[output], output).sgn()
        return self._weighing(output, factor).judge([variable]).outcome == "agrees"

    def _is_identity(self, output: int, variable: Variable) -> bool:
        """Tested at a shifted input, because many functions return zeros or ones unchanged."""
        if variable.value.shape != self._outputs[output].shape:
            return False
        return torch.equal(self._output_at(output, variable, _WAY), variable.value + variable.shift(_WAY))

    def _purpose(self, output: int, wrong: list[Variable], differences: FiniteDifferences) -> Purpose | None:
        """Why the mismatch is intended. One argument decides for all, as a quantiser's input does for its scale."""
        value = self._output_at(output)
        for variable in wrong:
            moves = self._output_at(output, variable, differences.scale.furthest) != value
            if not moves.all() and self._weighing(output, moves).judge([variable]).outcome == "agrees":
                return "flat"
        if any(differences.gradient(variable).any() and self._jumps(output, variable) for variable in wrong):
            return "steps"
        return "feedback" if self._has_argument_for_backward_alone(output, wrong[0], differences) else None

    def _jumps(self, output: int, variable: Variable) -> bool:
        """Bisects towards the larger change. A smooth function's change shrinks with the interval; a jump stays."""
        ends = [(share, self._output_at(output, variable, share)) for share in (0, _WAY)]
        whole = norm(ends[1][1] - ends[0][1])
        for _ in range(_HALVINGS):
            share = (ends[0][0] + ends[1][0]) / 2
            middle = self._output_at(output, variable, share)
            ends[norm(middle - ends[0][1]) > norm(ends[1][1] - middle)] = share, middle
        return norm(ends[1][1] - ends[0][1]) > _JUMP * whole

    def _has_argument_for_backward_alone(self, output: int, variable: Variable, differences: FiniteDifferences) -> bool:
        """Whether some argument changes the gradient but not the output, as in feedback alignment."""
        value, index = self._output_at(output), self._subject.variables.index(variable)
        for arg in (arg for arg in self._args if is_inexact(arg) and not arg.requires_grad):
            args = [each + noise_like(each, 0) if each is arg else each for each in self._args]
            other = _Application(self._apply, args, self._dtype, self._on_run)
            if torch.equal(other._output_at(output), value):
                gradient = other._weighing(output, 1).gradient(other._subject.variables[index])
                if not torch.equal(gradient, differences.gradient(variable)):
                    return True
        return False


def code_of(function: Any) -> CodeType | None:
    code = getattr(unwrap(function), "__code__", None) if function else None
    return code if isinstance(code, CodeType) else None


def derivative_cause(
    culprit: Any, name: str, stack: CallStack, mismatch: Mismatch | None, locator: Locator, **facts: Any
) -> WrongDerivative:
    """`culprit` is a Function's class, or a hook. Its formula takes the blame if that is the user's."""
    is_hook = culprit is not None and not isinstance(culprit, type)
    code = code_of(culprit if is_hook else getattr(culprit, "backward", None))
    formula = code and formula_of(code, mismatch.argument if mismatch and mismatch.is_alone else None, locator)
    return WrongDerivative(
        kind="wrong-backward",
        stack=stack,
        blamed=formula if code and locator.is_user(code) else stack.site,
        operation=name,
        is_hook=is_hook,
        formula=formula,
        argument=arguments_of(culprit, mismatch.argument + 1)[-1] if mismatch and culprit else None,
        mismatch=mismatch,
        **facts,
    )


def arguments_of(function: Any, count: int) -> list[str]:
    """The names of the first arguments of a Function's forward."""
    code = code_of(function.forward)
    if code is None:
        return [f"args[{place}]" for place in range(count)]
    # With a `setup_context` of its own, the forward takes no context.
    skipped = (function.setup_context is torch.autograd.Function.setup_context) + ismethod(function.forward)
    named = code.co_varnames[skipped : code.co_argcount]
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :] if code.co_flags & CO_VARARGS else ["args"]
    return [*named, *(f"{rest[0]}[{place}]" for place in range(count - len(named)))][:count]


def formula_of(
    code: CodeType, argument: int | None, locator: Locator, whole: bool = False, returned: bool = False
) -> Site | SourceNode:
    """Where a backward computes an argument's gradient; or its `whole` definition; or what it has `returned`."""
    start = locator.site(code, 0)
    for piece in source_nodes(start.file) if start.has_source else ():
        if isinstance(piece.node, ast.FunctionDef | ast.Lambda):
            first_line = min(node.lineno for node in (piece.node, *getattr(piece.node, "decorator_list", ())))
            if first_line == code.co_firstlineno:
                returns = [node for node in nodes_in(piece.node) if isinstance(node, ast.Return)]
                if returned and len(returns) == 1:
                    return piece.at(returns[0])
                return piece if whole else formula_in(piece, argument)
    return start
