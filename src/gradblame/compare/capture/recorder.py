"""The tracker that decides when a recording has enough steps, and then puts it together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NoReturn

import torch
from torch import Tensor

from gradblame.compare.capture.calls import Calls
from gradblame.compare.capture.formats import SentFormats, format_name, formats_in_graph, watch_compiled_formats
from gradblame.compare.capture.makers import Makers
from gradblame.compare.capture.statements import saved_sources
from gradblame.compare.capture.updates import Followed, Round, Updates
from gradblame.compare.capture.values import saved_values
from gradblame.compare.recording import DEFAULT_STEPS, RecordedRank, RecordedWeight, Step
from gradblame.compare.tolerance import coarsest
from gradblame.compat.collectives import watch_replication
from gradblame.compat.interception import unobserved
from gradblame.compat.patches import Patches
from gradblame.names.lasting import names_of
from gradblame.recorder import events
from gradblame.recorder.guard import Guard
from gradblame.recorder.pass_hooks import PassHooks
from gradblame.recorder.update_hooks import UpdateHooks
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.settings import Options

# Without `--steps`, it goes on up to this step while some optimizer has made no update yet.
_MOST_DEFAULT_STEPS = 12
# An optimizer that never steps holds the count of steps back, while other weights may be updated by hand.
_MOST_ROUNDS_PER_STEP = 12
# After this many backward passes with no update, none is expected.
_MOST_PASSES = 4096
# Gets the recording once it has all its steps.
Enough = Callable[[RecordedRank | None], NoReturn]


def start_recording(
    options: Options, guard: Guard, enough: Enough, began: Callable[[], None] = lambda: None
) -> Recorder:
    """`began` is called at each pass and each update."""
    watch = Watch([PassHooks, UpdateHooks, Recorder], replace(options, level="deep", focus=None), guard)
    recorder, watch.is_exclusive = watch.get(Recorder), True
    recorder.enough, recorder.began = enough, began
    watch.start()
    return recorder


class Recorder(Tracker):
    needs = (Makers, Updates, Calls)
    enough: Enough
    began: Callable[[], None]

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._makers, self._updates = watch.get(Makers), watch.get(Updates)
        self._updates.before_step = self._before_step
        self._compiled_formats: set[str] = set()
        self._ranks = 0, 1
        self._has_ended = False

    def install(self, patches: Patches) -> None:
        watch_compiled_formats(patches, self._compiled_formats.update, self.guard.call)
        watch_replication(patches, SentFormats(self._note_sent), self.guard.call)

    def _note_sent(self, formats: Iterable[str]) -> None:
        """Gradients are sent between the start of a backward pass and the update."""
        if self._updates.coming.passes:
            self._updates.coming.formats.update(formats)

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        coming = self._updates.coming
        if not (self._updates.is_updating or event.active.record.transformed):
            self._training()
            coming.formats |= formats_in_graph(event.active.graph) | self._compiled_formats
        if len(coming.passes) > _MOST_PASSES:
            self.enough(self.finish())

    def _training(self) -> None:
        self.began()
        # Now, since the program may end its process group before the recording ends.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()

    def _before_step(self, step: int) -> None:
        if not self._has_ended:
            self._training()
            if self._has_enough(step):
                self.enough(self._recorded())

    def _has_enough(self, coming_step: int) -> bool:
        """It goes past `--steps` only if no update has been made yet, as when GradScaler has skipped them all."""
        asked, first = self.watch.options.steps, self.watch.options.first_step
        rounds, coming_step = [each for each in self._updates.rounds if each.number >= first], coming_step - first + 1
        if len(rounds) >= _MOST_ROUNDS_PER_STEP * (asked or DEFAULT_STEPS):
            return True
        if asked:
            return bool(rounds) and coming_step > asked
        # A generator's optimizer may wait for five updates of the critic's.
        waiting = self._makers.waiting() - {id(weight.tensor) for each in rounds for weight in each.changes}
        return len(rounds) >= DEFAULT_STEPS and coming_step > (_MOST_DEFAULT_STEPS if waiting else DEFAULT_STEPS)

    def finish(self) -> RecordedRank | None:
        """For a program that has ended, or never updates. None if it trained nothing."""
        self._has_ended = True
        with unobserved():
            self._updates.finish()
            return self._recorded() if self._updates.rounds else None

    def _recorded(self) -> RecordedRank:
        updates, places, calls = self._updates, self._makers.places, self.watch.get(Calls)
        updates.measure()
        updated = {weight for step in updates.rounds for weight, change in step.changes.items() if change.update}
        followed = list(updates.weights.values())
        # Any other tensor that requires a gradient is an input, unless there are no others.
        followed = [each for each in followed if each in updated or updates.is_weight(each.tensor)] or followed
        positions = {id(weight.tensor): position for position, weight in enumerate(followed)}
        modules = {id(module) for step in updates.rounds for value in step.values for module in value.context.modules}
        names, waiting = names_of({*positions, *modules, *updates.unread}, self.locator), self._makers.waiting()

        def name(tensor: Tensor) -> str:
            return names.get(id(tensor)) or f"tensor{list(tensor.shape)}"

        def saved(weight: Followed) -> RecordedWeight:
            tensor, account = weight.tensor, self.watch.accounts.get(weight.tensor)
            return RecordedWeight(
                name(tensor),
                [*tensor.shape, *([2] if tensor.is_complex() else [])],
                format_name(tensor.dtype),
                weight.step,
                weight.start,
                weight.used,
                made=places.optional(account.made if account else None),
                frozen=places.optional(calls.frozen.get(id(tensor))),
                hooked=places.optional(calls.hooked.get(id(tensor))),
                is_waiting=id(tensor) in waiting,
            )

        weights, steps = list(map(saved, followed)), [self._step(each, names, positions) for each in updates.rounds]
        unread = [name(tensor) for key, tensor in updates.unread.items() if key not in positions]
        process = RecordedRank(*self._ranks, str(torch.__version__), *places.tables(), weights, steps, unread)
        sources = saved_sources([*places.numbers, *calls.stacks], self.locator)
        return replace(process, first_step=self.watch.options.first_step, sources=sources)

    def _step(self, step: Round, names: dict[int, str], positions: dict[int, int]) -> Step:
        rounds, gradient_precision = self._updates.rounds, coarsest(step.formats)
        changes = {id(weight.tensor): change for weight, change in step.changes.items()}
        earlier_passes = self._updates.dropped_passes + sum(len(each.passes) for each in rounds[: rounds.index(step)])
        return Step(
            saved_values(step.values, self._makers, names, positions, earlier_passes),
            [replace(change, weight=positions[key]) for key, change in changes.items() if key in positions],
            step.updaters,
            step.passes,
            coarsest([gradient_precision, *(value.format for value in step.values if value.origin != "escaped")]),
            step.loss_scale,
            step.overflowed,
            gradient_precision,
            step.number,
        )
