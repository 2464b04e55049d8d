"""What PyTorch's error messages mean. Their wording varies between releases."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from enum import Enum

import torch
from torch.nn.parallel import DistributedDataParallel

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
    MAYBE_NAN = r"elements of input should be between 0 and 1|normal expects all elements of std|not positive-definite"
    UNFINISHED_REDUCTION = r"Expected to have finished reduction"
    READY_TWICE = r"marked as ready twice|mark a variable ready only once"
    OTHER = (
        r"Inference tensors cannot be saved for backward|functions with out=\.\.\. arguments don't support automatic"
        r"|only change requires_grad flags of leaf|on Tensor that requires grad"
        r"|on a tensor that doesn't require gradient"
        r"|can't retain_grad on Tensor|\(graph leaves\) support the deepcopy|Recomputed values for the following"
    )


_AUTOGRAD_FILES = tuple(
    os.path.join(os.path.dirname(torch.__file__), "autograd", name) for name in ("__init__.py", "graph.py")
)
_OUTDATED = re.compile(r"\[([\w.]+) \[([\d, ]*)\]\].* is at version (\d+); expected version (\d+)")


def message_of(error: BaseException) -> str:
    """Not `str(error)`, which may run the user's code."""
    return error.args[0] if error.args and isinstance(error.args[0], str) else ""


def failure_of(error: BaseException) -> Failure | None:
    """None for an exception that is not autograd's."""
    message = message_of(error)
    if not isinstance(error, RuntimeError | ValueError) or re.search(r"out of memory|allocate memory", message):
        return None
    known = next((failure for failure in Failure if re.search(failure.value, message)), None)
    last = [entry.tb_frame.f_code.co_filename for entry in entries(error.__traceback__)][-1:]
    return known or (Failure.OTHER if last and last[0] in _AUTOGRAD_FILES else None)


@dataclass(frozen=True)
class Outdated:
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
