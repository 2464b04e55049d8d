"""Chooses the cause of a stale graph, such as carried state, a cache or a shared forward pass, and its remedies."""

from __future__ import annotations

import ast

from gradblame.compat.tensors import distinct
from gradblame.kinds.crashes.rules import caches, effects
from gradblame.kinds.crashes.rules.builder import CauseBuilder, detach_at
from gradblame.kinds.crashes.rules.carried import carried
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.kinds.crashes.rules.state import reset_of
from gradblame.kinds.crashes.rules.typos import misspelt_result
from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph, Spot
from gradblame.report.remedies import DetachConstant, Remedy
from gradblame.source.flow import all_calls
from gradblame.source.syntax import contexts_around


def cause_of(reuse: Reuse) -> OldGraph:
    builder = CauseBuilder(reuse)
    # With no record of the passes or of the nodes' lines, the edge is old, but may not be the broken one.
    is_guess = reuse.made is None and not reuse.earlier.marked
    is_guess = is_guess and (reuse.edge.consumer is not None or reuse.earlier.parent is not None)
    if is_guess or not reuse.pass_is_certain:
        return builder.cause(OldGraph, fault=None)
    if reuse.earlier.parent is not None:
        return _nested(builder)
    if reuse.is_untraced_in_library:
        return builder.cause(OldGraph)
    if reuse.edge.consumer is None:
        is_cached = reuse.same_loop and not reuse.cell_ran_twice and caches.filled_at(reuse) is not None
        return _cached(builder) if is_cached else _same_loss(builder)
    if caches.is_autocast_copy(reuse):
        return _autocast(builder)
    if typo := misspelt_result(reuse):
        builder.names.append(typo.wrote)
        return builder.cause(causes.Misspelt, typo)
    if caches.is_cached(reuse):
        is_untrained = reuse.journal.optimizers and not reuse.is_trained and not effects.ends_in_a_replaced_leaf(reuse)
        is_constant = is_untrained or effects.is_snapshot(reuse)
        return _reused(builder) if is_constant else _cached(builder)
    if reuse.tensors.recurs and not reuse.existed:
        if not reuse.is_used_after_its_pass:
            return carried(builder)
        if effects.detach_drops_a_term(reuse) and reuse.is_trained:
            return builder.cause(causes.KeptForLater, builder.recompute())
        return builder.cause(causes.KeptForLater, *builder.detach())
    has_only_inputs = reuse.same_loop and not (reuse.existed or reuse.journal.optimizers)
    if has_only_inputs and effects.ends_in_a_replaced_leaf(reuse):
        return builder.cause(causes.Reused, builder.recompute(), leaf_is_replaced=True)
    if reuse.symptom == "freed" and not reuse.is_from_before_loop:
        if reuse.change is None and reuse.updates and reuse.is_trained and not reuse.same_loop:
            return _freed_by_other_loss(builder)
        if reuse.existed or (reuse.change is None and not reuse.updates):
            return _shared_forward(builder)
    return builder.cause(OldGraph) if reuse.made is None and reuse.use is None else _reused(builder)


def _same_loss(builder: CauseBuilder) -> OldGraph:
    reuse = builder.reuse
    asks_for_more = not (reuse.earlier.fills_grad and reuse.current.fills_grad) or reuse.active.wanted
    may_retain = reuse.change is None and reuse.symptom == "freed" and not reuse.cell_ran_twice
    if may_retain and (asks_for_more or reuse.active.roots[0].numel() > 1):
        return _shared_forward(builder)
    builder.fault = reuse.current.stack if reuse.is_all_in_library else None
    again = [builder.recompute()] if (reuse.same_loop or reuse.change) and not reuse.cell_ran_twice else []
    return builder.cause(causes.SecondBackward, *again, cell_ran_twice=reuse.cell_ran_twice)


def _shared_forward(builder: CauseBuilder) -> OldGraph:
    reuse = builder.reuse
    fault = reuse.earlier.stack if reuse.earlier.stack.inner else None
    entry = builder.entry() if effects.first_loss_has_own_optimizer(reuse) and not fault else None
    # In `log_prob * value`, `value` may be a baseline. A tensor that goes through a network is intended to learn.
    is_factor = entry is not None and isinstance(entry.piece.node, ast.BinOp) and not entry.piece.file.in_library
    detach = detach_at(entry) if entry and is_factor else []
    return builder.cause(
        causes.SharedForward,
        *builder.retain(),
        *detach,
        fault=fault,
        may_need_detach=bool(detach),
        first=reuse.earlier.stack,
        is_same_loss=reuse.edge.consumer is None,
        existed=reuse.existed,
        both_fill_grad=reuse.earlier.fills_grad and reuse.current.fills_grad,
        saw_no_change=reuse.earlier.marked or bool(reuse.journal.optimizers),
    )


def _cached(builder: CauseBuilder) -> OldGraph:
    reuse, cache = builder.reuse, caches.dict_of(builder.reuse)
    filled = caches.filled_at(reuse)
    if filled is not None and filled.file.in_library:
        builder.fault = filled
    attribute = next((each for each in reuse.tensors.exact if each.step[0] == "attribute"), None)
    if attribute and filled and isinstance(filled.node, ast.stmt) and not attribute.in_library:
        # The story shows the statement that stores it, so lead with that name and not with a local variable's.
        builder.names.insert(0, attribute.name)
    empty = []
    if cache is not None:
        builder.names[1:1] = [cache.name]
        held = [each for each in reuse.tensors.exact if each.parent is cache]
        empty = [reset_of(reuse, held, [], cache)] if reuse.change and not cache.in_library else []
    # The graph may lead to weights that the values don't depend on, as when they are a slice of a larger result.
    may_be_constant = (
        reuse.change and reuse.weights.keys() <= reuse.new_leaves and not effects.is_computed_from_changed(reuse)
    )
    return builder.cause(
        causes.Cached,
        builder.recompute(),
        outside=empty,
        made=filled,
        store=cache.name if cache else None,
        switches=list(dict.fromkeys(flag for each in builder.library_state[:1] for flag in caches.switches_of(each))),
        weights=list(reuse.tensors.holders.names_by_id(reuse.weights).values()),
        reaches_all_trained=reuse.trained <= reuse.weights.keys(),
        may_be_constant=bool(may_be_constant),
        leaf_is_replaced=not reuse.is_trained and effects.ends_in_a_replaced_leaf(reuse),
    )


def _autocast(builder: CauseBuilder) -> OldGraph:
    reuse = builder.reuse
    builder.names = list(reuse.tensors.holders.names_by_id(reuse.weights).values())
    # The cache is emptied only when the outermost block ends.
    blocks = [each for call in reversed(all_calls(reuse.made)) for each in contexts_around(call, ["autocast"])]
    block = blocks[-1] if blocks else None
    return builder.cause(causes.AutocastCache, fault=block if block and block.file.in_library else None, block=block)


def _reused(builder: CauseBuilder) -> OldGraph:
    reuse, detach, recompute = builder.reuse, builder.detach(), builder.recompute()
    if reuse.is_running_sum and reuse.use is not None:
        return builder.cause(causes.Reused, reset_of(reuse, [], builder.names[:1], inside=builder.fault is not None))
    if not reuse.is_trained and effects.has_unregistered_parameter(reuse):
        return builder.cause(causes.Unregistered, recompute)
    is_fixed = reuse.change is None or effects.comes_from_target_network(reuse)
    if reuse.journal.optimizers and (not reuse.is_trained or reuse.is_from_earlier_training) and is_fixed:
        constant = DetachConstant(recompute.made, recompute.name)
        return builder.cause(causes.Reused, constant, *detach, is_differentiated=reuse.is_differentiated)
    if effects.detach_drops_a_term(reuse):
        return builder.cause(causes.Reused, recompute, drops_a_term=True, is_other_loss=not reuse.same_loop)
    if effects.is_snapshot(reuse):
        return builder.cause(causes.Reused, *detach, is_snapshot=True)
    trains_others = False
    if (reuse.same_loop and (reuse.change or reuse.is_made_once)) or not reuse.journal.optimizers:
        # A detach would freeze the weights that have no other way to the loss.
        detach = detach if reuse.weights.keys() <= reuse.new_leaves else []
        detach_first = not reuse.is_made_once
    else:
        detach_first = trains_others = bool((reuse.new_leaves - reuse.weights.keys()) & reuse.trained)
    remedies: list[Remedy] = [*detach, recompute] if detach_first else [recompute, *detach]
    return builder.cause(causes.Reused, *remedies, trains_later_layers=trains_others, is_other_loss=not reuse.same_loop)


def _freed_by_other_loss(builder: CauseBuilder) -> OldGraph:
    reuse, entry = builder.reuse, builder.entry()
    discarded = all(weight.grad is None or not distinct(weight.grad).any() for weight in reuse.weights.values())
    remedies: list[Remedy] = []
    spot, fault = Spot(), None
    if entry is not None:
        spot = entry.spot(reuse.journal.step_at(reuse.earlier.update_count))._replace(certain=bool(entry.mentions))
        fault = entry.target if entry.piece.file.in_library else None
    if entry and entry.name:
        builder.names.insert(0, entry.name)
        remedies += detach_at(entry)
    remedies += [] if discarded or bool(reuse.earlier.stack.inner) != bool(fault) else builder.retain()
    return builder.cause(
        causes.FreedByOtherLoss, *remedies, fault=fault, entry=spot, update=reuse.updates[0].stack, discarded=discarded
    )


def _nested(builder: CauseBuilder) -> OldGraph:
    inner = outer = builder.reuse.earlier
    while outer.parent is not None:
        outer = outer.parent
    starts_itself = inner.stack.origin not in (None, outer.stack.origin)
    hosted = inner.host if inner.host and inner.host.inner else None
    fault = (inner.stack if inner.stack.inner else None) if starts_itself else hosted
    host, made = next(iter(all_calls(inner.host)[-1:]), None), builder.reuse.made
    return builder.cause(
        causes.NestedPass,
        fault=fault,
        inner=inner.stack if starts_itself else None,
        host=Spot(host, builder.reuse.journal.step, via=inner.host),
        is_inside_one_call=bool(hosted and made and made.inner and made.site is hosted.site),
    )
