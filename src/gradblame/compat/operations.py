"""The one table of operations: what each PyTorch function means to gradblame."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any


class OpKind(IntEnum):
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


def _named(kind: OpKind, names: str) -> dict[str, OpKind]:
    return dict.fromkeys(names.split(), kind)


_FUNCTIONS = {
    **_named(
        OpKind.NOTHING,
        "size dim ndimension numel nelement stride storage_offset element_size is_contiguous is_floating_point "
        "is_complex is_inference is_pinned is_shared is_conj is_neg is_signed is_same_size is_set_to get_device "
        "has_names _is_view _is_zerotensor __len__ __hash__ __repr__ __format__ __dir__ __bool__ __index__ "
        "__contains__ __deepcopy__ __reduce_ex__ __setstate__ result_type device _parse_to share_memory_ "
        "record_stream equal allclose _assert _check _record_function_enter_new _record_function_exit "
        "_has_compatible_shallow_copy_type",
    ),
    **_named(
        OpKind.VIEW,
        "view view_as t transpose permute squeeze unsqueeze expand expand_as narrow select split chunk unbind "
        "split_with_sizes tensor_split unflatten unfold movedim moveaxis swapaxes swapdims diagonal as_strided "
        "broadcast_to broadcast_tensors detach detach_ squeeze_ unsqueeze_ t_ transpose_ view_as_real __iter__ "
        "view_as_complex hsplit vsplit dsplit atleast_1d atleast_2d atleast_3d adjoint",
    ),
    **_named(
        OpKind.MOVE,
        "__getitem__ to cpu cuda type type_as float double half bfloat16 long int clone contiguous pin_memory "
        "reshape reshape_as flatten ravel repeat tile repeat_interleave cat concat concatenate stack vstack hstack "
        "index_select gather flip roll where masked_fill masked_select masked_scatter scatter index_copy index_put "
        "index_fill tril triu pad take take_along_dim embedding slice_scatter select_scatter dstack column_stack",
    ),
    **_named(
        OpKind.CREATE,
        "zeros_like ones_like rand_like randn_like randint_like full_like new_zeros new_ones new_full zeros ones "
        "rand randn randint randperm arange eye linspace",
    ),
    **_named(OpKind.ALLOCATE, "empty empty_like empty_strided new_empty new_empty_strided"),
    **_named(OpKind.WRAP, "tensor as_tensor asarray new_tensor new scalar_tensor full"),
    **_named(OpKind.ESCAPE, "item tolist numpy __array__ __float__ __int__"),
    **_named(OpKind.EXPOSE, "data_ptr storage untyped_storage _typed_storage __dlpack__ set_"),
    **_named(OpKind.HOOK, "register_hook retain_grad register_post_accumulate_grad_hook"),
    **_named(OpKind.BACKWARD, "backward grad"),
    "requires_grad_": OpKind.SET_REQUIRES_GRAD,
    "_set_grad_enabled": OpKind.SWITCH_GRAD,
}
_GETTERS = {**_named(OpKind.VIEW, "data T mT H mH real imag"), **_named(OpKind.GET_GRAD, "grad _grad")}
_SETTERS = {"data": OpKind.SET_DATA, "requires_grad": OpKind.SET_REQUIRES_GRAD, **_named(OpKind.SET_GRAD, "grad _grad")}
ROUNDINGS = frozenset({"round", "floor", "ceil", "sign", "trunc"})
# Their second tensor lends only its shape or type.
_FIRST_OPERAND_ONLY = frozenset({"to", "type_as", "view_as", "expand_as", "reshape_as", "resize_as_"})
_AUGMENTED = frozenset(
    f"__i{name}__" for name in ["add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
)


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    kind: OpKind
    # Whether it writes its first argument.
    in_place: bool = False
    first_operand_only: bool = False


def describe(function: Any) -> Operation:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(function.__self__, "__name__", "")
        return Operation(attribute, (_GETTERS if name == "__get__" else _SETTERS).get(attribute, OpKind.NOTHING))
    kind = _FUNCTIONS.get(name, OpKind.COMPUTE)
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch.distributed") or "c10d" in module:
        # A collective fills its buffers later and from another thread, so they must not be read.
        kind = OpKind.EXPOSE
    writes = name == "__setitem__" or name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))
    return Operation(name, kind, writes and kind is OpKind.COMPUTE, name in _FIRST_OPERAND_ONLY)
