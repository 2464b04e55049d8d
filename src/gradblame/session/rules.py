"""All of the rules. Of two that see one fault at one moment, the earlier is reported first."""

from gradblame.rules import crashes, cut_gradient, gradients, graph_leak, loss_misuse, values, wrong_backward
from gradblame.rules.replicas.unaveraged import UnaveragedUpdates
from gradblame.rules.unexplained import UnexplainedErrors

RULES = [
    *values.RULES,
    *crashes.RULES,
    *cut_gradient.RULES,
    *loss_misuse.RULES,
    *gradients.RULES,
    *graph_leak.RULES,
    *wrong_backward.RULES,
    UnaveragedUpdates,
    UnexplainedErrors,
]
