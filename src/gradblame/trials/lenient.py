"""Runs a faulty program as it is written, without PyTorch's errors. A repair must give the same numbers as this run.

Autograd saves copies, no pass frees its graph, carried state passes no gradient, and refused writes are made.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from gradblame.compat.errors import Failure, failure_of
from gradblame.compat.hooks import keep_graph
from gradblame.compat.nodes import Node
from gradblame.compat.operations import FILLS, PARTIAL_WRITES, PRODUCTS, Ops
from gradblame.compat.patches import Patches
from gradblame.compat.samples import fingerprint
from gradblame.compat.tensors import base_of, quietly
from gradblame.graph.terms import Edge
from gradblame.graph.walk import Graph
from gradblame.recorder.events import PassSeen
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.trials.graphs import PassGraph
from gradblame.trials.measuring import Measuring, PassMeasured

_REFUSALS = (Failure.LEAF_WRITTEN, Failure.VIEW_WRITTEN, Failure.BASE_WRITTEN)
# Writes that change nothing more when they are repeated.
_SETTINGS = Ops("clamp clamp_min clamp_max clip renorm abs relu", FILLS, PARTIAL_WRITES)
_PROBED_PASSES, _MOST_TERMS = 3, 16
# The gradients through a value and through the same value one update later cancel far better than this.
_CANCELLED = 0.25


class Lenient(Tracker):
    """Unlike any other tracker, it changes what the program computes. That lasts until the process ends."""

    needs = (Measuring,)
    is_light = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._measuring = watch.get(Measuring)
        self._probes = 0
        self._contexts: ExitStack | None = None

    def install(self, patches: Patches) -> None:
        if self._contexts is None:
            self._contexts = contexts = ExitStack()
            contexts.enter_context(saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved))
            contexts.enter_context(_Retrying(self._measuring))

    @on(PassSeen)
    def _keep_graph(self, event: PassSeen) -> None:
        keep_graph(event.active.call)

    @on(PassMeasured)
    def _before_pass(self, event: PassMeasured) -> None:
        measuring = self._measuring
        measuring.hooks += _block(event.graph.successors)
        # The last pass that is wanted is the one that failed.
        if event.graph.stale and (self._probes < _PROBED_PASSES or event.number == max(measuring.wanted, default=0)):
            self._probes += 1
            # Some graphs, such as a reentrant checkpoint's, allow no pass but the program's own.
            with suppress(RuntimeError), self.watch.muted():
                measuring.measures.cancelling += _cancelling_terms(event.graph)


class _Retrying(TorchFunctionMode):
    """Makes a write that PyTorch refuses, such as `weight += 1` outside `no_grad`, in a way that it accepts."""

    def __init__(self, measuring: Measuring) -> None:
        self._measuring = measuring

    def _note_write_to_weight(self, name: str, sources: list[Node]) -> None:
        measures = self._measuring.measures
        is_output = any(node.name() in PRODUCTS for node in Graph(sources).nodes)
        if is_output:
            measures.outputs_written.add(measures.pass_count)
        # `w *= scale` may be intended to change the weight, or only to compute from it.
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
        base = base_of(args[0]) if isinstance(args[0], Tensor) else None
        if failure is not Failure.BASE_WRITTEN and base is not None and base.is_leaf and base.requires_grad:
            sources = [each.grad_fn for each in args[1:] if isinstance(each, Tensor) and each.grad_fn is not None]
            with quietly():
                is_weight = isinstance(base, nn.Parameter) or self._measuring.leaf_of(base) is not None
            if is_weight or not sources:
                self._note_write_to_weight(getattr(func, "__name__", ""), sources)
                with torch.no_grad():
                    return func(*args, **kwargs)
            # It only collects results, as in `out[i] = layer(x)`, and needs no gradient of its own.
            base.requires_grad_(False)
        return func(*map(_plain_view, args), **kwargs)


def _plain_view(value: Any) -> Any:
    """A view that may be written, unlike those that `unbind` and `split` give."""
    if type(value) in (list, tuple):
        return type(value)(map(_plain_view, value))
    if not isinstance(value, Tensor) or value._base is None:
        return value
    return value._base.as_strided(value.shape, value.stride(), value.storage_offset())


def _block(nodes: Iterable[Node]) -> list[RemovableHandle]:
    return [node.register_prehook(lambda gradients: (None,) * len(gradients)) for node in nodes]


def _cancelling_terms(graph: PassGraph) -> list[bool]:
    """For each term with a stale value: whether it compares that with a new one, as `(net(x) - old_output) ** 2` does.

    The two then give opposite gradients. Such a value is a snapshot, and computing it again would make the term zero.
    """
    above = set(graph.downstream(graph.stale))
    found = []
    for term in [term for term in graph.terms if term[0] in above][:_MOST_TERMS]:
        whole = _gradient_norm(term, graph)
        hooks = _block(graph.stale)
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
    gradients = torch.autograd.grad([GradientEdge(*term)], leaves, [ones], retain_graph=True, allow_unused=True)
    return math.hypot(*(fingerprint(each)[0] for each in gradients if each is not None))
