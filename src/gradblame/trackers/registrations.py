"""Writes into the ledger where each parameter was registered with its module, and which others it replaced."""

from __future__ import annotations

import sys
from typing import Any

from torch import Tensor, nn

from gradblame.compat import hooks
from gradblame.compat.objects import parameters_in
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import quietly
from gradblame.ledger.journal import Replacement
from gradblame.ledger.weights import Weight
from gradblame.recorder.events import Registered
from gradblame.recorder.watch import Tracker, Watch
from gradblame.source.sites import CallStack


class Registrations(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        # The lines that have built a layer during the training.
        self._late_lines: set[CallStack] = set()

    def install(self, patches: Patches) -> None:
        hooks.watch_registrations(patches, lambda *facts: self.guard.call(self._registered, *facts))

    def _registered(self, owner: nn.Module, name: str, old: Any, new: Any) -> None:
        journal = self.journal
        self.watch.expect_training()
        with quietly():
            self.watch.announce(Registered(owner, name, new))
            weight = journal.accounts.of(new) if isinstance(new, Tensor) and self.watch.may_look() else None
        if weight is not None and weight.made is None:
            weight.made = self.locator.stack(sys._getframe())
            weight.made_after = tuple(journal.optimizers.values())
            if journal.updates and weight.made not in self._late_lines and not vars(owner).get("_is_replica"):
                # The model may be rebuilt under its old optimizer, which runs no new line. So trace this step.
                self._late_lines.add(weight.made)
                self.watch.saw_something_new()
                self.watch.follow_schedule()
        # nn.DataParallel assigns to its replicas, which replace nothing.
        if old is None or vars(new).get("_is_replica") or not journal.optimizers:
            return
        self.watch.catch_up()
        before, after = self._weights_in(old), self._weights_in(new)
        for earlier in journal.replacements:
            # If a line replaces the parameter at every step, follow the newest one.
            if earlier.new & before:
                earlier.new = earlier.new - before | after
        held = {weight for param in journal.trained_parameters().values() for weight in self._weights_in(param)}
        if lost := (before - after) & held:
            stack = self.locator.stack(sys._getframe())
            journal.replacements.append(Replacement(stack, journal.update_count, lost, after - before))
            self.watch.saw_something_new()

    def _weights_in(self, part: Any) -> set[Weight]:
        with quietly():
            params = [param for _, param in parameters_in(part)] if isinstance(part, nn.Module) else [part]
            return set(map(self.journal.accounts.of, params))
