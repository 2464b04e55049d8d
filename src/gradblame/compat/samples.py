"""Cheap summaries of tensors: a sample of the elements, an exact checksum, and a fingerprint that allows rounding."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.tensors import distinct, stored_range

_FEW_ELEMENTS = 4096
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A prime, so that the direction of a projection doesn't line up with the rows of a matrix.
_PERIOD = 8191


def bits_of(tensor: Tensor) -> Tensor:
    """The same memory as integers, which have kernels that uint64 and float8 lack. A complex number gives two."""
    values = tensor.detach().resolve_conj()
    values = values.resolve_neg() if values.is_neg() else values
    values = torch.view_as_real(values) if values.is_complex() else values
    return values.view(_INTEGERS[values.element_size()])


def some_elements(tensor: Tensor, count: int = _FEW_ELEMENTS) -> Tensor:
    """A flat copy of `count` or more evenly spread elements, or of all of a smaller tensor.

    Tensors of one size give the same places, whatever their layout. It doesn't use `take`, which MPS lacks before
    torch 2.16, and nothing else is copied: `x.expand(10**12)` is fine.
    """
    size = tensor.numel()
    stride = max(size // count, 1)
    # A stride that shares a factor with the size would miss some columns of a matrix.
    while stride > 1 and math.gcd(stride, size) > 1:
        stride -= 1
    is_ordinary = tensor.is_complex() or (tensor.is_floating_point() and tensor.element_size() > 1)
    stored = stored_range(tensor if is_ordinary else bits_of(tensor))
    if tensor.is_contiguous():
        found = stored[::stride].clone(memory_format=torch.contiguous_format)
    else:
        places = torch.arange(0, size, stride, device=tensor.device)
        offsets = torch.zeros_like(places)
        for length, step in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
            offsets += places % length * step
            places //= length
        found = stored[offsets]
    return found if is_ordinary else found.view(tensor.dtype)


def checksum(tensor: Tensor) -> Tensor:
    """A sum of the bits of all elements, so that the smallest change shows. It stays on the tensor's device."""
    bits = bits_of(distinct(tensor.detach()))
    if bits.numel() <= _FEW_ELEMENTS:
        # Among few elements, equal and opposite updates often cancel in a plain sum.
        return bits.long().square().sum()
    # It wraps around, so a large tensor needs no wider copy.
    return bits.sum(dtype=bits.dtype).long()


def fingerprint(tensor: Tensor) -> tuple[float, float]:
    """The norm and the `projection`, which are close for tensors that are. NaNs if the tensor can't be read."""
    try:
        values = tensor.detach()
        values = values.coalesce().values() if values.is_sparse else values
        values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
        values = values.float().flatten()
        return float(torch.linalg.vector_norm(values)), float(projection(values))
    except (RuntimeError, TypeError):
        return math.nan, math.nan


def projection(flat: Tensor) -> Tensor:
    """The dot product with a fixed, uneven direction. For a single element it is that element.

    A plain sum misses too much: the gradients of a softmax's weights add up to zero.
    """
    direction = _direction(flat.device)
    whole = len(flat) // _PERIOD * _PERIOD
    total = flat[whole:].to(direction.dtype).dot(direction[: len(flat) - whole])
    if whole:
        total += flat[:whole].reshape(-1, _PERIOD).sum(0, dtype=direction.dtype).dot(direction)
    return total


@cache
def _direction(device: torch.device) -> Tensor:
    dtype = torch.float64 if device.type in ("cpu", "cuda") else torch.float32
    with torch.inference_mode(False):
        return torch.arange(_PERIOD, dtype=dtype, device=device).square().cos()


def numbers(scalars: Sequence[Tensor]) -> list[Any]:
    """Their values, for one wait on each device."""
    places: dict[tuple[torch.device, torch.dtype], list[int]] = defaultdict(list)
    for place, scalar in enumerate(scalars):
        places[scalar.device, scalar.dtype].append(place)
    found: dict[int, Any] = {}
    for group in places.values():
        found.update(zip(group, torch.stack([scalars[place] for place in group]).tolist(), strict=True))
    return [found[place] for place in range(len(scalars))]
