"""lost-update: a weight that should learn doesn't move."""

from gradblame.kinds.lost_update.rules.empty_updates import EmptyUpdates
from gradblame.kinds.lost_update.rules.stalled_updates import MissingUpdates, StalledUpdates
from gradblame.kinds.lost_update.rules.unheld_weights import UnheldWeights

RULES = [UnheldWeights, EmptyUpdates, MissingUpdates, StalledUpdates]
