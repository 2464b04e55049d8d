"""An edit that is worth a trial, and what the trial must show of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from gradblame.repair.edits import Edit


class SameLosses(IntEnum):
    """Which losses must stay as they were, from the fewest to the most."""

    # A wrong value was the fault.
    NONE = 0
    # The value that the faulty pass saw was wrong.
    BEFORE_FAULT = 1
    BEFORE_UPDATE = 2
    # All of them: as the old script would compute them, had autograd saved copies.
    ALWAYS = 3


class MayCut(IntEnum):
    """Which edges an edit may sever, from the fewest to the most."""

    # Those into the graph of an earlier pass, or into one that another loss also passes through.
    CROSSING = 1
    # Also those into a value that is made once and used by many passes.
    CONSTANT = 2


@dataclass(frozen=True)
class Promise:
    values: SameLosses = SameLosses.BEFORE_UPDATE
    # Set where the edit detaches something, so that the graph must otherwise keep its shape.
    cut: MayCut | None = None
    # Whether later passes may stop reaching parameters that only made an earlier pass's state.
    forgets: bool = False
    # Whether each parameter's first update must apply the gradient that it did before.
    same_gradients: bool = False
    # Whether several updates become one.
    merges: bool = False

    def then(self, later: Promise) -> Promise:
        """What is left of this promise after another edit."""
        return Promise(
            values=min(self.values, later.values),
            cut=max(self.cut, later.cut) if self.cut and later.cut else None,
            forgets=self.forgets or later.forgets,
            same_gradients=self.same_gradients and (later.same_gradients or later.values is SameLosses.ALWAYS),
            merges=self.merges or later.merges,
        )


@dataclass(frozen=True)
class Candidate:
    # What the edit does, as a command.
    title: str
    edits: Sequence[Edit]
    promise: Promise
    # What it means for training. Candidates that say the same are spellings of one repair.
    meaning: str
    # Tried only if nothing else has passed.
    last_resort: bool = False
    # Gives way to a later candidate that trains the same.
    is_costly: bool = False
