"""unset-memory: memory is read before it is written, and the result goes into a loss."""

from gradblame.causes.values import Fate, UnsetRead
from gradblame.record.events import LossReady
from gradblame.record.journal import Journal
from gradblame.record.origins import Allocation, join_of
from gradblame.rules.base import Found, Rule, on
from gradblame.source.sites import CallStack


def unset_read(journal: Journal, made: Allocation, at: CallStack | None, fate: Fate | None = None) -> UnsetRead:
    made_in = journal.step_at(made.update_count)
    return UnsetRead(made, made_in, at, fate, kind="unset-memory", step=journal.step, key=(UnsetRead, made.stack))


class UnsetReads(Rule):
    """A dummy input that only measures a shape is read too, but reaches no loss."""

    @on(LossReady)
    def _loss_ready(self, event: LossReady) -> Found:
        if event.traced and self.evidence.unset.was_read:
            for join in filter(None, map(join_of, event.active.executed)):
                for origin in join.origins:
                    if isinstance(origin, Allocation) and (UnsetRead, origin.stack) not in self.evidence.found:
                        yield unset_read(self.journal, origin, event.active.record.stack)
