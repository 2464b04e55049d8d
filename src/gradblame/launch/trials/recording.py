"""Measures a trial from inside: each pass's loss and graph, and each update's gradients."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook as on_new_module
from torch.nn.modules.module import register_module_parameter_registration_hook as on_new_parameter
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from gradblame.compat.nodes import Node, producer, sequence
from gradblame.compat.tensors import quietly
from gradblame.graph.walk import Graph
from gradblame.launch.trials.outcome import Leaf, MeasuredPass, MeasuredUpdate, Measures
from gradblame.source.sites import frames_from

_FIRST_PASSES, _LAST_PASSES = 48, 12


class RunRecorder:
    """Its hooks are never removed, as the process ends with the trial."""

    def __init__(self, wanted: frozenset[int]) -> None:
        self.measures = Measures()
        self._wanted = wanted
        self._latest: deque[int] = deque()
        self._checksums: dict[Leaf, float] = {}
        self._numbers = count()
        self._leaves = WeakIdKeyDictionary()
        # Parameter or module -> its number, its owner's key in `_owners`, and its attribute there.
        self._births = WeakIdKeyDictionary()
        self._owners: dict[int, tuple[str, int | None]] = {}
        on_new_parameter(self._parameter_made)
        on_new_module(self._module_made)
        # After the step, since a closure runs its backward pass inside it.
        register_optimizer_step_post_hook(torch.compiler.disable(self._updated))

    def _parameter_made(self, module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        if parameter is not None and parameter not in self._births:
            self._owners.setdefault(id(module), (type(module).__name__, None))
            self._births[parameter] = next(self._numbers), id(module), name

    def _module_made(self, parent: nn.Module, name: str, module: nn.Module | None) -> None:
        self._owners.setdefault(id(parent), (type(parent).__name__, None))
        self._owners[id(module)] = name, id(parent)

    def _leaf(self, tensor: Tensor) -> Leaf:
        leaf: Leaf | None = self._leaves.get(tensor)
        if leaf is None:
            if tensor in self._births:
                number, owner, name = self._births[tensor]
                seen = set()
                while owner is not None and owner not in seen:
                    seen.add(owner)
                    part, owner = self._owners[owner]
                    name = f"{part}.{name}"
                leaf = Leaf(str(number), f"`{name}`")
            else:
                # Bare and copied tensors are known by the values that they start with.
                shape = list(tensor.shape)
                leaf = Leaf(f"{shape} {_size(tensor):.5g}", f"a tensor of shape {shape}")
            self._leaves[tensor] = leaf
        return leaf

    def passing(self, roots: Sequence[Tensor], step: int) -> None:
        measures = self.measures
        graph = Graph(filter(None, map(producer, roots)))
        leaves = {node: self._leaf(tensor) for node, tensor in graph.leaves.items()}
        if measures.pass_count < _FIRST_PASSES:
            self._notice_updates_by_hand({leaf: graph.leaves[node] for node, leaf in leaves.items()})

        def named(nodes: list[Node]) -> list[int | Leaf]:
            return [leaves.get(node) or sequence(node) for node in nodes]

        measures.passes[measures.pass_count] = MeasuredPass(
            site=hash(tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames_from(sys._getframe()))),
            step=step,
            losses=tuple(map(_size, roots)),
            after_update=bool(measures.update_count or measures.changed),
            roots=named(graph.roots),
            inputs={sequence(node): named(inputs) for node, inputs in graph.inputs.items() if node not in leaves},
            leaves=frozenset(leaves.values()),
        )
        if measures.pass_count >= _FIRST_PASSES and measures.pass_count not in self._wanted:
            self._latest.append(measures.pass_count)
            if len(self._latest) > _LAST_PASSES:
                del measures.passes[self._latest.popleft()]
        measures.pass_count += 1

    def _notice_updates_by_hand(self, tensors: dict[Leaf, Tensor]) -> None:
        """By value, since a write through `.data` leaves no other sign."""
        sizes = {leaf: _size(tensor) for leaf, tensor in tensors.items() if leaf not in self.measures.held}
        changed = {leaf for leaf, size in sizes.items() if abs(self._checksums.get(leaf, size) - size) > 0}
        self._checksums.update(sizes)
        self.measures.changed |= changed

    def _updated(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        measures = self.measures
        with quietly():
            gradients = {self._leaf(each): each.grad for group in optimizer.param_groups for each in group["params"]}
            fed = {leaf: gradient for leaf, gradient in gradients.items() if gradient is not None}
            measures.first_gradients.update({leaf: _size(fed[leaf]) for leaf in fed.keys() - measures.fed})
        measures.held.update(gradients)
        measures.fed.update(fed)
        measures.update_count += 1
        if measures.pass_count:
            measures.passes[measures.pass_count - 1].updates.append(
                MeasuredUpdate(frozenset(gradients), frozenset(fed))
            )


def _size(tensor: Tensor) -> float:
    """A number's value, or the norm of anything larger. NaN for tensors that can't be read."""
    try:
        values = tensor.detach()
        if values.is_sparse:
            values = values.coalesce().values()
        if values.numel() == 1 and not values.is_complex():
            return float(values)
        return float(torch.linalg.vector_norm(values if values.is_complex() else values.float()))
    except (RuntimeError, TypeError):
        return math.nan
