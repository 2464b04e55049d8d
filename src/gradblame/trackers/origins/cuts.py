"""The records of a cut: a call, such as `x.detach()`, that takes a tensor with a graph and returns values without."""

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
    """One line that cuts, with what is known from all of its calls."""

    kind: CutKind
    # As the program called it, so `state_dict` rather than the `detach` inside that.
    operation: str
    stack: CallStack
    accounts: Accounts
    # Where gradient recording was switched off.
    switch: CallStack | None = None
    # All leaves that the cut values were computed from, and those of the last layer before the cut.
    leaves: set[Weight] = field(default_factory=set)
    nearest: set[Weight] = field(default_factory=set)
    count: int = 0
    # The weights into which it copied other weights, as `teacher.load_state_dict(student.state_dict())` does.
    copies: set[Weight] = field(default_factory=set)
    # Where the last value that it cut was computed.
    source_made: CallStack | None = None
    # Whether that was the difference of two values with graphs, as in a straight-through estimator.
    cuts_difference: bool = False
    # The program read `x.grad` after `x = y.detach().requires_grad_()`.
    grad_was_read: bool = False
    # For a sample: whether its distribution has `rsample`.
    has_rsample: bool = False
    # For a collective: the program had itself detached what it sent, or switched recording off.
    was_cut_before: bool = False
    # For a collective on a tensor with a graph: the ranks of its group, and whether it adds their tensors up.
    ranks: list[int] = field(default_factory=list)
    is_sum: bool = False
    # Earlier cuts, whose values are operands in the graphs that this one cut.
    behind: set[CutSite] = field(default_factory=set)
    # For `no_grad`: a bit for each weight that was used under it, and the bits of the values that reached a loss.
    bits: dict[Weight, int] = field(default_factory=dict)
    bits_in_losses: int = 0

    @property
    def copies_trained_weights(self) -> bool:
        return bool(self.copies) and any(each.fills for each in self.leaves)

    def feeds_loss(self, weight: Weight) -> bool:
        """False for a head that runs under the same `no_grad` as its model, and whose result no loss uses."""
        return weight in self.leaves and (weight not in self.bits or bool(self.bits[weight] & self.bits_in_losses))

    def cuts_off(self, leaf: Tensor) -> bool:
        return self.accounts.get(leaf) in self.leaves


class Doubt(IntEnum):
    """How sure it is that a Python number or a NumPy array was computed from a value that left a graph."""

    NONE = 0  # the values match, or they never left PyTorch
    ARRAY = 1  # a guess: an array went to NumPy, and soon afterwards an array came back
    TIMING = 2  # a weaker guess: soon afterwards, a newly computed number was used


@dataclass(slots=True, eq=False)
class Cut:
    site: CutSite
    update_count: int
    # The sequence number of the node behind the value that was cut; LEAF_SEQUENCE for a leaf.
    source: int
    # For a scalar, that number; for a difference of scalars, those of its two sides as well.
    scalars: tuple[int, ...] = ()
    # The cut came after the value's backward pass, as `loss.item()` usually does, so no gradient was lost.
    spent: bool = False
    # It went through Python or NumPy, and there through this function of `math`.
    returned: bool = False
    function: str | None = None
    doubt: Doubt = Doubt.NONE
    # The program detached this sample or gathered tensor itself, so it expects no gradient.
    detached: bool = False
    # The value became integers afterwards, such as indices, so removing the cut would restore no gradient.
    as_integers: bool = False
    # Those of `site.bits` whose weights this value was computed from.
    bits: int = 0
