"""Chooses which of several cuts to blame."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from types import FrameType

from gradblame.compat.cuts import CutKind
from gradblame.kinds.cut_gradient.words.causes import shared_frames
from gradblame.ledger.weights import Weight
from gradblame.names.holders import variables_of
from gradblame.recorder.watch import Watch
from gradblame.source.sites import CallStack, Site
from gradblame.trackers.origins.cuts import Cut, CutSite, Doubt
from gradblame.trackers.origins.origins import Origins, Use

# These are usually written on purpose, so any other cut is blamed first.
_DELIBERATE = (CutKind.GRADIENT, CutKind.DATA, CutKind.DETACH, CutKind.NO_GRAD)


def likeliest(cuts: Iterable[Cut], weights: Collection[Weight]) -> Cut | None:
    """The cut that most likely stops the weights' gradient. In a tie it is the first, as in `loss(output, target)`."""
    return next(iter(equally_likely(cuts, weights)), None)


def equally_likely(cuts: Iterable[Cut], weights: Collection[Weight]) -> list[Cut]:
    cuts = list(cuts)
    losing = {cut.site for cut in cuts if not weights or not cut.site.leaves.isdisjoint(weights)}
    # Removing a cut restores nothing if its value is cut again later.
    hidden = {site for later in losing for site in later.behind if later not in site.behind}

    def innocence(cut: Cut) -> tuple[bool, ...]:
        site = cut.site
        return (
            site not in losing,
            cut.doubt is Doubt.TIMING,
            # A teacher is a copy of its student's weights, on purpose.
            site in hidden or cut.detached or cut.as_integers or site.operation == "deepcopy" or bool(site.copies),
            site.kind is CutKind.NO_GRAD and site.operation == "sample",
            is_deliberate(cut),
            site.kind is CutKind.FROZEN or cut.doubt is Doubt.ARRAY,
        )

    least = min(map(innocence, cuts), default=None)
    return [cut for cut in cuts if innocence(cut) == least]


def is_guess(cuts: Iterable[Cut], weights: Collection[Weight]) -> bool:
    """Whether several lines cut these weights off, and nothing tells which of them is the accident."""
    return len({cut.site.stack.origin for cut in equally_likely(cuts, weights)}) > 1


def is_deliberate(cut: Cut) -> bool:
    return cut.site.kind in _DELIBERATE and not cut.returned


def cut_off(cuts: Iterable[Cut], weights: Collection[Weight]) -> Cut | None:
    """Like `likeliest`, but only among the cuts whose values are known to come from some of the weights."""
    return likeliest((cut for cut in cuts if not cut.site.leaves.isdisjoint(weights)), weights)


def latest_uses(watch: Watch) -> dict[CutSite, Use]:
    """The cuts in the losses since the previous update, those of the last pass first."""
    since = watch.journal.passes[-1].update_count if watch.journal.passes else 0
    uses = [use for use in watch.get(Origins).in_losses.values() if use.by.update_count >= since]
    return {use.cut.site: use for use in sorted(uses, key=lambda use: -use.by.index)}


def other_caller(watch: Watch, cut: Cut, joined: CallStack | None) -> CallStack | None:
    """Another caller that needs the cut, as in a `predict()` under `no_grad` that is also used for evaluation.

    The fault is then in the call, and not in the function.
    """
    site, origins = cut.site, watch.get(Origins)
    if site.kind is CutKind.WRAP:
        harmless = origins.sites.harmless.get(site.stack.origin)
        shared = shared_frames(site.stack, harmless) if harmless else ()
        return harmless if 0 < len(shared) < len(site.stack.frames) and _is_given(site, shared, joined) else None
    if not is_deliberate(cut):
        return None
    for other in origins.sites.all.values():
        use = origins.in_losses.get(other)
        if other is site or other.kind is not site.kind:
            continue
        shared = shared_frames(site.stack, other.stack)
        if not shared or len(shared) == len(site.stack.frames) or _depth_of_switch(site) != _depth_of_switch(other):
            continue
        follower = watch.journal.optimizer_after(use.by) if use else None
        serves_others = follower is not None and not any(follower in weight.optimizers for weight in site.leaves)
        if use and not serves_others:
            continue
        if _is_given(site, shared, None if serves_others else joined):
            return other.stack
    return None


def _is_given(site: CutSite, shared: tuple[Site, ...], joined: CallStack | None) -> bool:
    """False if the function itself makes or uses the value, as a model's `forward` does."""
    if site.kind is not CutKind.NO_GRAD and site.source_made is None:
        return False
    inside = [joined, None if site.kind is CutKind.NO_GRAD else site.source_made]
    return not any(frame.code is shared[0].code for stack in inside if stack for frame in stack.frames)


def _depth_of_switch(site: CutSite) -> int | None:
    return len(site.stack.frames) - len(site.switch.frames) if site.switch else None


def is_frameworks(stack: CallStack) -> bool:
    """Whether the line belongs to a training framework, such as Lightning, which cuts for its own reasons."""
    return stack.library is not None and stack.library is not stack.origin


def variable_in(frames: Iterable[FrameType] | None, name: str) -> object:
    """The value of a variable in the innermost of PyTorch's own frames that has it."""
    torchs = (frame for frame in frames or () if frame.f_globals.get("__name__", "").startswith("torch."))
    return next((variables[name] for variables in map(variables_of, torchs) if name in variables), None)
