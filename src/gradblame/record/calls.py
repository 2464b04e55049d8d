"""A call of a PyTorch function, as the tracer intercepts it."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any

from torch import Tensor

from gradblame.compat.operations import Operation
from gradblame.compat.tensors import PLAIN_TYPES


class Call:
    """One intercepted call. It lives no longer than the call does."""

    __slots__ = (
        "args",
        "frame",
        "function",
        "inputs",
        "kwargs",
        "operation",
        "outputs",
        "targets",
        "result",
        "spoilt",
        "unset",
        "versions",
        "was",
    )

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
        self.result: Any = None
        # What the trackers noted before the call: the unset memory that it reads, the targets that were not finite,
        # the sequence number and the targets' versions, and the flag that it is about to set.
        self.unset: tuple[Any, ...] = ()
        self.spoilt: Sequence[Tensor] = ()
        self.versions: tuple[int, list[int]] | None = None
        self.was = False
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
