"""A cut: the place where a value leaves the graph, and the record of one that did."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.ledger.accounts import Accounts
from gradblame.ledger.weights import Weight
from gradblame.source.sites import CallStack


@dataclass(slots=True, eq=False)
class CutSite:
    """A place where gradient paths are cut, however often."""

    kind: CutKind
    # As the program called it, so `state_dict` rather than the `detach` inside that.
    operation: str
    stack: CallStack
    accounts: Accounts
    # Where gradient recording was switched off.
    switch: CallStack | None = None
    # The leaves that the cut values came from, and those of the last layer.
    leaves: set[Weight] = field(default_factory=set)
    nearest: set[Weight] = field(default_factory=set)
    count: int = 0
    # It put the values of weights into other weights.
    copies_weights: bool = False
    # Where the last value that it cut was computed.
    source_made: CallStack | None = None
    # Whether that was the difference of two values with graphs, as in a straight-through estimator.
    cuts_difference: bool = False
    # The program looked at the gradient of a new leaf that was made from it.
    grad_was_read: bool = False
    # For a sample: whether its distribution has `rsample`.
    has_rsample: bool = False
    # For a collective: the program had itself detached what it sent, or switched recording off.
    was_cut_before: bool = False
    # The cuts whose values had gone into the graphs that this one cut.
    behind: set[CutSite] = field(default_factory=set)

    def cuts_off(self, leaf: Tensor) -> bool:
        return self.accounts.get(leaf) in self.leaves


class Doubt(IntEnum):
    """How it is known that numbers from Python or NumPy are those that left a graph."""

    NONE = 0  # by their values, or they never left
    ARRAY = 1  # an array left, and then one came in
    TIMING = 2  # a newly computed number came in afterwards


@dataclass(slots=True, eq=False)
class Cut:
    site: CutSite
    update_count: int
    # The sequence number of the node behind the value that was cut; LEAF_SEQUENCE for a leaf.
    source: int
    # For a scalar, that number; for a difference of scalars, those of its two sides as well.
    scalars: tuple[int, ...] = ()
    # Its graph had had its pass, or is older than the last one, so that nothing was lost.
    spent: bool = False
    # It went through Python or NumPy, and there through this function of `math`.
    returned: bool = False
    function: str | None = None
    doubt: Doubt = Doubt.NONE
    # A sample or a gathered tensor that the program went on to cut itself, so it expects no gradient.
    waived: bool = False
