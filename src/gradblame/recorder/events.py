"""The moments of a training that a tracker can subscribe to, in the order in which they come.

An event holds live tensors and nodes, so nothing may keep one. Unless it says otherwise, it comes only in traced steps.
"""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.compat.errors import Failure
from gradblame.ledger.records import Update
from gradblame.recorder.passes import ActivePass
from gradblame.source.sites import CallStack


class OptimizerMade:
    """In any step."""


class TracingStarted:
    """Traced steps begin. Anything may have happened since the last ones."""


class GraphsPilingUp:
    """A line that no pass has run back through has made many nodes that are still alive."""


@dataclass
class PassSeen:
    """Before any pass that the fast log did not take, traced or not."""

    active: ActivePass
    traced: bool


@dataclass
class LossReady:
    """Before each traced pass, and before any other whose loss is not finite."""

    active: ActivePass
    traced: bool


@dataclass
class PassStarting:
    """What is found here is reported only if the pass succeeds."""

    active: ActivePass


@dataclass
class PassLeft:
    """Whether it succeeded or not."""

    active: ActivePass


@dataclass
class PassFinished:
    active: ActivePass
    result: object


@dataclass
class SuspectPass:
    """After an untraced pass whose loss or gradients were not finite, and after the first sound one that follows."""

    active: ActivePass
    result: object


@dataclass
class PassMarked:
    """After an outermost pass, once its nodes are marked as used by it."""

    active: ActivePass


@dataclass
class PassDone:
    """The rules have seen all of an outermost pass, so what was kept for them can go."""

    active: ActivePass


@dataclass
class UpdateSeen:
    """Before any update that the fast log did not take, traced or not, and before its closure."""

    update: Update


@dataclass
class UpdateStarting:
    """The gradients are as the update will use them."""

    update: Update


@dataclass
class UntracedUpdate:
    """The same moment, in a step that is not traced. To get all of these, a tracker leaves the fast log no `room`."""

    update: Update


@dataclass
class UpdateFinished:
    update: Update


@dataclass
class UpdateCounted:
    """After any update that the fast log did not take, traced or not."""

    update: Update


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
