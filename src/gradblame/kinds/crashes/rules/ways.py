"""Which of the ways of reaching an old graph this is, and the remedies that fit it."""

from __future__ import annotations

import ast

from gradblame.compat.tensors import distinct
from gradblame.kinds.crashes.rules import caches, effects
from gradblame.kinds.crashes.rules.carried import carried
from gradblame.kinds.crashes.rules.draft import Draft, detach_at
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.kinds.crashes.rules.state import reset_of
from gradblame.kinds.crashes.rules.typos import misspelt_result
from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph, Spot
from gradblame.report.remedies import DetachConstant, Remedy
from gradblame.source.flow import all_calls


def cause_of(reuse: Reuse) -> OldGraph:
    draft = Draft(reuse)
    # With neither marks nor stamps, the seam is only where the graph is old, not where it is broken.
    is_guess = reuse.made is None and not reuse.earlier.marked
    if not reuse.pass_is_certain or (
        is_guess and (reuse.seam.consumer is not None or reuse.earlier.parent is not None)
    ):
        return draft.cause(OldGraph, fault=None)
    if reuse.earlier.parent is not None:
        return _nested(draft)
    if reuse.is_out_of_sight:
        return draft.cause(OldGraph)
    if reuse.seam.consumer is None:
        return _same_loss(draft)
    if typo := misspelt_result(reuse):
        draft.names.append(typo.wrote)
        return draft.cause(causes.Misspelt, typo)
    if caches.is_cached(reuse):
        is_untrained = reuse.journal.optimizers and not reuse.is_trained and not effects.ends_in_a_replaced_leaf(reuse)
        is_constant = is_untrained or effects.is_snapshot(reuse)
        return _reused(draft) if is_constant else _cached(draft)
    if reuse.culprit.recurs and not reuse.existed:
        if not reuse.is_used_after_its_pass:
            return carried(draft)
        is_a_term = effects.detach_drops_a_term(reuse) and reuse.is_trained
        return draft.cause(causes.KeptForLater, *([draft.recompute()] if is_a_term else draft.detach()))
    has_only_inputs = reuse.same_loop and not (reuse.existed or reuse.journal.optimizers)
    if has_only_inputs and effects.ends_in_a_replaced_leaf(reuse):
        return draft.cause(causes.Reused, draft.recompute(), leaf_is_replaced=True)
    if reuse.symptom == "freed" and not reuse.is_hoisted:
        if reuse.change is None and reuse.updates and reuse.is_trained and not reuse.same_loop:
            return _intruder(draft)
        if reuse.existed or (reuse.change is None and not reuse.updates):
            return _shared_forward(draft)
    return draft.cause(OldGraph) if reuse.made is None and reuse.use is None else _reused(draft)


def _same_loss(draft: Draft) -> OldGraph:
    reuse = draft.reuse
    asks_for_more = not (reuse.earlier.fills_grad and reuse.current.fills_grad) or reuse.active.wanted
    may_retain = reuse.change is None and reuse.symptom == "freed" and not reuse.cell_ran_twice
    if may_retain and (asks_for_more or reuse.active.roots[0].numel() > 1):
        return _shared_forward(draft)
    draft.fault = reuse.current.stack if reuse.is_all_in_library else None
    again = [draft.recompute()] if (reuse.same_loop or reuse.change) and not reuse.cell_ran_twice else []
    return draft.cause(causes.SecondBackward, *again, cell_ran_twice=reuse.cell_ran_twice)


def _shared_forward(draft: Draft) -> OldGraph:
    reuse = draft.reuse
    fault = reuse.earlier.stack if reuse.earlier.stack.inner else None
    entry = draft.entry() if effects.first_loss_has_own_optimizer(reuse) and not fault else None
    # A factor of the other loss may be a baseline. What goes through its network is meant to learn.
    is_factor = entry is not None and isinstance(entry.piece.node, ast.BinOp) and not entry.piece.file.in_library
    detach = detach_at(entry) if entry and is_factor else []
    return draft.cause(
        causes.SharedForward,
        *draft.retain(),
        *detach,
        fault=fault,
        may_intrude=bool(detach),
        first=reuse.earlier.stack,
        is_same_loss=reuse.seam.consumer is None,
        existed=reuse.existed,
        both_fill_grad=reuse.earlier.fills_grad and reuse.current.fills_grad,
        saw_no_change=reuse.earlier.marked or bool(reuse.journal.optimizers),
    )


def _cached(draft: Draft) -> OldGraph:
    reuse, cache = draft.reuse, caches.dict_of(draft.reuse)
    filled = caches.filled_at(reuse)
    if filled is not None and filled.file.in_library:
        draft.fault = filled
    empty = []
    if cache is not None:
        draft.names[1:1] = [cache.name]
        held = [each for each in reuse.culprit.exact if each.parent is cache]
        empty = [reset_of(reuse, held, [], cache)] if reuse.change and not cache.in_library else []
    # Then the graph may lead to weights that the values don't depend on, as when they are cut from a joint result.
    may_be_constant = (
        reuse.change and reuse.weights.keys() <= reuse.new_leaves and not effects.is_computed_from_changed(reuse)
    )
    return draft.cause(
        causes.Cached,
        draft.recompute(),
        outside=empty,
        made=filled,
        store=cache.name if cache else None,
        switches=list(dict.fromkeys(flag for each in draft.library_state[:1] for flag in caches.switches_of(each))),
        weights=list(reuse.culprit.holders.names_by_id(reuse.weights).values()),
        reaches_all_trained=reuse.trained <= reuse.weights.keys(),
        may_be_constant=bool(may_be_constant),
        leaf_is_replaced=not reuse.is_trained and effects.ends_in_a_replaced_leaf(reuse),
    )


def _reused(draft: Draft) -> OldGraph:
    reuse, detach, recompute = draft.reuse, draft.detach(), draft.recompute()
    if reuse.is_running_sum and reuse.use is not None:
        return draft.cause(causes.Reused, reset_of(reuse, [], draft.names[:1], inside=draft.fault is not None))
    if not reuse.is_trained and effects.has_unregistered_parameter(reuse):
        return draft.cause(causes.Unregistered, recompute)
    if reuse.journal.optimizers and not reuse.is_trained and reuse.change is None:
        constant = DetachConstant(recompute.made, recompute.name)
        return draft.cause(causes.Reused, constant, *detach, is_differentiated=reuse.is_differentiated)
    if effects.detach_drops_a_term(reuse):
        return draft.cause(causes.Reused, recompute, drops_a_term=True, is_other_loss=not reuse.same_loop)
    if effects.is_snapshot(reuse):
        return draft.cause(causes.Reused, *detach, is_snapshot=True)
    trains_others = False
    if (reuse.same_loop and (reuse.change or reuse.is_made_once)) or not reuse.journal.optimizers:
        # A detach would freeze the weights that have no other way to the loss.
        detach = detach if reuse.weights.keys() <= reuse.new_leaves else []
        detach_first = not reuse.is_made_once
    else:
        detach_first = trains_others = bool((reuse.new_leaves - reuse.weights.keys()) & reuse.trained)
    remedies: list[Remedy] = [*detach, recompute] if detach_first else [recompute, *detach]
    return draft.cause(causes.Reused, *remedies, trains_later_layers=trains_others, is_other_loss=not reuse.same_loop)


def _intruder(draft: Draft) -> OldGraph:
    reuse, entry = draft.reuse, draft.entry()
    discarded = all(weight.grad is None or not distinct(weight.grad).any() for weight in reuse.weights.values())
    remedies: list[Remedy] = []
    spot, fault = Spot(), None
    if entry is not None:
        spot = entry.spot(reuse.journal.step_at(reuse.earlier.update_count))._replace(certain=bool(entry.sightings))
        fault = entry.target if entry.piece.file.in_library else None
    if entry and entry.name:
        draft.names.insert(0, entry.name)
        remedies += detach_at(entry)
    remedies += [] if discarded or bool(reuse.earlier.stack.inner) != bool(fault) else draft.retain()
    return draft.cause(
        causes.Intruder, *remedies, fault=fault, entry=spot, update=reuse.updates[0].stack, discarded=discarded
    )


def _nested(draft: Draft) -> OldGraph:
    inner = outer = draft.reuse.earlier
    while outer.parent is not None:
        outer = outer.parent
    starts_itself = inner.stack.origin not in (None, outer.stack.origin)
    hosted = inner.host if inner.host and inner.host.inner else None
    fault = (inner.stack if inner.stack.inner else None) if starts_itself else hosted
    host = next(iter(all_calls(inner.host)[-1:]), None)
    return draft.cause(
        causes.NestedPass,
        fault=fault,
        inner=inner.stack if starts_itself else None,
        host=Spot(host, draft.reuse.journal.step, via=inner.host),
    )
