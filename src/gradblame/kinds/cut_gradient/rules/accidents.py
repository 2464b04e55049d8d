"""Cuts that raise no error, and may leave the weights a part of their gradient. `signs` has what counts as a sign."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gradblame.compat.cuts import CutKind
from gradblame.compat.nodes import LEAF_SEQUENCE, sequence
from gradblame.kinds.cut_gradient.rules.blame import cut_off, is_frameworks, is_guess, likeliest, other_caller
from gradblame.kinds.cut_gradient.rules.signs import MOST_SUSPECTS, Signs, SuspectCut
from gradblame.kinds.cut_gradient.words.causes import LostPath, Replaced
from gradblame.kinds.split_replicas.evidence.replicas import Replicas
from gradblame.ledger.weights import Contribution, Weight
from gradblame.recorder import events
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.cuts import Cut, CutSite
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.registrations import Registrations

# After a sign is seen once, so many more steps are traced to see it again.
_PATIENCE = 12


@dataclass
class _FirstSight:
    site: CutSite
    suspect: SuspectCut
    cause: LostPath | Replaced
    # The gradients that the pass gave to the suspect's critic.
    given: list[Contribution]


class AccidentalCuts(Tracker):
    needs = (Registrations, Bookkeeper, Origins, Replicas)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.suspects: list[SuspectCut] = []
        self._updated_since = False
        self._intended: set[CutSite] = set()
        # A line in the set-up may cut once. So a report needs a second step, unless the run has only one.
        self._first: Suspicion[_FirstSight] = Suspicion(watch)

    @on(events.TracingStarted)
    def _tracing_started(self, event: events.TracingStarted) -> None:
        self.suspects = []

    @on(events.PassStarting)
    def _pass_starting(self, event: events.PassStarting) -> None:
        active, origins = event.active, self.watch.get(Origins)
        if self._updated_since:
            self.suspects, self._updated_since = [], False
        if active.record.parent is not None or not (origins.joins or origins.tagged_leaves or self.suspects):
            return
        reached = {sequence(node) for node in active.executed if active.graph.inputs[node]}
        # A cut is intended if the graph before it gets a backward pass of its own.
        self.suspects = [each for each in self.suspects if not any(cut.source in reached for cut in each.cuts)]
        signs = Signs(self.watch, active.graph, reached, self._intended)
        samples = list(signs.samples())
        if not active.record.fills_grad or active.wanted:
            return
        found = [*signs.fresh_leaves(), *signs.constant_terms(), *signs.idle_terms(), *samples]
        for suspect in (*found, *signs.numbers(), *signs.collectives()):
            cuts = [cut for cut in suspect.cuts if not cut.spent and not is_frameworks(cut.site.stack)]
            # Once one cut of a value has been reported, its other cuts may be intended.
            is_news = self.watch.found.isdisjoint(cut.site for cut in suspect.cuts)
            if cuts and is_news and len(self.suspects) < MOST_SUSPECTS:
                self.suspects.append(replace(suspect, cuts=cuts, backward=active.record.stack, step=self.journal.step))

    @on(events.PassMarked)
    def _pass_marked(self, event: events.PassMarked) -> Found:
        if self.journal.passes_make_steps and event.active.record.fills_grad:
            yield from self.judge(None)

    @on(events.UpdateStarting)
    def _update_starting(self, event: events.UpdateStarting) -> Found:
        params = event.update.optimizer.parameters if self.suspects else ()
        return self.judge({self.watch.accounts.of(param) for param in params if param.requires_grad})

    def judge(self, updated: set[Weight] | None) -> Found:
        """A cut matters only if it stops the gradient of weights that are `updated`. None: there is no optimizer."""
        self._updated_since = True
        if self.watch.tracer.blind_at < self.journal.update_count:
            yield from self._repeated(updated)
        self._first.keep_tracing()

    def _repeated(self, updated: set[Weight] | None) -> Found:
        for suspect in self.suspects:
            cut = likeliest(suspect.cuts, ()) if updated is None else cut_off(suspect.cuts, updated)
            if cut is None or cut.site in self.watch.found or self._is_intended(suspect, cut.site):
                continue
            if cut.site not in self._first.held:
                cause = self._cause(suspect, cut, cut.site.leaves & (updated or cut.site.leaves))
                given = [part for weight in suspect.critic for part in weight.holds[-1:]]
                self._first.hold(cut.site, _FirstSight(cut.site, suspect, cause, given), suspect.step + _PATIENCE)
            first = self._first.held[cut.site]
            # A term that never changes, such as a flat prior's, has no gradient to lose.
            varies = suspect.value is None or suspect.value != first.suspect.value
            is_new = first.suspect.step < suspect.step and first.cause.key not in self.watch.found
            if varies and is_new and not _trains_critic(first):
                yield first.cause

    def _is_intended(self, suspect: SuspectCut, site: CutSite) -> bool:
        if suspect.sign == "fresh leaf":
            return site.grad_was_read or site in self._intended
        return suspect.sign != "actor" and site in self._intended and site.kind in (CutKind.SAMPLE, CutKind.FLAT)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        for first in self._first.standing():
            is_intended = self._is_intended(first.suspect, first.site) or _trains_critic(first)
            if self.journal.steps == 1 and first.suspect.value is None and not is_intended:
                yield first.cause

    def _cause(self, suspect: SuspectCut, cut: Cut, lost: set[Weight]) -> LostPath | Replaced:
        names, site, step = self.watch.names.of_weights(lost), cut.site, suspect.step
        optimizer = next((optimizer for weight in lost for optimizer in weight.optimizers), None)
        if suspect.sign == "fresh leaf" and cut.source == LEAF_SEQUENCE and optimizer and suspect.joined and not names:
            # The new leaf has taken the variable of its weight: `w = w.detach().requires_grad_()`.
            made = optimizer.made
            return Replaced(made, suspect.joined.site, severity="warning", step=step, key=site, at=None, cut=cut)
        return LostPath(
            suspect.sign,
            [name for weight, name in names.items() if weight.holds],
            severity="note" if suspect.may_be_intended else "warning",
            step=step,
            # A note has another key, so that a later warning about the same cut is still given.
            key=(site,) if suspect.may_be_intended else site,
            at=suspect.backward,
            cut=cut,
            cut_step=step,
            joined=suspect.joined,
            other_caller=other_caller(self.watch, cut, suspect.joined),
            is_guess=is_guess(suspect.cuts, lost),
            weights=[name for weight, name in names.items() if not weight.holds],
        )


def _trains_critic(first: _FirstSight) -> bool:
    updates = (update for part in first.given for update in part.applied.values())
    return any(not first.suspect.critic.isdisjoint(update.found) for update in updates)
