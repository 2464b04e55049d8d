"""What the `words` module of a kind uses to write a finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from os.path import commonprefix

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Event, Finding, Place, Role, Severity
from gradblame.report.picture import Picture
from gradblame.report.remedies import Remedy
from gradblame.source.events import event_at
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, callee_name, source_at
from gradblame.wording.advice import advice, can_be_edited_in
from gradblame.wording.frameworks import Terms

Where = CallStack | Site | SourceNode | None
_MOST_NAMES = 20


@dataclass
class FindingBuilder:
    """A finding that is being written. It holds no tensor, so it may be kept."""

    kind: Kind
    severity: Severity
    step: int | None
    terms: Terms
    message: str = ""
    names: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # Advice in words, for what no remedy covers.
    help: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    rerun: list[str] | None = None
    graph: Picture | None = None
    # The lines of help for a fault inside a library.
    _library_help: list[str] = field(default_factory=list)
    # The user's last call into a library, its place among the events, and the library's events beneath it.
    _last_call: tuple[object, int, list[Event]] = (None, 0, [])
    _own_words: dict[int, Sequence[str]] = field(default_factory=dict)

    def offer(self, remedy: Remedy, *words: str | None) -> None:
        """Add a remedy. Any lines of advice that are given replace its usual ones."""
        self.remedies.append(remedy)
        self._own_words[id(remedy)] = [line for line in words if line]

    def _advice(self, remedy: Remedy) -> Sequence[str]:
        return self._own_words.get(id(remedy)) or advice(remedy, self.terms)

    def add_event(
        self,
        role: Role,
        where: Where,
        text: str,
        step: int | None = None,
        blamed: bool = False,
        via: CallStack | Site | None = None,
    ) -> None:
        """Add the next event, if its place is known.

        An event inside a library shows the user's call, which takes any blame, and then the library's line. A stack
        has both. For a library's site or source node, give the stack or the call that led there as `via`.
        """
        call: Site | SourceNode | None
        inside: Site | SourceNode | None
        if isinstance(where, CallStack):
            call, inside = where.site, where.origin if where.inner else None
        elif where is not None and where.file.in_library:
            call, inside = via.way_into(where.file) if isinstance(via, CallStack) else via, where
        else:
            call, inside = where, None
        if inside is not None:
            self._add_inside(call, event_at(role, inside, text, step), self.terms.package(inside.file), blamed)
        elif call is not None:
            loop = self.terms.loop_at(call)
            self.events.append(event_at(role, call, f"{text}, inside {loop.name}" if loop else text, step, blamed))

    def _add_inside(self, call: Site | SourceNode | None, event: Event, package: str, blamed: bool) -> None:
        """If several events happen inside one call of the user's, the call is shown once, above the library's lines."""
        last, start, shown = self._last_call
        is_open = last is not None and len(self.events) == start + 1 + len(shown)
        if call is None and not is_open:
            self.events.append(event)
        elif is_open and call in (None, last):
            head = self.events[start]
            shown.append(event)
            self.events[start:] = [
                replace(head, text=f"this call runs {package}", blamed=head.blamed or blamed),
                *shown,
            ]
        elif call is not None:
            self._last_call = call, len(self.events), [event]
            head = event_at(event.role, call, event.text, event.step, blamed)
            self.events += [head, replace(event, text=f"by this line of {package}")]

    def add_library_event(self, role: Role, stack: CallStack | None, text: str, step: int | None = None) -> None:
        """A training framework's own line, which `add_event` leaves out."""
        if stack is not None and stack.library is not None and stack.library is not stack.origin:
            self.events.append(event_at(role, stack.library, text, step))

    def blame_library(self, where: Where, *patches: Remedy | str) -> None:
        """The fault lies in a library's own lines: name it, and say how those could be patched.

        What the user can do without editing the library goes in `remedies` and `help`, and is shown first.
        """
        place = (where.library or where.origin) if isinstance(where, CallStack) else where
        if place is not None:
            package, file = self.terms.package(place.file), self.terms.library_file(place.file.name)
            self._library_help = self._library_help or [
                f"the fault is inside {package}: try another release, or report {file}:{place.line}."
            ]
            self._library_help += [
                f"to patch it: {each if isinstance(each, str) else self._advice(each)[0]}" for each in patches
            ]

    def called(self, stack: CallStack | None, otherwise: str, inside: bool = False) -> str:
        """How a sentence names a call: "`opt.step()` (line 9)", or `otherwise` ("the update") if that says more.

        With `inside` it names the library's own call, and not the user's call that led to it.
        """
        if stack is None:
            return otherwise
        if inside and stack.inner:
            call = source_at(stack.origin)
            text = f"`{call.quote}`" if call and call.quote else otherwise
            return f"{text} ({self.terms.lines(stack.all_spans[-1:])})"
        if loop := self.terms.loop_at(stack):
            return f"{otherwise} inside {loop.name}"
        if (call := source_at(stack.site)) is None:
            return otherwise
        is_telling = call.quote is not None and (stack.library is None or callee_name(call.node) == "step")
        return f"`{call.quote}` (line {call.line})" if is_telling else f"{otherwise} (line {call.line})"

    def advise(self, library_fault: Where, words: str) -> None:
        """Add advice about the faulty line. If that line is a library's, the advice is shown as a patch."""
        if library_fault is None:
            self.help.append(words)
        else:
            self.blame_library(library_fault, words)

    def name(self, *names: str | None) -> None:
        self.names += [name for name in dict.fromkeys(names) if name and name not in self.names]

    @property
    def subject(self) -> str:
        return f"`{self.names[0]}`" if self.names else "a tensor"

    def finding(self) -> Finding:
        blamed = next((event for event in self.events if event.blamed), None)
        remedies = (line for remedy in self.remedies for line in self._advice(remedy))
        return Finding(
            self.kind,
            self.severity,
            self.message,
            Place(blamed.file, blamed.line) if blamed else None,
            self.names[:_MOST_NAMES],
            list(self.events),
            list(dict.fromkeys([*remedies, *self.help, *self._library_help])),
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


def common_owner(names: Sequence[str]) -> str:
    """`encoder`, for `encoder.a.weight` and `encoder.b.bias`. Empty if no module holds them all."""
    return ".".join(commonprefix([name.split(".")[:-1] for name in names]))
