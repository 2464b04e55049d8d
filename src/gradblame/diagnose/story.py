"""What every diagnoser works with: the scene that it reads, and the story that it tells."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from gradblame.explain.builder import FindingBuilder, called
from gradblame.names.holders import MOST_OBJECTS, MOST_SECONDS, Holders
from gradblame.record import events
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Update
from gradblame.record.passes import ActivePass
from gradblame.report.model import Kind, Severity
from gradblame.rules.base import Rule, on
from gradblame.source.sites import frames_from

__all__ = ["Detector", "FindingBuilder", "Scene", "called"]


class Scene:
    """All that was recorded."""

    def __init__(self, evidence: Evidence) -> None:
        recorder, locator = evidence._recorder, evidence.locator
        self.evidence = evidence
        self.recorder = recorder
        self.journal = recorder.journal
        self.tracer = recorder.tracer
        self.locator = locator

    @property
    def unwound(self) -> list[FrameType] | None:
        return self.evidence.unwound

    def builder(self, kind: Kind, severity: Severity = "error") -> FindingBuilder:
        return FindingBuilder(kind, severity, self.journal.step)

    def holders(self, builder: FindingBuilder | None = None) -> Holders:
        holders = Holders(self.unwound or frames_from(sys._getframe(1)), self.locator)
        if holders.cut_short and builder is not None:
            builder.notes.append(
                f"the search for names stopped at its limit of {MOST_OBJECTS:,} objects or {MOST_SECONDS:g} s, so "
                "holders inside very large containers are left out."
            )
        return holders

    def ask_for_focus(self, builder: FindingBuilder) -> None:
        """Offer a rerun that watches this step closely, unless that is what this run did."""
        step = builder.step or self.journal.step
        closely = self.recorder.traced_steps
        if not (self.tracer.is_open and closely and closely[-1][0] <= max(step - 2, 1)):
            builder.rerun = ["--focus", str(step)]

    def describe_update(self, update: Update) -> str:
        return called(update.stack, "the optimizer's step")


class Detector(Rule):
    """Looks for a fault that raises nothing. It is called during close watches, and returns what it found."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        scene = self.scene = Scene(evidence)
        vars(evidence).setdefault("detectors", {})[type(self).__name__] = self
        self.journal = scene.journal
        self.tracer = scene.tracer

    @property
    def needs_every_update(self) -> bool:
        """Whether `updating` must be called outside close watches too."""
        return False

    def opened(self) -> Iterable[FindingBuilder]:
        """A close watch begins. Anything may have happened since the last."""
        return ()

    def check_loss(self, active: ActivePass) -> Iterable[FindingBuilder]:
        """Before a pass. What this returns is reported even if the pass then fails."""
        return ()

    def loss_is_not_finite(self, active: ActivePass) -> Iterable[FindingBuilder]:
        """The one check that is made outside close watches."""
        return ()

    def piling_up(self) -> Iterable[FindingBuilder]:
        return ()

    def function_applied(self, function: Any, args: tuple[Any, ...], result: Any) -> Iterable[FindingBuilder]:
        """At level `deep` only."""
        return ()

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        """What this returns is reported only if the pass succeeds."""
        return ()

    def after_pass(self, active: ActivePass, result: Any) -> Iterable[FindingBuilder]:
        return ()

    def marked(self, active: ActivePass) -> Iterable[FindingBuilder]:
        """After an outermost pass, once its nodes bear its mark."""
        return ()

    def updating(self, update: Update) -> Iterable[FindingBuilder]:
        """The gradients are as the update uses them."""
        return ()

    def updated(self, update: Update) -> Iterable[FindingBuilder]:
        return ()

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        return ()

    @on(events.TracingStarted)
    def _on_tracingstarted(self, event: events.TracingStarted) -> Any:
        return self.opened()

    @on(events.GraphsPilingUp)
    def _on_graphspilingup(self, event: events.GraphsPilingUp) -> Any:
        return self.piling_up()

    @on(events.FunctionApplied)
    def _on_functionapplied(self, event: events.FunctionApplied) -> Any:
        return self.function_applied(event.function, event.args, event.result)

    @on(events.LossReady)
    def _on_lossready(self, event: events.LossReady) -> Any:
        return self.check_loss(event.active) if event.traced else self.loss_is_not_finite(event.active)

    @on(events.PassStarting)
    def _on_passstarting(self, event: events.PassStarting) -> Any:
        return self.before_pass(event.active)

    @on(events.PassFinished)
    def _on_passfinished(self, event: events.PassFinished) -> Any:
        return self.after_pass(event.active, event.result)

    @on(events.PassMarked)
    def _on_passmarked(self, event: events.PassMarked) -> Any:
        return self.marked(event.active)

    @on(events.UpdateStarting)
    def _on_updatestarting(self, event: events.UpdateStarting) -> Any:
        return self.updating(event.update)

    @on(events.UpdateFinished)
    def _on_updatefinished(self, event: events.UpdateFinished) -> Any:
        return self.updated(event.update)

    @on(events.RunEnded)
    def _on_runended(self, event: events.RunEnded) -> Any:
        return self.finish(event.finished)
