"""Which of several cuts is the accident."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gradblame.causes.cut_gradient import CutKind
from gradblame.record.cuts import Cut, Doubt
from gradblame.record.ledger import Weight

# People mostly mean these. To freeze all that a loss trains is likelier an oversight, and any other cut likelier still.
_DELIBERATE = (CutKind.GRADIENT, CutKind.DATA, CutKind.DETACH, CutKind.NO_GRAD)


def likeliest(cuts: Iterable[Cut], weights: Collection[Weight]) -> Cut | None:
    """A cut that lost some of the weights; of equals the earliest operand's, as predictions precede targets."""

    def innocence(cut: Cut) -> tuple[bool, ...]:
        return (
            bool(weights) and cut.site.leaves.isdisjoint(weights),
            cut.doubt is Doubt.TIMING,
            cut.site.kind in _DELIBERATE and not cut.returned,
            cut.site.kind is CutKind.FROZEN or cut.doubt is Doubt.ARRAY,
        )

    return min(cuts, key=innocence, default=None)


def cut_off(cuts: Iterable[Cut], weights: Collection[Weight]) -> Cut | None:
    """Like `likeliest`, but None unless some of the weights are known to lie behind it."""
    return likeliest((cut for cut in cuts if not cut.site.leaves.isdisjoint(weights)), weights)
