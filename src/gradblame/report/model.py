"""What a watch found. The attributes of these classes are the keys of the JSON report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, get_args

from gradblame.report.kinds import Kind
from gradblame.report.picture import Picture
from gradblame.report.remedies import Remedy
from gradblame.report.replayed import Replayed, StopRow, Term
from gradblame.report.replicas import Replica

SCHEMA = 1

Severity = Literal["error", "warning", "note"]
Role = Literal["made", "saved", "passed", "kept", "used", "written", "updated", "cleared", "cut", "born", "failed"]
Level = Literal["light", "normal", "deep"]
Stage = Literal["weights", "inputs", "forward", "gradients", "update"]
Ending = Literal["finished", "exception", "interrupted", "halted", "steps"]
Constant = Literal["label frequencies", "mean target"]

LEVELS: tuple[Level, ...] = get_args(Level)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# Values of `Unchecked.what` that are compared as well as shown.
PROCESSES, OTHER_RANKS = "processes", "copies of the weights on other ranks"


def short_file(name: str) -> str:
    """`timm/layers/mlp.py`, for that file in `site-packages`. Any other name stays as it is."""
    return name.rpartition("-packages/")[2]


@dataclass(frozen=True)
class Place:
    file: str
    line: int


@dataclass(frozen=True)
class Event:
    """One thing that happened on the way to a fault."""

    role: Role
    file: str
    line: int
    step: int | None
    text: str
    # The text of `line` when the program ran; None if it could not be read or has changed since.
    code: str | None = None
    # The characters of `code` to underline, from 0, the end excluded.
    column: int | None = None
    end_column: int | None = None
    in_library: bool = False
    blamed: bool = False

    @property
    def underlined(self) -> tuple[str, int, int]:
        """The line, and the start and end of its underline. Without valid columns, that is all of its code."""
        code, start, end = (self.code or "").rstrip(), self.column, self.end_column
        if start is None or end is None or not 0 <= start < min(end, len(code)):
            return code, len(code) - len(code.lstrip()), len(code)
        return code, start, end


@dataclass(frozen=True)
class Finding:
    """One root cause, however often it was seen."""

    kind: Kind
    severity: Severity
    message: str
    blame: Place | None = None
    names: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    help: list[str] = field(default_factory=list)
    rerun: list[str] | None = None
    count: int = 1
    ranks: list[int] = field(default_factory=list)
    step: int | None = None
    notes: list[str] = field(default_factory=list)
    # Best first.
    remedies: list[Remedy] = field(default_factory=list)
    graph: Picture | None = None
    # For `divergence`: where the two runs first differ.
    stage: Stage | None = None

    @property
    def is_crash(self) -> bool:
        return any(event.role == "failed" for event in self.events)

    @property
    def spans_steps(self) -> bool:
        return len({event.step for event in self.events} - {None}) > 1


@dataclass(frozen=True)
class Unchecked:
    """Something that the watch could not check, so that "no faults found" says nothing about it."""

    # A noun phrase. Saved reports hold it, so it never changes; `render/terminal.py` has the words that users see.
    what: str
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    level: Level
    steps: int
    ended: Ending
    internal_errors: int = 0
    # The script and its arguments, or "-m" and the module's, or "--" and the command's; empty for `watch()`.
    # A saved report has "..." for the arguments.
    program: list[str] = field(default_factory=list)
    passes: int = 0
    # The [first, last] steps of each range in which every PyTorch call was traced.
    watched_closely: list[list[int]] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    # How many trainable weights were seen, and how many of them moved. None where that was not measured.
    weights: int | None = None
    moved: int | None = None
    # Updates that GradScaler left out.
    skipped_updates: int = 0
    # Findings that the baseline has too, and that are therefore not listed.
    baselined: int = 0
    # Whether a launcher such as torchrun started gradblame itself, once for each rank.
    launched: bool = False

    @property
    def has_missed_processes(self) -> bool:
        return any(part.what == PROCESSES for part in self.unchecked)


@dataclass(frozen=True)
class Sample:
    """A module's figures at one step."""

    step: int
    lr: float | None = None
    grad_norm: float | None = None
    update_ratio: float | None = None
    clipped: float | None = None


@dataclass(frozen=True)
class ModuleRow:
    """How one module trained. None is unknown. `lr`, `grad_norm` and `update_ratio` are medians over the run."""

    name: str
    parameters: int
    optimizer: str | None = None
    lr: float | None = None
    grad_norm: float | None = None
    # The update's norm over the weights'.
    update_ratio: float | None = None
    # The share of steps in which clipping changed its gradients.
    clipped: float | None = None
    frozen: bool = False
    # The larger the model, the fewer of them each row keeps.
    samples: list[Sample] = field(default_factory=list)
    # In its first steps, in its last ones, and in the steps with its largest and its smallest gradient.
    start: Sample | None = None
    now: Sample | None = None
    highest: Sample | None = None
    lowest: Sample | None = None
    # The first measured step from which its gradient has stayed 0, or NaN or Inf.
    zero_since: int | None = None
    bad_since: int | None = None


@dataclass(frozen=True)
class LayerRow:
    """A row of the heat maps: a module, or a block of them. Each list has a value for each step; -1 is NaN or Inf."""

    name: str
    steps: list[int] = field(default_factory=list)
    grad_norms: list[float | None] = field(default_factory=list)
    update_ratios: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class Points:
    steps: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class LossCurve:
    """The losses of one line that calls backward, summed over the micro-batches of each step."""

    place: Place
    # Every step of a short run. Of a long one, the lowest and the highest value in each stretch of steps.
    steps: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    means: Points = field(default_factory=Points)
    # In the first step, and averaged over the last ones.
    start: float | None = None
    now: float | None = None
    # The step since which it has been NaN or Inf.
    bad_since: int | None = None
    # The loss of the best constant prediction, and what that is.
    guess: float | None = None
    constant: Constant | None = None


@dataclass(frozen=True)
class UpdateCurves:
    """One optimizer's highest learning rate, and the norm of all its gradients before clipping. As in `LossCurve`."""

    optimizer: str
    lr: Points = field(default_factory=Points)
    grad_norm: Points = field(default_factory=Points)
    grad_means: Points = field(default_factory=Points)


@dataclass(frozen=True)
class Report:
    run: Run
    findings: list[Finding] = field(default_factory=list)
    schema: int = SCHEMA
    modules: list[ModuleRow] = field(default_factory=list)
    losses: list[LossCurve] = field(default_factory=list)
    updates: list[UpdateCurves] = field(default_factory=list)
    layers: list[LayerRow] = field(default_factory=list)
    # The findings that `run.baselined` counts, so that this report can serve as the next baseline.
    baselined: list[Finding] = field(default_factory=list)
    # Checksums of each rank's weights, until they have been compared with all the other ranks'.
    replicas: list[Replica] = field(default_factory=list)
    # Of gradblame, Python, torch and each library that has a line in a finding.
    versions: dict[str, str] = field(default_factory=dict)
    # Only `check` measures these.
    terms: list[Term] | None = None
    stops: list[StopRow] | None = None
    replayed: Replayed | None = None

    @property
    def faults(self) -> list[Finding]:
        """The errors and warnings."""
        return [finding for finding in self.findings if finding.severity != "note"]

    @property
    def has_new_stops(self) -> bool:
        return not all(row.is_accepted for row in self.stops or [])

    @property
    def is_wholly_checked(self) -> bool:
        """For `check`: whether it replayed its steps, and left nothing out."""
        replayed, run = self.replayed, self.run
        if replayed is None or not replayed.steps or run.unchecked or run.internal_errors:
            return False
        return all(each.is_accepted for each in replayed.not_checked)

    @property
    def has_content(self) -> bool:
        """False for a process that imported torch and did nothing with gradients, such as a launcher."""
        return bool(self.run.passes or self.run.steps or self.findings or self.run.internal_errors)
