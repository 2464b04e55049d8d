"""Which of several cuts is the accident."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gradblame.compat.cuts import CutKind
from gradblame.kinds.cut_gradient.words.causes import shared_frames
from gradblame.ledger.weights import Weight
from gradblame.recorder.watch import Watch
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.cuts import Cut, CutSite, Doubt
from gradblame.trackers.origins.origins import Origins, Use

# People mostly mean these. To freeze all that a loss trains is likelier an oversight, and any other cut likelier still.
_DELIBERATE = (CutKind.GRADIENT, CutKind.DATA, CutKind.DETACH, CutKind.NO_GRAD)


def likeliest(cuts: Iterable[Cut], weights: Collection[Weight]) -> Cut | None:
    """A cut that lost some of the weights; of equals the earliest operand's, as predictions precede targets."""
    cuts = list(cuts)
    losing = {cut.site for cut in cuts if not weights or not cut.site.leaves.isdisjoint(weights)}
    # Removing a cut restores nothing if its value only goes into a graph that is cut in turn.
    hidden = {site for later in losing for site in later.behind if later not in site.behind}

    def innocence(cut: Cut) -> tuple[bool, ...]:
        site = cut.site
        return (
            site not in losing,
            cut.doubt is Doubt.TIMING,
            site in hidden or cut.waived or site.operation == "deepcopy",
            site.kind is CutKind.NO_GRAD and site.operation == "sample",
            is_deliberate(cut),
            site.kind is CutKind.FROZEN or cut.doubt is Doubt.ARRAY,
        )

    return min(cuts, key=innocence, default=None)


def is_deliberate(cut: Cut) -> bool:
    return cut.site.kind in _DELIBERATE and not cut.returned


def cut_off(cuts: Iterable[Cut], weights: Collection[Weight]) -> Cut | None:
    """Like `likeliest`, but None unless some of the weights are known to lie behind it."""
    return likeliest((cut for cut in cuts if not cut.site.leaves.isdisjoint(weights)), weights)


def latest_uses(watch: Watch) -> dict[CutSite, Use]:
    """The cuts in the passes that led up to this update, the last one's first. Earlier ones served other updates."""
    since = watch.journal.passes[-1].update_count if watch.journal.passes else 0
    uses = [use for use in watch.get(Origins).in_losses.values() if use.by.update_count >= since]
    return {use.cut.site: use for use in sorted(uses, key=lambda use: -use.by.index)}


def other_caller(watch: Watch, cut: Cut, joined: CallStack | None) -> CallStack | None:
    """Another way into a function that is handed a graph and cuts it on purpose. The fault is then in the call."""
    site, origins = cut.site, watch.get(Origins)
    for other in origins.sites.all.values() if is_deliberate(cut) else ():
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
        # Otherwise this is the model's own forward pass, which is also run for a look at it.
        inside = [None if serves_others else joined, None if site.kind is CutKind.NO_GRAD else site.source_made]
        is_handed = site.kind is CutKind.NO_GRAD or site.source_made is not None
        if is_handed and not any(stack and any(f.code is shared[0].code for f in stack.frames) for stack in inside):
            return other.stack
    return None


def _depth_of_switch(site: CutSite) -> int | None:
    return len(site.stack.frames) - len(site.switch.frames) if site.switch else None


def is_frameworks(stack: CallStack) -> bool:
    """Whether a training framework did it, for purposes of its own."""
    return stack.library is not None and stack.library is not stack.origin
