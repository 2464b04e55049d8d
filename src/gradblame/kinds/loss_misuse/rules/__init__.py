"""loss-misuse: a loss broadcasts by accident, or gets probabilities for logits."""

from gradblame.kinds.loss_misuse.rules.activations import ExtraActivations
from gradblame.kinds.loss_misuse.rules.tables import AccidentalTables

RULES = [AccidentalTables, ExtraActivations]
