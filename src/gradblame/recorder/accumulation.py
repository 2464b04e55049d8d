"""Tells a new step from one more micro-batch, in a program that has no optimizer.

for part in batch.chunk(4):
    model(part).sum().backward()    # four passes, and one step
weight.data -= rate * weight.grad
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from gradblame.compat.samples import checksum, numbers, some_elements
from gradblame.compat.tensors import is_readable

# After this many passes with no update, the program is taken to compute gradients and not to train.
_MOST_MICRO_BATCHES = 64
_MOST_TENSORS, _MOST_LINES = 4, 100


class Accumulation:
    def __init__(self) -> None:
        # For each line that calls backward: the checksums of a few of its leaves at its last pass, by their ids.
        self._sums: dict[Hashable, dict[int, int]] = {}
        self._passes = 0

    def goes_on(self, line: Hashable, leaves: Iterable[Tensor]) -> bool:
        """Whether this pass adds to gradients that have been neither applied nor cleared."""
        self._passes = self._passes + 1 if self._is_waiting(line, list(leaves)) else 0
        return 0 < self._passes < _MOST_MICRO_BATCHES

    def _is_waiting(self, line: Hashable, leaves: list[Tensor]) -> bool:
        # One Parameter stands for its model. A bare tensor may be trained alone, as the image of a deep dream is.
        parameters = [leaf for leaf in leaves if isinstance(leaf, torch.nn.Parameter)]
        bare = [leaf for leaf in leaves if not isinstance(leaf, torch.nn.Parameter)]
        chosen, before = [*parameters[:1], *bare[:_MOST_TENSORS]], self._sums.pop(line, {})
        if not chosen or not all(map(is_readable, chosen)) or len(self._sums) > _MOST_LINES:
            return False
        # By value, since a write through `.data` leaves no other sign.
        sums = numbers([checksum(some_elements(leaf)) for leaf in chosen])
        self._sums[line] = now = dict(zip(map(id, chosen), sums, strict=True))
        grad = chosen[0].grad
        return now == before and grad is not None and is_readable(grad) and bool(some_elements(grad).any())
