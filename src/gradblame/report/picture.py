"""An autograd graph, folded by module until it fits a screen."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

# `stale`: used by an earlier pass, or holding a tensor that has changed. `unreached`: not in the graph at all.
State = Literal["live", "freed", "stale", "unreached"]
# `leaf`: tensors that collect a gradient without being parameters.
Content = Literal["module", "operations", "leaf"]


@dataclass(frozen=True)
class Box:
    """Some nodes, drawn as one."""

    label: str
    content: Content = "operations"
    # A module's class, or the module that the operations belong to.
    detail: str = ""
    nodes: int = 1
    state: State = "live"
    culprit: bool = False
    # Whether the backward pass starts here.
    root: bool = False
    # The line that made these nodes, where a watch saw it.
    file: str | None = None
    line: int | None = None
    code: str | None = None
    # For a marked node, the lines in the same file whose calls led to `line`, innermost first.
    callers: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Arrow:
    """Values flow from `source` to `target`, which are indices of boxes; gradients flow back."""

    source: int
    target: int
    guilty: bool = False


@dataclass(frozen=True)
class Picture:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    # The size of the graph before folding.
    nodes: int = 0
