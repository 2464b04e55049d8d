"""bad-clip: gradients are clipped at the wrong moment, or the clip is given the wrong tensors."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import takewhile
from typing import Any

from gradblame.compat.errors import Failure, message_of
from gradblame.kinds.bad_clip.evidence import Clipping
from gradblame.kinds.bad_clip.words import BadClip, UnscaledTwice
from gradblame.ledger.weights import Application, Clip, Weight
from gradblame.recorder.events import Failed, PassStarting, TracingStarted, UpdateStarting
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.trackers.bookkeeper import Bookkeeper

# A limit this far above the norm is never reached: that call only reads the norm.
_OUT_OF_REACH = 1e4
# A limit of this share of the loss scale, or more, has been multiplied by it on purpose.
_SCALED_LIMIT = 0.01


class BadClips(Tracker):
    needs = (Bookkeeper, Clipping)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._judged: Application | None = None
        # For each optimizer, the last clip before its previous update.
        self._seen: dict[object, Clip | None] = {}
        # It holds the clips that share no weight with the update after them.
        self._suspicion: Suspicion[tuple[Clip, Application]] = Suspicion(watch)

    @on(TracingStarted)
    def _forget(self, event: TracingStarted) -> None:
        self._seen.clear()
        self._suspicion.held.clear()

    @on(PassStarting)
    @on(UpdateStarting)
    def _judge(self, event: PassStarting | UpdateStarting) -> Found:
        ledger = self.watch.ledger
        if not ledger.clips or not ledger.applications or ledger.applications[-1] is self._judged:
            return
        application = self._judged = ledger.applications[-1]
        clips = self._clips_before(application)
        suspects = _suspects(clips, application)
        yield from self._misplaced(clips, application)
        # The set-up or the first step may differ from the others, so it must happen twice.
        if suspects and application.found and self._suspicion.sighted(suspects[0].at.stack, needed=2):
            yield self._cause(suspects[0], application)

    def _misplaced(self, clips: list[Clip], application: Application) -> Found:
        """A clip of `critic.parameters()` just before `actor_optimizer.step()`, which has no clip of its own."""
        at, found = application.at, application.found
        if clips and application.optimizer and found and all(clip.weights.isdisjoint(found) for clip in clips):
            clip = clips[0]
            is_just_before = (clip.at.passes, clip.at.update_count) == (at.passes, at.update_count)
            # With no pass since the last update, the clip may belong to that update, and come too late.
            has_pass = any(part.by.update_count == at.update_count for parts in found.values() for part in parts)
            if is_just_before and has_pass and not _reaches_nothing(clip) and clip.limit < _OUT_OF_REACH:
                self._suspicion.hold(clip.at.stack, (clip, application))
        for stack, (clip, update) in list(self._suspicion.held.items()):
            # If the clip found new gradients, their own next update shows whether it was intended for them.
            parts = [part for weight in clip.weights for part in found.get(weight, ())]
            if parts or clip.found != "fresh" or not any(map(self._may_await_update, clip.weights)):
                del self._suspicion.held[stack]
                if all(part.by.index >= clip.at.passes for part in parts) and self._suspicion.sighted(stack, needed=2):
                    yield replace(self._cause(clip, update), found="other model", severity="warning")

    def _may_await_update(self, weight: Weight) -> bool:
        """False if nothing trains it, or if its gradient is left over from an earlier stage of the training."""
        filled = weight.filled_by and self.journal.step_at(weight.filled_by.update_count)
        is_left_over = not weight.holds and weight.filled_by is not None and (filled or 0) < self.journal.step - 1
        return bool(weight.has_optimizer or weight.updates) and not is_left_over

    def _clips_before(self, application: Application) -> list[Clip]:
        """The clips since this optimizer's previous update, newest first."""
        last, clips = self._seen.get(application.optimizer), list(self.watch.ledger.clips)
        if application.optimizer is None:
            # An update by hand is judged only at the next pass, so some clips have come after it.
            clips = [clip for clip in clips if clip.found == "fresh" or clip.at.passes < application.at.passes]
        self._seen[application.optimizer] = clips[-1] if clips else None
        return list(takewhile(lambda clip: clip is not last, reversed(clips)))

    def _cause(self, clip: Clip, application: Application) -> BadClip:
        watch, holders = self.watch, self.watch.names.holders()
        unscale, scale = clip.unscaled or (None, 1.0)
        found: Any = "others" if clip.weights and _reaches_nothing(clip) else clip.found
        found = found if found != "fresh" else "scaled" if unscale else "partial"
        passes = [each.by for each in next(each for each in application.found.values() if each)]
        # A second loss, such as a penalty, may be left unclipped on purpose.
        is_other_loss = found == "partial" and not any(each.same_call(passes[-1]) for each in passes[:-1])
        is_allowed_for = unscale and (scale <= 1 or clip.limit >= _SCALED_LIMIT * scale)
        return BadClip(
            step=self.journal.step_at(application.at.update_count),
            severity="note" if is_allowed_for or is_other_loss else "warning",
            names=list(watch.names.of_weights(application.found, holders).values()),
            found=found,
            clip=clip.at.stack,
            backward=passes[-1].stack,
            update=application.at.stack,
            optimizer=watch.names.of_optimizer(application.optimizer, holders) if application.optimizer else None,
            unscale=unscale,
            scale=scale,
        )

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure is Failure.UNSCALED_TWICE:
            yield UnscaledTwice(
                step=self.journal.step, stack=event.stack, after_step="after step" in message_of(event.error)
            )


def _suspects(clips: list[Clip], application: Application) -> list[Clip]:
    clips = [clip for clip in clips if _reaches_nothing(clip) or not clip.weights.isdisjoint(application.found)]
    # A line that comes before each backward pass finds the earlier passes' gradients, and never the last one's.
    too_early = {clip.at.stack for clip in clips if clip.found != "fresh"}
    fresh = [clip for clip in clips if clip.found == "fresh"]
    effective = [clip for clip in fresh if clip.at.stack not in too_early or clip.at.passes == application.at.passes]
    if not effective:
        return [clip for clip in clips if clip.found != "fresh" and _could_clip(clip)]
    if scaled := [clip for clip in effective if clip.unscaled]:
        return scaled
    last = effective[0]
    held = [parts for weight, parts in application.found.items() if weight in last.weights and parts]
    is_before_last_pass = held and all(parts[-1].by.index >= last.at.passes for parts in held)
    return [last] if is_before_last_pass and last.limit < _OUT_OF_REACH else []


def _reaches_nothing(clip: Clip) -> bool:
    return clip.found != "fresh" and not any(weight.fills for weight in clip.weights)


def _could_clip(clip: Clip) -> bool:
    """False for `clip_grad_norm_(parameters, float("inf"))`, which only reads the norm."""
    return math.isfinite(clip.limit) and (clip.norm is None or clip.limit < _OUT_OF_REACH * max(clip.norm, 1.0))


RULES = [BadClips]
