"""split-replicas, as far as one rank can tell. The ranks are compared when their reports are merged."""

from gradblame.kinds.split_replicas.comparison import splits
from gradblame.kinds.split_replicas.evidence.replica_export import exported
from gradblame.kinds.split_replicas.evidence.replicas import Replicas
from gradblame.recorder.events import RunEnded
from gradblame.recorder.watch import Found, Tracker, on


class UnaveragedUpdates(Tracker):
    needs = (Replicas,)

    @on(RunEnded)
    def _ended(self, event: RunEnded) -> Found:
        # Only now is it certain that the weights are not averaged later, as in local SGD.
        if replicas := exported(self.watch.get(Replicas), self.locator):
            yield from splits(replicas)


RULES = [UnaveragedUpdates]
