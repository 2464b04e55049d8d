"""Arithmetic on sketches, and the sketch of a fused weight from those of its parts."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gradblame.compare.recording import FLAT_FREQUENCIES, GRID_FREQUENCIES, PERIOD, Sketch

# How some tensors make up one: one after another in memory; or, as matrices, stacked, side by side, or transposed.
Layout = Literal["flat", "rows", "columns", "transposed"]


def scaled(sketch: Sketch, factor: float) -> Sketch:
    flat, grid = ([each * factor for each in numbers] for numbers in (sketch.flat, sketch.grid))
    return Sketch(sketch.finite, sketch.norm * abs(factor), sketch.total * factor, flat, grid)


def difference(first: Sketch, second: Sketch) -> Sketch:
    """The sketch of `first - second`. Its norm is an estimate."""
    flat = [a - b for a, b in zip(first.flat, second.flat, strict=True)]
    grid = [a - b for a, b in zip(first.grid, second.grid, strict=True)]
    norm = math.hypot(*flat, *grid) / math.sqrt(len(FLAT_FREQUENCIES) + len(GRID_FREQUENCIES))
    return Sketch(first.finite and second.finite, norm, first.total - second.total, flat, grid)


@dataclass(frozen=True)
class Vector:
    """What a recording knows of a tensor. Only two with matching layouts can be compared."""

    # Each has the tensor's norm as its expected magnitude.
    points: tuple[complex, ...]
    # The projection on the constant direction, which the waves measure poorly.
    level: float
    norm: float
    finite: bool = True

    def minus(self, other: Vector, factor: float = 1.0) -> Vector:
        points = tuple(a - factor * b for a, b in zip(self.points, other.points, strict=True))
        level = self.level - factor * other.level
        return Vector(points, level, max(_spread(points), abs(level)), self.finite and other.finite)

    def distance(self, other: Vector, factor: float = 1.0) -> float:
        """An estimate of the norm of the difference from `factor` times the other; infinite if just one has a NaN."""
        if self.finite != other.finite:
            return math.inf
        # The component along the other is known better than the rest, since the other's norm is exact.
        along = self.dot(other) / other.square if other.square and self.points != other.points else 1.0
        across = _spread(self.minus(other, along).points) if other.square else self.norm
        return max(math.hypot((along - factor) * other.norm, across), abs(self.level - factor * other.level))

    def dot(self, other: Vector) -> float:
        return sum((a * b.conjugate()).real for a, b in zip(self.points, other.points, strict=True)) / len(self.points)

    @cached_property
    def square(self) -> float:
        return self.dot(self)

    def cosine(self, other: Vector) -> float:
        lengths = math.sqrt(self.square) * math.sqrt(other.square)
        return self.dot(other) / lengths if lengths else 0.0


def _spread(points: Sequence[complex]) -> float:
    return math.hypot(*map(abs, points)) / math.sqrt(len(points))


def common_factor(pairs: Iterable[tuple[Vector, Vector]]) -> float:
    """The factor that best fits `new = factor * old` over all (old, new) pairs."""
    products = [(old.dot(new), old.square) for old, new in pairs]
    squares = sum(square for _, square in products)
    return sum(product for product, _ in products) / squares if squares else 1.0


def assembled(parts: Sequence[tuple[Sequence[int], Sketch | None]], layout: Layout) -> Vector:
    """From each part's shape and sketch. A part with no sketch is all zeros."""
    points = [0j] * len(FLAT_FREQUENCIES if layout == "flat" else GRID_FREQUENCIES)
    frequencies = FLAT_FREQUENCIES if layout == "flat" else [pair[layout == "columns"] for pair in GRID_FREQUENCIES]
    offset = size = 0
    for shape, sketch in parts:
        if sketch is not None:
            numbers = sketch.flat if layout == "flat" else sketch.grid
            for index, frequency in enumerate(frequencies):
                at = 2 * (index ^ 1 if layout == "transposed" else index)
                turn = cmath.rect(1, 2 * math.pi * (frequency * offset % PERIOD) / PERIOD) if offset else 1
                points[index] += complex(numbers[at], numbers[at + 1]) * turn
        offset += math.prod(shape if layout == "flat" else shape[1:] if layout == "columns" else shape[:1])
        size += math.prod(shape)
    sketches = [sketch for _, sketch in parts if sketch is not None]
    level = sum(each.total for each in sketches) / math.sqrt(size)
    norm = math.hypot(*(each.norm for each in sketches))
    return Vector(tuple(points), level, norm, all(each.finite for each in sketches))
