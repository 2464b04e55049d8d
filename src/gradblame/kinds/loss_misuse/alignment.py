"""Finds how a sequence's targets are shifted against its inputs. For a language model, target t is input t + 1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

_SAMPLED_ROWS = 16
_OFFSETS = (0, 1, 2, 3)
_FEWEST_COMPARISONS = 8
# Inputs and targets may be padded separately, so that an end-of-text target has padding as its input.
_MOSTLY = 0.75


class Alignment(NamedTuple):
    """Target t of each sequence is input t + `offset`."""

    offset: int
    # Whether a sequence has as many targets as inputs.
    is_whole: bool
    # The axis of the inputs that is time.
    axis: int
    # One target from the middle of a sequence: its position there, and its index among all targets.
    position: int
    target: int


def alignments(inputs: Tensor, targets: Tensor, ignore_index: int | None) -> Iterator[Alignment]:
    """`inputs` has two axes. The targets are usually flattened, so this tries time as either axis of each."""
    flat = targets.flatten()
    for axis, rows in ((1, inputs), (0, inputs.T)):
        count, length = rows.shape
        width = len(flat) // count
        if len(flat) % count or not 0 <= length - width <= max(_OFFSETS):
            continue
        given = rows[:_SAMPLED_ROWS].tolist()
        for strides in dict.fromkeys([(width, 1), (1, count)]):
            wanted = flat.contiguous().as_strided((count, width), strides)[:_SAMPLED_ROWS].tolist()
            for offset in _OFFSETS:
                if place := _matching_place(given, wanted, offset, ignore_index):
                    index = place[0] * strides[0] + place[1] * strides[1]
                    yield Alignment(offset, width == length, axis, place[1], index)


def _matching_place(
    inputs: list[list[int]], targets: list[list[int]], offset: int, ignore_index: int | None
) -> tuple[int, int] | None:
    """The row and position of one target, if the targets have this offset."""
    # Repeated tokens, such as padding, match at any offset. So a token counts only if it differs from the rival's.
    rival = 0 if offset == 1 else 1
    matches: dict[tuple[int, int], bool] = {}
    for row, (given, wanted) in enumerate(zip(inputs, targets, strict=True)):
        for position, target in enumerate(wanted[: len(given[max(offset, rival) :])]):
            if target != ignore_index and given[position + offset] != given[position + rival]:
                matches[row, position] = target == given[position + offset]
    # A model that corrects or denoises a text has most of its inputs as targets, but not all.
    needed = _MOSTLY if offset else 1
    if len(matches) < _FEWEST_COMPARISONS or sum(matches.values()) < needed * len(matches):
        return None
    places = sorted(filter(matches.get, matches), key=lambda place: place[1])
    return places[len(places) // 2]
