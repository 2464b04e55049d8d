"""What goes into a trial and what comes out, as plain data. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gradblame.launch.rerun.task import Training
from gradblame.report.model import Finding
from gradblame.settings import Options


@dataclass(frozen=True)
class Limits:
    """A run is stopped at a backward pass once it has had both `least_steps` and `seconds`, or `most_steps`.

    The seconds count from its first pass.
    """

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
    # Whether to continue where PyTorch would raise; see `lenient.py`.
    lenient: bool = False
    # The real path and first line of a function whose callers are wanted.
    function: tuple[str, int] | None = None
    # The training and rank to measure. By default it is the one that shows a fault.
    process: tuple[Training, int] | None = None


@dataclass(frozen=True, order=True)
class Leaf:
    """A parameter or other leaf tensor. Its key is the ledger's `lasting_key`, which is the same in the next run."""

    key: str
    name: str = field(compare=False)
    shape: tuple[int, ...] = field(compare=False)
    is_parameter: bool = field(compare=False)


class Fingerprint(NamedTuple):
    """Enough of a tensor to tell whether another is the same."""

    norm: float
    # On a fixed direction.
    projection: float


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
    # The terms of the loss: the nodes of which it is a weighted sum.
    terms: list[int | Leaf]
    # Values that an earlier pass had already run through.
    reused: frozenset[int | Leaf]
    # Those of them that are carried state: the same calls have made newer ones.
    carried: frozenset[int | Leaf]
    # Those of these from which the newer ones are computed, as in `hidden = cell(x, hidden)`.
    recurrent: frozenset[int | Leaf]
    # What it added to each `.grad`.
    gradients: dict[Leaf, Fingerprint] = field(default_factory=dict)
    # The updates between this pass and the next.
    updates: list[MeasuredUpdate] = field(default_factory=list)


@dataclass
class Measures:
    pass_count: int = 0
    update_count: int = 0
    optimizer_count: int = 0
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
    # Written between a pass and the update that applied its gradient.
    written_before_update: set[Leaf] = field(default_factory=set)
    # Leaves of a reused value that are intended to learn, but are in no module or optimizer.
    unregistered: set[Leaf] = field(default_factory=set)
    # Whether a loss has a reused value for its target or weight.
    uses_as_given: bool = False
    # Whether a loss has both an old and a new output of the same layers, as with a fixed centre or a feature bank.
    may_be_reference: bool = False
    # The program's other tensors early in the run, by name, and those that it keeps and writes in place.
    state: dict[str, Fingerprint] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    # For a lenient run: whether each of the first terms with a reused value compares it with a new one,
    cancelling: list[bool] = field(default_factory=list)
    # the passes before which a layer's output was written into a weight,
    outputs_written: set[int] = field(default_factory=set)
    # and the first pass after a write whose meaning had to be guessed.
    guessed_at: int | None = None
    # The ways to the request's function, innermost call first, and whether each was taken with recording on.
    callers: dict[tuple[tuple[str, int], ...], bool] = field(default_factory=dict)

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
    # Before the first pass, and from then on.
    set_up_seconds: float = 0.0
    seconds: float = 0.0
    # Errors and warnings, root causes first.
    faults: list[Finding] = field(default_factory=list)
    measures: Measures = field(default_factory=Measures)
    internal_errors: int = 0
    # The [first, last] steps of each traced stretch.
    watched_closely: list[list[int]] = field(default_factory=list)
    # The end of what the script wrote to stderr.
    said: str = ""
    # Why the failure may be the sandbox's doing.
    sandbox_fault: str | None = None
    # The training and rank that were measured.
    process: tuple[Training, int] | None = None
    # The command lines of processes that the trial did not get into.
    unwatched: list[str] = field(default_factory=list)
