"""Tells a new step from one more micro-batch, in a program that has no optimizer.

for part in batch.chunk(4):
    model(part).sum().backward()    # four passes, and one step
weight.data -= rate * weight.grad
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import islice

import torch
from torch import Tensor

from gradblame.compat.nodes import leaf_of, producer
from gradblame.compat.samples import some_elements
from gradblame.compat.tensors import is_readable

# More passes than this with no update are no batch: the program only computes gradients.
_MOST_MICRO_BATCHES = 256
_MOST_NODES = _MOST_LINES = 100


class Accumulation:
    def __init__(self) -> None:
        # For each line that calls backward: the id of one weight, and some of its values at that line's last pass.
        self._weights: dict[Hashable, tuple[int, Tensor]] = {}
        self._passes = 0

    def goes_on(self, line: Hashable, roots: Sequence[Tensor]) -> bool:
        """Whether this pass adds to gradients that have been neither applied nor cleared."""
        self._passes = self._passes + 1 if self._is_waiting(line, roots) else 0
        return 0 < self._passes < _MOST_MICRO_BATCHES

    def _is_waiting(self, line: Hashable, roots: Sequence[Tensor]) -> bool:
        weight, last = _nearest_weight(roots), self._weights.pop(line, None)
        if weight is None or not is_readable(weight) or len(self._weights) > _MOST_LINES:
            return False
        # By value, since a write through `.data` leaves no other sign.
        values, grad = some_elements(weight), weight.grad
        self._weights[line] = id(weight), values
        if last is None or last[0] != id(weight) or grad is None or not is_readable(grad):
            return False
        is_alike = (last[1].shape, last[1].device) == (values.shape, values.device)
        return is_alike and bool((last[1] == values).all() & some_elements(grad).any())


def _nearest_weight(roots: Sequence[Tensor]) -> Tensor | None:
    """The whole graph is not walked, since level light must stay cheap."""
    nodes = [node for root in roots if (node := producer(root)) is not None]
    leaves = []
    for node in islice(nodes, _MOST_NODES):
        if (leaf := leaf_of(node)) is not None:
            leaves.append(leaf)
            if isinstance(leaf, torch.nn.Parameter):
                return leaf
        nodes += [child for child, _ in node.next_functions if child is not None]
    return leaves[0] if leaves else None
