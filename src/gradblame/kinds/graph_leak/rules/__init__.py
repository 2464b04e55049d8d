"""The rule for graph-leak."""

from gradblame.kinds.graph_leak.rules.piles import GraphLeaks

RULES = [GraphLeaks]
