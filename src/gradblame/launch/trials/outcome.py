"""What goes into a trial and what comes out, as plain data. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass, field

from gradblame.report.model import Finding
from gradblame.settings import Options


@dataclass(frozen=True)
class Limits:
    """A run is stopped at a backward pass once it has had both `least_steps` and `seconds`, or `most_steps`."""

    least_steps: int
    seconds: float
    most_steps: int | None
    # After this long it is killed, whatever it is doing.
    deadline: float


@dataclass(frozen=True)
class TrialRequest:
    options: Options
    limits: Limits
    # Real path -> the bytes to run in place of that file's.
    overlay: dict[str, bytes] = field(default_factory=dict)
    # Passes to measure besides the first and the last few.
    wanted: frozenset[int] = frozenset()
    # Let autograd save copies, so that no in-place write can disturb it.
    save_copies: bool = False


@dataclass(frozen=True, order=True)
class Leaf:
    """A parameter or other leaf tensor, identified in a way that holds from one run to the next."""

    key: str
    name: str = field(compare=False)


@dataclass(frozen=True)
class MeasuredUpdate:
    holds: frozenset[Leaf]
    # Those that had a gradient.
    fed: frozenset[Leaf]


@dataclass
class MeasuredPass:
    # Equal for passes that the same calls started; of no meaning in another run.
    site: int
    step: int
    losses: tuple[float, ...]
    # Whether any weight had been updated yet.
    after_update: bool
    # The graph: each node's inputs, with nodes named by their sequence numbers.
    roots: list[int | Leaf]
    inputs: dict[int, list[int | Leaf]]
    leaves: frozenset[Leaf]
    # The updates between this pass and the next.
    updates: list[MeasuredUpdate] = field(default_factory=list)


@dataclass
class Measures:
    pass_count: int = 0
    update_count: int = 0
    # By number, from 0; the middle of a long run is left out.
    passes: dict[int, MeasuredPass] = field(default_factory=dict)
    # In an optimizer that stepped.
    held: set[Leaf] = field(default_factory=set)
    # Given a gradient at some update.
    fed: set[Leaf] = field(default_factory=set)
    # Updated with no optimizer.
    changed: set[Leaf] = field(default_factory=set)
    # The norm of the first gradient that each was updated with.
    first_gradients: dict[Leaf, float] = field(default_factory=dict)

    @property
    def trained(self) -> set[Leaf]:
        return self.held | self.changed

    def updates_after(self, number: int) -> list[MeasuredUpdate]:
        """The next run of updates: those that the pass was made for."""
        while number in self.passes and not self.passes[number].updates:
            number += 1
        return self.passes[number].updates if number in self.passes else []


@dataclass(frozen=True)
class Outcome:
    # In a phrase, how the run failed; None if it finished or was stopped by a limit.
    failure: str | None
    finished: bool = False
    steps: int = 0
    seconds: float = 0.0
    # Errors and warnings, root causes first.
    faults: list[Finding] = field(default_factory=list)
    measures: Measures = field(default_factory=Measures)
    internal_errors: int = 0
    # The [first, last] steps of each close watch.
    watched_closely: list[list[int]] = field(default_factory=list)
    # The end of what the script wrote to stderr.
    said: str = ""
