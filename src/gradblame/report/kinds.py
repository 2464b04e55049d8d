"""The kinds of fault."""

from typing import Literal, get_args

# Each has a folder in `kinds/`. If two kinds see a fault at the same moment, the earlier one is reported first.
Kind = Literal[
    "unset-memory",
    "non-finite",
    "hidden-write",
    "stale-graph",
    "early-step",
    "inplace-write",
    "cut-gradient",
    "loss-misuse",
    "stale-grad",
    "bad-clip",
    "lost-update",
    "bad-load",
    "wrong-mode",
    "blow-up",
    "dead-layer",
    "graph-leak",
    "wrong-backward",
    "split-replicas",
    "sample-leak",
    "divergence",
    "unexplained",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
