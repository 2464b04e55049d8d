"""split-replicas, as far as one rank can tell. The ranks are compared when their reports are merged."""

from gradblame.record.events import RunEnded
from gradblame.record.replica_export import exported
from gradblame.rules.base import Found, Rule, on
from gradblame.rules.replicas.comparison import splits


class UnaveragedUpdates(Rule):
    @on(RunEnded)
    def _ended(self, event: RunEnded) -> Found:
        # Only now is it certain that the weights are not averaged later, as in local SGD.
        if replicas := exported(self.evidence.replicas, self.evidence.locator):
            yield from splits(replicas)
