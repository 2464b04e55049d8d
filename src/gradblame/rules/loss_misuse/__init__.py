"""loss-misuse: a loss broadcasts by accident, or gets probabilities for logits."""

from gradblame.rules.base import Rule
from gradblame.rules.loss_misuse.activations import ExtraActivations
from gradblame.rules.loss_misuse.tables import AccidentalTables

RULES: list[type[Rule]] = [AccidentalTables, ExtraActivations]
