"""Reads tensors of one element, such as a loss, without making the host wait for a device each time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.tensors import is_device_failure, is_readable
from gradblame.ledger.records import Late, Number


class Numbers:
    """On the CPU a number comes at once. On a device it is a `Late`, which the next `read` fills in."""

    def __init__(self) -> None:
        self._unread: list[tuple[list[Late], Tensor]] = []

    def take(self, tensor: Any) -> Number:
        """None for anything but one floating-point number. Call it inside `quietly()`."""
        if type(tensor) is not Tensor or tensor.numel() != 1:
            return None
        if tensor.is_cpu:
            value = tensor.item()
            return value if type(value) is float else None
        try:
            return (
                self._later([tensor.detach().sum()])[0] if tensor.is_floating_point() and is_readable(tensor) else None
            )
        except RuntimeError as error:
            if is_device_failure(error):
                return None
            raise

    def take_all(self, scalars: Sequence[Tensor]) -> list[Number]:
        """For results of gradblame's own, which are known to be readable."""
        places: dict[torch.device, list[int]] = defaultdict(list)
        for place, scalar in enumerate(scalars):
            places[scalar.device].append(place)
        found: dict[int, Number] = {}
        for device, group in places.items():
            chosen = [scalars[place] for place in group]
            values = torch.stack(chosen).tolist() if device.type == "cpu" else self._later(chosen)
            found.update(zip(group, values, strict=True))
        return [found[place] for place in range(len(scalars))]

    def _later(self, scalars: list[Tensor]) -> list[Late]:
        lates = [Late() for _ in scalars]
        self._unread.append((lates, torch.stack(scalars) if len(scalars) > 1 else scalars[0].view(1)))
        return lates

    def read(self) -> None:
        """One wait for all of them. If the device has failed, their values stay None."""
        unread, self._unread = self._unread, []
        if not unread:
            return
        lates, device = [late for group, _ in unread for late in group], unread[0][1].device
        try:
            values = torch.cat([tensor.to(device) for _, tensor in unread]).tolist()
        except RuntimeError as error:
            if not is_device_failure(error):
                raise
            values = [None] * len(lates)
        for late, value in zip(lates, values, strict=True):
            late.value, late.is_read = value, True
