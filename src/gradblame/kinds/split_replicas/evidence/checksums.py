"""One number for each tensor, which is equal on two ranks if their tensors are."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradblame.compat.samples import projection, some_elements
from gradblame.compat.tensors import distinct, is_readable

# Only a sample is read, so that the cost doesn't grow with the model.
_SAMPLED_ELEMENTS = 2048


class Checksums:
    """Of several tensors. On a device they stay there until `fetch_all`, so that the host doesn't wait."""

    def __init__(self, tensors: Sequence[Tensor | None], spread: bool = False) -> None:
        """With `spread`, the numbers are instead how far each tensor's elements lie apart."""
        self.values = [math.nan] * len(tensors)
        by_device: dict[torch.device, dict[int, Tensor]] = {}
        for index, tensor in enumerate(tensors):
            if tensor is not None and is_readable(tensor) and tensor.is_floating_point() and tensor.numel():
                sample = some_elements(distinct(tensor.detach()), _SAMPLED_ELEMENTS)
                number = sample.float().max() - sample.float().min() if spread else projection(sample)
                by_device.setdefault(sample.device, {})[index] = number
        self._waiting = [(list(found), torch.stack(list(found.values()))) for found in by_device.values()]
        if all(device.type == "cpu" for device in by_device):
            fetch_all([self])

    @property
    def is_fetched(self) -> bool:
        return not self._waiting


def fetch_all(batch: Sequence[Checksums]) -> None:
    """The host waits once for each device."""
    waiting = [(checksums, *part) for checksums in batch for part in checksums._waiting]
    for device in {numbers.device for _, _, numbers in waiting}:
        there = [each for each in waiting if each[2].device == device]
        values = iter(torch.cat([numbers for _, _, numbers in there]).tolist())
        for checksums, indices, _ in there:
            for index in indices:
                checksums.values[index] = next(values)
    for checksums in batch:
        checksums._waiting = []
