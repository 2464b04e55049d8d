"""An edit that is worth a trial, what its trial must show, and the ways in which it can fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum

from gradblame.repair.edits import Edit
from gradblame.source.syntax import SourceNode


class Rejected(Exception):
    """Why a candidate failed its trial. The message is shown to the user."""


class Harmful(Rejected):
    """The trial showed that the edit harms the training, so it should not be made by hand either."""


class MakesTermConstant(Harmful):
    """A term of the loss would no longer train anything."""


class FreezesStart(Harmful):
    """A learnt initial state would get a gradient only in the first step."""


class OutdatesGradient(Harmful):
    """Weights would be written between a pass and the update that applies its gradient."""


class SameLosses(IntEnum):
    """Which losses must stay as they were, from the fewest to the most."""

    # A wrong value was the fault.
    NONE = 0
    # The value that the faulty pass saw was wrong.
    BEFORE_FAULT = 1
    BEFORE_UPDATE = 2
    # All of them, and the gradients too: as in a lenient run of the old script.
    ALWAYS = 3


@dataclass(frozen=True)
class Promise:
    """What an edit does, which decides what is checked."""

    values: SameLosses = SameLosses.BEFORE_UPDATE
    # Each parameter's first update must apply the gradient that the script, as written, gives it.
    same_gradients: bool = False
    detaches: bool = False
    recomputes: bool = False
    retains: bool = False
    # It resets carried state.
    resets: bool = False
    # It gives a loss another value than the one that the script had.
    replaces: bool = False
    # It hides a write from autograd.
    hides: bool = False
    # It makes a write later.
    delays: bool = False
    # It changes the order of a pass and an update.
    reorders: bool = False
    # It merges several updates into one.
    merges: bool = False
    # It clears gradients only after an update, which is right if they should accumulate; or before every pass.
    accumulates: bool = False
    clears_always: bool = False

    def then(self, later: Promise) -> Promise:
        """The promise of this edit and a later one together."""
        flags = {each.name: getattr(self, each.name) or getattr(later, each.name) for each in fields(self)[2:]}
        same_gradients = self.same_gradients and (later.same_gradients or later.values is SameLosses.ALWAYS)
        return Promise(min(self.values, later.values), same_gradients, **flags)


@dataclass(frozen=True)
class Candidate:
    # What the edit does, as a command.
    title: str
    edits: Sequence[Edit]
    promise: Promise
    # What it means for training. Candidates with the same meaning are versions of one repair.
    meaning: str
    # Tried only if nothing else has passed.
    last_resort: bool = False
    # Tried only if another has failed in this way.
    only_after: type[Rejected] | None = None
    # If a later candidate trains the same, that one is offered instead.
    is_costly: bool = False
    # A cut that it takes out, which other callers of the code around it may rely on.
    removes_cut: SourceNode | None = None
