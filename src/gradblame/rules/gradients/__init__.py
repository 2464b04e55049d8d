"""What becomes of `.grad` between a backward pass and an update. These rules are queries on the ledger."""

from gradblame.rules.base import Rule
from gradblame.rules.gradients.bad_clip import BadClips
from gradblame.rules.gradients.stale_grad import StaleGrads
from gradblame.rules.gradients.stalled_updates import DiscardedSums, IdleOptimizers, StalledUpdates
from gradblame.rules.gradients.unheld_weights import UnheldWeights

RULES: list[type[Rule]] = [StaleGrads, BadClips, UnheldWeights, IdleOptimizers, DiscardedSums, StalledUpdates]
