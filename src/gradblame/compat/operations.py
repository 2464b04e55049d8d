"""Groups of operations that several parts share, whatever the spelling: `add`, `+=`, `AddBackward0`. No torch."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any

_OPERATOR = re.compile(r"__([ir]?)(add|sub|mul|div|truediv|floordiv|mod|pow|matmul|and|or|xor|neg|abs|[gs]etitem)__")
_SYNONYMS = {"truediv": "div", "truedivide": "div", "divide": "div", "multiply": "mul", "subtract": "sub"}
_MOST_NAMES = 4096


@lru_cache(_MOST_NAMES)
def canonical(name: str) -> str:
    """`logsoftmax` for `log_softmax` and `LogSoftmaxBackward0`; `add` for `add_`, `__iadd__` and `__radd__`.

    `rsub`, `rdiv` and `rpow` keep their `r`, since their operands are swapped.
    """
    if operator := _OPERATOR.fullmatch(name):
        name = _SYNONYMS.get(operator[2], operator[2])
        return f"r{name}" if operator[1] == "r" and name in ("sub", "div", "pow") else name
    if name.endswith("__"):
        return name
    name = re.sub(r".*::|(?<=.)Backward\w*$|_", "", name).lower()
    return _SYNONYMS.get(name, name)


def is_in_place(name: str) -> bool:
    """Whether the function or method of this name writes its first argument."""
    if operator := _OPERATOR.fullmatch(name):
        return operator[1] == "i" or operator[2] == "setitem"
    return name.endswith("_") and not name.endswith("__")


class Ops(frozenset[str]):
    """A set of operations. `in` takes the name of a function, a method or a node."""

    # Trackers ask about each traced call and each node.
    _answers: dict[object, bool]

    def __new__(cls, names: str, *others: Ops) -> Ops:
        made = super().__new__(cls, frozenset(map(canonical, names.split())).union(*others))
        made._answers = {}
        return made

    def __contains__(self, name: object) -> bool:
        try:
            return self._answers[name]
        except KeyError:
            answer = isinstance(name, str) and super().__contains__(canonical(name))
            if len(self._answers) < _MOST_NAMES:
                self._answers[name] = answer
            return answer


# Their result shares its operand's memory.
VIEWS = Ops(
    "view view_as t transpose permute squeeze unsqueeze expand expand_as narrow select slice split chunk unbind alias "
    "split_with_sizes tensor_split unflatten unfold movedim moveaxis swapaxes swapdims diagonal as_strided adjoint "
    "broadcast_to broadcast_tensors detach view_as_real view_as_complex hsplit vsplit dsplit atleast_1d atleast_2d "
    "atleast_3d reshape_alias __iter__"
)
CONVERSIONS = Ops("to to_copy cpu cuda type type_as float double half bfloat16 long int pin_memory")
# They copy elements, without arithmetic.
MOVES = Ops(
    "getitem index clone contiguous reshape reshape_as unsafe_view flatten ravel repeat tile repeat_interleave cat "
    "concat concatenate stack vstack hstack dstack column_stack index_select gather flip roll where masked_fill "
    "masked_select masked_scatter scatter index_copy index_put index_fill tril triu pad take take_along_dim embedding "
    "slice_scatter select_scatter",
    CONVERSIONS,
)
# They keep every element, in another arrangement or type.
RESHAPES = Ops("t transpose permute view unsafe_view reshape_alias to_copy clone expand unsqueeze squeeze")
# In place, they write every element of their first argument and read none.
FILLS = Ops(
    "copy fill zero normal uniform bernoulli exponential random geometric cauchy log_normal constant kaiming_uniform "
    "_foreach_zero _foreach_copy"
)
# They write the weights and leave `_version` as it is, so PyTorch's in-place check misses them.
FUSED_UPDATES = Ops("_fused_adam _fused_adamw _fused_sgd _fused_adagrad")
# In place, they write some elements of their first argument and read none.
PARTIAL_WRITES = Ops(
    "setitem copy copy_slices index_put index_put_impl index_copy index_fill scatter masked_fill masked_scatter put "
    "fill_diagonal"
)
# In place, they change a tensor's shape, memory or flags, and neither read nor write its elements.
RELABELS = Ops("resize resize_as set requires_grad retain_grad detach share_memory rename")
# Their in-place method has no out-of-place equivalent.
NO_TWIN = Ops("fill_diagonal apply map", FILLS, RELABELS)
SUBTRACTIONS = Ops("sub rsub")
SUMS = Ops("add stack", SUBTRACTIONS)
SCALINGS = Ops("mul div")
LINEAR = Ops("neg mean sum", SUMS, RESHAPES)
PRODUCTS = Ops("matmul mm bmm mv addmm einsum linear conv1d conv2d conv3d convolution")
COMPARISONS = Ops("gt ge lt le eq ne __gt__ __ge__ __lt__ __le__ __eq__ __ne__")
ROUNDINGS = Ops("round floor ceil sign trunc")
# `math` has them under the same names.
MATH_FUNCTIONS = Ops("exp log sqrt tanh sin cos tan log1p log2 log10 expm1 erf lgamma atan pow")
DRAWS = Ops("rand randn randint randperm rand_like randn_like randint_like normal bernoulli poisson multinomial")
# From finite operands of ordinary size, they can give a NaN or Inf.
RISKY = Ops(
    "sqrt rsqrt log log2 log10 log1p xlogy logit logdet div rdiv reciprocal pow rpow exp exp2 expm1 sinh cosh acos "
    "arccos asin arcsin acosh atanh arctanh erfinv lgamma digamma fmod remainder prod cumprod mean median std var "
    "std_mean var_mean nll_loss nll_loss2d cross_entropy ctc_loss kl_div normalize addcdiv"
)
# From finite operands and with the usual `eps`, they and their backward give a NaN or Inf only by overflow.
TAME = Ops(
    "neg sum mul baddbmm relu gelu silu tanh sigmoid dropout native_dropout max_pool2d max_pool2d_with_indices "
    "layer_norm native_layer_norm group_norm native_group_norm native_batch_norm cudnn_batch_norm",
    SUMS,
    MOVES,
    PRODUCTS,
    VIEWS,
)
# They give a NaN for a row that is masked everywhere.
SOFTMAXES = Ops("softmax log_softmax logsumexp multi_head_attention_forward scaled_dot_product_attention")
# Their derivative can be infinite where their result is finite.
STEEP = Ops(
    "sqrt pow acos asin acosh atan2 angle hypot std std_mean cdist ctc_loss linalg_eigh linalg_eig linalg_svd linalg_qr"
)
# They can keep a NaN out of their result, but not out of the gradients.
DISCARDS = Ops("where masked_fill masked_select index index_put index_select gather nan_to_num nansum")
# On a device, a NaN trips an assertion in their kernel.
REFUSE_NAN = Ops("binary_cross_entropy multinomial bernoulli normal poisson")
# In place, they read and write some elements of their first argument.
PARTIAL_UPDATES = Ops("index_add index_reduce scatter_add scatter_reduce")
# They hand values to Python or NumPy.
ESCAPES = Ops("item tolist numpy __array__ __float__ __int__")
# They copy values into a new tensor with no history.
WRAPS = Ops("tensor as_tensor asarray new_tensor new scalar_tensor full from_numpy")
ALLOCATIONS = Ops("empty empty_like empty_strided new_empty new_empty_strided")
# They ask about a tensor, not for its values.
METADATA = Ops("shape size dim ndim ndimension numel nelement dtype device")
# Of their second tensor they use only the shape or type.
_FIRST_OPERAND_ONLY = Ops("to type_as view_as expand_as reshape_as resize_as")


class OpKind(IntEnum):
    NOTHING = auto()  # asks about a tensor, not for its values
    COMPUTE = auto()
    VIEW = auto()
    MOVE = auto()
    CREATE = auto()  # takes at most the shape and type of its arguments
    ALLOCATE = auto()
    WRAP = auto()
    ESCAPE = auto()
    EXPOSE = auto()  # hands out a pointer, so that anything may write
    GET_GRAD = auto()
    SET_GRAD = auto()
    SET_DATA = auto()
    SET_REQUIRES_GRAD = auto()
    HOOK = auto()
    SWITCH_GRAD = auto()
    BACKWARD = auto()


_KINDS = {
    OpKind.NOTHING: Ops(
        "stride storage_offset element_size is_contiguous is_floating_point is_complex is_inference is_pinned "
        "is_shared is_conj is_neg is_signed is_same_size is_set_to get_device has_names _is_view _is_zerotensor "
        "__len__ __hash__ __repr__ __format__ __dir__ __bool__ __index__ __contains__ __deepcopy__ __reduce_ex__ "
        "__setstate__ result_type _parse_to share_memory_ record_stream equal allclose _assert _check "
        "_record_function_enter_new _record_function_exit _has_compatible_shallow_copy_type",
        METADATA,
    ),
    OpKind.VIEW: VIEWS,
    OpKind.MOVE: MOVES,
    OpKind.CREATE: Ops(
        "zeros_like ones_like rand_like randn_like randint_like full_like new_zeros new_ones new_full zeros ones "
        "rand randn randint randperm arange eye"
    ),
    OpKind.ALLOCATE: ALLOCATIONS,
    OpKind.WRAP: WRAPS,
    OpKind.ESCAPE: ESCAPES,
    OpKind.EXPOSE: Ops("data_ptr storage untyped_storage _typed_storage __dlpack__ set_"),
    OpKind.HOOK: Ops("register_hook retain_grad register_post_accumulate_grad_hook"),
    OpKind.BACKWARD: Ops("backward grad"),
    OpKind.SET_REQUIRES_GRAD: Ops("requires_grad_"),
    OpKind.SWITCH_GRAD: Ops("_set_grad_enabled"),
}
_GRADS = ("grad", "_grad")
_GETTERS = dict.fromkeys("data T mT H mH real imag".split(), OpKind.VIEW) | dict.fromkeys(_GRADS, OpKind.GET_GRAD)
_SETTERS = {"data": OpKind.SET_DATA, "requires_grad": OpKind.SET_REQUIRES_GRAD} | dict.fromkeys(_GRADS, OpKind.SET_GRAD)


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
    kind = next((kind for kind, names in _KINDS.items() if name in names), OpKind.COMPUTE)
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch.distributed") or "c10d" in module:
        # A collective fills its buffers later and from another thread, so they must not be read.
        kind = OpKind.EXPOSE
    elif is_in_place(name) and kind in (OpKind.MOVE, OpKind.CREATE):
        kind = OpKind.COMPUTE
    return Operation(name, kind, kind is OpKind.COMPUTE and is_in_place(name), name in _FIRST_OPERAND_ONLY)
