"""Weights whose gradient is all zeros at every update."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.compat.operations import PRODUCTS
from gradblame.compat.samples import numbers
from gradblame.compat.tensors import distinct, is_readable
from gradblame.kinds.cut_gradient.evidence import SATURATING, Blocker, ZeroGradients
from gradblame.kinds.cut_gradient.rules.blame import cut_off, latest_uses
from gradblame.kinds.cut_gradient.words.causes import Starved, ZeroGradient
from gradblame.kinds.hidden_write.words import HiddenWrite
from gradblame.kinds.unset_memory.words import UnsetRead
from gradblame.ledger.records import OptimizerRef, Update
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.cuts import Cut
from gradblame.trackers.origins.origins import Origins

# Reading the flags waits for the device, so it is done only at these updates, and at each further power of two.
_EARLY_READINGS = (1, 2, 3)
# After so many updates, the notes are given and only the warnings wait longer. A power of two.
_PATIENCE = 64
# A warning needs this share of an optimizer's elements to be dead.
_MOSTLY_DEAD = 0.5


@dataclass
class _Zeros:
    """The weights of one optimizer that may have had only zeros."""

    # Whether each has had any other gradient. The flags stay on the device until they are read.
    flags: dict[Weight, Tensor] = field(default_factory=dict)
    ids: set[int] = field(default_factory=set)
    # The number of elements of all the optimizer's weights that have a gradient.
    size: int = 0
    updates: int = 0


class AllZeros(Tracker):
    """It waits for the end of the run, since a layer before a zero-initialised one gets zeros at first."""

    needs = (Bookkeeper, Origins, ZeroGradients)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._met: set[Weight] = set()
        self._zeros: dict[OptimizerRef, _Zeros] = defaultdict(_Zeros)
        self._asked: set[Weight] = set()
        # Each weight that has had only zeros, with the cause and the weight's name.
        self._suspicion: Suspicion[tuple[Weight, Starved | ZeroGradient, str | None]] = Suspicion(watch)

    def room(self) -> int:
        return 0 if any(zeros.flags for zeros in self._zeros.values()) else super().room()

    @on(events.UpdateStarting)
    @on(events.UntracedUpdate)
    def _update_starting(self, event: events.UpdateStarting | events.UntracedUpdate) -> Found:
        update, watch = event.update, self.watch
        zeros = self._zeros[update.optimizer]
        # After a closure, the gradients are those of the last point that it tried.
        if update.had_closure or not (watch.tracing or zeros.flags):
            return
        for param in update.optimizer.parameters:
            if not (watch.tracing or id(param) in zeros.ids) or (grad := param.grad) is None:
                continue
            weight = watch.accounts.of(param)
            if weight in zeros.flags and is_readable(grad):
                zeros.flags[weight] = zeros.flags[weight].to(grad.device) | distinct(grad).any()
            elif weight not in self._met and is_readable(grad) and grad.numel():
                self._met.add(weight)
                zeros.flags[weight], zeros.size, zeros.updates = distinct(grad).any(), zeros.size + grad.numel(), 0
                zeros.ids.add(id(param))
        zeros.updates += 1
        if zeros.updates in _EARLY_READINGS or zeros.updates.bit_count() == 1:
            _read(zeros)
        if watch.tracing and zeros.flags:
            self._look_into(update, zeros)
        if zeros.updates == _PATIENCE:
            yield from self._settle_notes(zeros)

    def _look_into(self, update: Update, zeros: _Zeros) -> None:
        watch, step = self.watch, self.journal.step
        flat = [use for use in latest_uses(watch).values() if use.cut.site.kind is CutKind.FLAT]
        found: dict[Weight, Starved | ZeroGradient] = {}
        groups: dict[Cut | Blocker, Starved | ZeroGradient] = {}
        for weight in [weight for weight in zeros.flags if weight not in self._suspicion.held]:
            if cut := cut_off((use.cut for use in flat), [weight]):
                facts: Any = {"cut": cut, "cut_step": step, "joined": watch.get(Origins).in_losses[cut.site].joined}
                found[weight] = groups.setdefault(cut, Starved(severity="warning", step=step, at=update.stack, **facts))
            elif blocker := watch.get(ZeroGradients).blockers.get(weight):
                found[weight] = groups.setdefault(blocker, _blocked(blocker, update, step))
            elif weight in watch.get(ZeroGradients).blockers:
                del zeros.flags[weight]
            elif zeros.updates > 1 and weight not in self._asked:
                self._asked.add(weight)
                self.watch.get(ZeroGradients).locate(weight)
        names = watch.names.of_weights(found) if found else {}
        for weight in (*names, *found):
            self._suspicion.hold(weight, (weight, found[weight], names.get(weight)))

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for zeros in self._zeros.values():
            _read(zeros)
        for zeros in self._zeros.values():
            for cause, _ in self._verdicts(zeros):
                yield cause if event.finished or event.limited else replace(cause, severity="note")

    def _settle_notes(self, zeros: _Zeros) -> Found:
        """Give the notes now. Only a possible warning is worth a check at every update of a long run."""
        verdicts = list(self._verdicts(zeros))
        grave = {weight for cause, weights in verdicts if cause.severity != "note" for weight in weights}
        zeros.flags = {weight: flag for weight, flag in zeros.flags.items() if weight in grave}
        for cause, _ in verdicts:
            if isinstance(cause, ZeroGradient) and cause.severity == "note":
                yield replace(cause, so_far=True)

    def _verdicts(self, zeros: _Zeros) -> Iterator[tuple[Starved | ZeroGradient, list[Weight]]]:
        found = self.watch.found
        # After a recomputation that differs from its forward pass, a hidden write or unset memory, zeros are a symptom.
        if any(type(key) is tuple and key[0] in ("recomputed", HiddenWrite, UnsetRead) for key in found):
            return
        is_mostly_dead = _dead_size(zeros) >= _MOSTLY_DEAD * zeros.size
        # One optimizer's loss may be switched off for a while, as a discriminator's is.
        nothing_learns = all(_dead_size(other) == other.size for other in self._zeros.values())
        groups: dict[int, tuple[Starved | ZeroGradient, dict[Weight, str | None]]] = {}
        for weight, cause, name in self._suspicion.standing():
            if weight in zeros.flags and not (cause.cut and cause.cut.site in found):
                groups.setdefault(id(cause), (cause, {}))[1][weight] = name
        for shared, names in groups.values():
            cause, weights = replace(shared, weights=list(filter(None, names.values()))), list(names)
            # A dead unit or a term that is switched off is common. A model that is mostly dead is not.
            if isinstance(cause, ZeroGradient) and (is_mostly_dead if cause.why == "saturated" else nothing_learns):
                yield replace(cause, severity="warning"), weights
            # A bias whose gradients cancel, or a layer whose input is zero, is not worth a note.
            elif not (isinstance(cause, ZeroGradient) and cause.why == "other" and cause.operation in PRODUCTS):
                yield cause, weights


def _dead_size(zeros: _Zeros) -> int:
    return sum(math.prod(weight.shape) for weight in zeros.flags)


def _read(zeros: _Zeros) -> None:
    flags = zip(zeros.flags.items(), numbers(list(zeros.flags.values())), strict=True)
    zeros.flags = dict(pair for pair, is_nonzero in flags if not is_nonzero)


def _blocked(blocker: Blocker, update: Update, step: int) -> ZeroGradient:
    """It is a warning if no batch could ever give the weights a gradient."""
    name = blocker.operation
    why: Any = "other"
    if blocker.is_cancelled:
        why = "cancelled"
    elif blocker.zero_operands > 1 and (name in PRODUCTS or name == "Mul"):
        why = "deadlock"
    # Attention over a single token has no gradient either, but is correct.
    elif blocker.is_over_one_element and blocker.behind not in ("bmm", "baddbmm"):
        why = "one element"
    elif name in SATURATING:
        why = "saturated"
    is_sure = why in ("deadlock", "one element") or (why == "saturated" and not blocker.takes_data)
    return ZeroGradient(name, blocker.stack, why, severity="warning" if is_sure else "note", step=step, at=update.stack)
