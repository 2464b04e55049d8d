"""Small tensor helpers for the check."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.compat.objects import container_type, fields_of, is_a, items_of, namespace

HALVES = (torch.float16, torch.bfloat16)
# A prime, so that the pattern doesn't line up with the rows of a matrix.
_PERIOD = 8191


def is_inexact(value: Any) -> bool:
    return is_a(value, Tensor) and (value.is_floating_point() or value.is_complex())


def tensors_in(value: object, name: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in nested containers and plain objects once, with the expression that reaches it."""
    seen = set() if seen is None else seen
    pending: list[tuple[str, Any]] = [(name, value)]
    while pending:
        name, thing = pending.pop()
        if id(thing) in seen or is_a(thing, (nn.Module, type, FunctionType, ModuleType, int, float, str)):
            continue
        seen.add(id(thing))
        # Transformers' tokenizers return a UserDict.
        items = namespace(thing).get("data") if is_a(thing, UserDict) else thing
        if is_a(thing, Tensor):
            yield name, thing
        elif container_type(items):
            pending += reversed([(item_name(name, key), each) for key, each in items_of(items)])
        else:
            pending += reversed([(f"{name}.{key}", each) for key, each in fields_of(thing)])


def listed_tensors(values: list[Any] | tuple[Any, ...]) -> Iterator[Tensor]:
    """The tensors among a call's arguments. A pytree would miss a subclass of list, and run the user's code."""
    for value in values:
        if is_a(value, Tensor):
            yield value
        elif is_a(value, list | tuple):
            yield from listed_tensors(value)


def item_name(container: str, key: object) -> str:
    return f"{container}[{'...' if key is ... else repr(key)}]"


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
    """Computed in float32 at least, since a sum in half precision would be wrong."""
    return float(torch.linalg.vector_norm(tensor.to_dense(), dtype=torch.float32 if tensor.dtype in HALVES else None))
