"""What becomes of `.grad` between a backward pass and an update. These rules are queries on the ledger."""

from gradblame.rules.base import Rule
from gradblame.rules.gradients.stale_grad import StaleGrads

RULES: list[type[Rule]] = [StaleGrads]
