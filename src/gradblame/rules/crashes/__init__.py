"""Faults that PyTorch's own checks mostly catch: stale-graph, early-step, inplace-write, and its other errors."""

from gradblame.rules.base import Rule
from gradblame.rules.crashes.distributed import DoubleReductions
from gradblame.rules.crashes.refusals import Refusals
from gradblame.rules.crashes.refused_write import RefusedWrites
from gradblame.rules.crashes.saved_write import SavedWrites
from gradblame.rules.crashes.stale_graph import FreedGraphs, StaleValues

RULES: list[type[Rule]] = [StaleValues, FreedGraphs, SavedWrites, RefusedWrites, DoubleReductions, Refusals]
