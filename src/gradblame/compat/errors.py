"""What PyTorch's error messages mean. Their wording varies between releases."""

from __future__ import annotations

import dis
import os
import re
from enum import Enum
from types import TracebackType
from typing import NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.tensors import is_out_of_memory
from gradblame.source.sites import entries


class Failure(Enum):
    FREED = r"backward through the graph a second time"
    OUTDATED = r"modified by an inplace operation"
    LEAF_WRITTEN = (
        r"leaf Variable that requires grad (is being|has been) used in an in-place|moved into the graph interior"
    )
    VIEW_WRITTEN = r"is being modified inplace|Inplace update to inference tensor"
    BASE_WRITTEN = r"its base or another view of its base has been modified inplace"
    NO_INPUT_GRAPH = (
        r"differentiated Tensors does not require grad|element \d+ of (the )?input\w* .*does not require grad"
    )
    NO_GRAPH = r"does not require grad and does not have a grad_fn"
    UNUSED_INPUT = r"not have been used in the graph"
    NAN_GRADIENT = r"returned nan values in its"
    BAD_VALUES = (
        r"(?s)to satisfy the constraint.*\b(nan|inf)\b|within the support.*\b(nan|inf)\b|contains either `?inf`?, `?nan"
        r"|is non-finite, so it cannot be clipped|contained non-finite values"
    )
    MAYBE_NAN = (
        r"elements of input should be between 0 and 1|normal expects all elements of std|not positive-definite"
        r"|device-side assert"
    )
    UNFINISHED_REDUCTION = r"Expected to have finished reduction"
    READY_TWICE = r"marked as ready twice|mark a variable ready only once"
    # GradScaler's.
    NO_INF_CHECKS = r"No inf checks were recorded"
    UNSCALED_HALF = r"Attempting to unscale FP16 gradients"
    UNSCALED_TWICE = r"unscale_\(\) (has already been called|is being called after step)"
    # A tensor is not the kind that the call needs.
    NON_LEAF_OPTIMIZED = r"can't optimize a non-leaf"
    NON_LEAF_COPIED = r"\(graph leaves\) support the deepcopy"
    NON_LEAF_PICKLED = r"refusing to serialize non-leaf"
    NON_LEAF_FLAG = r"only change requires_grad flags of leaf"
    NOT_A_PARAMETER = r"cannot assign '.*' as parameter"
    NOT_FLOATING = r"[Oo]nly Tensors of floating point.* can require gradients"
    NUMPY_OF_GRAPH = r"numpy\(\) on Tensor that requires grad"
    NEEDS_GRAD = r"on a tensor that doesn't require gradient|can't retain_grad on Tensor"
    INFERENCE_TENSOR = r"Inference tensors cannot be saved for backward|requires_grad=True on inference tensor"
    RESIZED = r"cannot resize variables that require grad"
    VIEW_DETACHED = r"Can't detach views in-place"
    OUT_ARGUMENT = r"functions with out=\.\.\. arguments don't support automatic"
    # A pass can't start, or can't go on.
    NOT_SCALAR = r"grad can be implicitly created only for (real )?scalar outputs"
    ROOT_GRADIENT_SHAPE = r"Mismatch in shape: grad_output"
    MIXED_DTYPES = r"^Found dtype \w+ but expected \w+"
    NO_SECOND_DERIVATIVE = r"derivative for '?\S+_backward'? is not implemented|not currently support double backward"
    NO_DERIVATIVE = r"derivative for .* is not implemented"
    IMPLICIT_SUM = r"Gradients would be summed implicitly into"
    DONATED_BUFFERS = r"compiled with non-empty donated buffers"
    CHECKPOINT_MISMATCH = (
        r"Recomputed values for the following|different number of tensors was saved|save more tensors during"
    )
    CHECKPOINT_WITHOUT_GRAPH = r"none of output has requires_grad=True"
    CHECKPOINT_WITH_INPUTS = r"(?i)checkpoint(ing)? is (in|not )compatible with \.grad\(\)"
    GRADIENT_COUNT = r"returned an incorrect number of gradients"
    GRADIENT_SHAPE = r"returned an invalid gradient at index"
    GRADIENT_FOR_NON_TENSOR = r"returned a gradient different than None at position"
    BACKWARD_SIGNATURE = r"\.backward\(\) (takes \d+ positional|missing \d+ required positional)"
    NO_BACKWARD = r"You must implement either the backward or vjp method"
    # These two are known by where they were raised, not by their text.
    GRAD_IS_NONE = 1
    OTHER = 2


_AUTOGRAD_FILES = tuple(
    os.path.join(os.path.dirname(torch.__file__), "autograd", name) for name in ("__init__.py", "graph.py")
)
_ERROR_TYPES = (RuntimeError, ValueError, TypeError, AssertionError, AttributeError)
_OUTDATED = re.compile(r"\[([\w.]+) \[([\d, ]*)\]\].* is at version (\d+); expected version (\d+)")


def message_of(error: BaseException) -> str:
    """Not `str(error)`, which may run the user's code."""
    return error.args[0] if error.args and isinstance(error.args[0], str) else ""


def failure_of(error: BaseException) -> Failure | None:
    """None for an exception that is not autograd's."""
    message = message_of(error)
    if not isinstance(error, _ERROR_TYPES) or is_out_of_memory(error):
        return None
    known = next((each for each in Failure if isinstance(each.value, str) and re.search(each.value, message)), None)
    last = [*entries(error.__traceback__)][-1:]
    if known or not last:
        return known
    if "NoneType" in message and _has_just_read_grad(last[0]):
        return Failure.GRAD_IS_NONE
    in_autograd = last[0].tb_frame.f_code.co_filename in _AUTOGRAD_FILES
    return Failure.OTHER if in_autograd and isinstance(error, RuntimeError | ValueError) else None


def may_be_about_missing_value(error: BaseException) -> bool:
    """Whether a variable that is unset or None could have caused it, or the program raised it after a check."""
    last = [*entries(error.__traceback__)][-1:]
    is_own = any(dis.opname[each.tb_frame.f_code.co_code[each.tb_lasti]] == "RAISE_VARARGS" for each in last)
    return is_own or isinstance(error, NameError) or "NoneType" in message_of(error)


def _has_just_read_grad(entry: TracebackType) -> bool:
    """Whether the failing instruction works on the `.grad` that the one before it loaded."""
    before = [each for each in dis.get_instructions(entry.tb_frame.f_code) if each.offset < entry.tb_lasti][-1:]
    return any((each.opname, each.argval) == ("LOAD_ATTR", "grad") for each in before)


class Outdated(NamedTuple):
    """What the in-place error says of its tensor."""

    description: str
    shape: tuple[int, ...]
    version: int
    expected: int


def outdated_tensor(message: str) -> Outdated | None:
    found = _OUTDATED.search(message)
    if not found:
        return None
    shape = tuple(int(size) for size in re.findall(r"\d+", found[2]))
    return Outdated(f"[{found[1]} [{found[2]}]]", shape, int(found[3]), int(found[4]))


def refused_root(error: BaseException) -> torch.Tensor | None:
    """The tensor on which `backward()` raised before the pass began."""
    frames = [entry.tb_frame for entry in entries(error.__traceback__)]
    root = next((frame.f_locals.get("out") for frame in frames if frame.f_code.co_name == "_make_grads"), None)
    return root if isinstance(root, torch.Tensor) else None


def viewed_operation(message: str) -> str | None:
    """`Split`, from "Output 0 of SplitBackward0 is a view"."""
    found = re.search(r"Output \d+ of (\w+?)(Backward\d*)? is a view", message)
    return found[1] if found else None


def unreduced_indices(message: str) -> list[int]:
    found = re.search(r"Parameter indices which did not receive grad for rank \d+: ([\d ]+)", message)
    return [int(index) for index in found[1].split()] if found else []


def twice_ready_index(message: str) -> int | None:
    found = re.search(r"Parameter at index (\d+)", message)
    return int(found[1]) if found else None


def reduced_parameters(wrapper: DistributedDataParallel, indices: list[int]) -> dict[str, torch.Tensor]:
    """The parameters that DDP's error messages give these numbers, by their names in the wrapped module."""
    parameters = wrapper._build_params_for_reducer()[0]
    wanted = {id(parameters[index]) for index in indices if index < len(parameters)}
    return {name: each for name, each in wrapper.module.named_parameters() if id(each) in wanted}
