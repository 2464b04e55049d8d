"""Puts a finding together, from the function that words its cause."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import singledispatch

from gradblame.causes.base import Cause
from gradblame.report.model import Event, Finding, Kind, Place, Role, Severity
from gradblame.report.picture import Picture
from gradblame.report.remedies import Remedy
from gradblame.source.events import event_at
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, callee_name, source_at

Where = CallStack | Site | SourceNode | None


@dataclass
class FindingBuilder:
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

    def add_event(self, role: Role, where: Where, text: str, step: int | None = None, blamed: bool = False) -> None:
        """Add the next event, if its place is known."""
        place = where.site if isinstance(where, CallStack) else where
        if place is not None:
            self.events.append(event_at(role, place, text, step, blamed))

    def add_library_event(self, role: Role, stack: CallStack | None, text: str, step: int | None = None) -> None:
        if stack is not None and stack.library is not None:
            self.events.append(event_at(role, stack.library, text, step, in_library=True))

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


@singledispatch
def describe(cause: Cause, out: FindingBuilder) -> None:
    """Write the message, the events and the advice. Each type of cause registers its own function."""
    raise NotImplementedError(type(cause).__name__)


def called(stack: CallStack | None, otherwise: str) -> str:
    """The call's own text and line, for a sentence."""
    piece = source_at(stack.site) if stack else None
    if piece is None or stack is None:
        return otherwise
    if piece.quote is None or (stack.library is not None and callee_name(piece.node) != "step"):
        return f"{otherwise} (line {piece.line})"
    return f"`{piece.quote}` (line {piece.line})"
