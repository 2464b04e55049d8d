"""Runs a faulty program as it is written, past PyTorch's complaints. Its numbers are what a repair is held against.

Autograd saves copies, no pass frees its graph, carried state passes no gradient, and refused writes are made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from gradblame.compat.errors import Failure, failure_of
from gradblame.compat.nodes import Node
from gradblame.compat.operations import FILLS, PARTIAL_WRITES, PRODUCTS, Ops
from gradblame.graph.walk import Graph
from gradblame.launch.trials.graphs import Edge, PassGraph
from gradblame.launch.trials.outcome import Measures

_REFUSALS = (Failure.LEAF_WRITTEN, Failure.VIEW_WRITTEN, Failure.BASE_WRITTEN)
_ENGINE = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
# Writes that do no more when they are made again.
_SETTINGS = Ops("clamp clamp_min clamp_max clip renorm abs relu", FILLS, PARTIAL_WRITES)
_MOST_TERMS = 16
# One update apart, a value and its fresh twin give gradients that cancel far better than this.
_CANCELLED = 0.25


def keep_graphs() -> None:
    def run(roots: Any, gradients: Any, keep_graph: bool, *args: Any, **kwargs: Any) -> Any:
        return _ENGINE(roots, gradients, True, *args, **kwargs)

    torch.autograd._engine_run_backward = run  # type: ignore[attr-defined, assignment]


@contextmanager
def writes_allowed(has_had_a_pass: Callable[[Tensor], bool], measures: Measures) -> Iterator[None]:
    copies = saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)
    with copies, _Retrying(has_had_a_pass, measures):
        yield


class _Retrying(TorchFunctionMode):
    def __init__(self, has_had_a_pass: Callable[[Tensor], bool], measures: Measures) -> None:
        self._has_had_a_pass = has_had_a_pass
        self._measures = measures

    def _note_write_to_weight(self, name: str, sources: list[Node]) -> None:
        measures = self._measures
        is_output = any(node.name() in PRODUCTS for node in Graph(sources).nodes)
        if is_output:
            measures.outputs_written.add(measures.pass_count)
        # `w *= scale` may have been meant to set the weight, or to compute from it.
        if measures.guessed_at is None and (is_output or name not in _SETTINGS):
            measures.guessed_at = measures.pass_count

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            failure = failure_of(error)
            if failure not in _REFUSALS or not args or func in (Tensor.backward, torch.autograd.grad):
                raise
        target = args[0]
        base = target._base if isinstance(target, Tensor) and target._base is not None else target
        if failure is not Failure.BASE_WRITTEN and isinstance(base, Tensor) and base.is_leaf and base.requires_grad:
            sources = [each.grad_fn for each in args[1:] if isinstance(each, Tensor) and each.grad_fn is not None]
            if isinstance(base, nn.Parameter) or self._has_had_a_pass(base) or not sources:
                self._note_write_to_weight(getattr(func, "__name__", ""), sources)
                with torch.no_grad():
                    return func(*args, **kwargs)
            # It is only room for results, and needs no gradient of its own.
            base.requires_grad_(False)
        return func(*map(_plain_view, args), **kwargs)


def _plain_view(value: Any) -> Any:
    """A view that may be written, unlike those that `unbind` and `split` give."""
    if type(value) in (list, tuple):
        return type(value)(map(_plain_view, value))
    if not isinstance(value, Tensor) or value._base is None:
        return value
    return value._base.as_strided(value.shape, value.stride(), value.storage_offset())


def block(nodes: Iterable[Node]) -> list[RemovableHandle]:
    return [node.register_prehook(lambda gradients: (None,) * len(gradients)) for node in nodes]


def cancelling_terms(graph: PassGraph) -> list[bool]:
    """For each term that has a reused value and not only carried state: whether the term compares it with a fresh twin.

    The two then give opposite gradients. Such a value is a snapshot, and computing it anew would switch the term off.
    """
    stale = graph.reused - graph.successors.keys()
    above = set(graph.downstream(stale))
    found = []
    for term in [term for term in graph.terms if term[0] in above][:_MOST_TERMS]:
        whole = _gradient_norm(term, graph)
        hooks = block(stale)
        fresh = _gradient_norm(term, graph)
        for hook in hooks:
            hook.remove()
        if whole or fresh:
            found.append(whole < _CANCELLED * fresh)
    return found


def _gradient_norm(term: Edge, graph: PassGraph) -> float:
    like = term[0]._input_metadata[term[1]]
    leaves = tuple(graph.leaves.values())
    ones = torch.ones(like.shape, dtype=like.dtype, device=leaves[0].device)
    gradients = _ENGINE((GradientEdge(*term),), (ones,), True, False, leaves, True, accumulate_grad=False)
    return float(
        sum(float(each.to_dense().abs().float().square().sum()) for each in gradients if each is not None) ** 0.5
    )
