"""Puts a finding together, from the function that words its cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatch

from gradblame.causes.base import Cause
from gradblame.explain.advice import advice, can_be_edited_in
from gradblame.explain.frameworks import Terms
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
    terms: Terms = field(default_factory=Terms)
    message: str = ""
    names: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # Advice in words, for what no remedy covers.
    help: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    rerun: list[str] | None = None
    graph: Picture | None = None
    _own_words: dict[int, Sequence[str]] = field(default_factory=dict)

    def offer(self, remedy: Remedy, *words: str) -> None:
        """Add a remedy, with these lines of advice in place of its usual ones."""
        self.remedies.append(remedy)
        self._own_words[id(remedy)] = words

    def _advice(self, remedy: Remedy) -> Sequence[str]:
        return self._own_words.get(id(remedy)) or advice(remedy, self.terms)

    def add_event(self, role: Role, where: Where, text: str, step: int | None = None, blamed: bool = False) -> None:
        """Add the next event, if its place is known."""
        place = where.site if isinstance(where, CallStack) else where
        if place is not None:
            if loop := self.terms.loop_at(place):
                text += f", inside {loop.name}"
            self.events.append(event_at(role, place, text, step, blamed))

    def add_library_event(self, role: Role, stack: CallStack | None, text: str, step: int | None = None) -> None:
        if stack is not None and stack.library is not None:
            self.events.append(event_at(role, stack.library, text, step, in_library=True))

    def called(self, stack: CallStack | None, otherwise: str) -> str:
        """A call for a sentence: its own text and line, or `otherwise` ("the update") where that says more."""
        loop = self.terms.loop_at(stack)
        return f"{otherwise} inside {loop.name}" if loop else called(stack, otherwise)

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
            [*dict.fromkeys([*(line for remedy in self.remedies for line in self._advice(remedy)), *self.help])],
            None if blamed else self.rerun,
            step=self.step,
            notes=list(self.notes),
            remedies=[remedy for remedy in self.remedies if can_be_edited_in(remedy, self.terms)],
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
