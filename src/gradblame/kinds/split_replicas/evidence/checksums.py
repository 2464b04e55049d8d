"""One number for each tensor, which is equal on two ranks if their tensors are."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor

from gradblame.compat.samples import numbers, projection, some_elements
from gradblame.compat.tensors import distinct, is_readable

# Only a sample is read, so that the cost doesn't grow with the model.
_SAMPLED_ELEMENTS = 2048


class Checksums:
    """Of several tensors. On a device they stay there until `fetch_all`, so that the host doesn't wait."""

    def __init__(self, tensors: Sequence[Tensor | None], spread: bool = False) -> None:
        """With `spread`, each number is instead the tensor's largest element minus its smallest."""
        self.values = [math.nan] * len(tensors)
        self._waiting: dict[int, Tensor] = {}
        for index, tensor in enumerate(tensors):
            if tensor is not None and is_readable(tensor) and tensor.is_floating_point() and tensor.numel():
                sample = some_elements(distinct(tensor.detach()), _SAMPLED_ELEMENTS)
                self._waiting[index] = sample.float().max() - sample.float().min() if spread else projection(sample)
        if all(number.device.type == "cpu" for number in self._waiting.values()):
            fetch_all([self])

    @property
    def is_fetched(self) -> bool:
        return not self._waiting


def fetch_all(batch: Sequence[Checksums]) -> None:
    """The host waits once for each device."""
    values = iter(numbers([number for checksums in batch for number in checksums._waiting.values()]))
    for checksums in batch:
        for index in checksums._waiting:
            checksums.values[index] = next(values)
        checksums._waiting = {}
