"""bad-load: a checkpoint is loaded, and its weights don't reach the training."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from torch import Tensor

from gradblame.compat.samples import checksum
from gradblame.compat.tensors import is_readable, shape_of
from gradblame.kinds.bad_load.evidence import Load, Loads, LoadTarget
from gradblame.kinds.bad_load.words import BadLoad, KeysDiffer, LoadDropped, LoadedItself, LoadOverwritten
from gradblame.recorder import events
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on


class BadLoads(Tracker):
    needs = (Loads,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._suspicion: Suspicion[tuple[Load, BadLoad]] = Suspicion(watch, lambda held: held[0].is_unused)

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> Found:
        if self.watch.get(Loads).pending and self.watch.may_look():
            yield from self._judge(event.active)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        if event.finished:
            yield from self._judge(None)
            yield from (cause for _, cause in self._suspicion.standing())

    def _judge(self, active: ActivePass | None) -> Found:
        loads = self.watch.get(Loads)
        pending, loads.pending = loads.pending, []
        for place, load in enumerate(pending):
            is_repeated = load.model and any(later.model is load.model for later in pending[place + 1 :])
            cause = None if is_repeated else self._cause(load, active)
            if cause is None:
                continue
            cause = replace(cause, step=load.step + 1 if active else None)
            # A model that is alive may be a teacher that is needed only later.
            if isinstance(cause, LoadDropped) and load.model and load.model() is not None:
                loads.waiting.append(load)
                self._suspicion.hold(load, (load, cause))
            else:
                yield cause

    def _cause(self, load: Load, active: ActivePass | None) -> BadLoad | None:
        loaded = [slot for slot in load.slots if slot.is_loaded]
        is_wasted = load.is_unused and bool(loaded) and not load.ends_training
        if is_wasted and active is not None and self._trains_a_new_one(load, active):
            return LoadDropped(load=load.stack, trained=active.record.stack, had_model=load.model is not None)
        if load.own is not None:
            is_useless = load.was_trained or (not load.was_edited and not load.step and active is not None)
            itself = LoadedItself(load=load.stack, taken=load.own.stack, was_trained=load.was_trained)
            return itself if is_useless else None
        if (pair := _renamed(load)) or not (loaded or load.matched_a_key or _is_new_part(load)):
            key, given = pair or (load.slots[0].key, next(iter(load.unexpected), None))
            is_nested = given is not None and not any(load.unexpected.values())
            counts = len(loaded), len(load.slots)
            return KeysDiffer(load=load.stack, counts=counts, model_key=key, given=given, is_nested=is_nested)
        if lost := _overwritten(loaded):
            return LoadOverwritten(load=load.stack, write=lost[0].overwritten, counts=(len(lost), len(loaded)))
        return None

    def _trains_a_new_one(self, load: Load, active: ActivePass) -> bool:
        """Whether the pass trains, for the first time, weights of the same shapes that have other values."""
        leaves: list[Tensor] = list(active.fed.values())
        if Counter(slot.shape for slot in load.slots) - Counter(map(shape_of, leaves)):
            return False
        weights = [self.watch.accounts.get(leaf) for leaf in leaves]
        if any(weight is None or weight.fills for weight in weights) or not all(map(is_readable, leaves)):
            return False
        size = max(math.prod(slot.shape) for slot in load.slots)
        return all(int(checksum(leaf)) != load.checksum for leaf in leaves if leaf.numel() == size)


def _renamed(load: Load) -> tuple[str, str] | None:
    """A key of the model and one of the checkpoint, if most of what could be loaded was left out for its name.

    A new head beside an old one of the same shape is only a small part.
    """
    spare, pairs, size = dict(load.unexpected), [], 0
    for slot in load.slots:
        name = slot.key.rpartition(".")[2]
        fitting = (key for key, shape in spare.items() if shape == slot.shape and key.rpartition(".")[2] == name)
        if not slot.is_loaded and (key := next(fitting, None)):
            del spare[key]
            pairs.append((slot.key, key))
            size += math.prod(slot.shape)
    loaded = [slot for slot in load.slots if slot.is_loaded]
    is_most = size > sum(math.prod(slot.shape) for slot in loaded) and len(pairs) >= len(loaded)
    return pairs[0] if is_most and 4 * size > sum(math.prod(slot.shape) for slot in load.slots) else None


def _is_new_part(load: Load) -> bool:
    """A library offers a base model's checkpoint to the head that it adds, in case that was saved too."""
    given = [shape for shape in load.unexpected.values() if shape is not None]
    wanted = [slot.shape for slot in load.slots]
    is_larger = sum(map(math.prod, given)) > 4 * sum(map(math.prod, wanted))
    return load.stack.library is not None and is_larger and not set(wanted) <= set(given)


def _overwritten(loaded: list[LoadTarget]) -> list[LoadTarget]:
    """Those that were initialised again, unless that is only a head or the last few layers."""
    matrices = [slot for slot in loaded if len(slot.shape) > 1] or loaded
    share = sum(slot.overwritten is not None for slot in matrices) / (len(matrices) or 1)
    is_most = share > 2 / 3 or (share > 1 / 2 and matrices[0].overwritten is not None)
    return [slot for slot in loaded if slot.overwritten] if is_most else []


RULES = [BadLoads]
