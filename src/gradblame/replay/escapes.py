"""Values that leave PyTorch and come back, as in `loss + 0.1 * reg.item()` or `torch.from_numpy(h.detach().numpy())`.

They are recognised by their values. The tape then has a call that joins them again: it gives the same value, and a
graph only if the stop at which the value left is lifted.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from gradblame.replay.tape import Slot
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.arithmetic import is_multiple, is_round

_MOST_NUMBERS, _MOST_ARRAYS = 4096, 32
# A number may be a simple function of one of the last few.
_RECENT = 8
_ROUNDING = 1e-15


@dataclass(frozen=True)
class Escaped:
    slot: Slot
    value: Any
    stack: CallStack


class Escapes:
    def __init__(self) -> None:
        self._numbers: dict[float, Escaped] = {}
        self._arrays: deque[Escaped] = deque(maxlen=_MOST_ARRAYS)
        # The last one that left before any pass had used it. A loss that is logged after its pass is not one.
        self.suspect: Escaped | None = None

    def __bool__(self) -> bool:
        return bool(self._numbers or self._arrays)

    def leave(self, slot: Slot, tensor: Tensor, stack: CallStack) -> None:
        values = tensor.detach().cpu()
        escaped = Escaped(slot, values.item() if values.numel() == 1 else values.clone(), stack)
        if values.numel() != 1:
            self._arrays.append(escaped)
        elif isinstance(escaped.value, float) and not is_round(escaped.value):
            self._numbers.pop(escaped.value, None)
            self._numbers[escaped.value] = escaped
            if len(self._numbers) > _MOST_NUMBERS:
                del self._numbers[next(iter(self._numbers))]
        if slot.call is not None and not slot.call.is_spent:
            self.suspect = escaped

    def source_of_number(self, number: float) -> tuple[Slot, float] | None:
        """The escaped number that this one was computed from, and the derivative."""
        if escaped := self._numbers.get(number):
            return escaped.slot, 1.0
        for left, escaped in islice(reversed(self._numbers.items()), _RECENT):
            if (slope := _slope(number, left)) is not None:
                return escaped.slot, slope
        return None

    def sources_of_tensor(self, tensor: Tensor) -> tuple[list[int] | None, list[Slot]] | None:
        """An escaped array with these values, or else the places of escaped numbers in it, and their slots."""
        flat = tensor.detach().cpu().flatten()
        for escaped in reversed(self._arrays):
            if escaped.value.numel() == len(flat) and torch.equal(escaped.value.flatten().to(flat.dtype), flat):
                return (None, [escaped.slot]) if flat.any() else None
        values = flat.tolist() if self._numbers and len(flat) <= _MOST_NUMBERS else []
        found = {place: self._numbers[value].slot for place, value in enumerate(values) if value in self._numbers}
        return (list(found), list(found.values())) if found else None


def _slope(number: float, left: float) -> float | None:
    """For `0.1 * left`, `left / 3`, `2 / left` and `left + 1e-8`."""
    if is_multiple(number, left):
        return number / left
    if is_round(number * left):
        return -number / left
    # Sums of float32 numbers are exact in float64, and round to few digits more often. So only small offsets count.
    offset, error = number - left, _ROUNDING * abs(number)
    return 1.0 if 1e6 * error < abs(offset) < 1e-2 * abs(left) and is_round(offset, error) else None


def rejoined_number(number: float, slope: float, source: Tensor) -> float | Tensor:
    return number + slope * (source - source.detach()).reshape(()) if source.requires_grad else number


def rejoined_tensor(constant: Tensor, places: Sequence[int] | None, slope: float, *sources: Tensor) -> Tensor:
    if not any(source.requires_grad for source in sources):
        return constant.clone()
    zeros = torch.cat([slope * (source - source.detach()).flatten().to(constant) for source in sources])
    if places is not None:
        zeros = constant.new_zeros(constant.numel()).index_put((torch.tensor(places, device=constant.device),), zeros)
    return constant + zeros.view(constant.shape)
