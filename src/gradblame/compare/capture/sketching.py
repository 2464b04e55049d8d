"""Sketches and summaries of tensors: in float64, so that they add no rounding, and in blocks, to save memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from gradblame.compare.recording import FLAT_FREQUENCIES, GRID_FREQUENCIES, PERIOD, PROJECTIONS, Sketch, Summary
from gradblame.compat.tensors import PLAIN_TYPES, distinct, is_readable

_BLOCK = 1 << 18
_SIDE = 1 << 12
_MOST_REPEATED = 1 << 28
_FLAT = 2 * len(FLAT_FREQUENCIES)
# Beyond this a number stands for infinity, as `finfo.min` does in an attention mask.
_HUGE = 1e30


def can_read(tensor: Tensor) -> bool:
    if type(tensor) in PLAIN_TYPES and tensor.layout is torch.sparse_coo:
        return True
    if not is_readable(tensor) or not tensor.numel():
        return False
    # A sketch goes through the elements as the shape has them, and `x.expand(10**12)` stores only one.
    return tensor.numel() <= _MOST_REPEATED or distinct(tensor.detach()).numel() == tensor.numel()


def can_summarise(tensor: Tensor) -> bool:
    """Also the nested tensors that `nn.TransformerEncoder` makes of a padded batch on its fast path."""
    if type(tensor) is Tensor and tensor.is_nested:
        return not tensor.requires_grad and tensor.numel() > 0
    return can_read(tensor)


def _matrix(tensor: Tensor) -> Tensor:
    """As a matrix: `tensor.flatten(1)`."""
    values = tensor.detach()
    if values.is_sparse:
        values = values.to_dense()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    return values.reshape(values.shape[0] if values.dim() else 1, -1)


def _windows(matrix: Tensor) -> Iterator[tuple[slice, slice]]:
    rows, columns = matrix.shape
    width = min(columns, _SIDE)
    height = min(_BLOCK // width, _SIDE)
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            yield slice(top, top + height), slice(left, left + width)


def _wide(block: Tensor) -> Tensor:
    # Some accelerators have no float64.
    return (block if block.is_cuda else block.cpu()).to(torch.float64)


def _waves(frequencies: tuple[int, ...], start: int, count: int) -> Tensor:
    positions = torch.arange(start, start + count, device="cpu") % PERIOD
    turns = positions[:, None] * torch.tensor(frequencies, device="cpu") % PERIOD
    angles = turns.to(torch.float64) * (2 * math.pi / PERIOD)
    return torch.complex(angles.cos(), angles.sin())


@lru_cache(4)
def _column_waves(device: torch.device) -> Tensor:
    frequencies = (*FLAT_FREQUENCIES, *(along for _, along in GRID_FREQUENCIES))
    return torch.view_as_real(_waves(frequencies, 0, _SIDE)).flatten(1).to(device)


@lru_cache(16)
def _row_waves(frequencies: tuple[int, ...], count: int, device: torch.device) -> Tensor:
    return _waves(frequencies, 0, count).to(device)


def sketch(tensor: Tensor, times: Tensor | None = None) -> Sketch:
    """Of the tensor, or of its product with another, element by element."""
    matrix = _matrix(tensor)
    factors = None if times is None else _matrix(times)
    width = matrix.shape[1]
    down = (*(each * width % PERIOD for each in FLAT_FREQUENCIES), *(each for each, _ in GRID_FREQUENCIES))
    along = (*FLAT_FREQUENCIES, *(each for _, each in GRID_FREQUENCIES))
    projections = torch.zeros(len(down), dtype=torch.complex128, device="cpu")
    total = squares = 0.0
    for rows, columns in _windows(matrix):
        block = _wide(matrix[rows, columns])
        if factors is not None:
            block = block * _wide(factors[rows, columns]).to(block.device)
        total += block.sum().item()
        squares += torch.linalg.vector_norm(block).item() ** 2
        by_row = block @ _column_waves(block.device)[: block.shape[1]]
        by_row = torch.view_as_complex(by_row.view(len(block), -1, 2))
        part = (by_row * _row_waves(down, len(block), block.device)).sum(0).cpu()
        if rows.start or columns.start:
            part *= _waves(down, rows.start, 1)[0] * _waves(along, columns.start, 1)[0]
        projections += part
    numbers = torch.view_as_real(projections).flatten().tolist()
    if not squares < _HUGE**4:
        return Sketch(False, 0.0, 0.0, [0.0] * _FLAT, [0.0] * (len(numbers) - _FLAT))
    return Sketch(True, math.sqrt(squares), total, numbers[:_FLAT], numbers[_FLAT:])


@lru_cache(4)
def _noise(device: torch.device) -> Tensor:
    """Numbers of mean 0 and variance 1. Not from PyTorch's generator, whose stream differs between machines."""
    positions = torch.arange(1, _SIDE + 1, device="cpu")[:, None]
    turns = positions**3 % PERIOD * torch.tensor(FLAT_FREQUENCIES[: 3 * PROJECTIONS], device="cpu") % PERIOD
    return (math.sqrt(2) * (turns.to(torch.float64) * (2 * math.pi / PERIOD)).cos()).to(device)


def summarise(tensor: Tensor) -> Summary:
    """The first axis is assumed to be the batch."""
    matrix = _matrix(tensor)
    sums: Tensor | None = None
    is_finite = True
    for rows, columns in _windows(matrix):
        block = _wide(matrix[rows, columns])
        squares = torch.linalg.vector_norm(block)
        if not squares < _HUGE:
            is_finite = False
            block = block.where(block.abs() < _HUGE, 0.0)
            squares = torch.linalg.vector_norm(block)
        by_column, by_row, by_block = _noise(block.device).split(PROJECTIONS, 1)
        by_sample = block @ by_column[: block.shape[1]] * by_block[columns.start // _SIDE % _SIDE]
        order = by_row.roll(rows.start, 0)[: len(block)] if rows.start else by_row[: len(block)]
        moments = torch.stack([block.sum(), block.abs().sum(), squares * squares])
        part = torch.cat([moments, by_sample.sum(0), (by_sample * order).sum(0)])
        sums = part if sums is None else sums + part
    assert sums is not None
    numbers = sums.tolist()
    return Summary(1, matrix.numel(), numbers[:3], numbers[3 : 3 + PROJECTIONS], numbers[3 + PROJECTIONS :], is_finite)


def margin(tensor: Tensor) -> float | None:
    """How near to zero the nearest element is, over the root mean square. Exact zeros don't count."""
    nearest, squares = math.inf, 0.0
    matrix = _matrix(tensor)
    for window in _windows(matrix):
        sizes = _wide(matrix[window]).abs()
        nearest = min(nearest, sizes.where(sizes > 0, math.inf).min().item())
        squares += torch.linalg.vector_norm(sizes).item() ** 2
    return nearest / math.sqrt(squares / matrix.numel()) if 0 < squares < _HUGE else None
