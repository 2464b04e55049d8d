"""unset-memory: memory is read before it is written, and the result goes into a loss."""

from gradblame.causes.values import Fate, UnsetRead
from gradblame.record.events import LossReady
from gradblame.record.evidence import Evidence
from gradblame.record.origins import Allocation, join_of
from gradblame.rules.base import Found, Rule, on
from gradblame.source.sites import CallStack


def unset_read(evidence: Evidence, made: Allocation, at: CallStack | None, fate: Fate | None = None) -> UnsetRead:
    journal, in_library = evidence.journal, bool(made.stack.inner)
    outside: dict[Allocation, str] = {}
    for holder in evidence.holders().tensors if in_library else ():
        other = evidence.unset.allocation_of(holder.thing)
        if (
            other
            and other.first_read
            and other.stack.calls == made.stack.calls
            and holder.expression
            and not holder.in_library
        ):
            outside.setdefault(other, holder.expression)
    return UnsetRead(
        made,
        journal.step_at(made.update_count),
        at,
        fate,
        tuple(outside[each] for each in sorted(outside, key=lambda each: each is not made)),
        kind="unset-memory",
        step=journal.step,
        # A library may have had compiled code fill it, with values that happen to be those that were there.
        severity="warning" if in_library and fate is None else "error",
        key=(UnsetRead, made.stack),
    )


class UnsetReads(Rule):
    """A dummy input that only measures a shape is read too, but reaches no loss."""

    @on(LossReady)
    def _loss_ready(self, event: LossReady) -> Found:
        if event.traced and self.evidence.unset.was_read:
            for join in filter(None, map(join_of, event.active.executed)):
                for origin in join.origins:
                    if isinstance(origin, Allocation) and (UnsetRead, origin.stack) not in self.evidence.found:
                        yield unset_read(self.evidence, origin, event.active.record.stack)
