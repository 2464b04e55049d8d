"""Remembers where each loss began to rise, with the model's sizes before, at that step, and since."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import median

from gradblame.kinds.blow_up.evidence.sizes import SavedValue, Sizes, measure
from gradblame.ledger.series import Series
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.samples import Samples
from gradblame.source.sites import CallStack
from gradblame.trackers.batches import Batches
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.history import History, Loss, LossLeftRange

# Each measured step is later than the last by this share of the time since the start, or since the rise.
_SPACING = 0.3
_STEPS_IN_A_LEVEL, _MOST_OVERDUE, _KEPT_SIZES = 20, 8, 6
# A loss under this multiple of its first values, or of its level before a rise, is not unusual.
_ORDINARY = 3.0
# A jump by this factor in one step is a new rise, even during a slow one.
SUDDEN = 100.0
_FREE_RISES, _STEPS_PER_RISE, _MOST_SEARCHES = 20, 100, 3


@dataclass(eq=False)
class Rise:
    step: int
    value: float
    # The loss's level in the steps before, and its value in the last of them.
    before: float
    previous: float
    calm: Sizes
    # None on a device, where the loss is read too late for this.
    sizes: Sizes | None
    samples: Samples | None = None


@dataclass(eq=False)
class Course:
    """Of one loss."""

    first: Sizes
    latest: Sizes
    # The last few before the latest, since a device's loss is read late.
    earlier: list[Sizes]
    # From traced steps, whose stacks have all the user's calls.
    stacks: dict[SavedValue, CallStack | None]
    rise: Rise | None = None
    next_step: int = 0


@dataclass
class SizesMeasured:
    """An event, before the pass."""

    loss: Loss
    sizes: Sizes
    active: ActivePass


def level_of(values: Series, before: int | None = None, steps: int = _STEPS_IN_A_LEVEL) -> float:
    """The median of the last few finite values. NaN if there are none."""
    found = [value for step, value in values.recent if math.isfinite(value) and (before is None or step < before)]
    return median(found[-steps:]) if found else math.nan


def start_of(values: Series) -> float:
    """The loss of the untrained model."""
    return values.start[1] if values.start else math.nan


def is_improving(values: Series, since: int) -> bool:
    """Whether the last third of the steps since then has a clearly lower loss than the third before it."""
    last = values.recent[-1][0]
    third = (last - since) // 3
    earlier = [span.mean for span in values.spans if last - 2 * third < span.last <= last - third]
    later = [span.mean for span in values.spans if last - third < span.last]
    return bool(earlier and later) and median(later) < median(earlier) - 0.2 * abs(median(earlier))


class Rises(Tracker):
    needs = (Bookkeeper, History, Batches)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.courses: dict[Loss, Course] = {}
        self._names: dict[Weight, str] = {}
        self._searches = self._rises = 0

    def room(self) -> int:
        """The pass that is due must not go to the fast log. A loss that is long overdue has ended."""
        left = (course.next_step - self.journal.steps - 1 for course in self.courses.values())
        return min((max(steps, 0) for steps in left if steps > -_MOST_OVERDUE), default=super().room())

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        watch, active, record = self.watch, event.active, event.active.record
        if record.loss is None or record.parent is not None or not record.fills_grad or not watch.may_look():
            return
        loss, step = watch.get(History).loss_at(record.stack), self.journal.step
        course = self.courses.get(loss) if loss else None
        if loss is None or (course and (step == course.latest.step or step < course.next_step)):
            return
        sizes = measure(active.graph, watch.accounts, step, with_rows=False)
        if course is None:
            course = self.courses[loss] = Course(sizes, sizes, [], {})
        course.earlier, course.latest = [*course.earlier[-_KEPT_SIZES:], course.latest], sizes
        if event.traced:
            course.stacks = sizes.stacks
        since = course.rise.step if course.rise else course.first.step
        course.next_step = step + 4 + int(_SPACING * (step - since))
        watch.announce(SizesMeasured(loss, sizes, active))

    @on(LossLeftRange)
    def _left_range(self, event: LossLeftRange) -> None:
        course, values = self.courses.get(event.loss), event.loss.values
        before, start = level_of(values, event.step), start_of(values)
        if course is None or not (before > 0 and event.value > _ORDINARY * start):
            return
        previous = values.at(event.step - 1) or before
        if course.rise and not _is_new(event, course.rise, max(before, previous), event.value > SUDDEN * previous):
            return
        self._rises += 1
        measured, sizes = [*course.earlier, course.latest], None
        if event.active is not None and self._rises <= _FREE_RISES + event.step // _STEPS_PER_RISE:
            sizes = measure(event.active.graph, self.watch.accounts, event.step, with_rows=True)
        calm = max((each for each in measured if each.step < event.step), key=lambda each: each.step, default=None)
        course.rise = Rise(event.step, event.value, before, previous, calm or course.first, sizes)
        course.next_step = event.step + 4
        if event.active is not None and (odd := odd_part(course.rise)) and sizes and (rows := sizes.rows.get(odd)):
            course.rise.samples = self.watch.get(Batches).samples(rows.batch_size, rows.rows, rows.count)

    def running(self) -> list[Loss]:
        """The losses of the last few steps."""
        recent = self.journal.steps - _STEPS_IN_A_LEVEL
        return [loss for loss in self.courses if loss.values.recent and loss.values.recent[-1][0] >= recent]

    @property
    def has_one_player(self) -> bool:
        """False for a GAN, or an actor with its critic."""
        return len({loss.updater for loss in self.running()}) == 1

    def remember_names(self, sizes: Sizes) -> None:
        """By the end of the run the model may be gone."""
        weights = {part.layer for part in sizes.stacks if part.layer}
        if not weights <= self._names.keys() and self._searches < _MOST_SEARCHES:
            self._searches += 1
            self._names |= self.watch.names.of_weights(weights)

    def name_of(self, weight: Weight | None) -> str | None:
        """Of its module, if it has one."""
        name = self._names.get(weight) if weight else None
        return name and name.removesuffix(".weight").removesuffix(".bias")


def _is_new(event: LossLeftRange, rise: Rise, level: float, is_sudden: bool) -> bool:
    """Whether the event begins another rise, or only goes on with this one. `level` is the loss just before it."""
    values, age = event.loss.values, event.step - rise.step
    start, span = start_of(values), values.over(rise.step, event.step - 1)
    had_learned = rise.before <= start / 2
    if level <= _ORDINARY * rise.before and (level <= start / 2 or not had_learned):
        return age >= _STEPS_IN_A_LEVEL or (is_sudden and age > 2)
    if span is not None and span.high[0] > SUDDEN * start:
        return level <= start / 2 and age >= _STEPS_PER_RISE
    return level <= start / 2 or (is_sudden and level <= _ORDINARY * start and not had_learned)


def odd_part(rise: Rise) -> SavedValue | None:
    """The data that was far larger than usual when the loss rose. Failing that, what was computed from it."""
    if rise.sizes is None:
        return None
    if data := rise.sizes.grown(rise.calm, 8.0, "data"):
        return max(data, key=data.__getitem__)
    # The targets of `(output - target).abs()` are not saved. They show in the difference, and in nothing before it.
    activations = rise.sizes.grown(rise.calm, 8.0, "activation")
    layers = [part.layer for part in rise.sizes.values if part.role == "activation"]
    is_only_at_end = all(part.layer is layers[-1] for part in activations)
    if is_only_at_end and rise.value > SUDDEN * rise.previous and not rise.sizes.grown(rise.calm, 2.0, "weight"):
        return next(iter(activations), None)
    return None
