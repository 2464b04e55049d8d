"""lost-update: weights that get a gradient at every step, and are in no optimizer.

That is common and meant, for a backbone, a teacher or a perceptual network. So it takes a sign of an accident to warn.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from gradblame.causes.lost_update import InNoOptimizer
from gradblame.compat.nodes import Node, made_at, output_shape
from gradblame.compat.operations import LINEAR, SCALINGS
from gradblame.graph.walk import Graph, reach
from gradblame.names.holders import Holder
from gradblame.record.events import KeepTracing, PassFinished, RunEnded
from gradblame.record.evidence import Evidence
from gradblame.record.ledger import Contribution, Weight
from gradblame.record.passes import ActivePass
from gradblame.rules.base import Found, Rule, on
from gradblame.source.sites import CallStack

# In how many steps a weight must be seen so, before the heap is searched for it.
_SIGHTINGS = 3
# How many more steps an update by hand, or a new optimizer, gets to turn up.
_PATIENCE = 20
_MOST_SUSPECTS, _MOST_TERMS = 8, 32


@dataclass
class _Suspect:
    cause: InNoOptimizer
    weights: list[Weight]
    passed: Contribution | None


def _is_unheld(weight: Weight) -> bool:
    return not weight.optimizers and weight.moved is False and weight.read is None


class UnheldWeights(Rule):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._sightings: dict[object, set[int]] = defaultdict(set)
        self._rebuilt: dict[CallStack, list[Weight]] = defaultdict(list)
        self._suspects: list[_Suspect] = []
        self._accounted_for: set[object] = set()

    @on(PassFinished)
    def _passed(self, event: PassFinished) -> Found:
        active, accounts = event.active, self.evidence.accounts
        if active.record.parent is not None or not active.record.fills_grad or not self.journal.updates:
            return
        unheld = {weight: leaf for leaf in active.fed.values() if (weight := accounts.get(leaf)) and _is_unheld(weight)}
        if unheld and len(self._accounted_for) < 100_000 and len(self._suspects) < _MOST_SUSPECTS:
            self._look_for_rebuilt(active, [weight for weight in unheld if weight.passes == 1])
            lasting = {weight: leaf for weight, leaf in unheld.items() if weight.passes > 1}
            if lasting and self._is_sighted_enough(active.record.stack):
                self._look_at_lasting(active, lasting)
        for suspect in [suspect for suspect in self._suspects if suspect.cause.sign]:
            if self._stands(suspect) and self.journal.step < (suspect.cause.step or 0) + _PATIENCE:
                yield KeepTracing(self.journal.step + 1)
            else:
                self._suspects.remove(suspect)
                yield from [suspect.cause] if self._stands(suspect) else []

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        return [suspect.cause for suspect in self._suspects if self._stands(suspect)]

    def _stands(self, suspect: _Suspect) -> bool:
        passed = suspect.passed
        is_for_others = suspect.cause.sign == "idle term" and passed is not None and (passed.hooked or passed.probed)
        return all(map(_is_unheld, suspect.weights)) and not is_for_others

    def _is_sighted_enough(self, key: object) -> bool:
        steps = self._sightings[key]
        is_last = len(steps) == _SIGHTINGS - 1 and self.journal.update_count not in steps
        if len(steps) < _SIGHTINGS:
            steps.add(self.journal.update_count)
        return is_last

    def _suspect(self, active: ActivePass, weights: list[Weight], names: dict[Weight, str], **facts: Any) -> None:
        journal = self.journal
        optimizer = journal.optimizer_after(active.record) or journal.updates[-1].optimizer
        cause = InNoOptimizer(
            step=journal.step,
            names=[names[weight] for weight in names if weight in weights],
            optimizer=self.evidence.name_of_optimizer(optimizer, self.evidence.holders()),
            optimizer_made=optimizer.made,
            at=active.record.stack,
            made=weights[0].made,
            **facts,
        )
        self._accounted_for.update(weights)
        cause = cause if cause.sign else replace(cause, severity="note")
        self._suspects.append(_Suspect(cause, weights, self.evidence.ledger.last))

    def _look_for_rebuilt(self, active: ActivePass, fresh: list[Weight]) -> None:
        for made in {weight.made for weight in fresh if weight.made and weight.made not in self._accounted_for}:
            self._rebuilt[made] += [weight for weight in fresh if weight.made is made]
            if self._is_sighted_enough(made):
                self._accounted_for.add(made)
                self._suspect(active, self._rebuilt.pop(made), {}, sign="rebuilt")

    def _look_at_lasting(self, active: ActivePass, leaves: dict[Weight, Tensor]) -> None:
        new = {id(leaf): weight for weight, leaf in leaves.items() if weight not in self._accounted_for}
        idle = _idle_term(active.graph, set(map(id, leaves.values())))
        if not new and idle is None:
            return
        evidence, holders = self.evidence, self.evidence.holders()
        names = evidence.names_of(leaves, holders)
        trained = self.journal.trained_parameters()
        hidden: dict[tuple[int, str], tuple[Holder, list[Weight]]] = {}
        for holder in holders.where(lambda tensor: id(tensor) in new):
            if (link := _unregistered_link(holder, trained)) is not None and link.parent is not None:
                hidden.setdefault((id(type(link.parent.thing)), link.step[1]), (link, []))[1].append(
                    new[id(holder.thing)]
                )
        for link, weights in hidden.values():
            owner = tuple(cls.__qualname__ for cls in type(link.parent.thing).__mro__) if link.parent else ()
            container = "Tensor" if isinstance(link.thing, Tensor) else type(link.thing).__name__
            self._suspect(
                active, weights, names, sign="unregistered", owner=owner, attribute=link.step[1], container=container
            )
        if idle is not None and not hidden:
            term, behind = idle
            weights = [weight for weight, leaf in leaves.items() if id(leaf) in behind]
            self._suspect(active, weights, names, sign="idle term", term=made_at(term))
        if rest := [weight for weight in new.values() if weight not in self._accounted_for and weight.is_parameter]:
            self._suspect(active, rest, names, sign=None)


def _unregistered_link(holder: Holder, trained: dict[int, Tensor]) -> Holder | None:
    """The plain attribute through which a module that is being trained holds the tensor."""
    modules = holder.modules
    for owner in modules:
        if any(param is holder.thing for param in owner.thing.parameters()):
            return None
        link = holder.chain[holder.chain.index(owner) + 1]
        is_plain = link not in modules and link.step[0] == "attribute"
        # A teacher is hidden in a list on purpose, and then put in eval mode by hand.
        is_training = all(module.thing.training for module in modules)
        if is_plain and is_training and any(id(param) in trained for param in modules[0].thing.parameters()):
            return link
    return None


def _idle_term(graph: Graph, unheld: set[int]) -> tuple[Node, set[int]] | None:
    """A term of the loss, or the whole of it, whose gradient goes to those leaves alone."""

    def parts(node: Node) -> Iterable[Node]:
        inputs = graph.inputs[node]
        is_linear = node.name() in LINEAR or (node.name() in SCALINGS and len(inputs) == 1)
        return inputs if is_linear and all(output_shape(child, 0) in ((), (1,)) for child in inputs) else ()

    for term in reach(graph.roots, parts)[:_MOST_TERMS]:
        behind = {id(graph.leaves[node]) for node in graph.upstream([term]) if node in graph.leaves}
        if behind and behind <= unheld and term not in graph.leaves:
            return term, behind
    return None
