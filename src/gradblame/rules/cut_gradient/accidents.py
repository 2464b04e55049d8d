"""Cuts that raise nothing. Most are meant, so each sign is a use that makes sense only if a gradient was expected."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradblame.causes.cut_gradient import CutKind, LostPath, Sign
from gradblame.compat.nodes import Node, custom_function, made_at, sequence
from gradblame.compat.operations import SUMS
from gradblame.record import events
from gradblame.record.cuts import Cut, CutSite, Doubt
from gradblame.record.evidence import Evidence
from gradblame.record.ledger import Weight
from gradblame.record.origins import cuts_among
from gradblame.rules.base import Found, Rule, on
from gradblame.rules.cut_gradient.blame import cut_off, likeliest
from gradblame.rules.cut_gradient.paths import Paths
from gradblame.source.sites import CallStack

_MOST_SUSPECTS = 200


@dataclass
class Suspect:
    sign: Sign
    cuts: list[Cut]
    joined: CallStack | None
    may_be_meant: bool = False
    # The constant that was added, if that has to change to count.
    value: float | None = None
    backward: CallStack | None = None
    step: int = 0


class AccidentalCuts(Rule):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self.suspects: list[Suspect] = []
        self._updated_since = False
        # Samples that are scored, and states that are truncated.
        self._meant: set[CutSite] = set()
        # A set-up line may well cut once. It takes a second step to be reported, or the end of a one-step run.
        self._first: dict[CutSite, tuple[Suspect, LostPath]] = {}

    @on(events.TracingStarted)
    def _tracing_started(self, event: events.TracingStarted) -> Found:
        self.suspects = []
        return ()

    @on(events.PassStarting)
    def _pass_starting(self, event: events.PassStarting) -> Found:
        active, origins = event.active, self.evidence.origins
        if self._updated_since:
            self.suspects, self._updated_since = [], False
        if active.record.parent is not None or not (origins.joins or origins.tagged_leaves or self.suspects):
            return ()
        paths = Paths(active.graph, self.evidence.accounts)
        reached = {sequence(node) for node in active.executed if paths.graph.inputs[node]}
        # A cut between two losses is meant: each has its own pass.
        self.suspects = [each for each in self.suspects if not any(cut.source in reached for cut in each.cuts)]
        samples = list(self._unscored_samples(paths))
        if not active.record.fills_grad or active.wanted:
            return ()
        leaves, terms = self._fresh_leaves(paths, reached), self._constant_terms(paths, reached)
        for suspect in (*leaves, *terms, *samples, *self._numbers()):
            # Once one cut explains a value, the others behind it may well be meant.
            if self.evidence.found.isdisjoint(cut.site for cut in suspect.cuts) and len(self.suspects) < _MOST_SUSPECTS:
                cuts = [cut for cut in suspect.cuts if not cut.spent and cut.site.stack.library is None]
                self.suspects.append(replace(suspect, cuts=cuts, backward=active.record.stack, step=self.journal.step))
        return ()

    def _is_open(self, site: CutSite) -> bool:
        return site not in self._meant and site not in self.evidence.found

    def _fresh_leaves(self, paths: Paths, reached: set[int]) -> Iterator[Suspect]:
        evidence, graph = self.evidence, paths.graph
        for leaf, tag in evidence.origins.tagged_leaves[:_MOST_SUSPECTS]:
            # An array that left a graph which the pass runs through may only have been logged.
            cuts = [c for c in cuts_among(tag.origins) if c.doubt <= (c.source not in reached) * Doubt.ARRAY]
            weight = evidence.accounts.get(leaf)
            if tag.rewrapped is None or tag.rewrapped.library is not None or all(c.site.grad_was_read for c in cuts):
                continue
            # A leaf that is trained is a weight, and one that is made from a gradient is data: an attack, a sampler.
            is_weight = weight and (weight.has_optimizer or any(weight in r.new for r in self.journal.replacements))
            if is_weight or any(cut.site.kind is CutKind.GRADIENT for cut in cuts):
                continue
            own = [node for node, other in graph.leaves.items() if other is leaf]
            # A checkpoint, like any custom Function, has no backward unless one of its inputs requires grad.
            if any(custom_function(user) for node in own for user in graph.consumers[node]):
                continue
            # A value that goes back into the layer that made it is a truncated state.
            self._meant |= {c.site for c in cuts if self._is_open(c.site) and paths.meetings(c.site, own, [c.source])}
            yield Suspect("fresh leaf", cuts, tag.rewrapped)

    def _unscored_samples(self, paths: Paths) -> Iterator[Suspect]:
        users: dict[CutSite, dict[Node, Cut]] = defaultdict(dict)
        for node, join in self.evidence.origins.joins.items():
            for cut in cuts_among(join.origins):
                site = cut.site
                is_sample = site.kind is CutKind.SAMPLE or (site.kind is CutKind.FLAT and site.operation == "normal")
                if is_sample and not cut.doubt and self._is_open(site):
                    users[site][node] = cut
        for site, cuts in users.items():
            # It is scored, as in a policy gradient, if it meets something computed from its own distribution.
            if paths.meetings(site, cuts, set(map(sequence, cuts)) if site.kind is CutKind.FLAT else ()):
                self._meant.add(site)
            elif site.has_rsample or site.kind is CutKind.FLAT:
                node, cut = next(iter(cuts.items()))
                # One that no layer takes may be a target.
                yield Suspect("sample", [cut], made_at(node), not paths.goes_through_weights(cuts))

    def _numbers(self) -> Iterator[Suspect]:
        """Unlike `item()`, a function of `math` does not say that a cut is meant. Statistics of a batch often are."""
        for node, join in self.evidence.origins.joins.items():
            if cuts := [c for c in cuts_among(join.origins) if c.function and not c.doubt and len(c.site.leaves) == 1]:
                yield Suspect("math", cuts, made_at(node))

    def _constant_terms(self, paths: Paths, reached: set[int]) -> Iterator[Suspect]:
        """Scalars with no graph that are merely added to the loss, and so change no gradient."""
        joins, graph = self.evidence.origins.joins, paths.graph
        cuts = {node: cuts_among(join.origins) for node, join in joins.items()}
        terms = {n: None for n, join in joins.items() if join.is_scalar and n.name() in SUMS and n in paths.final_sum}
        # `loss - loss.detach() + other` changes the number that is shown, on purpose.
        swaps = [node for node in terms if any(not reached.isdisjoint(c.scalars) and not c.doubt for c in cuts[node])]
        swapped = {near for node in swaps for near in (node, *graph.inputs[node], *graph.consumers[node])}
        # A maximum that is taken out and added back is used properly too.
        used = [cut for node in cuts if node not in terms for cut in cuts[node] if not cut.doubt]
        sites, scalars = {cut.site for cut in used}, {cut.source for cut in used if cut.scalars}
        for node in (node for node in terms if node not in swapped):
            idle = (cut for cut in cuts[node] if cut.site not in sites and cut.source not in scalars)
            lost = [cut for cut in idle if cut.site.kind is not CutKind.FROZEN]
            yield Suspect("constant term", lost, made_at(node), bool(swaps), joins[node].value)

    @on(events.PassMarked)
    def _pass_marked(self, event: events.PassMarked) -> Found:
        return self.judge(None) if self.journal.passes_make_steps and event.active.record.fills_grad else ()

    @on(events.UpdateStarting)
    def _update_starting(self, event: events.UpdateStarting) -> Found:
        params = event.update.optimizer.parameters if any(suspect.cuts for suspect in self.suspects) else ()
        return self.judge({self.evidence.accounts.of(param) for param in params if param.requires_grad})

    def judge(self, updated: set[Weight] | None) -> Found:
        """Only a cut that keeps gradient from the very weights being updated is a loss to them."""
        self._updated_since = True
        for suspect in self.suspects if self.evidence.blind_at < self.journal.update_count else ():
            cut = likeliest(suspect.cuts, ()) if updated is None else cut_off(suspect.cuts, updated)
            if cut is None or cut.site in self.evidence.found or self._is_meant(suspect, cut.site):
                continue
            if cut.site not in self._first:
                lost = cut.site.leaves & (updated or cut.site.leaves)
                self._first[cut.site] = suspect, self._cause(suspect, cut, lost)
            first, cause = self._first[cut.site]
            # A term that never changes, such as a flat prior's, has no gradient to lose.
            varies = suspect.value is None or suspect.value != first.value
            if first.step < suspect.step and varies and cause.key not in self.evidence.found:
                yield cause

    def _is_meant(self, suspect: Suspect, site: CutSite) -> bool:
        if suspect.sign == "fresh leaf":
            return site.grad_was_read or site in self._meant
        return site in self._meant and site.kind in (CutKind.SAMPLE, CutKind.FLAT)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for site, (suspect, cause) in self._first.items():
            if self.journal.steps == 1 and suspect.value is None and not self._is_meant(suspect, site):
                yield cause

    def _cause(self, suspect: Suspect, cut: Cut, lost: set[Weight]) -> LostPath:
        names = self.evidence.names_of(lost)
        return LostPath(
            suspect.sign,
            [name for weight, name in names.items() if weight.holds],
            severity="note" if suspect.may_be_meant else "warning",
            step=suspect.step,
            # After a note, the weights may yet prove to be starved.
            key=(cut.site,) if suspect.may_be_meant else cut.site,
            at=suspect.backward,
            cut=cut,
            cut_step=suspect.step,
            joined=suspect.joined,
            weights=[name for weight, name in names.items() if not weight.holds],
        )
