"""Small tensor chores that the check shares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType

import torch
from torch import Tensor, nn

# A prime, so that the pattern doesn't line up with the rows of a matrix.
_PERIOD = 8191


def is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def tensors_in(value: object, name: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in nested containers and plain objects once, with the expression that reaches it."""
    seen = set() if seen is None else seen
    if id(value) in seen or isinstance(value, nn.Module | type | FunctionType | ModuleType):
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(each, f"{name}[{key!r}]", seen)
    else:
        for key in [*getattr(value, "__dict__", ()), *getattr(value, "__dataclass_fields__", ())]:
            yield from tensors_in(getattr(value, key, None), f"{name}.{key}", seen)


def noise_like(tensor: Tensor, *seeds: int) -> Tensor:
    """Standard normal values from a private generator. A large tensor repeats them: drawing costs more than a pass."""
    generator = torch.Generator().manual_seed(hash(seeds) % 2**32)
    count = tensor.numel()
    values = torch.randn(min(count, _PERIOD), generator=generator, dtype=tensor.dtype, device="cpu").to(tensor.device)
    if count > _PERIOD:
        values = values.repeat(-(-count // _PERIOD))[:count]
    return values.view(tensor.shape)


def dot(one: Tensor, other: Tensor) -> float:
    return float(torch.vdot(one.to_dense().reshape(-1), other.to_dense().reshape(-1)).real)


def share_moved(now: Tensor, then: Tensor) -> float:
    return int((now.to_dense() != then.to_dense()).sum()) / (now.numel() or 1)


def norm(tensor: Tensor) -> float:
    return float(dot(tensor, tensor) ** 0.5)
