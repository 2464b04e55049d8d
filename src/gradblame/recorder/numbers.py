"""Reads tensors of one element, such as a loss, without making the host wait for a device each time."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gradblame.compat.tensors import is_readable, read_numbers
from gradblame.ledger.records import Late


class Numbers:
    def __init__(self) -> None:
        self.unread: list[tuple[Late, Tensor]] = []

    def take(self, tensor: Any) -> float | Late | None:
        """On the CPU, its value. On a device, a `Late` that the next `read` fills in. Call it inside `quietly()`."""
        if type(tensor) is not Tensor or tensor.numel() != 1:
            return None
        if tensor.is_cpu:
            value = tensor.item()
            return value if type(value) is float else None
        if not tensor.is_floating_point() or not is_readable(tensor):
            return None
        late = Late()
        self.unread.append((late, tensor.detach().sum()))
        return late

    def read(self) -> None:
        """One wait for all of them. If the device has failed, their values stay None."""
        unread, self.unread = self.unread, []
        for (late, _), value in zip(unread, read_numbers([tensor for _, tensor in unread]), strict=False):
            late.value = value
        for late, _ in unread:
            late.is_read = True
