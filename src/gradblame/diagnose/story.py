"""What every diagnoser works with: the scene that it reads, and the story that it tells."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from gradblame.graph.holders import MOST_OBJECTS, MOST_SECONDS, Holders
from gradblame.record.journal import Update
from gradblame.record.passes import Running
from gradblame.record.recorder import Recorder
from gradblame.report.model import Event, Finding, Kind, Place, Role, Severity
from gradblame.report.picture import Picture
from gradblame.report.remedies import Remedy
from gradblame.source.events import event_at
from gradblame.source.sites import Locator, Site, Trace, frames_from
from gradblame.source.syntax import Piece, callee_name, piece_at

Where = Trace | Site | Piece | None


@dataclass
class Story:
    """A finding in the making. It holds no tensor, so it may be kept."""

    kind: Kind
    severity: Severity
    step: int | None
    message: str = ""
    names: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # Advice in words, for what no remedy covers.
    help: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    # Remedies that `fix` may try, but whose own advice `help` puts better.
    reworded: list[Remedy] = field(default_factory=list)
    rerun: list[str] | None = None
    graph: Picture | None = None

    def tell(self, role: Role, where: Where, text: str, step: int | None = None, blamed: bool = False) -> None:
        """Add the next event, if its place is known."""
        place = where.site if isinstance(where, Trace) else where
        if place is not None:
            self.events.append(event_at(role, place, text, step, blamed))

    def tell_library(self, role: Role, trace: Trace | None, text: str, step: int | None = None) -> None:
        if trace is not None and trace.library is not None:
            self.events.append(event_at(role, trace.library, text, step, in_library=True))

    def name(self, *names: str | None) -> None:
        self.names += [name for name in dict.fromkeys(names) if name and name not in self.names]

    @property
    def subject(self) -> str:
        return f"`{self.names[0]}`" if self.names else "a tensor"

    def finding(self) -> Finding:
        blamed = next((event for event in self.events if event.blamed), None)
        return Finding(
            self.kind,
            self.severity,
            self.message,
            Place(blamed.file, blamed.line) if blamed else None,
            self.names[:20],
            list(self.events),
            [*dict.fromkeys([*(remedy.advice() for remedy in self.remedies), *self.help])],
            None if blamed else self.rerun,
            step=self.step,
            notes=list(self.notes),
            remedies=[*self.remedies, *self.reworded],
            graph=self.graph,
        )


class Scene:
    """All that was recorded."""

    def __init__(self, recorder: Recorder, locator: Locator) -> None:
        self.recorder = recorder
        self.journal = recorder.journal
        self.probe = recorder.probe
        self.locator = locator
        # The frames of an exception that has already unwound them, innermost first.
        self.unwound: list[FrameType] | None = None

    def story(self, kind: Kind, severity: Severity = "error") -> Story:
        return Story(kind, severity, self.journal.step)

    def holders(self, story: Story | None = None) -> Holders:
        holders = Holders(self.unwound or frames_from(sys._getframe(1)), self.locator)
        if holders.cut_short and story is not None:
            story.notes.append(
                f"the search for names stopped at its limit of {MOST_OBJECTS:,} objects or {MOST_SECONDS:g} s, so "
                "holders inside very large containers are left out."
            )
        return holders

    def ask_for_focus(self, story: Story) -> None:
        """Offer a rerun that watches this step closely, unless that is what this run did."""
        step = story.step or self.journal.step
        closely = self.recorder.close_steps
        if not (self.probe.is_open and closely and closely[-1][0] <= max(step - 2, 1)):
            story.rerun = ["--focus", str(step)]

    def describe_update(self, update: Update) -> str:
        return called(update.trace, "the optimizer's step")


def called(trace: Trace | None, otherwise: str) -> str:
    """The call's own text and line, for a sentence."""
    piece = piece_at(trace.site) if trace else None
    if piece is None or trace is None:
        return otherwise
    if piece.quote is None or (trace.library is not None and callee_name(piece.node) != "step"):
        return f"{otherwise} (line {piece.line})"
    return f"`{piece.quote}` (line {piece.line})"


class Detector:
    """Looks for a fault that raises nothing. It is called during close watches, and returns what it found."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.journal = scene.journal
        self.probe = scene.probe

    @property
    def needs_every_update(self) -> bool:
        """Whether `updating` must be called outside close watches too."""
        return False

    def opened(self) -> Iterable[Story]:
        """A close watch begins. Anything may have happened since the last."""
        return ()

    def check_loss(self, running: Running) -> Iterable[Story]:
        """Before a pass. What this returns is reported even if the pass then fails."""
        return ()

    def loss_is_not_finite(self, running: Running) -> Iterable[Story]:
        """The one check that is made outside close watches."""
        return ()

    def piling_up(self) -> Iterable[Story]:
        return ()

    def function_applied(self, function: Any, args: tuple[Any, ...], result: Any) -> Iterable[Story]:
        """At level `deep` only."""
        return ()

    def before_pass(self, running: Running) -> Iterable[Story]:
        """What this returns is reported only if the pass succeeds."""
        return ()

    def after_pass(self, running: Running, result: Any) -> Iterable[Story]:
        return ()

    def marked(self, running: Running) -> Iterable[Story]:
        """After an outermost pass, once its nodes bear its mark."""
        return ()

    def updating(self, update: Update) -> Iterable[Story]:
        """The gradients are as the update uses them."""
        return ()

    def updated(self, update: Update) -> Iterable[Story]:
        return ()

    def finish(self, whole_run: bool) -> Iterable[Story]:
        return ()
