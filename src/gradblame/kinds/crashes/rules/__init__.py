"""Faults that PyTorch's own checks mostly catch: stale-graph, early-step, inplace-write, and its other errors."""

from gradblame.kinds.crashes.rules.distributed import DoubleReductions
from gradblame.kinds.crashes.rules.refusals import Refusals
from gradblame.kinds.crashes.rules.refused_write import RefusedWrites
from gradblame.kinds.crashes.rules.saved_write import SavedWrites
from gradblame.kinds.crashes.rules.stale_graph import FreedGraphs, StaleValues

RULES = [StaleValues, FreedGraphs, SavedWrites, RefusedWrites, DoubleReductions, Refusals]
