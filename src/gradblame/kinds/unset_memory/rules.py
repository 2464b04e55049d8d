"""unset-memory: memory is read before it is written, and the result goes into a loss."""

from gradblame.kinds.unset_memory.evidence import UnsetMemory, unset_read
from gradblame.kinds.unset_memory.words import UnsetRead
from gradblame.recorder.events import LossReady
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.trackers.origins.tags import Allocation, join_of


class UnsetReads(Tracker):
    """It waits for a loss, since a dummy input such as `net(torch.empty(1, 8)).shape` is read too, and is harmless."""

    needs = (UnsetMemory,)

    @on(LossReady)
    def _loss_ready(self, event: LossReady) -> Found:
        if event.traced and self.watch.get(UnsetMemory).was_read:
            for join in filter(None, map(join_of, event.active.executed)):
                for origin in join.origins:
                    if isinstance(origin, Allocation) and (UnsetRead, origin.stack) not in self.watch.found:
                        yield unset_read(self.watch, origin, event.active.record.stack)


RULES = [UnsetReads]
