"""Notes each call of `clip_grad_norm_` or `clip_grad_value_` in the ledger, with the state of its gradients."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from gradblame.compat.patches import Patches
from gradblame.compat.tensors import distinct, is_readable, quietly
from gradblame.compat.training import watch_clipping, watch_unscaling
from gradblame.ledger.weights import Clip, ClipFound, Moment
from gradblame.recorder.watch import Tracker


class Clipping(Tracker):
    def install(self, patches: Patches) -> None:
        watch_clipping(patches, lambda *given: self._if_traced(self._clipping, *given))
        watch_unscaling(patches, lambda *given: self._if_traced(self._unscaling, *given))

    def _if_traced(self, handler: Callable[..., None], *given: Any) -> None:
        if self.watch.tracer.is_open and self.guard.call(self.watch.may_look):
            with quietly():
                self.guard.call(handler, *given)

    def _now(self) -> Moment:
        return Moment(self.locator.stack(sys._getframe()), self.journal.pass_count, self.journal.update_count)

    def _clipping(self, tensors: Sequence[Tensor], limit: Any, norm: Tensor | None) -> None:
        journal = self.journal
        if norm is None:
            # A clip by value shows only its gradients, so look for their parameters.
            given = set(map(id, tensors))
            tensors = [param for param in journal.trained_parameters().values() if id(param.grad) in given]
            if given and not tensors:
                return
        weights = {journal.accounts.of(param): param.grad for param in tensors if param.is_leaf}
        is_fresh = any(weight.holds and not weight.holds[-1].applied for weight in weights)
        is_used = not is_fresh and any(weight.holds for weight in weights)
        if not (is_fresh or is_used):
            # The program may have put gradients of its own there.
            own = next((grad for grad in weights.values() if grad is not None), None)
            is_fresh = own is not None and (not is_readable(own) or bool(distinct(own).any()))
        size = norm.item() if is_used and norm is not None and is_readable(norm) else None
        state: ClipFound = "fresh" if is_fresh else "used" if is_used else "cleared" if weights else "nothing"
        journal.ledger.clips.append(Clip(self._now(), frozenset(weights), float(limit), state, size))

    def _unscaling(self, optimizer: Optimizer, scale: Tensor) -> None:
        journal, now = self.journal, self._now()
        for clip in journal.ledger.clips:
            if clip.found == "fresh" and (clip.at.passes, clip.at.update_count) == (now.passes, now.update_count):
                owners = (known for known in journal.optimizers.values() if known.is_behind(optimizer))
                if any(journal.accounts.get(param) in clip.weights for known in owners for param in known.parameters):
                    clip.unscaled = now.stack, scale.item()
