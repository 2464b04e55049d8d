"""dead-layer: a trained layer's gradient vanishes for good, and the run learns nothing more."""

from __future__ import annotations

from itertools import takewhile

from gradblame.compat.operations import PRODUCTS, SCALINGS
from gradblame.kinds.blow_up.evidence.rises import Course, Rises, is_improving, level_of, start_of
from gradblame.kinds.blow_up.evidence.triggers import from_the_start, trigger_of
from gradblame.kinds.blow_up.words.causes import Trigger
from gradblame.kinds.dead_layer.evidence import Activation, Activations, ActivationsMeasured, Look
from gradblame.kinds.dead_layer.words import DeadLayer
from gradblame.recorder import events
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.source.sites import CallStack
from gradblame.trackers.guesses import Guesses
from gradblame.trackers.history import Loss

# The share of flat elements at which an activation is dead. Sound ReLUs may be very sparse.
_DEAD, _SATURATED = 0.995, 0.95
_SATURATING = ("tanh", "sigmoid", "hardtanh", "hardsigmoid")
# The first layer's gradient has vanished at this share of the last layer's.
_VANISHED = 1e-4
# A loss above this share of the best constant prediction's has learned next to nothing.
_NOTHING_LEARNED = 0.8
# How many steps it must have lasted: when the run ends, and while it may still recover.
_STEPS_AT_THE_END, _STEPS_WHILE_RUNNING = 40, 500


class DeadLayers(Tracker):
    needs = (Guesses, Rises, Activations)
    _is_reported = False

    @on(ActivationsMeasured)
    def _measured(self, event: ActivationsMeasured) -> Found:
        if self.watch.tracing or event.is_on_cpu:
            yield from self._judge(event.loss, _STEPS_WHILE_RUNNING)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for loss in self.watch.get(Rises).running():
            yield from self._judge(loss, _STEPS_AT_THE_END if event.finished else _STEPS_WHILE_RUNNING)

    def _judge(self, loss: Loss, steps: int) -> Found:
        rises, values = self.watch.get(Rises), loss.values
        looks = list(self.watch.get(Activations).looks.get(loss, ()))
        if self._is_reported or len(looks) < 2 or not values.recent or values.bad_since:
            return
        course, now, last = rises.courses[loss], level_of(values), values.recent[-1][0]
        dead = next((each for each in looks[-1].stacks if _is_dead(each, looks[-1])), None)
        activation = dead or next(iter(looks[-1].stacks), None)
        # Inside `nn.LSTM` no activation can be seen, so there must be another sign.
        if activation is None and from_the_start(course.first) is None:
            return
        sick = list(takewhile(lambda look: _is_dead(dead, look) if dead else _has_vanished(look), looks[::-1]))[::-1]
        if len(sick) < 2:
            return
        rises.remember_names(course.latest)
        since = sick[0].step
        if last - since < steps or is_improving(values, since):
            return
        guess = self.watch.get(Guesses).of(loss)
        if guess is None:
            if not (dead and rises.has_one_player and _cannot_have_converged(dead, sick[0], now, start_of(values))):
                return
        elif now < _NOTHING_LEARNED * guess.loss:
            return
        self._is_reported = True
        alive = looks[-len(sick) - 1].step if len(sick) < len(looks) else None
        rise = course.rise if course.rise and alive and course.rise.step <= since else None
        trigger: Trigger | None = from_the_start(course.first)
        zeros = _turned_zero(course) if alive and not (dead or rise) and not sick[-1].first_over_last else None
        if zeros is not None:
            trigger = None
        elif alive:
            trigger = trigger_of(loss, course, rise.step if rise else since, rise)
        name = rises.name_of(activation.layer if activation else looks[-1].first_layer)
        yield DeadLayer(
            step=since,
            names=[name] if name and zeros is None else [],
            activation=activation.name if activation else None,
            stack=sick[-1].stacks[activation] if activation else None,
            flat_share=sick[-1].flat_shares[dead] if dead else None,
            zeros=zeros,
            alive=alive,
            trigger=trigger,
            backward=loss.stack,
            now=(now, last),
            best=guess.loss if guess else None,
        )


def _turned_zero(course: Course) -> CallStack | None:
    """The first product with a factor that is now all zeros, and was not at first."""
    zero = (part for part, size in course.latest.values.items() if size == 0 and course.first.values.get(part))
    part = next((each for each in zero if each.operation in PRODUCTS or each.operation in SCALINGS), None)
    return None if part is None else course.stacks.get(part) or course.latest.stacks[part]


def _cannot_have_converged(activation: Activation, look: Look, now: float, start: float) -> bool:
    """A sigmoid or a hinge also goes flat when the model has learned all there is."""
    if now <= 0 or start <= 0:
        return False
    if activation.name in (*_SATURATING, "softmax"):
        return now >= start / 2
    # Behind dead ReLUs the output is a constant.
    has_no_gradient = look.first_over_last is not None and not look.first_over_last > 0
    return activation.is_hidden or (has_no_gradient and now >= start / 20)


def _is_dead(activation: Activation, look: Look) -> bool:
    return look.flat_shares.get(activation, 0.0) >= (_SATURATED if activation.name in _SATURATING else _DEAD)


def _has_vanished(look: Look) -> bool:
    """Through many activations, none of which is flat."""
    return look.first_over_last is not None and float(look.first_over_last) < _VANISHED


RULES = [DeadLayers]
