"""The step in which two runs first differ, and the builder of the finding about it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gradblame.compare.flows import StepFlow
from gradblame.compare.forward import Flows
from gradblame.compare.gaps import Gap, StepGaps
from gradblame.compare.matching import Matching, Pair
from gradblame.compare.recording import Change, Line, RecordedWeight, StackId, Updater, Value
from gradblame.compare.runs import Group, RecordedRun
from gradblame.render.text import joined
from gradblame.report.model import Event, Finding, Place, Role, Stage

_MOST_NAMED = 3


@dataclass(frozen=True)
class StepPair:
    """One step of one rank of each run."""

    olds: Sequence[RecordedRun]
    news: Sequence[RecordedRun]
    old: RecordedRun
    new: RecordedRun
    matching: Matching
    gaps: StepGaps

    @property
    def step(self) -> int:
        return self.gaps.step

    @property
    def number(self) -> int:
        return self.new.number(self.step)

    def group(self, run: RecordedRun, pair: Pair) -> Group:
        return pair.new if run is self.new else pair.old

    def members(self, run: RecordedRun, pairs: Iterable[Pair]) -> list[RecordedWeight]:
        return [each for pair in pairs for each in run.members(self.group(run, pair))]

    def changes(self, run: RecordedRun, pairs: Iterable[Pair]) -> list[Change]:
        return [each for pair in pairs for each in run.changes(self.group(run, pair), self.step)]

    def updaters(self, run: RecordedRun, pairs: Iterable[Pair]) -> list[Updater]:
        return [each for pair in pairs for each in run.updaters(self.group(run, pair), self.step)]

    def unmatched(self, run: RecordedRun, trained: bool = True) -> list[RecordedWeight]:
        """The run's weights that have no counterpart: the trained ones, or the frozen ones."""
        only = self.matching.only_new if run is self.new else self.matching.only_old
        return [run.weights[each] for each in only if (each in run.trained) == trained]

    @property
    def runs(self) -> dict[str, RecordedRun]:
        return {"old": self.old, "new": self.new}

    @cached_property
    def flows(self) -> Flows:
        return self.flows_within(self.gaps.tolerance.values)

    def flows_within(self, tolerance: float) -> Flows:
        old, new = (
            StepFlow([run, *(each for each in runs if each is not run)], self.step, passes)
            for run, runs, passes in zip((self.old, self.new), (self.olds, self.news), self.gaps.passes, strict=True)
        )
        return Flows(old, new, tolerance, self.is_from_new_line)

    def is_new(self, stack: StackId | None) -> bool:
        """Whether the old program lacks this statement. This only chooses the line to blame."""
        lines = self.new.lines(stack)
        return any(line and line.statement not in self.old.statements for line in (self.new.line(stack), *lines[-1:]))

    def is_from_new_line(self, value: Value) -> bool:
        return self.is_new(value.stack)

    def changed(self, *stacks: StackId | None) -> StackId | None:
        """The first that is new; or else the first that is known."""
        known = [each for each in stacks if self.new.line(each)]
        return next(filter(self.is_new, known), known[0] if known else None)

    def along_the_model(self, pairs: Iterable[Pair]) -> list[Pair]:
        """In the order of their first use. Where that is unknown, in the order in which they were made."""
        used = [weight for value in self.new.step(self.step).values for weight in value.weights]
        places = {weight: place for place, weight in enumerate(dict.fromkeys(used))}
        return sorted(pairs, key=lambda pair: min(places.get(each, len(places)) for each in pair.new.members))

    def has_weights(self, pair: Pair) -> bool:
        """Whether the new run has made them by this step."""
        return all(each.step <= self.step for each in self.new.members(pair.new))

    def names(self, pairs: Iterable[Pair]) -> list[str]:
        return names_of(self.members(self.new, pairs))


def names_of(weights: Iterable[RecordedWeight]) -> list[str]:
    return [weight.name for weight in weights]


def module_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def listed(names: Sequence[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > _MOST_NAMED:
        quoted[_MOST_NAMED - 1 :] = [f"{len(quoted) - _MOST_NAMED + 1:,} more"]
    return joined(quoted)


def figure(share: float) -> str:
    """A relative difference."""
    if math.isinf(share):
        return "not finite"
    if share == 0 or share >= 1000:
        return f"{share:.3g}"
    if share >= 0.00095:
        return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"
    return f"{share:.1e}".replace("e-0", "e-").replace(".0e", "e")


def by_up_to(gaps: Iterable[Gap]) -> str:
    """The end of "they differ ...", with a figure that the table has too."""
    real = [each for each in gaps if each.is_real]
    largest = max(each.share for each in real)
    if math.isinf(largest):
        return "by a NaN or Inf"
    return f"by {'up to ' if len(real) > 1 else ''}{figure(largest)}"


def times(factor: float) -> str:
    """The end of "every gradient is ...", such as "4.00 times larger"."""
    if factor < 0:
        return "reversed" if abs(factor + 1) < 0.005 else f"reversed and {times(-factor)}"
    size = max(factor, 1 / factor)
    amount = f"{size:,.2f} times" if size >= 1.095 else figure(abs(factor - 1))
    return f"{amount} {'larger' if factor > 1 else 'smaller'}"


@dataclass
class Divergence:
    at: StepPair
    stage: Stage
    message: str = ""
    names: list[str] = field(default_factory=list)
    help: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # The calls that it shows of the new program, and those that it recalls of the old one.
    shown: list[StackId | None] = field(default_factory=list)
    recalled: list[StackId | None] = field(default_factory=list)

    def show(self, role: Role, stack: StackId | None, text: str, blamed: bool = False) -> None:
        """A line of the new program. For one inside a library, the user's call and then the library's line."""
        own, lines = self.at.new.line(stack), self.at.new.lines(stack)
        self.shown.insert(0 if blamed else len(self.shown), stack)
        if own is not None and (own.file, own.line, text) not in {(e.file, e.line, e.text) for e in self.events}:
            self.events.append(_event(role, own, text, blamed))
        if blamed and lines and lines[-1].in_library:
            self.events.append(_event(role, lines[-1], "inside the library, here", False))

    def show_one_of(self, *candidates: tuple[Role, StackId | None, str], blamed: StackId | None) -> None:
        is_blamed = False
        for role, stack, text in candidates:
            self.show(role, stack, text, stack == blamed and not is_blamed)
            is_blamed |= stack == blamed

    def recall(self, text: str, stack: StackId | None) -> None:
        """A line of the old program, which may no longer be in any file."""
        self.recalled.append(stack)
        if lines := self.at.old.lines(stack):
            line = lines[-1]
            code = f": `{line.code.strip()[:120]}`" if line.code else ""
            self.notes.append(f"{text} at {line.file.rpartition('-packages/')[2]}:{line.line}{code}")

    def finding(self) -> Finding:
        blamed = next((each for each in self.events if each.blamed), None)
        process = self.at.new.process
        return Finding(
            "divergence",
            "error",
            self.message,
            Place(blamed.file, blamed.line) if blamed else None,
            list(dict.fromkeys(filter(None, self.names)))[:20],
            self.events,
            self.help,
            ranks=[process.rank] if process.rank else [],
            step=self.at.number,
            notes=self.notes,
            stage=self.stage,
        )


def _event(role: Role, line: Line, text: str, blamed: bool) -> Event:
    return Event(
        role, line.file, line.line, None, text, line.code, line.column, line.end_column, line.in_library, blamed
    )
