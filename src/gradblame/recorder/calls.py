"""A call of a PyTorch function, as the tracer intercepts it."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from gradblame.compat.objects import is_a
from gradblame.compat.operations import Operation, OpKind

# The kinds of call whose result is a tensor.
PRODUCING = frozenset({OpKind.COMPUTE, OpKind.VIEW, OpKind.MOVE, OpKind.CREATE, OpKind.ALLOCATE, OpKind.WRAP})
_SEQUENCES = (list, tuple)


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
        # What the trackers noted before the call, in this order: the unset memory that it reads, the targets that
        # were not finite, the sequence number and the targets' versions, and the old value of the flag that it sets.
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

    @property
    def is_from_torch(self) -> bool:
        return bool(self.frame.f_globals.get("__name__", "").startswith("torch."))


class CallObserver:
    """The part of a tracker that the tracer calls directly, since an event for each call would cost too much."""

    # The kinds of call that it is shown.
    kinds: frozenset[OpKind] = frozenset()
    # Whether it needs every such call, whatever that costs: also those under a profiler or a transform, on tensor
    # subclasses, inside a transformer in eval mode, and in a long stretch with no backward pass.
    needs_every_call = False

    def before(self, call: Call) -> None:
        """Skipped for a call that only computes a result, unless some memory is unset or it `needs_every_call`."""

    def after(self, call: Call) -> None: ...

    def raised(self, call: Call) -> None: ...

    def missed(self) -> None:
        """A call went by unseen."""


def tensors_in(values: Any, depth: int = 3) -> list[Tensor]:
    """The plain tensors among some arguments, lists included."""
    found = []
    for value in values:
        # A custom Function's arguments may be any objects, so none of their methods is called, nor their class's.
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            found.append(value)
        elif depth and issubclass(kind, _SEQUENCES):
            base: Any = list if issubclass(kind, list) else tuple
            # A long list of numbers is not worth searching.
            if base.__len__(value) < 64 or not is_a(base.__getitem__(value, 0), int | float):
                found += tensors_in(base.__iter__(value), depth - 1)
    return found
