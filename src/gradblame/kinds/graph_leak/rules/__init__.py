"""graph-leak: graphs pile up."""

from gradblame.kinds.graph_leak.rules.piles import GraphLeaks

RULES = [GraphLeaks]
