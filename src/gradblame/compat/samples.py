"""Cheap looks at many weights at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.tensors import distinct

_MOST_ELEMENTS = 4096
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def checksum(tensor: Tensor) -> Tensor:
    """Of the bits, so that the smallest change shows. It wraps around, so a large tensor needs no copy."""
    values = distinct(tensor.detach()).resolve_conj()
    values = torch.view_as_real(values) if values.is_complex() else values
    bits = _INTEGERS[values.element_size()]
    if values.numel() <= _MOST_ELEMENTS:
        # Among few elements, equal and opposite updates often cancel in a plain sum.
        return values.view(bits).long().square().sum()
    return values.view(bits).sum(dtype=bits).long()


def some_elements(tensor: Tensor) -> Tensor:
    """A copy of all of a small tensor, and of an even spread of a large one: the same elements each time."""
    values = tensor.detach()
    if values.numel() <= _MOST_ELEMENTS:
        return values.flatten().clone()
    # An odd stride does not keep to one column.
    stride = values.numel() // _MOST_ELEMENTS | 1
    return values.take(torch.arange(0, values.numel(), stride, device=values.device))


def numbers(scalars: Sequence[Tensor]) -> list[Any]:
    """Their values, for one wait on each device."""
    places: dict[tuple[torch.device, torch.dtype], list[int]] = defaultdict(list)
    for place, scalar in enumerate(scalars):
        places[scalar.device, scalar.dtype].append(place)
    found: dict[int, Any] = {}
    for group in places.values():
        found.update(zip(group, torch.stack([scalars[place] for place in group]).tolist(), strict=True))
    return [found[place] for place in range(len(scalars))]
