"""The causes of stale-graph, early-step and inplace-write."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gradblame.report.cause import Cause
from gradblame.report.remedies import Remedy
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode

# How an old graph shows: PyTorch found it freed, or its saved tensors changed, or noticed nothing.
Symptom = Literal["freed", "outdated", "silent"]
# What PyTorch refused to write in place.
Target = Literal["leaf", "leaf view", "view", "inference"]


class Spot(NamedTuple):
    where: CallStack | SourceNode | None = None
    step: int | None = None
    # False if the tensor may have come in as an argument, from a caller that was not recorded.
    certain: bool = True
    # For a place in a library: the user's call that led there, or a stack that has it.
    via: CallStack | Site | None = None


@dataclass(frozen=True, kw_only=True)
class Crash(Cause):
    failed: CallStack
    # Best first.
    remedies: Sequence[Remedy] = ()
    # Where the fault lies if it is a library's own, and the remedies for that library's lines.
    library_fault: CallStack | SourceNode | None = None
    patches: Sequence[Remedy] = ()


@dataclass(frozen=True, kw_only=True)
class OldGraph(Crash):
    """A loss reaches a graph that an earlier pass used. The subclasses say how, where the record shows it."""

    symptom: Symptom
    made: Spot = Spot()
    passed: Spot = Spot()
    # The first change to the weights behind the old tensor since that pass.
    changed: CallStack | None = None
    changed_in: int | None = None
    used: Spot = Spot()
    was_retained: bool = False
    # Whether it is known that a retained graph is refused too.
    retaining_fails: bool = False
    # Those of the names that stand for several tensors.
    containers: Collection[str] = ()


@dataclass(frozen=True, kw_only=True)
class NestedPass(OldGraph):
    # The call that starts the inner pass, unless that is PyTorch's; and the call whose node was running then.
    inner: CallStack | None
    host: Spot
    # One call of the user's into a library makes the tensor and uses it, so that call's result is not the tensor.
    is_inside_one_call: bool


@dataclass(frozen=True, kw_only=True)
class SecondBackward(OldGraph):
    cell_ran_twice: bool


class Misspelt(OldGraph):
    """The new value went to a name that nothing reads."""


@dataclass(frozen=True, kw_only=True)
class CarriedState(OldGraph):
    carriers: Sequence[str]
    other_uses: Sequence[SourceNode] = ()
    # The state's name in each module that holds some.
    in_modules: Sequence[str] = ()
    has_reset_method: bool = False
    # The user's own detach, which missed a part of the state.
    missed_by: SourceNode | None = None
    # Whether the loss has no other way to the weights behind the state.
    is_only_way: bool = False
    # Whether it may be an input that its own result has overwritten.
    may_be_input: bool = False
    # The weights that it reaches through the state alone.
    start_weights: Sequence[str] = ()
    # How many of the calls that lead to a pass are in functions that can name the state; 0 for all.
    depth: int = 0


@dataclass(frozen=True, kw_only=True)
class Collected(OldGraph):
    """Old tensors stay in a replay buffer or a list of outputs."""

    store: str


class KeptForLater(OldGraph):
    """After its backward pass, something that a later loss needs is computed from the tensor."""


@dataclass(frozen=True, kw_only=True)
class Cached(OldGraph):
    store: str | None
    may_be_constant: bool
    # For a library's cache: the flags that may switch it off, and the weights that it is computed from.
    switches: Sequence[str]
    weights: Sequence[str]
    # Then freezing those would leave nothing to train.
    reaches_all_trained: bool
    # Whether its graph ends in an input that has since been replaced by a new one.
    leaf_is_replaced: bool


@dataclass(frozen=True, kw_only=True)
class AutocastCache(OldGraph):
    """One `torch.autocast` block spans several updates, and so goes on using its first copies of the weights."""

    block: SourceNode | None


class Unregistered(OldGraph):
    """An attribute is computed once, from a Parameter that no module has."""


@dataclass(frozen=True, kw_only=True)
class Reused(OldGraph):
    """A value is computed once, and goes into several losses."""

    # Whether `autograd.grad` may need the value to require grad.
    is_differentiated: bool = False
    trains_later_layers: bool = False
    leaf_is_replaced: bool = False
    # Whether a detach would make a term of the loss constant.
    drops_a_term: bool = False
    # Whether the loss compares it with a new value of the same weights.
    is_snapshot: bool = False
    is_other_loss: bool = False


@dataclass(frozen=True, kw_only=True)
class FreedByOtherLoss(OldGraph):
    """Another optimizer's loss ran through the tensor first, as a discriminator's does without `fake.detach()`."""

    entry: Spot
    update: CallStack
    # Whether the gradients that it left behind the tensor were cleared unused.
    discarded: bool


@dataclass(frozen=True, kw_only=True)
class SharedForward(OldGraph):
    first: CallStack
    is_same_loss: bool
    # Whether the second loss had been computed before the first pass.
    existed: bool
    both_fill_grad: bool
    # False where an update by hand could have gone unseen.
    saw_no_change: bool
    # Whether the first loss may be intended only for another optimizer.
    may_need_detach: bool


class WritingLayer(NamedTuple):
    """A layer that writes in place because of a setting: `inplace` or `max_norm`."""

    kind: str
    setting: str
    name: str | None
    expression: str | None
    built: CallStack | SourceNode | None


class Writer(NamedTuple):
    """An in-place write, or an update."""

    stack: CallStack | None = None
    # What its own line calls the target.
    name: str | None = None
    layer: WritingLayer | None = None
    # Another name for the same memory, which would miss a write that is made out of place.
    shared_with: str | None = None
    # For a write in a library, the argument of the user's call that it hits.
    handed_over: str | None = None
    # Whether the name is a module's Parameter, which no other tensor can be assigned to.
    is_parameter: bool = False
    hits_weight: bool = False


@dataclass(frozen=True, kw_only=True)
class Overwritten(Crash):
    """A saved tensor was changed: by an update for early-step, by any other write for inplace-write."""

    # As PyTorch's error has it.
    description: str
    saver: str = ""
    saved: Spot = Spot()
    is_output: bool = False
    writer: Writer = Writer()
    written_in: int | None = None
    # Whether the write was matched by size and version alone.
    is_inferred: bool = False
    # Whether the very same loss had a backward pass before the change.
    is_same_loss: bool = False


@dataclass(frozen=True, kw_only=True)
class CompiledWrite(Crash):
    description: str | None


@dataclass(frozen=True, kw_only=True)
class RefusedWrite(Crash):
    target: Target
    # The operation that returned the view, and the name of the tensor behind it.
    maker: str | None
    base: str | None
    writer: Writer
    # Whether the leaf is not a weight, and so may only collect results.
    is_scratch: bool


@dataclass(frozen=True, kw_only=True)
class StaleView(Crash):
    """A view is used after its base was written, and autograd can't follow."""

    view: str | None
    maker: str | None
    writer: Writer
    written_in: int | None
    update: Spot


@dataclass(frozen=True, kw_only=True)
class ReadyTwice(Crash):
    """Two passes reach a DDP parameter. One that is nested in backward is given by the call that hosts it."""

    passes: Sequence[Spot]
    nested: tuple[bool, bool]
    # Which of the two to blame.
    blamed: int | None


@dataclass(frozen=True, kw_only=True)
class Refusal(Crash):
    """One of PyTorch's other errors."""

    # The name of its `Failure`, and what the run adds to that.
    reason: str
    detail: str = ""
    # The earlier line that caused it.
    source: CallStack | SourceNode | None = None
    # For an inference tensor: the statement that stored it. `detail` is its name on the failing line.
    made: SourceNode | None = None
    # For a weight: the calls that made it.
    via: CallStack | None = None
