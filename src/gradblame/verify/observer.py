"""Spots suspects as a forward pass runs. Recording and replaying both build on it, so they see the same ones."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradblame.compat.checkpoints import is_reentrant_checkpoint
from gradblame.compat.cuts import kind_of_cut
from gradblame.compat.interception import in_function_forward, intercepting, unobserved
from gradblame.compat.modes import transforms_active
from gradblame.compat.objects import is_a
from gradblame.compat.operations import ESCAPES, OpKind, describe, is_in_place
from gradblame.compat.tensors import memory_of
from gradblame.graph.cuts import is_among, is_cut, is_pytorchs_own, is_straight_through
from gradblame.source.sites import Locator
from gradblame.verify.suspects import Execution, Suspect, SuspectKind
from gradblame.verify.tensors import is_inexact, listed_tensors

_INERT = (OpKind.NOTHING, OpKind.SET_REQUIRES_GRAD, OpKind.GET_GRAD, OpKind.SET_GRAD, OpKind.CREATE, OpKind.ALLOCATE)


class Observer(TorchFunctionMode, ABC):
    def __init__(self, locator: Locator, suspects: dict[Hashable, Suspect]) -> None:
        super().__init__()
        self.suspects = suspects
        self._locator = locator
        self._patches = ExitStack()
        # Inside a custom Function's forward: the leaves that it reads. Elsewhere None.
        self._read_inside: dict[int, Tensor] | None = None
        # Memory that a cut shares with the graph. The tensor is kept so that the key stays its own.
        self._shared: dict[int, tuple[Suspect, Tensor]] = {}

    @abstractmethod
    def on_cut(self, suspect: Suspect, results: list[Any], in_place: bool) -> list[Any]:
        """Returns the results that the model gets."""

    @abstractmethod
    def on_write(self, suspect: Suspect, target: Tensor, before: Tensor, through: Suspect | None) -> None: ...

    @abstractmethod
    def on_function(self, suspect: Suspect, given: list[Tensor], now: Execution, outputs: list[Tensor]) -> None:
        """`given` are the tensors that went in, and `now` has their values at the time."""

    @abstractmethod
    def on_hook(self, suspect: Suspect, tensor: Tensor, hook: Any) -> Any:
        """Returns the hook to register."""

    def on_operation(self, name: str, operands: list[Tensor], result: object) -> None:
        """Called after each plain operation, cuts included."""

    def __enter__(self) -> Self:
        self._patches.enter_context(intercepting(self._apply, self._run))
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        self._patches.close()
        self._shared.clear()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = describe(func)
        # An operation that leaves the graph as it is, or takes no more than a shape.
        if operation.kind in _INERT or operation.name == "retain_grad" or transforms_active():
            return func(*args, **(kwargs or {}))
        return self._run("data=" if operation.kind is OpKind.SET_DATA else operation.name, func, args, kwargs or {})

    def _run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands = list(listed_tensors([*args, *kwargs.values()]))
        with unobserved():
            # Not `has_graph`: a replay puts a leaf in place of a view made under `no_grad`, and must see the same cuts.
            live = [each for each in operands if each.requires_grad]
        if self._read_inside is not None:
            self._read_inside.update((id(each), each) for each in live if each.is_leaf)
            return func(*args, **kwargs)
        if in_function_forward():
            # Inside a Function that was not intercepted. Its own backward supplies the gradient, so nothing is cut.
            return func(*args, **kwargs)
        if name == "register_hook" and live and len(args) == 2:
            return func(args[0], self.on_hook(self._suspect("hook", name, args[1]), *args))
        if live and torch.is_grad_enabled():
            if func is F.gumbel_softmax and is_straight_through(name, kwargs):
                soft = func(*args, **{**kwargs, "hard": False})
                return _Hardened.apply(soft, kwargs.get("dim", -1))  # type: ignore[no-untyped-call]
            if is_straight_through(name, kwargs) or (func is F.embedding and _bends_gradient(kwargs)):
                suspect = self._suspect("function", name, trusted=func is F.embedding)
                return self._opaque(suspect, partial(func, **kwargs), args, live)
        writes = (is_in_place(name) and name != "detach_") or name == "data=" or kwargs.get("inplace")
        if operands and writes and (written := self._unseen_write(name, operands[0])):
            target, through = written
            before = target.detach().clone()
            result = func(*args, **kwargs)
            with unobserved():
                self.on_write(self._suspect("write", name), target, before, through)
            return result
        result = func(*args, **kwargs)
        if live:
            result = self._after(name, result, operands, live)
        self.on_operation(name, operands, result)
        return result

    def _unseen_write(self, name: str, target: Tensor) -> tuple[Tensor, Suspect | None] | None:
        if not is_inexact(target):
            return None
        if target.requires_grad:
            return (target, None) if name == "data=" or not torch.is_grad_enabled() else None
        shared = self._shared.get(memory_of(target))
        return (target, shared[0]) if shared else None

    def _after(self, name: str, result: Any, operands: list[Tensor], live: list[Tensor]) -> Any:
        """Reports each result that was computed from a tensor of the graph, but has no graph itself."""
        if name in ESCAPES and name != "__int__":
            return self.on_cut(self._suspect("cut", name), [result], False)[0]
        results = list(result) if isinstance(result, tuple | list) else [result]
        with unobserved():
            cut = {at: each for at, each in enumerate(results) if is_inexact(each) and is_cut(each, operands)}
        if not cut:
            return result
        suspect = self._suspect("cut", name)
        replaced = self.on_cut(suspect, list(cut.values()), any(is_among(each, operands) for each in cut.values()))
        with unobserved():
            for position, each in zip(cut, replaced, strict=True):
                results[position] = each
                key = memory_of(each)
                if key and key == memory_of(live[0]) and each is not live[0]:
                    self._shared[key] = suspect, live[0]
        if not isinstance(result, tuple | list):
            return results[0]
        return type(result)(*results) if hasattr(result, "_fields") else type(result)(results)

    def _apply(self, function: type, apply: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if self._read_inside is not None:
            return apply(*args)
        given = [each for each in args if is_a(each, Tensor)]
        if is_reentrant_checkpoint(function) and any(each.requires_grad for each in given):
            # Run without the checkpoint: the gradient is the same, and the cuts inside it become visible.
            return args[0](*args[2:])
        name = "checkpoint" if is_reentrant_checkpoint(function) else function.__name__
        named = ("gumbel_softmax", None) if function is _Hardened else (name, function)
        return self._opaque(self._suspect("function", *named), apply, args, given)

    def _opaque(self, suspect: Suspect, apply: Callable[..., Any], args: tuple[Any, ...], given: list[Tensor]) -> Any:
        with unobserved():
            # Copied first, as a reversible layer frees its input.
            copies = {id(each): each.detach().clone().requires_grad_(each.requires_grad) for each in given}
        read: dict[int, Tensor] = {}
        self._read_inside = read
        try:
            result = apply(*args)
        finally:
            self._read_inside = None
        with unobserved():
            hidden = [each for each in read.values() if not is_among(each, given)]
            outputs = [each for each in listed_tensors([result]) if is_inexact(each)]
            if any(each.grad_fn is not None for each in outputs):
                inputs = [*(copies[id(each)] for each in given), *(each.clone() for each in hidden)]
                call = apply, tuple(copies.get(id(arg), arg) for arg in args)
                now = Execution([each.clone() for each in outputs], inputs, call=call)
                self.on_function(suspect, given + hidden, now, outputs)
                return result
        live = [each for each in given + hidden if each.requires_grad]
        return self._after(suspect.name, result, given, live) if live else result

    def _suspect(self, kind: SuspectKind, name: str, code: Any = None, trusted: bool = False) -> Suspect:
        frame = sys._getframe()
        trusted |= kind != "function" and is_pytorchs_own(frame)
        stack = self._locator.stack(frame)
        cut = kind_of_cut(name, torch.is_grad_enabled()) if kind == "cut" else None
        suspect = Suspect(kind, name, stack, code, trusted, cut)
        return self.suspects.setdefault((kind, name, trusted, stack.site, stack.library), suspect)


class _Hardened(torch.autograd.Function):
    """The straight-through step of `gumbel_softmax(hard=True)`, which a mode can't see into."""

    @staticmethod
    def forward(ctx: Any, soft: Tensor, dim: int) -> Tensor:
        return torch.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


def _bends_gradient(options: dict[str, Any]) -> bool:
    """Whether `F.embedding` was given an option under which its gradient is not its derivative."""
    return any(options.get(name) is not None for name in ("padding_idx", "max_norm")) or options["scale_grad_by_freq"]
