"""Reading tensors and their memory safely, including sparse, nested, expanded, meta and freed ones."""

from __future__ import annotations

import cmath
import math
import weakref
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn import Parameter

from gradblame.compat.patches import Patches

_V = TypeVar("_V")

PLAIN_TYPES = frozenset({Tensor, Parameter})
# Inside this, neither subclasses nor the user's function modes see what gradblame asks of a tensor.
quietly = torch._C.DisableTorchFunction
_HAS_NAMES = hasattr(Tensor, "refine_names")
HAS_GRAD_BUFFERS = hasattr(FunctionCtx, "input_grad_buffers")
_FEW_ELEMENTS = 1 << 16
_CHECKED_DTYPES = {torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128}
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
_is_batched = torch._C._functorch.is_legacy_batchedtensor


def is_readable(tensor: Tensor) -> bool:
    """Whether the values lie in ordinary memory. Reading a storage that FSDP has emptied segfaults.

    To read all of the values, go through `distinct`.
    """
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.layout is torch.strided
        and (tensor.is_cpu or _computes_at_once(tensor.device.type))
        and not (tensor.is_nested or tensor.is_quantized or _is_wrapped(tensor) or _is_batched(tensor))
        and not tensor._is_zerotensor()
        and _fits_storage(tensor)
    )


def distinct(tensor: Tensor) -> Tensor:
    """A view of the same stored elements without their repeats, in any shape. `x.expand(10**12)` has only one."""
    tensor = _unnamed(tensor)
    if not _is_strided(tensor) or tensor.is_contiguous():
        return tensor
    sizes: list[int] = []
    strides: list[int] = []
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        # Windows that overlap, as those of `unfold` do, cover one longer stretch.
        for at, step in enumerate(strides):
            if stride % step == 0 and stride < sizes[at] * step:
                sizes[at] += (size - 1) * stride // step
                break
        else:
            if stride and size > 1:
                sizes.append(size)
                strides.append(stride)
    if _overlaps_much(sizes, strides):
        # No view has just those elements, so this takes in the ones between them.
        sizes, strides = [_span(sizes, strides)], [1]
    return tensor if math.prod(sizes) == tensor.numel() else tensor.detach().as_strided(sizes[::-1], strides[::-1])


def _is_strided(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _span(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """How many stored elements lie from a view's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def _overlaps_much(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    return math.prod(sizes) > max(_span(sizes, strides), _FEW_ELEMENTS)


def unexpanded(tensor: Tensor) -> Tensor:
    """With size 1 on each axis that `expand` made, so that it broadcasts to its own shape again."""
    if not _is_strided(tensor) or all(tensor.stride()):
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def has_overlaps(tensor: Tensor) -> bool:
    """Whether it repeats too many elements to be read in its own shape."""
    return _overlaps_much(tensor.shape, tensor.stride())


def _computes_at_once(device_type: str) -> bool:
    """False where there are no values, or where reading one would break a graph that is being captured."""
    if device_type in ("cuda", "xpu"):
        is_capturing = getattr(getattr(torch, device_type), "is_current_stream_capturing", bool)
        return not is_capturing()
    return device_type not in ("meta", "lazy", "xla", "hpu")


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "allocate memory", "bad_alloc", "Storage size calculation overflowed")
    return isinstance(error, MemoryError) or _says(error, signs)


def is_device_failure(error: BaseException) -> bool:
    """Whether memory ran out, or a kernel of the program's failed. One of our checks may be the first to raise it."""
    return is_out_of_memory(error) or _says(error, ("device-side assert", "CUDA error", "HIP error"))


def _says(error: BaseException, signs: tuple[str, ...]) -> bool:
    text = error.args[0] if isinstance(error, RuntimeError) and error.args else ""
    return isinstance(text, str) and any(sign in text for sign in signs)


def _fits_storage(tensor: Tensor) -> bool:
    if HAS_GRAD_BUFFERS and torch._C._current_graph_task_id() != -1 and tensor.numel():
        # Once Python has asked for a gradient's storage, the engine no longer offers that gradient as a buffer.
        try:
            tensor.detach().as_strided(tensor.shape, tensor.stride())
        except RuntimeError:
            return False
        return True
    try:
        room = tensor.untyped_storage().nbytes()
    except RuntimeError:
        # `torch.compile(mode="reduce-overhead")` locks the outputs of the step before.
        return False
    if 0 < tensor.nbytes <= room:
        return True
    # An expanded tensor is larger than the memory that it needs.
    end = tensor.storage_offset() + _span(tensor.shape, tensor.stride())
    return room > 0 and (not tensor.numel() or end * tensor.element_size() <= room)


def worst_of(tensor: Tensor) -> float:
    """NaN if the tensor is known to hold one, else Inf if it holds one, else 0. It needs no memory of its own."""
    if tensor.dtype not in _CHECKED_DTYPES or not is_readable(tensor):
        return 0.0
    values = distinct(tensor.detach() if tensor.requires_grad else tensor)
    try:
        # One reduction is the cheapest test, but a sum can overflow where no element does.
        if cmath.isfinite(values.sum().item()):
            return 0.0
        values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
        lowest = values.amin().item()
        worst = abs(values.amax().item() if math.isfinite(lowest) else lowest)
    except RuntimeError as error:
        if is_device_failure(error):
            return 0.0
        raise
    return 0.0 if math.isfinite(worst) else worst


def is_finite(tensor: Tensor) -> bool:
    """False only if the tensor is known to hold a NaN or an Inf."""
    return not worst_of(tensor)


def worst_of_each(tensors: Sequence[Tensor]) -> list[float]:
    """As `worst_of`, with one wait for a device. There, a sum that overflows float32 counts as an Inf."""
    readable = {
        at: distinct(each.detach())
        for at, each in enumerate(tensors)
        if each.dtype in _CHECKED_DTYPES and is_readable(each)
    }
    sums = [
        each.sum(dtype=torch.float32 if each.element_size() == 2 and not each.is_cpu else None)
        for each in readable.values()
    ]
    found = [0.0] * len(tensors)
    for (at, each), total in zip(readable.items(), read_numbers(sums), strict=False):
        if not cmath.isfinite(total):
            found[at] = worst_of(each) if each.is_cpu else abs(total)
    return found


def non_finite_among(tensors: Sequence[Tensor]) -> list[tuple[Tensor, float]]:
    """Those that hold a NaN or an Inf, each with its `worst_of`. If none does, the host waits for a device once."""
    if len(tensors) > 1 and not tensors[0].is_cpu:
        tensors = [each for each, worst in zip(tensors, worst_of_each(tensors), strict=True) if worst]
    return [(each, worst) for each in tensors if (worst := worst_of(each))]


def read_numbers(scalars: list[Tensor]) -> list[float]:
    """With one wait for a device. Nothing, if the device has failed."""
    device = next((each.device for each in scalars if not each.is_cpu), None)
    try:
        if device is None:
            return [each.item() for each in scalars]
        return torch.stack([each.to(device) for each in scalars]).tolist()
    except RuntimeError as error:
        if is_device_failure(error):
            return []
        raise


def has_nan(tensor: Tensor) -> bool:
    return math.isnan(worst_of(tensor))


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
    try:
        return tensor.untyped_storage()._cdata  # type: ignore[no-any-return]
    except RuntimeError:
        return 0


def is_borrowed(tensor: Tensor) -> bool:
    """Whether something else in this process owns the memory, as a NumPy array does."""
    if type(tensor) is not Tensor or not tensor.is_cpu or not memory_of(tensor):
        return False
    storage = tensor.untyped_storage()
    return not (storage.resizable() or storage.is_shared())


def all_of_memory(tensor: Tensor) -> Tensor:
    """The tensor's whole storage, as a flat tensor of the same dtype."""
    return _unnamed(tensor.detach()).as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def stored_range(tensor: Tensor) -> Tensor:
    """The memory from the tensor's first element to its last, as a flat tensor."""
    return _unnamed(tensor.detach()).as_strided((_span(tensor.shape, tensor.stride()) if tensor.numel() else 0,), (1,))


def _unnamed(tensor: Any) -> Tensor:
    return tensor.detach().rename(None) if _HAS_NAMES and tensor.has_names() else tensor  # type: ignore[no-any-return]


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
    """A dict by storage. An entry is dropped when its storage is freed."""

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
    """A weak reference that can be told from the program's own."""

    __slots__ = ()


class _NotesDropped:
    """Replaces the `weakref` module for `swap_tensors`, and hides our references from it."""

    def __getattr__(self, name: str) -> object:
        return getattr(weakref, name)

    def getweakrefs(self, tensor: Tensor) -> list[object]:
        for each in weakref.getweakrefs(tensor):
            if type(each) is _Note:
                each.__callback__(each)
        return [each for each in weakref.getweakrefs(tensor) if type(each) is not _Note]


def allow_swaps(patches: Patches) -> None:
    """`swap_tensors` refuses a tensor with a weak reference, so ours must be dropped first."""
    if vars(torch.utils).get("weakref") is weakref:
        patches.set(torch.utils, "weakref", _NotesDropped())


class ByTensor(Generic[_V]):
    """A dict by tensor object, which keeps no tensor alive.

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
