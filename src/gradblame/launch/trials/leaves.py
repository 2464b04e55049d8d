"""Names for a run's leaf tensors that hold in another run of the program, edited or not.

The ledger's keys would not do: they follow the order of passes and updates, which is what repairs change.
"""

from __future__ import annotations

import gc
import math
from collections import Counter

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook as on_new_module
from torch.nn.modules.module import register_module_parameter_registration_hook as on_new_parameter
from torch.utils.weak import WeakIdKeyDictionary

from gradblame.launch.trials.outcome import Fingerprint, Leaf


class Leaves:
    def __init__(self) -> None:
        # Tensor -> Leaf.
        self.known = WeakIdKeyDictionary()
        self._seen: Counter[str] = Counter()
        # Parameter -> its key, its module's id, and its attribute there.
        self._births = WeakIdKeyDictionary()
        # A module's id -> its name in its parent, and the parent's id.
        self._owners: dict[int, tuple[str, int | None]] = {}
        self._is_unregistered: dict[Leaf, bool] = {}
        on_new_parameter(self._parameter_made)
        on_new_module(self._module_made)

    def _key(self, likeness: str) -> str:
        self._seen[likeness] += 1
        return f"{likeness} #{self._seen[likeness]}"

    def _parameter_made(self, module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        if parameter is not None and parameter not in self._births:
            self._owners.setdefault(id(module), (type(module).__name__, None))
            self._births[parameter] = self._key(f"{type(module).__name__}.{name}"), id(module), name

    def _module_made(self, parent: nn.Module, name: str, module: nn.Module | None) -> None:
        self._owners.setdefault(id(parent), (type(parent).__name__, None))
        self._owners[id(module)] = name, id(parent)

    def of(self, tensor: Tensor, variable: str | None = None) -> Leaf:
        """`variable` is what the program calls it, if that is known at first sight."""
        leaf: Leaf | None = self.known.get(tensor)
        if leaf is None:
            shape, is_parameter = tuple(tensor.shape), isinstance(tensor, nn.Parameter)
            if tensor in self._births:
                key, owner, name = self._births[tensor]
                seen = set()
                while owner is not None and owner not in seen:
                    seen.add(owner)
                    part, owner = self._owners[owner]
                    name = f"{part}.{name}"
                name = f"`{name}`"
            else:
                # Bare and copied tensors are known by the values that they start with.
                key = self._key(f"{shape} {size(tensor):.5g}")
                name = f"a {'Parameter' if is_parameter else 'tensor'} of shape {list(shape)}"
            leaf = self.known[tensor] = Leaf(key, f"`{variable}`" if variable else name, shape, is_parameter)
        return leaf

    def unregistered(self, tensors: list[Tensor]) -> list[Tensor]:
        """The Parameters among them that belong to no module."""
        unborn = [each for each in tensors if isinstance(each, nn.Parameter) and each not in self._births]
        if new := [each for each in unborn if self.of(each) not in self._is_unregistered]:
            # Copied and unpickled modules register nothing.
            modules = (each for each in gc.get_objects() if issubclass(type(each), nn.Module))
            owned = {id(each) for module in modules for each in vars(module).get("_parameters", {}).values()}
            self._is_unregistered.update({self.of(each): id(each) not in owned for each in new})
        return [each for each in unborn if self._is_unregistered[self.of(each)]]


def size(tensor: Tensor) -> float:
    """A number's value, or the norm of anything larger. NaN for tensors that can't be read."""
    try:
        values = _flat(tensor)
        return float(values if values.numel() == 1 else torch.linalg.vector_norm(values))
    except (RuntimeError, TypeError):
        return math.nan


def fingerprint(tensor: Tensor) -> Fingerprint:
    try:
        values = _flat(tensor)
        direction = torch.arange(values.numel(), device=values.device).remainder(8191).float().square().cos()
        return Fingerprint(float(torch.linalg.vector_norm(values)), float(values @ direction))
    except (RuntimeError, TypeError):
        return Fingerprint(math.nan, math.nan)


def _flat(tensor: Tensor) -> Tensor:
    values = tensor.detach()
    if values.is_sparse:
        values = values.coalesce().values()
    return (torch.view_as_real(values) if values.is_complex() else values).float().flatten()
