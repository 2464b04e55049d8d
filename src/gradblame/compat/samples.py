"""Cheap summaries of tensors: a sample of the elements, an exact checksum, and a fingerprint that allows rounding."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.tensors import distinct, stored_range

_FEW_ELEMENTS, _MOST_JOINED = 4096, 256
_FLOATS = frozenset({torch.float32, torch.float64, torch.float16, torch.bfloat16})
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
        found = (stored[::stride] if stride > 1 else stored).clone(memory_format=torch.contiguous_format)
    else:
        places = torch.arange(0, size, stride, device=tensor.device)
        offsets = torch.zeros_like(places)
        for length, step in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
            offsets += places % length * step
            places //= length
        found = stored[offsets]
    return found if is_ordinary else found.view(tensor.dtype)


def some_elements_of_each(tensors: Sequence[Tensor]) -> list[Tensor]:
    """As `some_elements`, but the small tensors keep their shapes, and one call copies them all."""
    small = {at: each for at, each in enumerate(tensors) if _is_small(each)}
    with torch.no_grad():
        copies = dict(zip(small, torch._foreach_mul([*small.values()], 1), strict=True)) if small else {}
    return [copies[at] if at in copies else some_elements(each) for at, each in enumerate(tensors)]


def _is_small(tensor: Tensor) -> bool:
    return 0 < tensor.numel() <= _FEW_ELEMENTS and tensor.dtype in _FLOATS and tensor.is_contiguous()


def checksums(tensors: Sequence[Tensor]) -> list[int]:
    """The `checksum` of each. Small tensors are joined, since each operation costs more than their elements do."""
    found: dict[int, int] = {}
    for group in _alike({at: each for at, each in enumerate(tensors) if _is_small(each)}):
        # With no limit, the joined copy of a model of small tensors would be several times the model's size.
        for first in range(0, len(group), _MOST_JOINED):
            places = group[first : first + _MOST_JOINED]
            with torch.no_grad():
                joined = torch._utils._flatten_dense_tensors([tensors[at] for at in places])
            ends = torch.tensor([*accumulate(tensors[at].numel() for at in places)], device="cpu") - 1
            totals = _squares(bits_of(joined)).cumsum(0)[ends.to(joined.device, non_blocking=True)]
            found.update(zip(places, totals.diff(prepend=totals.new_zeros(1)).tolist(), strict=True))
    others = [at for at in range(len(tensors)) if at not in found]
    found.update(zip(others, numbers([checksum(tensors[at]) for at in others]), strict=True))
    return [found[at] for at in range(len(tensors))]


def _squares(bits: Tensor) -> Tensor:
    """Among few elements, equal and opposite updates often cancel in a plain sum."""
    return bits.long().square()


def checksum(tensor: Tensor) -> Tensor:
    """A sum of the bits of all elements, so that the smallest change shows. It stays on the tensor's device."""
    bits = bits_of(distinct(tensor.detach()))
    if bits.numel() <= _FEW_ELEMENTS:
        return _squares(bits).sum()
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
    found: dict[int, Any] = {}
    for group in _alike(dict(enumerate(scalars))):
        found.update(zip(group, torch.stack([scalars[place] for place in group]).tolist(), strict=True))
    return [found[place] for place in range(len(scalars))]


def _alike(tensors: dict[int, Tensor]) -> Iterable[list[int]]:
    """The keys, grouped by the device and the dtype of their tensors."""
    groups: dict[tuple[torch.device, torch.dtype], list[int]] = defaultdict(list)
    for key, tensor in tensors.items():
        groups[tensor.device, tensor.dtype].append(key)
    return groups.values()


def norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    """In float32, with one call for each device and dtype."""
    found: dict[int, Tensor] = {}
    with torch.no_grad():
        for group in _alike(dict(enumerate(tensors))):
            members = [tensors[at] for at in group]
            wide = torch.float32 if members[0].element_size() == 2 else None
            found.update(zip(group, torch._foreach_norm(members, 2, dtype=wide), strict=True))
    return [found[at].float() for at in range(len(tensors))]
