"""Looking at tensors and their memory without tripping over the exotic ones."""

from __future__ import annotations

import cmath
import weakref
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter

from gradblame.compat.patches import Patches

_V = TypeVar("_V")

PLAIN_TYPES = frozenset({Tensor, Parameter})
# Inside this, neither subclasses nor the user's function modes see what gradblame asks of a tensor.
quietly = torch._C.DisableTorchFunction
_HAS_NAMES = hasattr(Tensor, "refine_names")
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
_is_batched = torch._C._functorch.is_legacy_batchedtensor


def is_readable(tensor: Tensor) -> bool:
    """Whether the values lie in ordinary memory. Reading a storage that FSDP has emptied segfaults."""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.layout is torch.strided
        and (tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing()))
        and not (tensor.is_nested or tensor.is_quantized or _is_wrapped(tensor) or _is_batched(tensor))
        and not tensor._is_zerotensor()
        and _fits_storage(tensor)
    )


def _fits_storage(tensor: Tensor) -> bool:
    room = tensor.untyped_storage().nbytes()
    if 0 < tensor.nbytes <= room:
        return True
    # An expanded tensor is larger than the memory that it needs.
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return room > 0 and (not tensor.numel() or (tensor.storage_offset() + last + 1) * tensor.element_size() <= room)


def is_finite(tensor: Tensor) -> bool:
    """False only if the tensor is known to hold a NaN or an Inf."""
    if tensor.dtype not in _CHECKED_DTYPES or not is_readable(tensor):
        return True
    values = tensor.detach()
    # One reduction is the cheapest test, but a sum can overflow where no element does.
    return cmath.isfinite(values.sum().item()) or bool(values.isfinite().all())


_CHECKED_DTYPES = frozenset(
    {torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128}
)


def has_nan(tensor: Tensor) -> bool:
    return not is_finite(tensor) and bool(tensor.detach().isnan().any())


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """Empty for the older kind of nested tensor, which raises if asked."""
    return () if tensor.is_nested and tensor.layout is torch.strided else tuple(tensor.shape)


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def identity(tensor: Tensor) -> int:
    """Equal for two Python objects that wrap the same tensor."""
    return tensor._cdata


def memory_of(tensor: Tensor) -> int:
    """Equal for tensors that share memory, while it lives. Zero for a tensor with none of its own."""
    if not torch._C._has_storage(tensor) or _is_wrapped(tensor):
        return 0
    return tensor.untyped_storage()._cdata  # type: ignore[no-any-return]


def all_of_memory(tensor: Tensor) -> Tensor:
    """The tensor's whole storage, as a flat tensor of the same dtype."""
    values: Any = tensor.detach()
    if _HAS_NAMES and values.has_names():
        values = values.rename(None)
    return torch.as_strided(values, (tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def laid_out_like(flat: Tensor, tensor: Tensor) -> Tensor:
    """The view of `flat` that `tensor` is of its own storage."""
    return flat.as_strided(tensor.size(), tensor.stride(), tensor.storage_offset())


def same_values(first: Tensor, second: Tensor) -> bool:
    """As `torch.equal`, with NaN equal to itself."""
    if first.shape != second.shape or first.dtype != second.dtype or first.device != second.device:
        return False
    if first.dtype not in _CHECKED_DTYPES:
        # Many dtypes have no arithmetic, so compare their bytes.
        return torch.equal(*(each.contiguous().view(-1).view(torch.uint8) for each in (first, second)))
    return torch.equal(first, second) or bool(((first == second) | ((first != first) & (second != second))).all())


class ByMemory(Generic[_V]):
    """Notes on storages, which go when the storage does."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[object, _V]] = {}

    def get(self, tensor: Tensor) -> _V | None:
        entry = self.entries.get(memory_of(tensor))
        return entry[1] if entry else None

    def set(self, tensor: Tensor, value: _V) -> None:
        key, entries = memory_of(tensor), self.entries
        if key:
            entries[key] = weakref.ref(tensor.untyped_storage(), lambda _: entries.pop(key, None)), value

    def discard(self, tensor: Tensor) -> None:
        self.entries.pop(memory_of(tensor), None)


class _Note(weakref.ref[Tensor]):
    """A weak reference of gradblame's own."""

    __slots__ = ()


class _NotesDropped:
    """The `weakref` module as `swap_tensors` sees it."""

    def __getattr__(self, name: str) -> object:
        return getattr(weakref, name)

    def getweakrefs(self, tensor: Tensor) -> list[object]:
        for each in weakref.getweakrefs(tensor):
            if type(each) is _Note:
                each.__callback__(each)
        return [each for each in weakref.getweakrefs(tensor) if type(each) is not _Note]


def allow_swaps(patches: Patches) -> None:
    """`swap_tensors` refuses a tensor with a weak reference, so the notes on it must go first."""
    if vars(torch.utils).get("weakref") is weakref:
        patches.set(torch.utils, "weakref", _NotesDropped())


class ByTensor(Generic[_V]):
    """Notes on tensor objects.

    PyTorch won't convert or swap a parameter that has a weak reference. So a parameter is known by its
    id and address instead, which is safe only if `forget_parameters` is called often.
    """

    def __init__(self) -> None:
        self.entries: dict[int, tuple[object, _V]] = {}

    def get(self, tensor: Tensor) -> _V | None:
        entry = self.entries.get(id(tensor))
        if entry is None or (type(entry[0]) is int and entry[0] != memory_of(tensor)):
            return None
        return entry[1]

    def set(self, tensor: Tensor, value: _V) -> None:
        key, entries = id(tensor), self.entries
        if type(tensor) is Tensor and not torch.__future__.get_swap_module_params_on_conversion():
            entries[key] = _Note(tensor, lambda _: entries.pop(key, None)), value
        else:
            entries[key] = memory_of(tensor), value

    def discard(self, tensor: Tensor) -> None:
        self.entries.pop(id(tensor), None)

    def forget_parameters(self) -> None:
        for key, entry in list(self.entries.items()):
            if type(entry[0]) is int:
                self.entries.pop(key, None)
