"""The places in a forward pass where autograd's view may part from the arithmetic."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from gradblame.source.sites import CallStack

# `cut`: a value leaves the graph. `write`: a tensor in the graph changes behind autograd's back.
# `function`: a custom Function, or one of PyTorch's with a made-up gradient. `hook`: a hook on a tensor.
Way = Literal["cut", "write", "function", "hook"]


@dataclass
class Call:
    """What one execution of a suspect did in the recorded run."""

    # For a cut, its results; for a write, what it added; otherwise the outputs.
    values: list[Any]
    inputs: list[Tensor] = field(default_factory=list)
    # The gradients that came to the outputs, and that were handed on for the inputs, by position.
    received: dict[int, Tensor] = field(default_factory=dict)
    returned: dict[int, Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class Suspect:
    """One operation at one line, however often it ran."""

    way: Way
    name: str
    stack: CallStack
    # The Function's class, or the hook.
    code: Any = None
    under_no_grad: bool = False
    calls: list[Call] = field(default_factory=list)
    # A cut whose result shares memory with its source, and was then written.
    written_through: bool = False
    # Why its gradient is taken to differ on purpose.
    purpose: str | None = None
    # Nothing to report: PyTorch's documented behaviour, such as `padding_idx`.
    trusted: bool = False


@dataclass
class Motion:
    """How a suspect's values answered a shift of the parameters."""

    # Calls whose inputs moved, and those among them with an output that stood still.
    pushed: int = 0
    flat: int = 0
