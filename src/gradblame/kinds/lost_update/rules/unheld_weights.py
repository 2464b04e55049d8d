"""Weights that get a gradient at every step, and are in no optimizer.

That is often intended, for a backbone, a teacher or a perceptual network. So a warning needs a sign of an accident.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

from gradblame.compat.nodes import Node, custom_function, made_at, output_shape
from gradblame.compat.objects import is_a, parameters_in
from gradblame.compat.training import rates_of
from gradblame.graph.terms import terms_of
from gradblame.graph.walk import Graph
from gradblame.kinds.lost_update.words import InNoOptimizer
from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.weights import Contribution, Weight
from gradblame.names.holders import Holder, Holders
from gradblame.recorder.events import PassFinished, RunEnded
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack, Site
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.movement import Movement
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.registrations import Registrations

# In how many steps this must happen before the slow search for the weights' names.
_SIGHTINGS = 3
# How many more steps to wait for an update by hand, or for a new optimizer.
_PATIENCE = 20
_MOST_SUSPECTS, _MOST_TERMS, _MOST_WEIGHTS = 8, 32, 100_000


@dataclass(eq=False)
class _Suspect:
    cause: InNoOptimizer
    weights: list[Weight]
    passed: Contribution | None


def _is_unheld(weight: Weight) -> bool:
    return not weight.optimizers and weight.moved is False and not weight.is_taken


class UnheldWeights(Tracker):
    needs = (Registrations, Bookkeeper, Origins, Movement)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._rebuilt: dict[CallStack, list[Weight]] = defaultdict(list)
        self._suspicion = Suspicion(watch, self._stands)
        self._accounted_for: set[object] = set()
        self._first_steps: WeakKeyDictionary[Weight, int] = WeakKeyDictionary()

    @on(PassFinished)
    def _passed(self, event: PassFinished) -> Found:
        active, accounts = event.active, self.watch.accounts
        if active.record.parent is not None or not active.record.fills_grad or not self.journal.updates:
            return
        unheld = {weight: leaf for leaf in active.fed.values() if (weight := accounts.get(leaf)) and _is_unheld(weight)}
        if unheld and len(self._accounted_for) < _MOST_WEIGHTS and len(self._suspicion.held) < _MOST_SUSPECTS:
            # A leaf that replaces an optimizer's weight, or wraps a value with a graph, is reported as cut-gradient.
            cut = {weight for replacement in self.journal.replacements for weight in replacement.new}
            cut |= {weight for weight, leaf in unheld.items() if self.watch.get(Origins).cuts_of(leaf)}
            self._look_for_rebuilt(active, [weight for weight in unheld.keys() - cut if weight.passes == 1])
            lasting = {weight: leaf for weight, leaf in unheld.items() if weight.passes > 1}
            if lasting and self._is_sighted_enough(active.record.stack):
                self._look_at_lasting(active, lasting)
            self._look_for_newcomers(active, unheld)
        for suspect in self._suspicion.confirmed():
            yield suspect.cause

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        return [suspect.cause for suspect in self._suspicion.standing()]

    def _stands(self, suspect: _Suspect) -> bool:
        passed = suspect.passed
        is_for_others = suspect.cause.sign == "idle term" and passed is not None and (passed.hooked or passed.probed)
        # If an optimizer holds unused weights of the same shapes, these replaced them. `StarvedWeights` reports that.
        left_behind = {each.shape for each in self.watch.ledger.weights if self._is_left_behind(each, suspect.cause)}
        may_replace = suspect.cause.sign in ("idle term", "late", "empty group", None)
        are_replacements = may_replace and {weight.shape for weight in suspect.weights} <= left_behind
        return all(map(_is_unheld, suspect.weights)) and not (is_for_others or are_replacements)

    def _is_left_behind(self, weight: Weight, cause: InNoOptimizer) -> bool:
        """Whether it is in an optimizer that steps, and has had no gradient since the step before the cause."""
        last_step = weight.filled_by and self.journal.step_at(weight.filled_by.update_count)
        is_unused = (last_step or 0) < (cause.step or 0) - 1 or not weight.fills
        return any(optimizer.updates for optimizer in weight.optimizers) and is_unused and weight.moved is not None

    def _is_sighted_enough(self, key: object) -> bool:
        return self._suspicion.sighted(key, _SIGHTINGS, occasion=self.journal.update_count)

    def _suspect(self, active: ActivePass, weights: list[Weight], holders: Holders, **facts: Any) -> None:
        journal, optimizer = self.journal, self._optimizer_for(active)
        cause = InNoOptimizer(
            step=journal.step,
            names=list(self.watch.names.of_weights(set(weights), holders).values()),
            optimizer=self.watch.names.of_optimizer(optimizer, holders),
            optimizer_made=optimizer.made,
            key=(InNoOptimizer, optimizer) if facts["sign"] else None,
            at=active.record.stack,
            made=weights[0].made,
            **facts,
        )
        self._accounted_for.update(weights)
        suspect = _Suspect(cause if cause.sign else replace(cause, severity="note"), weights, self.watch.ledger.last)
        self._suspicion.hold(suspect, suspect, until=journal.step + _PATIENCE if cause.sign else None)

    def _look_for_rebuilt(self, active: ActivePass, fresh: list[Weight]) -> None:
        """A layer that is built in `forward` has new weights in every step."""
        for made in {weight.made for weight in fresh if weight.made and weight.made not in self._accounted_for}:
            self._rebuilt[made] += [weight for weight in fresh if weight.made is made]
            if self._is_sighted_enough(made):
                self._accounted_for.add(made)
                self._suspect(active, self._rebuilt.pop(made), self.watch.names.holders(), sign="rebuilt")

    def _look_for_newcomers(self, active: ActivePass, unheld: dict[Weight, Tensor]) -> None:
        """Parameters that are unfrozen during the training, after the optimizer was built without them."""
        step = self.journal.step
        firsts = {weight: self._first_steps.setdefault(weight, step) for weight in unheld if weight.is_parameter}
        late = [weight for weight, first in firsts.items() if first > _SIGHTINGS and weight not in self._accounted_for]
        freezings = {}
        for weight in late:
            cut = self.watch.get(Origins).last_freezing_of(weight)
            # If it is frozen again in each step, it is only switched together with its network, as in a GAN's critic.
            if cut and (self.journal.step_at(cut.update_count) or 0) < firsts[weight]:
                freezings[weight] = cut
        if freezings and min(firsts[weight] for weight in freezings) < step:
            frozen = next(iter(freezings.values())).site.stack
            self._suspect(active, list(freezings), self.watch.names.holders(), sign="unfrozen", frozen=frozen)
        elif freezings:
            self.watch.keep_tracing(step + 1)

    def _look_at_lasting(self, active: ActivePass, leaves: dict[Weight, Tensor]) -> None:
        new = {id(leaf): weight for weight, leaf in leaves.items() if weight not in self._accounted_for}
        idle = _idle_term(active.graph, set(map(id, leaves.values())))
        if not new and idle is None:
            return
        holders, trained = self.watch.names.holders(), self.journal.trained_parameters()
        hidden: dict[tuple[type, str], tuple[Holder, list[Weight]]] = {}
        late, in_training = [], set()
        for holder in holders.where(lambda tensor: id(tensor) in new):
            weight, modules = new[id(holder.thing)], holder.modules
            # A teacher is left out on purpose, and is in eval mode.
            if not all(module.thing.training for module in modules):
                continue
            in_training.add(weight)
            # A trained weight of the same model.
            siblings = (
                param for model in modules[:1] for _, param in parameters_in(model.thing) if id(param) in trained
            )
            sibling = next(filter(None, map(self.watch.accounts.get, siblings)), None)
            if sibling is None:
                continue
            if (link := _unregistered_link(holder)) is not None and link.parent is not None:
                hidden.setdefault((type(link.parent.thing), link.step[1]), (link, []))[1].append(weight)
            elif set(sibling.optimizers) <= set(weight.made_after):
                late.append(weight)
        for (owner, attribute), (link, weights) in hidden.items():
            container = "Tensor" if is_a(link.thing, Tensor) else type(link.thing).__name__
            facts = {"constructors": self._constructors(owner), "attribute": attribute, "container": container}
            self._suspect(active, weights, holders, sign="unregistered", **facts)
        if late:
            self._suspect(active, late, holders, sign="late")
        own = self._optimizer_for(active).parameters
        if own and not any(param.requires_grad for param in own):
            # `EmptyUpdates` reports that the optimizer's own weights are frozen, which says more.
            return
        if idle is not None and not (hidden or late):
            term, behind = idle
            weights = [weight for weight, leaf in leaves.items() if id(leaf) in behind]
            self._suspect(active, weights, holders, sign="idle term", term=made_at(term))
        if rest := [weight for weight in new.values() if weight not in self._accounted_for and weight.is_parameter]:
            is_lost = in_training.issuperset(rest) and self._has_empty_group(active)
            self._suspect(active, rest, holders, sign="empty group" if is_lost else None)

    def _has_empty_group(self, active: ActivePass) -> bool:
        """A group is empty if its iterator was already used, or if its filter matches no name."""
        optimizer = self._optimizer_for(active).ref()
        return optimizer is not None and not all(params for _, params in rates_of(optimizer))

    def _optimizer_for(self, active: ActivePass) -> OptimizerRef:
        return self.journal.optimizer_after(active.record) or self.journal.updates[-1].optimizer

    def _constructors(self, owner: type) -> tuple[Site, ...]:
        locator = self.locator
        codes = (getattr(vars(cls).get("__init__"), "__code__", None) for cls in owner.__mro__)
        return tuple(locator.site(code, 0) for code in codes if code is not None and locator.is_program(code))


def _unregistered_link(holder: Holder) -> Holder | None:
    """The plain attribute through which a module holds the tensor, unless a module around it registers it too."""
    modules, chain = holder.modules, holder.chain
    for owner in modules:
        if any(param is holder.thing for _, param in parameters_in(owner.thing)):
            return None
        link = chain[chain.index(owner) + 1]
        if link not in modules and link.step[0] == "attribute":
            return link
    return None


def _idle_term(graph: Graph, unheld: set[int]) -> tuple[Node, set[int]] | None:
    """A term of the loss, or the whole of it, whose gradient goes to those leaves alone."""

    def takes_tensors(node: Node) -> bool:
        return any(output_shape(child, 0) not in ((), (1,)) for child in graph.inputs[node])

    edges = terms_of(((root, 0) for root in graph.roots), is_whole=takes_tensors)
    terms = list(dict.fromkeys(node for node, _ in edges if node not in graph.leaves))
    behind = {term: graph.upstream([term]) for term in terms[:_MOST_TERMS]}
    leaves = {term: {id(graph.leaves[n]) for n in nodes if n in graph.leaves} for term, nodes in behind.items()}
    # One line may make a term for each weight, as a penalty on all of a model does.
    useful = {(made_at(term), term.name()) for term in behind if not leaves[term] <= unheld}
    for term, nodes in behind.items():
        # A reentrant checkpoint's node hides the weights inside it.
        is_whole = len(terms) <= _MOST_TERMS and not any(map(custom_function, nodes))
        if leaves[term] and leaves[term] <= unheld and (made_at(term), term.name()) not in useful and is_whole:
            return term, leaves[term]
    return None
