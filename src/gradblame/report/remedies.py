"""Repairs as typed data. The help text and the source edit are both made from these."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Span:
    """A stretch of source. Lines count from 1; columns count characters from 0, the end excluded."""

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
    """Names in backticks, as a phrase."""
    quoted = [f"`{name}`" for name in names[:most]]
    if len(names) > most:
        return f"{', '.join(quoted)} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def _lines(spans: list[Span]) -> str:
    numbers = [str(line) for line in dict.fromkeys(span.line for span in spans)]
    return f"line {numbers[0]}" if len(numbers) == 1 else f"lines {', '.join(numbers[:-1])} and {numbers[-1]}"


@dataclass(frozen=True)
class UseName:
    at: Span
    wrote: str
    meant: str

    def advice(self) -> str:
        return f"line {self.at.line} assigns `{self.wrote}`, which is never read. Did you mean `{self.meant}`?"


@dataclass(frozen=True)
class DetachValue:
    """Detach an expression through which one loss enters another loss's graph."""

    at: list[Span]
    name: str

    def advice(self) -> str:
        return (
            f"use `{self.name}.detach()` on {_lines(self.at)}, unless that loss should also train what made "
            f"`{self.name}`."
        )


@dataclass(frozen=True)
class DetachState:
    """Keep the state's values and drop its graph, once after each pass and the update that follows it."""

    state: list[State]
    names: list[str]
    backward: Calls
    update: Calls
    # Where the old state is used again, for state that no expression in the training loop reaches.
    used: list[Span] = field(default_factory=list)

    def advice(self) -> str:
        when = f"update ({_lines(self.update[-1:])})" if self.update else f"backward ({_lines(self.backward[-1:])})"
        return (
            f"to carry the values on, detach {listed(self.names, most=6)} after each {when}. Do it there, not at "
            "every use, which would also cut the gradient within one pass."
        )


@dataclass(frozen=True)
class ResetState:
    """Start each batch afresh."""

    state: list[State]
    names: list[str]
    backward: Calls
    update: Calls
    # Statements that reset the state, valid in the function that is running `scope`; empty if none are known.
    code: str = ""
    scope: Span | None = None
    # The import that `code` needs, if the file may lack it.
    needs_import: str = ""

    def advice(self) -> str:
        lines = self.code.splitlines()
        if loop := re.fullmatch(r"for \w+ in (.+)\.modules\(\):\s+if isinstance\(\w+, (.+)\):\s+\w+(.+)", self.code):
            how = f": call `{loop[3].lstrip('.')}` on every `{loop[2]}` in `{loop[1]}`"
        else:
            how = f": {listed(lines)}" if lines else ""
        return f"if batches are independent, reset {listed(self.names)} after each one{how}."


@dataclass(frozen=True)
class Recompute:
    """Move a computation from before the loop to where its result is used."""

    made: Calls
    used: Calls
    name: str
    # The pass that failed; the computation belongs in the same loop.
    backward: Calls = field(default_factory=list)

    def advice(self) -> str:
        return f"compute `{self.name}` anew for each pass, inside the loop or in `forward`."


@dataclass(frozen=True)
class DetachConstant:
    """Detach a value that is computed once and trains nothing."""

    made: Calls
    name: str

    def advice(self) -> str:
        return (
            f"nothing that `{self.name}` comes from is being trained, so make it under `torch.no_grad()` or "
            "detach it where it is made."
        )


@dataclass(frozen=True)
class Delay:
    """Move an update, or another write, to after the backward pass that needs the old values."""

    write: Calls
    backward: Calls
    what: str

    def advice(self) -> str:
        return (
            f"move {self.what} after the last backward pass that needs the old values ({_lines(self.backward[-1:])})."
        )


@dataclass(frozen=True)
class OutOfPlace:
    write: Calls
    name: str
    # The operation as PyTorch names it: `div_`, `__setitem__`, `relu`.
    operation: str = ""

    def advice(self) -> str:
        return (
            f"make the write on {_lines(self.write[-1:])} out of place (`x = x + y` for `x += y`, no "
            f"`inplace=True`), or write to a `.clone()` of `{self.name}`."
        )


@dataclass(frozen=True)
class CloneSaved:
    """Let the operation save a copy of a buffer that must go on being written in place."""

    at: list[Span]
    name: str

    def advice(self) -> str:
        return f"use `{self.name}.clone()` on {_lines(self.at)}, so that backward keeps the values that it needs."


@dataclass(frozen=True)
class UseNoGrad:
    write: Calls

    def advice(self) -> str:
        return f"if {_lines(self.write[-1:])} updates or initialises it, put that under `with torch.no_grad():`."


@dataclass(frozen=True)
class LogDetached:
    """Keep a value without its graph."""

    # The expression that is kept; `inside` lists the subscripts that lead to tensors in it, if it is a container.
    at: Span
    name: str
    inside: list[str] = field(default_factory=list)

    def advice(self) -> str:
        kept = self.name + "".join(self.inside[:1])
        return f"keep `{kept}.detach()`, or `.item()` for a number, on line {self.at.line}."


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

    def advice(self) -> str:
        call = f"`{self.optimizer}.zero_grad()`"
        verb = f"move {call} from {_lines(self.misplaced[-1:])} to" if self.misplaced else f"call {call}"
        if self.before_backward:
            return f"{verb} just before the backward pass on {_lines(self.backward[-1:])}."
        return f"{verb} just after the update on {_lines(self.update[-1:])}."


@dataclass(frozen=True)
class DropRetain:
    """Goes with any of the other remedies of its finding; it repairs nothing alone."""

    at: list[Span]

    def advice(self) -> str:
        return f"take `retain_graph=True` out of {_lines(self.at)}."


@dataclass(frozen=True)
class RetainGraph:
    at: Span

    def advice(self) -> str:
        return f"pass `retain_graph=True` on line {self.at.line}."


@dataclass(frozen=True)
class Rewrite:
    """Replace one expression: `sample` by `rsample`, `torch.tensor` by `torch.stack`."""

    at: Span
    old: str
    new: str
    why: str

    def advice(self) -> str:
        return f"on line {self.at.line}, write `{self.new}` for `{self.old}`: {self.why}."


@dataclass(frozen=True)
class KeepGraph:
    """Take out a cut: a `detach`, an `item`, a copy into a new tensor, or the switch that turned recording off."""

    at: Span
    # What to do, in words.
    cure: str

    def advice(self) -> str:
        return self.cure


@dataclass(frozen=True)
class SetArgument:
    """Give a keyword argument wherever the user's code calls something."""

    callee: str
    keyword: str
    value: str
    why: str

    def advice(self) -> str:
        return f"pass `{self.keyword}={self.value}` to `{self.callee}`: {self.why}."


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
    | DropRetain
    | RetainGraph
    | Rewrite
    | KeepGraph
    | SetArgument
)
