"""One number for each tensor, which is equal on two ranks if their tensors are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from gradblame.compat.tensors import distinct, is_readable

# So many elements of a tensor are read, evenly spread: the cost doesn't grow with the model.
_MOST_ELEMENTS = 2048


class Checksums:
    """Of several tensors. On a device they stay there until `fetch_all`, so that the host doesn't wait."""

    def __init__(self, tensors: Sequence[Tensor | None], spread: bool = False) -> None:
        """With `spread`, the numbers are instead how far each tensor's elements lie apart."""
        self.values = [math.nan] * len(tensors)
        by_device: dict[torch.device, dict[int, Tensor]] = {}
        for index, tensor in enumerate(tensors):
            if tensor is not None and is_readable(tensor) and tensor.is_floating_point() and tensor.numel():
                sample = _sample(distinct(tensor.detach()))
                number = sample.max() - sample.min() if spread else sample.dot(_pattern(sample.device)[: len(sample)])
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


def _sample(tensor: Tensor) -> Tensor:
    size = tensor.numel()
    stride = -(-size // _MOST_ELEMENTS)
    # Or only one column of a matrix might be read.
    while math.gcd(stride, size) > 1:
        stride += 1
    return tensor.reshape(-1)[::stride].to(_precision(tensor.device))


def _precision(device: torch.device) -> torch.dtype:
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


@cache
def _pattern(device: torch.device) -> Tensor:
    """Uneven factors, since a plain sum misses much: the gradients of a softmax's weights add up to zero."""
    with torch.inference_mode(False):
        return torch.arange(_MOST_ELEMENTS, dtype=_precision(device), device=device).square().cos()
