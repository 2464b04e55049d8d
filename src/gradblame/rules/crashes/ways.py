"""Which of the ways of reaching an old graph this is, and the remedies that fit it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from gradblame.causes import crashes as causes
from gradblame.causes.crashes import OldGraph, Spot
from gradblame.compat.nodes import made_at
from gradblame.graph.fold import fold
from gradblame.names.holders import Holder, attributes_of
from gradblame.record.journal import mark_of
from gradblame.report.remedies import Calls, DetachConstant, DetachState, DetachValue, Recompute, Remedy, RetainGraph
from gradblame.rules.crashes import effects
from gradblame.rules.crashes.culprit import UseSite, find_use, made_place
from gradblame.rules.crashes.reuse import Reuse
from gradblame.rules.crashes.state import detach_of, reset_of, states_of
from gradblame.rules.crashes.typos import misspelt_detach, misspelt_result
from gradblame.source.flow import all_calls, assigned_names, key_of, references_in
from gradblame.source.repairs import needless_retains
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode

_Way = TypeVar("_Way", bound=OldGraph)


def cause_of(reuse: Reuse) -> OldGraph:
    return _Ways(reuse).choose()


class _Ways:
    def __init__(self, reuse: Reuse) -> None:
        self.it, use = reuse, reuse.use
        self.in_library = use is not None and use.piece.file.in_library
        self.library_state = reuse.culprit.library_state if self.in_library else []
        held = [holder.name for holder in (self.library_state or reuse.culprit.held)[:20]]
        assigned = assigned_names(reuse.made, self.in_library or reuse.is_all_in_library)
        kept = [each for each in reuse.culprit.held if each.attribute and use and each.key == key_of(use.target.node)]
        theirs = (self.library_state or kept) if self.in_library else []
        reachable = [each.name for each in theirs[:20] if not each.in_library]
        names = [*reachable, *([use.callers_name, use.name] if use else []), *held, *([] if reachable else assigned)]
        self.names = [name for name in names if name]
        self.word = self.names[0] if self.names else "it"
        # The library's own fault, unless it was only handed the tensor.
        self.fault = use.target if use and reuse.is_librarys_own else None

    def choose(self) -> OldGraph:
        it = self.it
        # With neither marks nor stamps, the seam is only where the graph is old, not where it is broken.
        is_guess = it.made is None and not it.earlier.marked
        if not it.pass_is_certain or (is_guess and (it.seam.consumer is not None or it.earlier.parent is not None)):
            return self._cause(OldGraph, fault=None)
        if it.earlier.parent is not None:
            return self._nested()
        if it.is_out_of_sight:
            return self._cause(OldGraph)
        if it.seam.consumer is None:
            return self._same_loss()
        if typo := misspelt_result(it):
            self.names.append(typo.wrote)
            return self._cause(causes.Misspelt, typo)
        if it.is_cached:
            is_constant = (it.journal.optimizers and not it.is_trained) or effects.is_snapshot(it)
            return self._reused() if is_constant else self._cached()
        if it.culprit.recurs and not it.existed:
            if not it.is_used_after_its_pass:
                return self._carried()
            is_a_term = effects.detach_drops_a_term(it) and it.is_trained
            return self._cause(causes.KeptForLater, *([self._recompute()] if is_a_term else self._detach()))
        if (
            it.same_loop
            and not it.existed
            and not it.is_trained
            and effects.ends_in_a_replaced_leaf(it)
            and not it.journal.optimizers
        ):
            return self._cause(causes.Reused, self._recompute(), leaf_is_replaced=True)
        if it.symptom == "freed" and not it.is_hoisted:
            if it.change is None and it.updates and it.is_trained and not it.same_loop:
                return self._intruder()
            if it.existed or (it.change is None and not it.updates):
                return self._shared_forward()
        return self._cause(OldGraph) if it.made is None and it.use is None else self._reused()

    def _cause(self, way: type[_Way], *remedies: Remedy, outside: Sequence[Remedy] = (), **facts: Any) -> _Way:
        """Where the fault is a library's, the remedies are patches to it, and only those `outside` are the user's."""
        it, journal = self.it, self.it.journal
        consumer, used = it.seam.consumer, Spot()
        if consumer is not None:
            stack, step = made_at(consumer), journal.step_of(consumer)
            used = it.use.spot(step) if it.use else Spot(stack, step, bool(stack and stack.whole))
        made = made_place(it.made, it.use, it.is_librarys_own or it.is_all_in_library)
        drop = needless_retains(*(each.stack for each in (it.earlier, it.current) if each.keeps_graph))
        if drop and way not in (causes.SharedForward, causes.Intruder, causes.NestedPass):
            remedies = (*remedies, drop)
        edges = [(seam.consumer, seam.source) for seam in it.seams if seam.consumer is not None]
        old = [node for node in it.old_nodes if it.graph.inputs[node]]
        freed, stale = (old, []) if it.symptom == "freed" else ([], old)
        fault = facts.pop("fault", self.fault)
        return way(
            kind="stale-graph",
            severity="warning" if it.symptom == "silent" else "error",
            step=journal.step,
            names=list(dict.fromkeys(self.names)),
            key=it.key,
            focus=it.evidence.focus_for(journal.step),
            graph=fold(it.graph, it.culprit.holders.models, freed=freed, stale=stale, guilty=edges),
            failed=it.current.stack,
            remedies=[*outside, *([] if fault else remedies)],
            library_fault=fault,
            patches=remedies if fault else (),
            symptom=it.symptom,
            made=Spot(made or it.made, journal.step_of(it.seam.source), via=it.made if way is causes.Cached else None),
            passed=Spot(it.earlier.stack if it.pass_is_certain else None, journal.step_at(it.earlier.update_count)),
            changed=it.change.stack if it.change else None,
            changed_in=journal.step_at(it.update.update_count) if it.update else None,
            used=used,
            was_retained=it.earlier.keeps_graph,
            retaining_fails=it.symptom == "outdated" or (bool(it.change) and effects.saved_a_changed_weight(it)),
            containers=self._containers(),
            **facts,
        )

    def _spans(self, stack: CallStack | None) -> Calls:
        return [] if stack is None else stack.all_spans if self.fault else stack.spans

    def _containers(self) -> set[str]:
        """The names at the uses that stand for a list, a dict or another object, which has no `detach`."""
        links = [link for holder in self.it.culprit.held for link in holder.chain]
        keys = {each.key for each in links} - {each.key for each in links if isinstance(each.thing, Tensor)}
        seen = (each for use in self.it.uses for each in use.sightings if not isinstance(each.node, ast.Subscript))
        return {each.text for each in seen if key_of(each.node) in keys}

    def _detach(self) -> list[DetachValue]:
        """Nothing where the use is a library's, which was only handed the tensor."""
        places = [_with_subscripts(each) for use in self.it.uses for each in use.sightings]
        places = [each for each in places if each.file.in_library == (self.fault is not None)]
        first = next(
            (each for each in places if self.it.use and self.it.use.name and each.text.startswith(self.it.use.name)),
            None,
        )
        return [DetachValue([each.span for each in places], (first or places[0]).text)] if places else []

    def _recompute(self) -> Recompute:
        it = self.it
        used = it.current.stack if it.seam.consumer is None else made_at(it.seam.consumer)
        name = self.word
        if it.use and it.use.name and (self.fault or name == it.use.name):
            name = _with_subscripts(it.use.target).text if it.use.name in self._containers() else it.use.name
        return Recompute(self._spans(it.made), self._spans(used), name, self._spans(it.current.stack))

    def _retain(self) -> list[RetainGraph]:
        return [RetainGraph(span) for span in self.it.earlier.stack.all_spans[-1:]]

    def _same_loss(self) -> OldGraph:
        it = self.it
        asks_for_more = not (it.earlier.fills_grad and it.current.fills_grad) or it.active.wanted
        may_retain = it.change is None and it.symptom == "freed" and not it.cell_ran_twice
        if may_retain and (asks_for_more or it.active.roots[0].numel() > 1):
            return self._shared_forward()
        self.fault = it.current.stack if it.is_all_in_library else None  # type: ignore[assignment]
        again = [self._recompute()] if (it.same_loop or it.change) and not it.cell_ran_twice else []
        return self._cause(causes.SecondBackward, *again, cell_ran_twice=it.cell_ran_twice)

    def _shared_forward(self) -> OldGraph:
        it, fault = self.it, self.it.earlier.stack if self.it.earlier.stack.inner else None
        entry = self._entry() if effects.first_loss_has_own_optimizer(it) and not fault else None
        # A factor of the other loss may be a baseline. What goes through its network is meant to learn.
        is_factor = entry is not None and isinstance(entry.piece.node, ast.BinOp) and not entry.piece.file.in_library
        detach = _detach_at(entry) if entry and is_factor else []
        return self._cause(
            causes.SharedForward,
            *self._retain(),
            *detach,
            fault=fault,
            may_intrude=bool(detach),
            first=it.earlier.stack,
            is_same_loss=it.seam.consumer is None,
            existed=it.existed,
            both_fill_grad=it.earlier.fills_grad and it.current.fills_grad,
            saw_no_change=it.earlier.marked or bool(it.journal.optimizers),
        )

    def _cached(self) -> OldGraph:
        it, cache = self.it, self.it.cache
        empty = []
        if cache is not None:
            self.names[1:1] = [cache.name]
            held = [each for each in it.culprit.exact if each.parent is cache]
            empty = [reset_of(it, held, [], cache)] if it.change and not cache.in_library else []
        # Then the graph may lead to weights that the values don't depend on, as when they are cut from a joint result.
        may_be_constant = it.change and it.weights.keys() <= it.new_leaves and not effects.is_computed_from_changed(it)
        return self._cause(
            causes.Cached,
            self._recompute(),
            outside=empty,
            store=cache.name if cache else None,
            switches=list(dict.fromkeys(flag for each in self.library_state[:1] for flag in _cache_flags(each))),
            weights=list(it.culprit.holders.names_by_id(it.weights).values()),
            may_be_constant=bool(may_be_constant),
            leaf_is_replaced=not it.is_trained and effects.ends_in_a_replaced_leaf(it),
        )

    def _carried(self) -> OldGraph:
        it = self.it
        # The holders through which the state comes round, and not the temporaries that share its line.
        callers = _words(use.callers_name or "" for use in it.uses)
        seen = _words(each.text for use in it.uses for each in use.sightings)
        nearby = {name for use in it.uses for name in references_in(use.piece.statement.node)}
        choices = (
            [h for h in it.culprit.held if words & {str(link.step[1]) for link in h.chain}]
            for words in (callers, seen, nearby)
        )
        named = next(filter(None, choices), [])
        kept = [each for each in self.library_state if not each.in_library]
        held = [each for each in kept if each in named] or kept or named or it.culprit.held
        names = (
            [each.name for each in held]
            if kept
            else [name for use in it.uses if (name := use.callers_name or use.name)]
        )
        names = names or self.names[:1]
        self.names[:0] = names
        if held and not _words(names) & _words(each.name for each in held):
            # The use goes through a temporary; it is the holder that must be detached.
            names = [re.sub(r"\[(\d+|\.\.\.)\]$", "", each.name) for each in held]
            self.names[1:1] = names
        names = list(dict.fromkeys(names))
        if any(not each.in_library for each in held) and it.returns_between_passes:
            # Looking after a library's state between its calls is the user's job.
            self.fault = None
        reset = reset_of(it, held, names, it.store, self.fault is not None)
        if it.store is not None:
            self.names.append(it.store.name)
            return self._cause(causes.Collected, reset, store=it.store.name)
        used = [each.span for use in it.uses for each in use.sightings if not each.file.in_library]
        detach = DetachState(states_of(held), names, reset.backward, reset.update, used)
        has_reset_method = any(each.modules for each in held) and bool(reset.code)
        remedies: list[Remedy] = [reset, detach] if has_reset_method or it.is_running_sum else [detach, reset]
        if freezes := effects.detach_freezes_all(it):
            remedies = [self._recompute()]
        elif typo := misspelt_detach(it):
            remedies.insert(0, typo)
        once = {
            use.name: (seam, use) for seam in it.seams if seam in it.hoisted and (use := it.use_of(seam)) and use.name
        }
        for name, (seam, _) in once.items():
            stacks = map(self._spans, (made_at(seam.source), made_at(seam.consumer)))
            remedies.append(Recompute(next(stacks), next(stacks), name, self._spans(it.current.stack)))
        others = [*it.uses, *(use for _, use in once.values())]
        return self._cause(
            causes.CarriedState,
            *remedies,
            carriers=names,
            other_uses=[each.target for each in others if it.use and each.target != it.use.target and not kept],
            missed_by=None if kept or it.use is None else detach_of(names, it.use.piece),
            in_modules=[] if kept else list({id(e.modules[-1].thing): e.name for e in held if e.modules}.values()),
            has_reset_method=has_reset_method,
            is_only_way=freezes,
            depth=max((_depth_of(each, it.earlier.stack) for each in held[:1]), default=0) if not self.fault else 0,
        )

    def _reused(self) -> OldGraph:
        it, detach, recompute = self.it, self._detach(), self._recompute()
        if it.is_running_sum and it.use is not None:
            return self._cause(causes.Reused, reset_of(it, [], self.names[:1], inside=self.fault is not None))
        if not it.is_trained and effects.has_unregistered_parameter(it):
            return self._cause(causes.Unregistered, recompute)
        if it.journal.optimizers and not it.is_trained and it.change is None:
            constant = DetachConstant(recompute.made, recompute.name)
            return self._cause(causes.Reused, constant, *detach, is_differentiated=it.is_differentiated)
        if effects.detach_drops_a_term(it):
            return self._cause(causes.Reused, recompute, drops_a_term=True, is_other_loss=not it.same_loop)
        if effects.is_snapshot(it):
            return self._cause(causes.Reused, *detach, is_snapshot=True)
        trains_others = False
        if (it.same_loop and (it.change or it.is_made_once)) or not it.journal.optimizers:
            # A detach would freeze the weights that have no other way to the loss.
            detach = detach if it.weights.keys() <= it.new_leaves else []
            detach_first = not it.is_made_once
        else:
            detach_first = trains_others = bool((it.new_leaves - it.weights.keys()) & it.trained)
        remedies: list[Remedy] = [*detach, recompute] if detach_first else [recompute, *detach]
        return self._cause(causes.Reused, *remedies, trains_later_layers=trains_others, is_other_loss=not it.same_loop)

    def _entry(self) -> UseSite | None:
        """Where the tensor went into the earlier pass's loss."""
        it, mark = self.it, mark_of(self.it.seam.source)
        return find_use(it.culprit, it.seam.source, mark[1], it.earlier.stack, False) if mark else None

    def _intruder(self) -> OldGraph:
        it, entry = self.it, self._entry()
        discarded = all(weight.grad is None or not weight.grad.any() for weight in it.weights.values())
        remedies: list[Remedy] = []
        spot, fault = Spot(), None
        if entry is not None:
            spot = entry.spot(it.journal.step_at(it.earlier.update_count))._replace(certain=bool(entry.sightings))
            fault = entry.target if entry.piece.file.in_library else None
        if entry and entry.name:
            self.names.insert(0, entry.name)
            remedies += _detach_at(entry)
        remedies += [] if discarded or bool(it.earlier.stack.inner) != bool(fault) else self._retain()
        return self._cause(
            causes.Intruder, *remedies, fault=fault, entry=spot, update=it.updates[0].stack, discarded=discarded
        )

    def _nested(self) -> OldGraph:
        inner = outer = self.it.earlier
        while outer.parent is not None:
            outer = outer.parent
        starts_itself = inner.stack.origin not in (None, outer.stack.origin)
        hosted = inner.host if inner.host and inner.host.inner else None
        fault = (inner.stack if inner.stack.inner else None) if starts_itself else hosted
        host = next(iter(all_calls(inner.host)[-1:]), None)
        return self._cause(
            causes.NestedPass,
            fault=fault,
            inner=inner.stack if starts_itself else None,
            host=Spot(host, self.it.journal.step, via=inner.host),
        )


def _detach_at(use: UseSite) -> list[DetachValue]:
    places = [_with_subscripts(each) for each in use.sightings]
    return [DetachValue([each.span for each in places], places[0].text)] if places else []


def _depth_of(state: Holder, stack: CallStack) -> int:
    """How many of the stack's calls lead to the function whose variable holds the state; 0 if none does."""
    scope = state.variable.scope
    return max((depth for depth, site in enumerate(stack.calls, 1) if scope and site.code is scope.code), default=0)


def _cache_flags(state: Holder) -> list[str]:
    owner = state.attribute.parent if state.attribute and not state.in_library else None
    flags = attributes_of(owner.thing) if owner and owner.expression else ()
    return [f"{owner.expression}.{name}" for (_, name), value in flags if owner and value is True and "cach" in name]


def _with_subscripts(name: SourceNode) -> SourceNode:
    """`cache[key]` for the `cache` in it."""
    while isinstance(parent := name.file.parents.get(name.node), ast.Subscript) and parent.value is name.node:
        name = name.at(parent)
    return name


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d]\w*", name)} - {"self"}
