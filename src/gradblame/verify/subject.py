"""A model, its inputs and its loss, as a repeatable float64 function of the parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.compat.objects import is_a, parameters_in, registered
from gradblame.compat.precision import OnCpu, Widening
from gradblame.compat.randomness import RandomStreams
from gradblame.graph.walk import Graph
from gradblame.verify.contents import Contents
from gradblame.verify.copies import Copier, leaf_like
from gradblame.verify.tensors import is_inexact, noise_like, norm, tensors_in

# Wraps a forward pass, without its backward pass.
Around = AbstractContextManager[object]
_WEIGHTS_SEED = -3


@dataclass(eq=False)
class Variable:
    """A parameter, or an input that requires a gradient."""

    # Its row in the table: the module that owns it, or the input's name.
    owner: str
    original: Tensor
    # Where the check is made.
    value: Tensor
    seed: int
    # Reached through a reference that copying could not redirect, so the copy's gradient proves nothing.
    escaped: bool = False

    @property
    def size(self) -> float:
        return norm(self.value) / math.sqrt(self.value.numel() or 1) or 1.0

    def shift(self, share: float) -> Tensor:
        """A random shift by this share of its size, always in the same direction."""
        return noise_like(self.value, self.seed).mul_(share * self.size)


class Subject:
    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        loss: Callable[[Any], Tensor] | None,
        name: str = "",
        dtype: torch.dtype = torch.float64,
        is_user: Callable[[CodeType], bool] = lambda code: False,
    ) -> None:
        contents = Contents(
            {name: model if name else None, "loss": loss, "args": list(args), "kwargs": dict(kwargs)}, is_user
        )
        self._parts, self._modules = (model, args, dict(kwargs), loss), contents.modules
        self._copier, self.dtype = Copier(contents, dtype), dtype
        self.widened = self._copier.widened
        self._streams = RandomStreams()
        self.on_run: Callable[[], None] = lambda: None
        # Wraps the first forward pass, and the first backward pass.
        self.around_first: Callable[[], Around] = nullcontext
        self._stages_run: set[str] = set()
        self._must_widen = False
        self._default_loss = _RandomLoss()
        # The `arrivals` of the last run that was differentiated.
        self.arrived: list[Tensor] = []
        # A module is checked by itself, though its loss may use other networks.
        owned: list[tuple[str, Tensor]]
        if isinstance(model, nn.Module):
            owned = parameters_in(model, name)
        else:
            networks = {f"args[{place}]": arg for place, arg in enumerate(args)} | dict(kwargs)
            networks = {path: arg for path, arg in networks.items() if callable(arg)}
            owned = Contents({name: model, **networks}, is_user).weights if name else []
        if any(nn.parameter.is_lazy(parameter) for _, parameter in owned):
            raise ValueError("the model has lazy parameters; run the model once first")
        seen = {id(parameter) for _, parameter in owned}
        self.inputs = [*tensors_in(args, "args", seen), *tensors_in(kwargs, "kwargs", seen)]
        self.owners = [*owned, *((path, tensor) for path, tensor in self.inputs if tensor.requires_grad)]
        # The shapes of parameters that the loss reached, and that were neither found nor copied.
        self.strays: list[list[int]] = []
        self._is_module = isinstance(model, nn.Module)
        self.buffers = [buffer for _, module in self._modules.values() for _, buffer in registered(module, "_buffers")]
        self.variables = [
            Variable(owner, tensor, self._copier.widened(tensor), seed)
            for seed, (owner, tensor) in enumerate(self.owners)
            if tensor.requires_grad
        ]

    def value(self, shifts: Mapping[Variable, Tensor], sign: float = 1.0, around: Around | None = None) -> float:
        """The loss, with some variables shifted."""
        parts, _ = self._copy(shifts, sign)
        # Gradients stay enabled: models take other paths without them, and some differentiate inside.
        with Widening(self.dtype) if self._must_widen else nullcontext():
            return float(self._forward(parts, around).detach())

    def arrivals(self, shifts: Mapping[Variable, Tensor]) -> list[Tensor]:
        """The values that the forward pass takes in from Python, NumPy and other narrow sources."""
        parts, _ = self._copy(shifts, 1.0)
        with Widening(self.dtype) as widening:
            self._forward(parts, None)
        return list(widening.arrivals)

    def output(self, stand_ins: Mapping[int, Tensor], around: Around) -> Any:
        """What the model returns, with these tensors in place of the inputs that have those ids."""
        (model, args, kwargs, _), _ = self._copy({}, 1.0, stand_ins)
        with Widening(self.dtype):
            return self._call(model, args, kwargs, None, around)

    def names_of_copies(self) -> dict[int, str]:
        """Each module's name, by the id of its latest copy."""
        copies = self._copier.copies
        return {id(copies[key]): name for key, (name, _) in self._modules.items() if key in copies}

    def move(self) -> None:
        """Call after changing the variables' values."""
        self._default_loss = _RandomLoss()

    def differentiate(self, around: Around | None = None) -> tuple[float, dict[Variable, Tensor]]:
        """The loss, and the gradients that autograd gives."""
        parts, leaves = self._copy({}, 1.0)
        with Widening(self.dtype) as widening:
            loss = self._forward(parts, around)
            self._must_widen |= widening.was_needed
            self.arrived = list(widening.arrivals)
            if loss.grad_fn is not None:
                # Not `autograd.grad`, which reentrant checkpoints and reversible layers refuse.
                with self._sparing_others(loss, leaves) as reaches_others, self._running("the backward pass"):
                    widening.allows_casts = reaches_others
                    loss.backward()
        gradients = {
            variable: leaf.grad.detach().to_dense() for variable, leaf in leaves.items() if leaf.grad is not None
        }
        return float(loss.detach()), gradients

    def _copy(
        self, shifts: Mapping[Variable, Tensor], sign: float, inputs: Mapping[int, Tensor] | None = None
    ) -> tuple[Any, dict[Variable, Tensor]]:
        self.on_run()
        leaves = {
            each: leaf_like(
                each.original, each.value.add(shifts[each], alpha=sign) if each in shifts else each.value.clone()
            )
            for each in self.variables
        }
        try:
            stand_ins = {id(variable.original): leaf for variable, leaf in leaves.items()}
            parts = self._copier.copy(self._parts, {**stand_ins, **(inputs or {})})
        except Exception as error:
            raise TypeError(f"check_gradients works on a copy, and copy.deepcopy failed: {error}") from error
        self._streams.restore()
        return parts, leaves

    def _call(self, model: Any, args: Any, kwargs: Any, loss: Any, around: Around | None) -> Any:
        # In-place layers may write an input, which a leaf forbids.
        args = [arg.clone() if _is_input_leaf(arg) else arg for arg in args]
        with (
            self._running("the forward pass"),
            around or nullcontext(),
            OnCpu() if self._copier.moves_to_cpu else nullcontext(),
        ):
            result = model(*args, **kwargs)
            return result if loss is None else loss(result)

    def _forward(self, parts: Any, around: Around | None) -> Tensor:
        result, loss = self._call(*parts, around), parts[-1]  # type: ignore[call-arg]
        if loss is None:
            return self._default_loss(result)
        if not isinstance(result, Tensor) or result.numel() != 1 or not result.is_floating_point():
            got = (
                f"{result.dtype} of shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            )
            raise ValueError(f"`loss` must return a floating-point tensor with one element, not {got}")
        return result.sum()

    @contextmanager
    def _running(self, stage: str) -> Iterator[None]:
        around = nullcontext() if stage in self._stages_run else self.around_first()
        self._stages_run.add(stage)
        try:
            with around:
                yield
        except Exception as error:
            error.add_note(f"Raised in {stage} of the float64 copy that gradblame.check_gradients made.")
            raise

    @contextmanager
    def _sparing_others(self, loss: Tensor, leaves: Mapping[Variable, Tensor]) -> Iterator[bool]:
        """Keeps the pass out of the `.grad` of tensors that were not copied, such as a global's."""
        ours = set(map(id, leaves.values()))
        others = {id(leaf): (leaf, leaf.grad) for leaf in Graph([loss.grad_fn]).leaves.values() if id(leaf) not in ours}
        for variable in self.variables:
            variable.escaped = id(variable.original) in others
        if not self._is_module:
            known = set(map(id, self._copier.copies.values())) | {id(each.original) for each in self.variables}
            strays = (leaf for key, (leaf, _) in others.items() if key not in known and isinstance(leaf, nn.Parameter))
            self.strays = [list(leaf.shape) for leaf in strays if leaf.dtype is not self.dtype]
        try:
            for leaf, _ in others.values():
                leaf.grad = None
            yield bool(others)
        finally:
            for leaf, gradient in others.values():
                leaf.grad = gradient


def output_weights(output: Tensor, place: int) -> Tensor:
    return noise_like(output, _WEIGHTS_SEED, place)


class _RandomLoss:
    """Weighs every floating-point output at random.

    Outputs are measured from their first values, so that a constant as large as a mask's doesn't swamp the rest.
    """

    def __init__(self) -> None:
        self._first: list[tuple[Tensor, Tensor]] = []

    def __call__(self, result: object) -> Tensor:
        outputs = [tensor.to_dense() for _, tensor in tensors_in(result) if is_inexact(tensor)]
        if not outputs:
            raise ValueError("the model returned no floating-point tensor; pass `loss` to make one from its output")
        if not self._first:
            self._first = [(each.detach().clone(), output_weights(each, n)) for n, each in enumerate(outputs)]
        if [each.shape for each in outputs] != [first.shape for first, _ in self._first]:
            return torch.full((), math.nan)
        terms = []
        for output, (first, weights) in zip(outputs, self._first, strict=True):
            term = torch.vdot(weights.view(-1), (output - first).reshape(-1)).real
            if term.isnan():
                term = (weights * (output - first).masked_fill(first.isinf(), 0)).sum().real
            terms.append(term.cpu())
        return torch.stack(terms).sum()


def _is_input_leaf(arg: Any) -> bool:
    """A parameter must stay itself, since the model may also hold it as an attribute."""
    return is_a(arg, Tensor) and arg.requires_grad and not isinstance(arg, nn.Parameter)
