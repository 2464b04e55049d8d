"""The places in a forward pass where autograd's gradient may differ from the true one: cuts, Functions and hooks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.source.landmarks import grad_switch_around
from gradblame.source.sites import CallStack, Locator
from gradblame.verify.causes import Measured, Mismatch, ProvenCut, Purpose
from gradblame.verify.functions import derivative_cause

# `cut`: a value leaves the graph. `write`: a tensor in the graph changes without autograd seeing it.
# `function`: a custom Function, or one of PyTorch's with a made-up gradient. `hook`: a hook on a tensor.
SuspectKind = Literal["cut", "write", "function", "hook"]


@dataclass
class Execution:
    """What a suspect did once in the recorded run."""

    # For a cut, its results; for a write, what it added; otherwise the outputs.
    values: list[Any]
    inputs: list[Tensor] = field(default_factory=list)
    # The gradients that came to the outputs, and that were handed on for the inputs, by position.
    received: dict[int, Tensor] = field(default_factory=dict)
    returned: dict[int, Tensor] = field(default_factory=dict)
    # For a Function, how to apply it again.
    call: tuple[Callable[..., Any], tuple[Any, ...]] | None = None


@dataclass(eq=False)
class Suspect:
    """One operation at one line, however often it ran."""

    kind: SuspectKind
    name: str
    stack: CallStack
    # The Function's class, or the hook.
    code: Any
    # Nothing to report: PyTorch's documented behaviour, such as `padding_idx`.
    trusted: bool
    cut: CutKind | None
    executions: list[Execution] = field(default_factory=list)
    # A cut whose result shares memory with its source, and was then written.
    written_through: bool = False
    purpose: Purpose | None = None
    mismatch: Mismatch | None = None

    def cause(self, locator: Locator) -> Measured:
        facts: dict[str, Any] = {"severity": "note" if self.purpose else "error", "step": None, "purpose": self.purpose}
        if self.kind in ("function", "hook"):
            return derivative_cause(self.code, self.name, self.stack, self.mismatch, locator, **facts)
        return ProvenCut(
            kind="cut-gradient",
            stack=self.stack,
            blamed=(grad_switch_around(self.stack) if self.cut is CutKind.NO_GRAD else None) or self.stack.site,
            operation=self.name,
            cut=self.cut,
            **facts,
        )
