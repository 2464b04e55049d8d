"""graph-leak: graphs pile up."""

from gradblame.rules.base import Rule
from gradblame.rules.graph_leak.piles import GraphLeaks

RULES: list[type[Rule]] = [GraphLeaks]
