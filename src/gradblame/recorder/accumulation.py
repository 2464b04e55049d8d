"""Tells a new step from one more micro-batch, in a program that has no optimizer.

for part in batch.chunk(4):
    model(part).sum().backward()    # four passes, and one step
weight.data -= rate * weight.grad
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from gradblame.compat.samples import some_elements
from gradblame.compat.tensors import is_readable

# More passes than this with no update are no batch: the program only computes gradients.
_MOST_MICRO_BATCHES = 64
_MOST_TENSORS, _MOST_LINES = 4, 100


class Accumulation:
    def __init__(self) -> None:
        # For each line that calls backward: some values of a few of its leaves at its last pass, by their ids.
        self._values: dict[Hashable, dict[int, Tensor]] = {}
        self._passes = 0

    def goes_on(self, line: Hashable, leaves: Iterable[Tensor]) -> bool:
        """Whether this pass adds to gradients that have been neither applied nor cleared."""
        self._passes = self._passes + 1 if self._is_waiting(line, list(leaves)) else 0
        return 0 < self._passes < _MOST_MICRO_BATCHES

    def _is_waiting(self, line: Hashable, leaves: list[Tensor]) -> bool:
        # One Parameter stands for its model. A bare tensor may be trained alone, as the image of a deep dream is.
        parameters = [leaf for leaf in leaves if isinstance(leaf, torch.nn.Parameter)]
        bare = [leaf for leaf in leaves if not isinstance(leaf, torch.nn.Parameter)]
        chosen, before = [*parameters[:1], *bare[:_MOST_TENSORS]], self._values.pop(line, {})
        if not chosen or not all(map(is_readable, chosen)) or len(self._values) > _MOST_LINES:
            return False
        # By value, since a write through `.data` leaves no other sign.
        now = self._values[line] = {id(leaf): some_elements(leaf) for leaf in chosen}
        grad = chosen[0].grad
        if before.keys() != now.keys() or grad is None or not is_readable(grad):
            return False
        is_unchanged = all(each.device == before[key].device and each.equal(before[key]) for key, each in now.items())
        return is_unchanged and bool(some_elements(grad).any())
