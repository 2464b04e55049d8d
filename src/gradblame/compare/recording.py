"""A recording, as plain data. The attributes of these classes are the keys of the file.

Every later release must read what this one writes. A new field needs a default; anything else, and any change
to how a `Sketch` or a `Summary` is computed, needs a new VERSION and a reader for the old one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

VERSION = 1
DEFAULT_STEPS = 3

# A frequency is a whole number of turns in PERIOD elements, so that every phase is exact.
PERIOD = 2**31 - 1
_DRAWN = [pow(48271, 1000 + 37 * index, PERIOD) for index in range(24)]
FLAT_FREQUENCIES = _DRAWN[:16]
# For rows and for columns. Each pair is followed by its mirror image, which is what a transposed matrix has.
GRID_FREQUENCIES = [(_DRAWN[16 + index], _DRAWN[16 + (index ^ 1)]) for index in range(8)]
PROJECTIONS = 4
# The operation behind a value that a compiled function returned.
COMPILED = "compiled code"

# A position in `RecordedRank.stacks`.
StackId = int
Origin = Literal["computed", "input", "constant", "escaped"]


@dataclass(frozen=True)
class Sketch:
    """A tensor's projections on waves of random frequency, as real and imaginary parts in turn.

    They are linear, and a shift of the tensor only changes their phase. So the sketch of a fused weight, such as
    `qkv`, can be computed from those of its parts.
    """

    # Zero for all that follows where the tensor held a NaN or an Inf.
    finite: bool
    norm: float
    total: float
    # Along the elements in order; and along the first axis and the rest of the axes, taken as a matrix.
    flat: list[float]
    grid: list[float]


@dataclass(frozen=True)
class Summary:
    """Sums over an activation, which add up across micro-batches and ranks."""

    calls: int
    count: int
    # Of the elements, their magnitudes and their squares.
    moments: list[float]
    # Random projections of each sample: added up as they are, and with a random weight for each sample.
    samples: list[float]
    ordered: list[float]
    # A NaN or an Inf counts as 0 in the sums.
    finite: bool = True

    def __add__(self, other: Summary) -> Summary:
        pairs = (self.moments, other.moments), (self.samples, other.samples), (self.ordered, other.ordered)
        moments, samples, ordered = ([a + b for a, b in zip(*pair, strict=True)] for pair in pairs)
        return Summary(
            self.calls + other.calls, self.count + other.count, moments, samples, ordered, self.finite and other.finite
        )

    def times(self, factor: float) -> Summary:
        total, magnitude, squares = self.moments
        moments = [total * factor, magnitude * abs(factor), squares * factor * factor]
        samples, ordered = ([each * factor for each in numbers] for numbers in (self.samples, self.ordered))
        return Summary(self.calls, self.count, moments, samples, ordered, self.finite)


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    code: str | None
    column: int | None
    end_column: int | None
    in_library: bool
    # A checksum of the whole statement, to tell whether the other program has it too.
    statement: int


@dataclass(frozen=True)
class Statement:
    """Of an `if`, a `def` or the like, only the heading."""

    line: int
    last_line: int
    # A checksum of all but its constants.
    form: int
    # None, with no names, if the training doesn't depend on it.
    code: str | None
    sets: tuple[str, ...]
    uses: tuple[str, ...]


@dataclass(frozen=True)
class RecordedSource:
    file: str
    in_library: bool
    statements: list[Statement]


@dataclass(frozen=True)
class RecordedWeight:
    name: str
    shape: list[int]
    dtype: str
    # The position of the step in which it was first seen, from 1, and what it held then.
    step: int
    start: Sketch
    # Whether any loss was computed from it.
    used: bool
    made: StackId | None = None
    frozen: StackId | None = None
    hooked: StackId | None = None
    # Whether it is held by an optimizer that had made no update when the recording ended.
    is_waiting: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Value:
    """The result of one operation on the way to a loss, over all of a step's backward passes."""

    operation: str
    # An `input` comes from outside the model, and a `constant` is a buffer or the like. One that `escaped` was handed
    # to Python or NumPy, from where it may have come back into the loss.
    origin: Origin
    stack: StackId
    # How many results the same call had given before, since the last backward pass.
    repeat: int
    # Positions in `Step.values` and in `RecordedRank.weights`.
    inputs: list[int]
    weights: list[int]
    shape: list[int]
    dtype: str
    summary: Summary
    # None where no gradient arrived.
    gradient: Summary | None = None
    # `hidden` is inside a custom Function or a reentrant checkpoint, where no gradient can be seen.
    graph: Literal["yes", "no", "hidden"] = "yes"
    is_loss: bool = False
    # The operation's arguments that are not tensors, such as `eps=1e-05`.
    arguments: list[str] = field(default_factory=list)
    module: str = ""
    # For one of PyTorch's own layers, where it was made. For a module in eval mode, where it was put into that.
    layer_made: StackId | None = None
    evaluated: StackId | None = None
    # What else affects its gradient: the lines of a Function's `backward`, a hook, or a checkpoint.
    backward: list[StackId] = field(default_factory=list)
    hooked: StackId | None = None
    checkpoint: StackId | None = None
    # For an operation with a kink, as ReLU has: how near to it the nearest input lay, over their root mean square.
    margin: float | None = None
    # Where its module is called by another.
    module_called: StackId | None = None
    # Which of the step's backward passes first started from it, and which last gave it a gradient, from 1.
    first_pass: int = 1
    last_pass: int = 1
    # Checksums of the global generators that were drawn from since the value before.
    random_states: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    numbers: list[float]


@dataclass(frozen=True)
class Updater:
    """One parameter group of an optimizer, or the lines that update weights by hand."""

    # The optimizer's class; empty by hand.
    kind: str
    stack: StackId | None
    is_builtin: bool = False
    settings: list[Hyperparameter] = field(default_factory=list)
    made: StackId | None = None
    # How often the optimizer had stepped before, and its schedule.
    age: int = 0
    schedule_steps: int = 0
    schedule_made: StackId | None = None
    schedule_stepped: StackId | None = None
    # How many of the step's backward passes came before it.
    passes: int = 0
    # Before the update: the norm of each part of the optimizer's state, and the step that its schedule says it is at.
    state: dict[str, float] | None = None
    schedule_at: int | None = None


@dataclass
class Change:
    """What one step did to one weight."""

    # A position in `RecordedRank.weights`.
    weight: int
    # A position in `Step.updaters`; None for a gradient that nothing applied, or a write with no gradient.
    updater: int | None = None
    # As the update applied it; and as backward left it, if the program changed it in between at `handled`.
    gradient: Sketch | None = None
    raw_gradient: Sketch | None = None
    handled: list[StackId] = field(default_factory=list)
    # The first of those lines, if another backward pass came after it.
    handled_early: StackId | None = None
    # Where a gradient was cleared that no update had applied.
    discarded: StackId | None = None
    # All that the weight moved, and the lines besides an optimizer that wrote it.
    update: Sketch | None = None
    written: list[StackId] = field(default_factory=list)
    # The update times the gradient, element by element. Unlike the update itself, it doesn't magnify the rounding
    # in gradients that are nearly zero, as Adam does. And the norm of the weight times the gradient.
    descent: Sketch | None = None
    descent_scale: float = 0.0


@dataclass(frozen=True)
class Step:
    values: list[Value]
    changes: list[Change]
    updaters: list[Updater]
    # The call of each backward pass.
    passes: list[StackId]
    # The coarsest number format that was used.
    precision: str
    loss_scale: float = 1.0
    # Where GradScaler found an overflow, and so left out an update.
    overflowed: StackId | None = None
    # The coarsest, but for the dtypes of values that have no gradient, such as a frozen teacher's. None in recordings
    # of the first release, which also took float32 gradients that looked rounded for a sign of 16 bits.
    gradient_precision: str | None = None
    # As `gradblame run` counts. That is not its position if GradScaler has skipped an update, or if two optimizers
    # share a weight, since each update of it needs a `Step` of its own. None in recordings of the first release.
    number: int | None = None


@dataclass(frozen=True)
class RecordedRank:
    rank: int
    world_size: int
    torch: str
    lines: list[Line]
    # Positions in `lines`: the user's calls, outermost first, and then any library line beneath them.
    stacks: list[list[int]]
    weights: list[RecordedWeight]
    steps: list[Step]
    # Trained weights whose values could not be read, such as FSDP's shards.
    unread: list[str] = field(default_factory=list)
    # The step that `--from` asked for.
    first_step: int = 1
    sources: list[RecordedSource] = field(default_factory=list)


@dataclass(frozen=True)
class RecordedTraining:
    script: str
    processes: list[RecordedRank]


@dataclass(frozen=True)
class Recording:
    program: list[str]
    # How many steps were asked for. A program that ended sooner has fewer.
    steps: int
    # Of the job's first training, by rank, and the name of its script.
    processes: list[RecordedRank]
    script: str = ""
    later: list[RecordedTraining] = field(default_factory=list)
    # Whether the program is a command that was stopped, and might have gone on to another training.
    is_cut_short: bool = False
    # Of gradblame, Python, torch and each library that has a line here.
    versions: dict[str, str] = field(default_factory=dict)
