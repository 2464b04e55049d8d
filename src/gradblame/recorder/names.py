"""What the watched program calls its tensors, weights and optimizers at this moment."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from threading import get_ident
from types import FrameType

from gradblame.compat.nodes import running_node
from gradblame.ledger.accounts import Accounts
from gradblame.ledger.records import OptimizerRef, Pass
from gradblame.ledger.weights import Weight
from gradblame.names.holders import Holders
from gradblame.source.sites import Locator, frames_from


class Names:
    def __init__(self, locator: Locator, accounts: Accounts, active: list[Pass]) -> None:
        self._locator, self._accounts, self._active = locator, accounts, active
        # The frames of an exception that has already unwound them, innermost first.
        self.unwound: list[FrameType] | None = None
        # Whether the last search ran into its limit.
        self.was_cut_short = False

    def holders(self) -> Holders:
        """A search of the heap, and so slow: make it only for a cause that will be returned."""
        frames = self.unwound or list(frames_from(sys._getframe(1)))
        outermost = self._active[:1]
        if outermost and outermost[0].thread != get_ident() and running_node() is not None:
            # On one of the engine's threads. The program's own is blocked in backward, and so safe to read.
            frames = [*frames, *frames_from(sys._current_frames().get(outermost[0].thread))]
        holders = Holders(frames, self._locator)
        self.was_cut_short |= holders.cut_short
        return holders

    def of_weights(self, weights: Collection[Weight], holders: Holders | None = None) -> dict[Weight, str]:
        """The best name of each of these weights that has one."""
        holders = holders or self.holders()
        found = {id(holder.thing): self._accounts.get(holder.thing) for holder in holders.tensors}
        wanted = {key: weight for key, weight in found.items() if weight is not None and weight in weights}
        return {wanted[key]: name for key, name in holders.names_by_id(wanted).items()}

    def of_optimizer(self, optimizer: OptimizerRef, holders: Holders, otherwise: str = "optimizer") -> str:
        """An expression for it that is valid in the user's innermost function, such as `self.optimizer`."""
        found = (holder for holder in holders.optimizers.values() if optimizer.is_behind(holder.thing))
        spelt = (holder.expression for holder in found if not holder.in_library)
        # Not through a framework's private attributes, such as `trainer._optimizers[0]`.
        return next((name for name in spelt if name and not re.search(r"(?<!self)\._", name)), otherwise)
