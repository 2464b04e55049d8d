"""What the recorder announces, and what may be asked of it in return.

An event holds live tensors and nodes, so nothing may keep one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradblame.compat.errors import Failure
    from gradblame.record.journal import Update
    from gradblame.record.passes import ActivePass
    from gradblame.record.recorder import Recorder
    from gradblame.source.sites import CallStack


class TracingStarted:
    """Traced steps begin. Anything may have happened since the last ones."""


class GraphsPilingUp:
    """A line that no pass has run back through has made many nodes that are still alive."""


@dataclass
class FunctionApplied:
    function: Any
    args: tuple[Any, ...]
    result: Any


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
class PassFinished:
    active: ActivePass
    result: Any


@dataclass
class PassMarked:
    """After an outermost pass, once its nodes bear its mark."""

    active: ActivePass


@dataclass
class UpdateStarting:
    """The gradients are as the update will use them."""

    update: Update


@dataclass
class UpdateFinished:
    update: Update


@dataclass
class WeightsMeasured:
    """After an update, traced or not, the ledger has news of how its weights move."""

    update: Update


@dataclass
class Failed:
    """PyTorch raised: in the pass `active`, or outside any. The first cause that a rule gives explains it."""

    failure: Failure
    error: BaseException
    stack: CallStack
    active: ActivePass | None


@dataclass
class RunEnded:
    # False if an exception, a signal or a limit cut it short.
    finished: bool
    # Whether `--steps` or `--halt` ended it.
    limited: bool = False


class Request:
    """A rule's wish for other evidence. Rules return these, as they may not touch the recorder."""

    def apply(self, recorder: Recorder) -> None:
        raise NotImplementedError


@dataclass
class NotChecked(Request):
    """Have the summary name something that could not be checked. `what` is a plural noun phrase."""

    what: str
    name: str

    def apply(self, recorder: Recorder) -> None:
        recorder.unchecked.setdefault(self.what, {})[self.name] = None


@dataclass
class KeepTracing(Request):
    last_step: int

    def apply(self, recorder: Recorder) -> None:
        recorder.schedule.extend(self.last_step)
