"""Faults in the values themselves: non-finite, unset-memory and hidden-write."""

from gradblame.rules.base import Rule
from gradblame.rules.values.hidden_write import HiddenWrites
from gradblame.rules.values.non_finite import NonFiniteValues
from gradblame.rules.values.unset_memory import UnsetReads

RULES: list[type[Rule]] = [UnsetReads, NonFiniteValues, HiddenWrites]
