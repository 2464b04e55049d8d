"""Which of the ways of reaching an old graph this is, and the remedies that fit it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from gradblame.causes import crashes as causes
from gradblame.causes.crashes import OldGraph, Spot
from gradblame.compat.nodes import made_at
from gradblame.graph.fold import fold
from gradblame.record.journal import mark_of
from gradblame.report.remedies import (
    DetachConstant,
    DetachState,
    DetachValue,
    Recompute,
    Remedy,
    ResetState,
    RetainGraph,
)
from gradblame.rules.crashes.culprit import find_use, made_place
from gradblame.rules.crashes.reuse import Reuse
from gradblame.rules.crashes.state import misspelling, reset_of, states_of
from gradblame.source.flow import assigned_names, user_calls
from gradblame.source.repairs import needless_retains

_Way = TypeVar("_Way", bound=OldGraph)


def cause_of(reuse: Reuse) -> OldGraph:
    return _Ways(reuse).choose()


class _Ways:
    def __init__(self, reuse: Reuse) -> None:
        self.it, culprit = reuse, reuse.culprit
        held = [holder.name for holder in (culprit.library_state or culprit.held)[:20]]
        names = [reuse.use and reuse.use.name, *held, *([] if culprit.library_state else assigned_names(reuse.made))]
        self.names = [name for name in names if name]
        self.word = self.names[0] if self.names else "it"

    def choose(self) -> OldGraph:
        it = self.it
        # With neither marks nor stamps, the seam is only where the graph is old, not where it is broken.
        is_guess = it.made is None and not it.earlier.marked
        if not it.pass_is_certain or (is_guess and (it.seam.consumer is not None or it.earlier.parent is not None)):
            return self._cause(OldGraph)
        if it.earlier.parent is not None:
            return self._nested()
        if it.seam.consumer is None:
            return self._same_loss()
        if typo := misspelling(it):
            self.names.append(typo.wrote)
            return self._cause(causes.Misspelt, typo)
        if it.culprit.recurs and not it.existed:
            if it.is_used_after_its_pass:
                return self._cause(causes.KeptForLater, *self._detach())
            if it.cache is None:
                return self._carried()
            if not it.is_trained:
                return self._reused()
            self.names.append(it.cache.name)
            held = [each for each in it.culprit.exact if each.parent is it.cache]
            return self._cause(causes.Cached, reset_of(it, held, [], it.cache), store=it.cache.name)
        if it.symptom == "freed" and not it.is_hoisted:
            if it.change is None and it.updates and it.is_trained and not it.same_loop:
                return self._intruder()
            if it.existed or (it.change is None and not it.updates):
                return self._shared_forward()
        return self._cause(OldGraph) if it.made is None and it.use is None else self._reused()

    def _cause(self, way: type[_Way], *remedies: Remedy, **facts: Any) -> _Way:
        it, journal = self.it, self.it.journal
        consumer, used = it.seam.consumer, Spot()
        if consumer is not None:
            stack, step = made_at(consumer), journal.step_of(consumer)
            used = (
                Spot(it.use.target, step, it.use.certain) if it.use else Spot(stack, step, bool(stack and stack.whole))
            )
        in_library = bool(it.culprit.library_state)
        drop = needless_retains(*(each.stack for each in (it.earlier, it.current) if each.keeps_graph))
        needs_retain = way in (causes.SharedForward, causes.Intruder, causes.NestedPass)
        edges = [(seam.consumer, seam.source) for seam in it.seams if seam.consumer is not None]
        old = [node for node in it.old_nodes if it.graph.inputs[node]]
        freed, stale = (old, []) if it.symptom == "freed" else ([], old)
        return way(
            kind="stale-graph",
            severity="warning" if it.symptom == "silent" else "error",
            step=journal.step,
            names=list(dict.fromkeys(self.names)),
            key=it.key,
            focus=it.evidence.focus_for(journal.step),
            graph=fold(it.graph, it.culprit.holders.models, freed=freed, stale=stale, guilty=edges),
            failed=it.current.stack,
            remedies=[*remedies, *([drop] if drop and not needs_retain else [])],
            symptom=it.symptom,
            made=Spot((not in_library and made_place(it.made, it.use)) or it.made, journal.step_of(it.seam.source)),
            passed=Spot(it.earlier.stack if it.pass_is_certain else None, journal.step_at(it.earlier.update_count)),
            changed=it.change.stack if it.change else None,
            changed_in=journal.step_at(it.update.update_count) if it.update else None,
            used=used,
            was_retained=it.earlier.keeps_graph,
            in_library=in_library,
            **facts,
        )

    def _detach(self) -> list[DetachValue]:
        places = [each.span for use in self.it.uses for each in use.sightings]
        return [DetachValue(places, self.word)] if places else []

    def _recompute(self) -> Recompute:
        it = self.it
        used = it.current.stack if it.seam.consumer is None else made_at(it.seam.consumer)
        return Recompute(
            it.made.spans if it.made else [], used.spans if used else [], self.word, it.current.stack.spans
        )

    def _retain(self) -> list[RetainGraph]:
        return [RetainGraph(span) for span in self.it.earlier.stack.spans[-1:]]

    def _same_loss(self) -> OldGraph:
        it = self.it
        asks_for_more = not (it.earlier.fills_grad and it.current.fills_grad) or it.active.wanted
        may_retain = it.change is None and it.symptom == "freed" and not it.cell_ran_twice
        if may_retain and (asks_for_more or it.active.roots[0].numel() > 1):
            return self._shared_forward()
        again = [self._recompute()] if (it.same_loop or it.change) and not it.cell_ran_twice else []
        return self._cause(causes.SecondBackward, *again, cell_ran_twice=it.cell_ran_twice)

    def _shared_forward(self) -> OldGraph:
        it = self.it
        return self._cause(
            causes.SharedForward,
            *self._retain(),
            first=it.earlier.stack,
            is_same_loss=it.seam.consumer is None,
            existed=it.existed,
            both_fill_grad=it.earlier.fills_grad and it.current.fills_grad,
        )

    def _carried(self) -> OldGraph:
        it, in_library = self.it, self.it.culprit.library_state
        # The holders through which the state comes round, and not the temporaries that share its line.
        words = _words(each.text for use in it.uses for each in use.sightings)
        named = [each for each in it.culprit.held if words & {str(link.step[1]) for link in each.chain}]
        held = in_library or named or it.culprit.held
        names = [each.name for each in in_library] or [use.name for use in it.uses if use.name] or self.names[:1]
        self.names[:0] = names
        if held and not in_library and not _words(names) & _words(each.name for each in held):
            # The use goes through a temporary; it is the holder that must be detached.
            names = [re.sub(r"\[(\d+|\.\.\.)\]$", "", each.name) for each in held]
            self.names[1:1] = names
        names = list(dict.fromkeys(names))
        reset = reset_of(it, held, names, it.store)
        if it.store is not None:
            self.names.append(it.store.name)
            return self._cause(causes.Collected, reset, store=it.store.name)
        used = [each.span for use in it.uses for each in use.sightings]
        detach = DetachState(states_of(held), names, reset.backward, reset.update, used)
        piles_up = any(each.parent and each.parent.is_list and each in it.culprit.exact for each in held)
        has_reset_method = any(each.modules for each in held) and bool(reset.code) and not piles_up
        remedies: list[DetachState | ResetState] = [detach, reset]
        return self._cause(
            causes.CarriedState,
            *(remedies[::-1] if has_reset_method or piles_up or it.is_running_sum else remedies),
            carriers=names,
            other_uses=[each.target for each in it.uses if it.use and each.target != it.use.target],
            in_modules=list({id(each.modules[-1].thing): each.name for each in held if each.modules}.values()),
            has_reset_method=has_reset_method,
        )

    def _reused(self) -> OldGraph:
        it, detach, recompute = self.it, self._detach(), self._recompute()
        if it.is_running_sum and it.use is not None:
            return self._cause(causes.Reused, reset_of(it, [], self.names[:1]))
        if it.journal.optimizers and not it.is_trained and it.change is None:
            differentiated = any(each.keeps_graph and not each.fills_grad for each in it.journal.passes)
            constant = DetachConstant(recompute.made, self.word)
            return self._cause(causes.Reused, constant, *detach, is_differentiated=differentiated)
        trains_others = False
        if (it.same_loop and (it.change or it.is_made_once)) or not it.journal.optimizers:
            # A detach would freeze the weights that have no other way to the loss.
            detach = detach if it.weights.keys() <= it.new_leaves else []
            detach_first = not it.is_made_once
        else:
            detach_first = trains_others = bool((it.new_leaves - it.weights.keys()) & it.trained)
        remedies: list[Remedy] = [*detach, recompute] if detach_first else [recompute, *detach]
        return self._cause(causes.Reused, *remedies, trains_later_layers=trains_others)

    def _intruder(self) -> OldGraph:
        it, mark = self.it, mark_of(self.it.seam.source)
        entry = find_use(it.culprit, it.seam.source, mark[1], it.earlier.stack, False) if mark else None
        discarded = all(weight.grad is None or not weight.grad.any() for weight in it.weights.values())
        detach = []
        if entry and entry.name:
            self.names.insert(0, entry.name)
            detach = [DetachValue([each.span for each in entry.sightings], entry.name)]
        moment = Spot(entry.target if entry else None, it.journal.step_at(it.earlier.update_count), bool(detach))
        remedies: list[Remedy] = [*detach, *([] if discarded else self._retain())]
        return self._cause(causes.Intruder, *remedies, entry=moment, update=it.updates[0].stack, discarded=discarded)

    def _nested(self) -> OldGraph:
        inner = outer = self.it.earlier
        while outer.parent is not None:
            outer = outer.parent
        is_users = inner.stack.site is not outer.stack.site and inner.stack.library is None
        host = next(iter(user_calls(inner.host)[-1:]), None)
        return self._cause(causes.NestedPass, inner=inner.stack, is_users=is_users, host=host)


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d]\w*", name)} - {"self"}
