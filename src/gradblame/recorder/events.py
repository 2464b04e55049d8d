"""The moments of a training that a tracker can subscribe to, in the order in which they come.

An event holds live tensors and nodes, so nothing may keep one. Unless it says otherwise, it comes only in traced steps.
Passes and updates that go to the fast log have no events. To get them all, a tracker leaves that log no `room`.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import Tensor, nn

from gradblame.compat.errors import Failure
from gradblame.ledger.records import Update
from gradblame.recorder.passes import ActivePass
from gradblame.source.sites import CallStack


@dataclass
class PassEvent:
    active: ActivePass


@dataclass
class UpdateEvent:
    update: Update


@dataclass
class Registered:
    """A module is given a parameter or a submodule, in any step: `self.head = nn.Linear(8, 2)`."""

    owner: nn.Module
    name: str
    member: nn.Module | Tensor


class OptimizerMade:
    """In any step."""


class TracingStarted:
    """Traced steps begin. Anything may have happened since the last ones."""


@dataclass
class CompiledCall:
    """A compiled function is about to run. The tracer sees none of its operations."""

    frame: FrameType


class GraphsPilingUp:
    """A line has made many nodes that are still alive, and no backward pass has gone through any of them."""


@dataclass
class PassSeen(PassEvent):
    """Before any backward pass, traced or not. It may be nested, in another thread or under `torch.func`."""

    traced: bool


@dataclass
class LossReady(PassEvent):
    """Before each traced pass, and before any other whose loss is not finite."""

    traced: bool


class PassStarting(PassEvent):
    """What is found here is reported only if the pass succeeds."""


class PassLeft(PassEvent):
    """After the pass, whether it succeeded or not."""


@dataclass
class PassFinished(PassEvent):
    result: object


@dataclass
class SuspectPass(PassEvent):
    """After an untraced pass whose loss or gradients were not finite, and after the next one in which they are."""

    result: object


class PassMarked(PassEvent):
    """After an outermost pass, once its nodes are marked as used by it."""


class PassDone(PassEvent):
    """The rules have seen all of an outermost pass, so what was kept for them can go."""


@dataclass
class PassCounted(PassEvent):
    """After any pass that succeeded, traced or not. `result` is what `autograd.grad` returns."""

    result: Any


class UpdateSeen(UpdateEvent):
    """Before any `optimizer.step()`, traced or not, and before its closure."""


class UpdateStarting(UpdateEvent):
    """The gradients are as the update will use them."""


class UntracedUpdate(UpdateEvent):
    """The same moment, in a step that is not traced."""


class UpdateFinished(UpdateEvent):
    pass


class UpdateCounted(UpdateEvent):
    """After any `optimizer.step()`, traced or not."""


class TracingStopped:
    pass


@dataclass
class Failed:
    """PyTorch raised, in any step: in the pass `active`, or outside any. The first cause that is found explains it."""

    failure: Failure
    error: BaseException
    stack: CallStack
    active: ActivePass | None


class WatchStopped:
    """The last chance to complete the evidence."""


@dataclass
class RunEnded:
    # False if an exception, a signal or a limit cut it short.
    finished: bool
    # Whether `--steps` or `--halt` ended it.
    limited: bool = False


# At level light, only the trackers that work at that level get these.
AROUND_EACH_STEP = (PassSeen, PassCounted, UpdateSeen, UpdateCounted)
