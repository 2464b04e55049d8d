"""Checks one call of a custom Function against finite differences, on copies of its arguments."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradblame.compat.operations import ROUNDINGS
from gradblame.compat.tensors import is_finite, is_readable
from gradblame.source.syntax import callee_name, targets_of
from gradblame.verify.randomness import RandomStreams

_TOLERANCE = 0.05
_DIRECTIONS = 3
_MOST_ELEMENTS = 1 << 24
_PRODUCTS = frozenset("matmul mm bmm addmm einsum linear conv1d conv2d conv3d".split())
_SIDE_EFFECT_CALLS = frozenset(
    [
        "print",
        "open",
        "append",
        "extend",
        "add",
        "update",
        "write",
        "send",
        "recv",
        "isend",
        "irecv",
        "all_reduce",
        "all_gather",
        "all_to_all",
        "broadcast",
        "reduce_scatter",
        "barrier",
        "backward",
        "step",
    ]
)


@dataclass(frozen=True)
class Disagreement:
    # "meant" for surrogate gradients, straight-through estimators and reversals.
    verdict: Literal["wrong", "meant"]
    argument: int
    # By what share of the true slope the backward is off.
    error: float
    why: str
    others_too: bool = False


def may_be_rerun(methods: list[ast.FunctionDef]) -> bool:
    """False if the source shows that running it again could change anything but its own variables."""
    for method in methods:
        own = {node.id for node in ast.walk(method) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        own |= {each.arg for each in (*method.args.args, *filter(None, [method.args.vararg]))}
        for node in ast.walk(method):
            name = callee_name(node) or ""
            written = [each for each in targets_of(node) if not isinstance(each, ast.Name)]
            if (
                isinstance(node, ast.Call)
                and isinstance(node.func, ast.Attribute)
                and (name in _SIDE_EFFECT_CALLS or name.endswith("_"))
            ):
                written.append(node.func.value)
            if isinstance(node, ast.Global | ast.Nonlocal) or name in ("print", "open") or name.startswith("all_"):
                return False
            if any(_root(each) not in own | {"torch", None} for each in written):
                return False
    return True


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value.copy() if _is_array(value) else value


def can_be_copied(args: tuple[Any, ...]) -> bool:
    def is_inert(value: Any) -> bool:
        if isinstance(value, Tensor):
            return is_readable(value) and value.numel() <= _MOST_ELEMENTS and not value.is_complex()
        if _is_array(value):
            return value.size <= _MOST_ELEMENTS and not value.dtype.hasobject
        if isinstance(value, tuple | list):
            return all(isinstance(each, int | float | str) for each in value)
        return value is None or isinstance(value, int | float | str | torch.dtype | torch.device)

    return all(map(is_inert, args))


def check_function(apply: Callable[..., Any], args: tuple[Any, ...]) -> Disagreement | None:
    """None where the backward agrees, and where nothing could be shown."""
    streams = RandomStreams()
    try:
        with warnings.catch_warnings(action="ignore"), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            for dtype in (torch.float64, torch.float32):
                try:
                    return _Rerun(apply, args, dtype, streams).disagreement()
                except Exception:  # the user's code, which need not work in this precision
                    continue
        return None
    finally:
        streams.restore()


class _CallNames(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        self.names.add(getattr(func, "__name__", "").strip("_"))
        return func(*args, **(kwargs or {}))


class _Rerun:
    def __init__(
        self, apply: Callable[..., Any], args: tuple[Any, ...], dtype: torch.dtype, streams: RandomStreams
    ) -> None:
        self._apply, self._streams = apply, streams
        self._generator = torch.Generator().manual_seed(0)
        self._wanted = [place for place, each in enumerate(args) if isinstance(each, Tensor) and each.requires_grad]
        self._args = [
            (each.detach().to(dtype) if each.is_floating_point() else each.detach())
            if isinstance(each, Tensor)
            else each
            for each in args
        ]

    def _forward(self, args: list[Any]) -> list[Tensor]:
        self._streams.restore()
        result = self._apply(*map(_copy, args))
        outputs = result if isinstance(result, tuple) else (result,)
        return [each for each in outputs if isinstance(each, Tensor) and each.is_floating_point()]

    def _random_like(self, tensor: Tensor) -> Tensor:
        return torch.randn(tensor.shape, generator=self._generator, dtype=tensor.dtype, device="cpu").to(tensor.device)

    def _backward(self, place: int, weights: list[Tensor]) -> Tensor:
        args = [
            each.clone().requires_grad_() if index in self._wanted else each for index, each in enumerate(self._args)
        ]
        pairs = [(out, w.clone()) for out, w in zip(self._forward(args), weights, strict=True) if out.requires_grad]
        (gradient,) = torch.autograd.grad([p[0] for p in pairs], args[place], [p[1] for p in pairs], allow_unused=True)
        return torch.zeros_like(args[place]) if gradient is None else gradient.detach()

    def _change(self, place: int, direction: Tensor, size: float) -> list[Tensor]:
        def shifted(sign: float) -> list[Tensor]:
            return self._forward(
                [each + sign * size * direction if i == place else each for i, each in enumerate(self._args)]
            )

        return [(up.double() - down.double()) / (2 * size) for up, down in zip(shifted(1), shifted(-1), strict=True)]

    def disagreement(self) -> Disagreement | None:
        args = [
            each.clone().requires_grad_() if index in self._wanted else each for index, each in enumerate(self._args)
        ]
        graphed = self._forward(args)
        outputs = [each.detach() for each in graphed]
        weights = [self._random_like(each) * each.requires_grad for each in graphed]
        found = [each for place in self._wanted if (each := self._check(place, outputs, weights)) is not None]
        if found and self._has_argument_for_backward_alone():
            return replace(found[0], verdict="meant", why="it is given a tensor that only its backward uses")
        if found and self._multiplies_rounded_values():
            return replace(found[0], verdict="meant", why="it is a quantised layer, with a straight-through estimator")
        # A quantiser's scale has a made-up gradient just as its input does.
        meant = next((each for each in found if each.verdict == "meant"), None)
        return meant or (replace(found[0], others_too=len(found) > 1) if found else None)

    def _multiplies_rounded_values(self) -> bool:
        with _CallNames() as calls:
            self._forward(self._args)
        return bool(calls.names & ROUNDINGS and calls.names & _PRODUCTS)

    def _has_argument_for_backward_alone(self) -> bool:
        """As in feedback alignment, where the backward is to differ."""
        floats = [
            (i, each) for i, each in enumerate(self._args) if isinstance(each, Tensor) and each.is_floating_point()
        ]
        return any(
            not any(change.any() for change in self._change(place, self._random_like(value), 1.0))
            for place, value in floats
            if place not in self._wanted
        )

    def _check(self, place: int, outputs: list[Tensor], weights: list[Tensor]) -> Disagreement | None:
        value, gradient = self._args[place], self._backward(place, weights)
        if not is_finite(gradient) or not all(map(is_finite, outputs)):
            return None
        step = (1e-6 if all(each.dtype is torch.float64 for each in outputs) else 1e-3) * max(
            float(value.abs().mean()), 1e-3
        )
        numeric, finer, claimed = torch.zeros(3, _DIRECTIONS, dtype=torch.float64, device="cpu")
        for index in range(_DIRECTIONS):
            direction = self._random_like(value)
            for slopes, size in ((numeric, step), (finer, step / 3)):
                changes = self._change(place, direction, size)
                slopes[index] = sum(float((each * w).sum()) for each, w in zip(changes, weights, strict=True))
            claimed[index] = float((gradient * direction).sum())
        scale = max(float(numeric.norm()), float(claimed.norm()))
        gap = float((numeric - claimed).norm())
        if gap <= _TOLERANCE * scale or (numeric - finer).norm() > 0.1 * gap:
            return None
        error = gap / (float(numeric.norm()) or scale)
        purpose = self._purpose(value, outputs[0], gradient, weights[0], bool(numeric.any()))
        if purpose:
            return Disagreement("meant", place, error, purpose)
        if not gradient.any():
            return Disagreement("wrong", place, error, "it returns no gradient for it, though the output depends on it")
        if not torch.allclose(self._backward(place, [-each for each in weights]), -gradient, rtol=1e-3, atol=1e-8):
            return Disagreement(
                "wrong", place, error, "it is not even linear in the incoming gradient, as every derivative is"
            )
        return Disagreement("wrong", place, error, f"it is off by {error:.0%} of the measured slope")

    def _purpose(self, value: Tensor, output: Tensor, gradient: Tensor, weight: Tensor, has_slope: bool) -> str | None:
        if not has_slope:
            return "its forward is a step, so this is a surrogate gradient"
        if output.shape != value.shape:
            return None
        if torch.equal(output.to(value.dtype), value):
            return "its forward is the identity, so the backward reverses, scales or clips on purpose"
        is_quantised = 4 * output.unique().numel() < value.unique().numel() and (output != value).all()
        is_near = (output - value).norm() < 0.25 * value.norm() or (
            (output == value).any() and output.abs().max() <= value.abs().max()
        )
        passes_through = torch.equal(gradient, weight.to(gradient.dtype))
        masks = ((gradient == weight) | (gradient == 0)).all() and gradient.any()
        is_coarse = output.abs().unique().numel() <= output.numel() // 2 and (output != value).all()
        is_flat_elsewhere = output[output != value].unique().numel() <= 2
        is_exact_inside = (output == value).any() and (gradient == weight)[output == value].all()
        if (
            is_quantised
            or (is_flat_elsewhere and is_exact_inside)
            or (passes_through and is_near)
            or (masks and is_coarse)
        ):
            return "its forward rounds or clamps, so this is a straight-through estimator"
        return None
