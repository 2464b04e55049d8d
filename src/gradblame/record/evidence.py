"""All that a rule may read."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Hashable, Iterable
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING

from gradblame.compat.nodes import running_node
from gradblame.names.holders import Holders
from gradblame.source.sites import Locator, frames_from

if TYPE_CHECKING:
    from torch import Tensor

    from gradblame.record.journal import OptimizerRef, Pass, Update
    from gradblame.record.ledger import Moment, Weight
    from gradblame.record.recorder import Recorder


class Evidence:
    def __init__(self, recorder: Recorder, locator: Locator) -> None:
        self._recorder = recorder
        self.locator = locator
        self.journal = recorder.journal
        self.ledger = recorder.journal.ledger
        self.accounts = recorder.journal.accounts
        self.replicas = recorder.replicas
        self.stamps = recorder.stamps
        self.origins = recorder.tracer.origins
        self.layers = recorder.tracer.layers
        self.broadcasts = recorder.tracer.broadcasts
        self.zeros = recorder.tracer.zeros
        self.unset = recorder.tracer.unset
        self.values = recorder.tracer.values
        self.recomputations = recorder.tracer.recomputations
        self.writes = recorder.tracer.writes
        # The [first, last] steps of each traced stretch.
        self.traced_steps = recorder.traced_steps
        # The `key` of each cause that has been found.
        self.found: set[Hashable] = set()
        # The frames of an exception that has already unwound them, innermost first.
        self.unwound: list[FrameType] | None = None
        # Whether the last search for holders ran into its limit.
        self.search_was_cut_short = False

    @property
    def tracing(self) -> bool:
        return self._recorder.tracing

    @property
    def blind_at(self) -> int:
        """The update count when calls last went unseen. Nothing may be concluded there from what did not happen."""
        return self._recorder.tracer.blind_at

    @property
    def in_closure(self) -> bool:
        """Whether an optimizer is calling its closure, and may change the weights between the calls."""
        return self._recorder.updates.is_in_closure

    def holders(self) -> Holders:
        """A search of the heap, and so slow: make it only for a cause that will be returned."""
        frames = self.unwound or list(frames_from(sys._getframe(1)))
        outermost = self._recorder.active[:1]
        if outermost and outermost[0].thread != get_ident() and running_node() is not None:
            # On one of the engine's threads. The program's own is blocked in backward, and so safe to read.
            frames = [*frames, *frames_from(sys._current_frames().get(outermost[0].thread))]
        holders = Holders(frames, self.locator)
        self.search_was_cut_short |= holders.cut_short
        return holders

    def names_of(self, weights: Collection[Weight], holders: Holders | None = None) -> dict[Weight, str]:
        """The best name of each of these weights that has one."""
        holders = holders or self.holders()
        found = {id(holder.thing): self.accounts.get(holder.thing) for holder in holders.tensors}
        wanted = {key: weight for key, weight in found.items() if weight is not None and weight in weights}
        return {wanted[key]: name for key, name in holders.names_by_id(wanted).items()}

    def name_of_optimizer(self, optimizer: OptimizerRef, holders: Holders, otherwise: str = "optimizer") -> str:
        """As the user's innermost function can spell it."""
        found = (holder for holder in holders.optimizers.values() if optimizer.is_behind(holder.thing))
        spelt = (holder.expression for holder in found if not holder.in_library)
        # A way through a framework's private attributes is no name.
        return next((name for name in spelt if name and not re.search(r"(?<!self)\._", name)), otherwise)

    def changed_since(self, record: Pass, leaves: Iterable[Tensor]) -> dict[int, Update | Moment]:
        """By id, the leaves that have changed since the pass: by this update first, or by this write last."""
        by_id = {id(leaf): leaf for leaf in leaves}
        written = {key: weight.written for key, leaf in by_id.items() if (weight := self.accounts.get(leaf))}
        changed: dict[int, Update | Moment] = {
            key: at for key, at in written.items() if at and at.passes > record.index
        }
        updates = self.journal.updates_since(record.update_count)
        for update in {
            update.optimizer: update for update in reversed(updates) if update.passes > record.index
        }.values():
            changed |= {id(param): update for param in update.optimizer.parameters if id(param) in by_id}
        return changed

    def focus_for(self, step: int | None) -> int | None:
        """The step for `--focus` to trace, unless this run did that."""
        step, traced = step or self.journal.step, self.traced_steps
        return None if self._recorder.tracer.is_open and traced and traced[-1][0] <= max(step - 2, 1) else step
