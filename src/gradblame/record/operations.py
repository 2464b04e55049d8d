"""What each PyTorch function means to a close watch."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from types import FrameType
from typing import Any

from torch import Tensor

from gradblame.compat.tensors import PLAIN_TYPES


class Does(IntEnum):
    NOTHING = auto()  # asks about a tensor, not for its values
    COMPUTE = auto()
    VIEW = auto()
    MOVE = auto()  # copies elements, without arithmetic
    CREATE = auto()  # takes at most the shape and type of its arguments
    ALLOCATE = auto()
    WRAP = auto()  # copies values into a new tensor with no history
    ESCAPE = auto()  # hands values to Python or NumPy
    EXPOSE = auto()  # hands out a pointer, so that anything may write
    GET_GRAD = auto()
    SET_GRAD = auto()
    SET_DATA = auto()
    SET_REQUIRES_GRAD = auto()
    HOOK = auto()
    SWITCH_GRAD = auto()
    BACKWARD = auto()


def _named(does: Does, names: str) -> dict[str, Does]:
    return dict.fromkeys(names.split(), does)


_FUNCTIONS = {
    **_named(
        Does.NOTHING,
        "size dim ndimension numel nelement stride storage_offset element_size is_contiguous is_floating_point "
        "is_complex is_inference is_pinned is_shared is_conj is_neg is_signed is_same_size is_set_to get_device "
        "has_names _is_view _is_zerotensor __len__ __hash__ __repr__ __format__ __dir__ __bool__ __index__ "
        "__contains__ __deepcopy__ __reduce_ex__ __setstate__ result_type device _parse_to share_memory_ "
        "record_stream equal allclose _assert _check _record_function_enter_new _record_function_exit "
        "_has_compatible_shallow_copy_type",
    ),
    **_named(
        Does.VIEW,
        "view view_as t transpose permute squeeze unsqueeze expand expand_as narrow select split chunk unbind "
        "split_with_sizes tensor_split unflatten unfold movedim moveaxis swapaxes swapdims diagonal as_strided "
        "broadcast_to broadcast_tensors detach detach_ squeeze_ unsqueeze_ t_ transpose_ view_as_real __iter__ "
        "view_as_complex hsplit vsplit dsplit atleast_1d atleast_2d atleast_3d adjoint",
    ),
    **_named(
        Does.MOVE,
        "__getitem__ to cpu cuda type type_as float double half bfloat16 long int clone contiguous pin_memory "
        "reshape reshape_as flatten ravel repeat tile repeat_interleave cat concat concatenate stack vstack hstack "
        "index_select gather flip roll where masked_fill masked_select masked_scatter scatter index_copy index_put "
        "index_fill tril triu pad take take_along_dim embedding slice_scatter select_scatter dstack column_stack",
    ),
    **_named(
        Does.CREATE,
        "zeros_like ones_like rand_like randn_like randint_like full_like new_zeros new_ones new_full zeros ones "
        "rand randn randint randperm arange eye linspace",
    ),
    **_named(Does.ALLOCATE, "empty empty_like empty_strided new_empty new_empty_strided"),
    **_named(Does.WRAP, "tensor as_tensor asarray new_tensor new scalar_tensor full"),
    **_named(Does.ESCAPE, "item tolist numpy __array__ __float__ __int__"),
    **_named(Does.EXPOSE, "data_ptr storage untyped_storage _typed_storage __dlpack__ set_"),
    **_named(Does.HOOK, "register_hook retain_grad register_post_accumulate_grad_hook"),
    **_named(Does.BACKWARD, "backward grad"),
    "requires_grad_": Does.SET_REQUIRES_GRAD,
    "_set_grad_enabled": Does.SWITCH_GRAD,
}
_GETTERS = {**_named(Does.VIEW, "data T mT H mH real imag"), **_named(Does.GET_GRAD, "grad _grad")}
_SETTERS = {"data": Does.SET_DATA, "requires_grad": Does.SET_REQUIRES_GRAD, **_named(Does.SET_GRAD, "grad _grad")}
ROUNDINGS = frozenset({"round", "floor", "ceil", "sign", "trunc"})
# Their second tensor lends only its shape or type.
_FIRST_OPERAND_ONLY = frozenset({"to", "type_as", "view_as", "expand_as", "reshape_as", "resize_as_"})
_AUGMENTED = frozenset(
    f"__i{name}__" for name in ["add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
)


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    does: Does
    # Whether it writes its first argument.
    in_place: bool = False
    first_operand_only: bool = False


def describe(function: Any) -> Operation:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(function.__self__, "__name__", "")
        return Operation(attribute, (_GETTERS if name == "__get__" else _SETTERS).get(attribute, Does.NOTHING))
    does = _FUNCTIONS.get(name, Does.COMPUTE)
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch.distributed") or "c10d" in module:
        # A collective fills its buffers later and from another thread, so they must not be read.
        does = Does.EXPOSE
    writes = name == "__setitem__" or name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))
    return Operation(name, does, writes and does is Does.COMPUTE, name in _FIRST_OPERAND_ONLY)


class Call:
    """One intercepted call. It lives no longer than the call does."""

    __slots__ = ("args", "frame", "function", "inputs", "kwargs", "operation", "outputs", "targets")

    def __init__(
        self, function: Any, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType
    ) -> None:
        self.function = function
        self.operation = operation
        self.args = args
        self.kwargs = kwargs
        self.frame = frame
        self.inputs = tensors_in(args[:1] if operation.first_operand_only else args)
        # What it writes in place.
        self.targets: list[Tensor] = []
        self.outputs: list[Tensor] = []
        if kwargs:
            self.inputs += tensors_in([value for key, value in kwargs.items() if key != "out"])
            self.targets = tensors_in([kwargs.get("out")])
        if operation.in_place or (kwargs and kwargs.get("inplace")):
            self.targets = tensors_in(args[:1]) if args else self.inputs[:1]
        elif kwargs and kwargs.get("max_norm") is not None and operation.name.startswith("embedding"):
            self.targets = tensors_in(args[1:2])


def tensors_in(values: Any, depth: int = 3) -> list[Tensor]:
    """The plain tensors among some arguments, lists included."""
    found = []
    for value in values:
        if type(value) in PLAIN_TYPES:
            found.append(value)
        # A long list of numbers is not worth searching.
        elif (
            depth
            and isinstance(value, list | tuple)
            and value
            and (len(value) < 64 or type(value[0]) not in (int, float))
        ):
            found += tensors_in(value, depth - 1)
    return found
