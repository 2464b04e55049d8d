"""Repairs as typed data. The help text and the source edit are both made from these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Span:
    """A piece of source. Lines count from 1; columns count characters from 0, the end excluded."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int


# The user's calls that led to something, outermost first. The last one is the thing itself.
Calls = list[Span]


@dataclass(frozen=True)
class State:
    """One tensor that is carried from pass to pass."""

    # An assignable expression, valid in the function that is running `scope`: `state[0]`, `net.enter[2].v`.
    expression: str
    scope: Span | None = None
    # Where the tensor sits directly in a tuple, list, dict or deque: its type's name and its expression.
    container: str | None = None
    container_expression: str | None = None
    # Where the tensor, or its container, is an attribute of a module: the outermost module's
    # expression, and the class and attribute name of the module that holds it.
    model: str | None = None
    owner_class: str | None = None
    attribute: str | None = None


def listed(names: Sequence[str], most: int = 3) -> str:
    """Names as a phrase: "`a`, `b` and `c`"."""
    quoted = [f"`{name}`" for name in names[:most]]
    if len(names) > most:
        return f"{', '.join(quoted)} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


@dataclass(frozen=True)
class UseName:
    """Correct a mistyped name: `hidden = hidden.detach()` for `hiden = hidden.detach()`."""

    at: Span
    wrote: str
    meant: str


@dataclass(frozen=True)
class DetachValue:
    """Detach an expression through which one loss enters another loss's graph."""

    at: list[Span]
    name: str


@dataclass(frozen=True)
class DetachState:
    """Keep the state's values and drop its graph, once after each pass and the update that follows it."""

    state: list[State]
    names: list[str]
    backward: Calls
    update: Calls
    # Where the old state is used again, for state that no expression in the training loop reaches.
    used: list[Span] = field(default_factory=list)


@dataclass(frozen=True)
class ResetState:
    """Start each batch with new state."""

    state: list[State]
    names: list[str]
    backward: Calls
    update: Calls
    # Statements that reset the state, valid in the function that is running `scope`; empty if none are known.
    code: str = ""
    scope: Span | None = None
    # The import that `code` needs, if the file may lack it.
    needs_import: str = ""
    # Where `code` is a loop over modules: the model, the class of the modules and their method.
    every: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Recompute:
    """Move a computation from before the loop to where its result is used."""

    made: Calls
    used: Calls
    name: str
    # The pass that failed; the computation belongs in the same loop.
    backward: Calls = field(default_factory=list)


@dataclass(frozen=True)
class DetachConstant:
    """Detach a value that is computed once and trains nothing."""

    made: Calls
    name: str


@dataclass(frozen=True)
class Delay:
    """Move an update, or another write, to after the backward pass that needs the old values."""

    write: Calls
    backward: Calls
    what: str


@dataclass(frozen=True)
class OutOfPlace:
    write: Calls
    name: str
    # The operation as PyTorch names it: `div_`, `__setitem__`, `relu`.
    operation: str = ""


@dataclass(frozen=True)
class CloneSaved:
    """Keep a write in place, and let backward save a copy: `x @ buffer.clone()`, or `x.exp().clone()`."""

    at: list[Span]
    name: str


@dataclass(frozen=True)
class UseNoGrad:
    write: Calls


@dataclass(frozen=True)
class LogDetached:
    """Keep a value without its graph."""

    # The expression that is kept; `inside` lists the subscripts that lead to tensors in it, if it is a container.
    at: Span
    name: str
    inside: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ClearGradients:
    """Call `zero_grad` in the right place, and no longer in the wrong one."""

    # The optimizer's expression, valid where `update` ends.
    optimizer: str
    backward: Calls
    update: Calls
    # True: directly before `backward`. False: directly after `update`.
    before_backward: bool
    misplaced: Calls = field(default_factory=list)
    # The misplaced call, if it is of the user's own function that only clears gradients: `self.reset_grad()`.
    helper: str = ""


@dataclass(frozen=True)
class PlaceClip:
    """Clip just before the update, and only gradients that have been unscaled."""

    clip: Calls
    update: Calls
    # The call that unscales, where that is all that is missing: `scaler.unscale_(optimizer)`.
    unscale: str = ""


@dataclass(frozen=True)
class DropRetain:
    """Take out `retain_graph=True`. It goes with another remedy of its finding, and repairs nothing alone."""

    at: list[Span]


@dataclass(frozen=True)
class RetainGraph:
    at: Span


@dataclass(frozen=True)
class Rewrite:
    """Replace one expression: `sample` by `rsample`, `torch.tensor` by `torch.stack`."""

    at: Span
    old: str
    new: str
    why: str


@dataclass(frozen=True)
class KeepGraph:
    """Take out a cut: a `detach`, an `item`, a copy into a new tensor, or the switch that turned recording off."""

    at: Span
    # What to do, in words.
    cure: str


@dataclass(frozen=True)
class EnableGrad:
    """Record gradients during one call, which runs both a forward and a backward pass inside a `no_grad`."""

    at: Span
    # If the two passes are statements of one function, its name. Then the whole function needs the gradients.
    function: str = ""


@dataclass(frozen=True)
class SetArgument:
    """Give a keyword argument wherever the user's code calls something."""

    callee: str
    keyword: str
    value: str
    why: str


@dataclass(frozen=True)
class LowerRate:
    """Give an optimizer this learning rate, or a lower one. `at` is its argument now, and `old` the text of that."""

    at: Span
    old: str
    rate: float


Remedy = (
    UseName
    | DetachValue
    | DetachState
    | ResetState
    | Recompute
    | DetachConstant
    | Delay
    | OutOfPlace
    | CloneSaved
    | UseNoGrad
    | LogDetached
    | ClearGradients
    | PlaceClip
    | LowerRate
    | DropRetain
    | RetainGraph
    | Rewrite
    | KeepGraph
    | EnableGrad
    | SetArgument
)
