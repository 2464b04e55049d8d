"""At each update, replays the passes whose gradients it applies, and adds what they show to the `Tally`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor
from torch.utils._pytree import tree_unflatten

from gradblame.compat.modes import no_function_modes
from gradblame.compat.precision import plain_autograd
from gradblame.compat.randomness import RandomStreams
from gradblame.graph.cuts import is_straight_through
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.replay.passes import TapedPasses
from gradblame.replay.playing import CannotReplay
from gradblame.replay.stops import Stops, line_of
from gradblame.replay.tally import Tally
from gradblame.replay.tape import TapedPass
from gradblame.replay.taping import Taping
from gradblame.replay.terms import measure_terms
from gradblame.replay.update import TapedUpdate

# Before the step that `--focus` names, so many are recorded too. They show which numbers change from step to step.
_STEPS_BEFORE_FOCUS = 2


class Audit(Tracker):
    needs = (Taping, TapedPasses)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._taping, self._passes = watch.get(Taping), watch.get(TapedPasses)
        self._taping.on_leaf_write, self._taping.on_set_grad = self._leaf_written, self._gradient_set
        self.tally = Tally(watch.locator)
        self.progress: Callable[[int, str], None] = lambda step, what: None
        self.updates = 0
        self._skipped = 0
        self._follow_focus(1)

    def _follow_focus(self, step: int) -> None:
        self._taping.is_on = step >= (self.watch.options.focus or 0) - _STEPS_BEFORE_FOCUS - 1

    @on(events.PassSeen)
    def _drop_skipped(self, event: events.PassSeen) -> None:
        self._follow_focus(self.journal.steps + 1)
        if self._skipped < self.journal.skipped_updates:
            self._skipped = self.journal.skipped_updates
            self._passes.waiting = list(filter(_is_finite, self._passes.waiting))

    @on(events.UpdateStarting)
    def _updating(self, event: events.UpdateStarting) -> None:
        update = event.update
        weights = {id(each): each for each in update.optimizer.parameters}
        others = {key: each for key, each in self.journal.trained_parameters().items() if key not in weights}
        # After a step with a closure, `.grad` may be gone already, and the tape has kept the old weights.
        self._audit(weights, others, self.journal.step_for(update.optimizer), look=not update.had_closure)

    def _leaf_written(self, tensor: Tensor) -> None:
        """With no optimizer, the first write to a weight after a pass is the update."""
        if not self.journal.optimizers and self._passes.waiting:
            leaves = self._passes.leaves()
            fed = (
                leaf for key, leaf in leaves.items() if any(key in each.projections for each in self._passes.waiting)
            )
            if any(leaf.data_ptr() == tensor.data_ptr() or leaf is tensor for leaf in fed):
                self._audit(leaves, {}, self.journal.steps, look=True)

    def _gradient_set(self, call: Call) -> None:
        weight, gradient = call.args[0], call.args[-1]
        if gradient is None:
            self._passes.clear([weight])
        elif len(call.args) == 2 and self._taping.slots.is_live(gradient):
            self.tally.not_checked("this gradient is assigned by hand", line_of(self.locator.stack(call.frame)))

    def _audit_lone_pass(self) -> None:
        """For a program that makes no update, and only computes a gradient."""
        if not self.updates and not self.journal.optimizers and self._passes.waiting:
            del self._passes.waiting[1:]
            self._audit(self._passes.leaves(), {}, 1, look=False)

    def _audit(self, weights: dict[int, Tensor], others: dict[int, Tensor], step: int, look: bool) -> None:
        taping, focus = self._taping, self.watch.options.focus
        self.updates += 1
        passes = self._passes.feeding(weights, look)
        for taped in passes:
            self.tally.note_arrivals(
                step, ((call, taping.arrivals[call]) for call in taped.calls if call in taping.arrivals)
            )
        if not all(map(_is_finite, passes)):
            self.tally.has_overflowed = True
        elif passes and focus in (None, step):
            with self._aside():
                self._measure(TapedUpdate(passes, weights, lambda what: self.progress(step, what)), step)
        self._passes.updated(weights, others)
        if others:
            for weight in weights.values():
                taping.slots.forget(weight)
            taping.slots.forget_results_of(weights.values())
            taping.after_update()
        else:
            taping.clear()

    def _measure(self, update: TapedUpdate, step: int) -> None:
        tally = self.tally
        tally.begin(step, {**self.journal.trained_parameters(), **update.weights})
        try:
            update.verify()
        except CannotReplay as failure:
            return tally.not_replayed(step, failure)
        for call in (call for taped in update.passes for call in taped.calls):
            if call.grad_enabled and is_straight_through(call.name, tree_unflatten(call.arguments, call.layout)[1]):
                tally.straight_through[line_of(call.stack)] = call.name
        stops = Stops(update, self._taping.hook_lines)
        for line in stops.handed_on:
            tally.unmeasured_stop("the program reads the gradient behind this stop, and may pass it on by hand", line)
        for stop, effect in stops.measure():
            tally.add_stop(stop, effect)
        del stops
        for call in update.without_derivative:
            name = call.name.removeprefix("special_")
            tally.unmeasured_stop(f"`{name}` has no derivative, so no gradient passes through it", line_of(call.stack))
        try:
            for term in measure_terms(update):
                tally.add_term(term)
        except CannotReplay as failure:
            tally.not_checked(f"some terms of the loss: {failure.reason}")

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The program, its random streams and the other trackers notice nothing of the replays."""
        streams, stamping = RandomStreams(), self.watch.stamping
        generators = {each for taped in self._passes.waiting for call in taped.calls for each, _ in call.random_states}
        states = {generator: generator.get_state() for generator in generators}
        # The replays' nodes need no stamps.
        stamping.enter_pass(list)
        stamping.make_stamp, make_stamp = lambda _: None, stamping.make_stamp
        try:
            with self.watch.muted(), no_function_modes(), plain_autograd():
                yield
        finally:
            stamping.make_stamp = make_stamp
            stamping.leave_pass()
            streams.restore()
            for generator, state in states.items():
                generator.set_state(state)

    @on(events.RunEnded)
    def _ended(self, event: events.RunEnded) -> Found:
        self._audit_lone_pass()
        return self.tally.causes()


def _is_finite(taped: TapedPass) -> bool:
    return all(map(math.isfinite, taped.projections.values()))
