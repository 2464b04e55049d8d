"""bad-clip: clipping comes at the wrong moment, or gets nothing."""

from __future__ import annotations

import math
from itertools import takewhile
from typing import Any

from gradblame.compat.errors import Failure, message_of
from gradblame.kinds.bad_clip.evidence import Clipping
from gradblame.kinds.bad_clip.words import BadClip, UnscaledTwice
from gradblame.ledger.weights import Application, Clip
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
        self._seen: dict[object, Clip | None] = {}
        self._suspicion: Suspicion[None] = Suspicion(watch)

    @on(TracingStarted)
    def _forget(self, event: TracingStarted) -> Found:
        self._seen.clear()
        return ()

    @on(PassStarting)
    @on(UpdateStarting)
    def _judge(self, event: PassStarting | UpdateStarting) -> Found:
        ledger = self.watch.ledger
        if not ledger.clips or not ledger.applications or ledger.applications[-1] is self._judged:
            return
        application = self._judged = ledger.applications[-1]
        # Those since this optimizer's last update.
        last = self._seen.get(application.optimizer)
        before = [
            clip
            for clip in ledger.clips
            if application.optimizer or clip.found == "fresh" or clip.at.passes < application.at.passes
        ]
        clips = list(takewhile(lambda clip: clip is not last, reversed(before)))
        self._seen[application.optimizer] = before[-1] if before else None
        clips = [clip for clip in clips if _reaches_nothing(clip) or not clip.weights.isdisjoint(application.found)]
        # A line that comes before each backward pass finds the earlier passes' gradients, and never the last one's.
        too_early = {clip.at.stack for clip in clips if clip.found != "fresh"}
        effective = [
            clip
            for clip in clips
            if clip.found == "fresh" and (clip.at.stack not in too_early or clip.at.passes == application.at.passes)
        ]
        suspects = (
            [clip for clip in effective if clip.unscaled] or _before_last_pass(effective, application)
            if effective
            else [clip for clip in clips if _is_meant_to_clip(clip)]
        )
        # Once may be the set-up, or a first step that differs.
        if suspects and application.found and self._suspicion.sighted(suspects[0].at.stack, needed=2):
            yield self._cause(suspects[0], application)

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


def _before_last_pass(clips: list[Clip], application: Application) -> list[Clip]:
    """The newest of the clips, if a pass added to all of its gradients afterwards."""
    last = clips[0]
    held = [parts for weight, parts in application.found.items() if weight in last.weights and parts]
    is_early = held and all(parts[-1].by.index >= last.at.passes for parts in held)
    return [last] if is_early and math.isfinite(last.limit) and last.limit < _OUT_OF_REACH else []


def _reaches_nothing(clip: Clip) -> bool:
    return clip.found != "fresh" and not any(weight.fills for weight in clip.weights)


def _is_meant_to_clip(clip: Clip) -> bool:
    return (
        clip.found != "fresh"
        and math.isfinite(clip.limit)
        and (clip.norm is None or clip.limit < _OUT_OF_REACH * max(clip.norm, 1.0))
    )


RULES = [BadClips]
