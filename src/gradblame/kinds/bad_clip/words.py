"""The words for bad-clip."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.report.remedies import PlaceClip, listed
from gradblame.source.sites import CallStack
from gradblame.source.syntax import callee_of, operand_names, source_at
from gradblame.wording.builder import FindingBuilder, common_owner, describe


@dataclass(frozen=True, kw_only=True)
class BadClip(Cause):
    kind: Kind = "bad-clip"
    severity: Severity = "warning"
    # What the clip found. `_MESSAGES` explains each.
    found: Literal["used", "cleared", "nothing", "others", "other model", "scaled", "partial"]
    clip: CallStack
    backward: CallStack
    update: CallStack
    optimizer: str | None
    # Where GradScaler took its scale out, and the scale.
    unscale: CallStack | None = None
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class UnscaledTwice(Cause):
    kind: Kind = "bad-clip"
    stack: CallStack
    after_step: bool


_MESSAGES = {
    "used": "gradients are clipped after the update has used them, so it applies them unclipped",
    "cleared": "gradients are clipped before the backward pass has made them, so the update applies them unclipped",
    "nothing": "clipping is given no tensors, so the update applies the gradients unclipped",
    "others": "clipping is given tensors that get no gradient, so the update's own gradients are not clipped",
    "other model": "clipping is given the weights of another model, so the update after it is not clipped",
    "scaled": "gradients are clipped while they still carry GradScaler's loss scale",
    "partial": "gradients are clipped before the last backward pass of their update, so its part is not clipped",
}


@describe.register
def _bad_clip(cause: BadClip, out: FindingBuilder) -> None:
    out.message = _MESSAGES[cause.found]
    if cause.found == "cleared":
        out.add_event("written", cause.clip, "there is nothing to clip yet", cause.step, blamed=True)
    elif cause.found == "partial":
        out.add_event("written", cause.clip, "what has been added up so far is clipped here", cause.step, blamed=True)
    made = "more is added here" if cause.found == "partial" else "the gradients are made here"
    out.add_event("passed", cause.backward, made, cause.step)
    if cause.found in ("nothing", "others", "other model"):
        out.add_event("written", cause.clip, "this finds none of them", cause.step, blamed=True)
    elif cause.found == "scaled":
        text = f"clipped here, {cause.scale:,.0f} times too large"
        out.add_event("written", cause.clip, text, cause.step, blamed=True)
    effect = "divided by the scale, and applied, here" if cause.found == "scaled" else "applied here, unclipped"
    out.add_event("updated", cause.update, effect, cause.step)
    if cause.found == "used":
        out.add_event("written", cause.clip, "clipped here, too late", cause.step, blamed=True)
    _advise(cause, out)
    out.name(common_owner(cause.names))


def _advise(cause: BadClip, out: FindingBuilder) -> None:
    if cause.found != "other model" and (loop := out.terms.loop_at(cause.update)):
        setting = loop.clip_setting
        out.help.append(f"{loop.name} can clip at the right moment itself: take this call out, and set `{setting}`.")
    elif cause.found in ("others", "other model"):
        out.help.append(f"give it the weights that this update trains: {listed(cause.names)}.")
    elif cause.found == "nothing":
        given = operand_names(cause.clip.origin)[:1]
        out.name(*given)
        what = f"`{given[0]}`" if given else "what it is given"
        out.help.append(
            f"if {what} is an iterator, as `parameters()` and `itertools.chain` return, its first use has emptied it. "
            "Keep a `list(...)` of it."
        )
    else:
        unscale = f"{_scaler(cause)}.unscale_({cause.optimizer})" if cause.found == "scaled" else ""
        remedy = PlaceClip(cause.clip.all_spans, cause.update.all_spans, unscale)
        if cause.clip.inner:
            out.blame_library(cause.clip.origin, remedy)
        elif unscale:
            out.offer(remedy, f"call `{unscale}` before the clip, and do both only once, just before the update.")
        else:
            out.remedies.append(remedy)
    if cause.found == "scaled":
        out.notes.append(f"as it is, the true limit is {cause.scale:,.0f} times smaller than the one given.")


def _scaler(cause: BadClip) -> str:
    """The program's name for its GradScaler: `self.scaler`, in `self.scaler.step(optimizer)`."""
    callee = callee_of(source_at(cause.unscale.origin)) if cause.unscale else None
    return callee.at(callee.node.value).text if callee and isinstance(callee.node, ast.Attribute) else "scaler"


@describe.register
def _unscaled_twice(cause: UnscaledTwice, out: FindingBuilder) -> None:
    when = "after `step`, which has already done it" if cause.after_step else "a second time before `update`"
    out.message = f"GradScaler is asked to unscale the gradients {when}"
    out.add_event("failed", cause.stack, "fails here", cause.step, blamed=True)
    out.help.append(
        "for each update, keep this order: every backward pass, `unscale_`, the clip, `step`, `update`. With "
        "accumulation, unscale and clip only in the batch that updates."
    )
