"""stale-grad: `.grad` is applied twice, cleared unused, or holds another loss's gradient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from typing import Any

from gradblame.kinds.stale_grad.words import AppliedTwice, ClearedUnused, Mixed
from gradblame.ledger.weights import Application, Contribution, Weight
from gradblame.recorder.events import PassStarting, RunEnded, TracingStarted, UpdateStarting
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper

# A gate that skips batches by chance seldom loses as many passes before each of so many updates in a row...
_EQUAL_LOSSES = 4
# ...or loses some before every one of so many.
_UNEQUAL_LOSSES = 12
# So many updates in a row confirm that an update has no gradient left, or that a line's gradient is never used.
_TOTAL_LOSSES = 3


class StaleGrads(Tracker):
    needs = (Bookkeeper,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._judged: Application | None = None
        self._suspicion: Suspicion[None] = Suspicion(watch)
        # For each optimizer and line that calls backward: how many of its passes each update lost.
        self._losses: dict[object, list[int]] = defaultdict(list)
        self._used: set[CallStack] = set()
        # Lines whose pass was meant for an update and missed its weights. That is a cut, not a misplaced clear.
        self._misdirected: set[CallStack] = set()
        self._irregular: dict[object, ClearedUnused] = {}
        self._mixed: list[tuple[Application, Contribution, Contribution]] = []

    @on(TracingStarted)
    def _forget(self, event: TracingStarted) -> Found:
        self._losses.clear()
        self._mixed.clear()
        return ()

    @on(PassStarting)
    @on(UpdateStarting)
    def _judge(self, event: PassStarting | UpdateStarting) -> Found:
        if isinstance(event, PassStarting) and self._mixed:
            yield from self._judge_mixed()
        applications = self.watch.ledger.applications
        news = list(takewhile(lambda each: each is not self._judged, reversed(applications)))
        for application in reversed(news):
            self._judged = application
            yield from self._applied_twice(application)
            yield from self._cleared_unused(application)
            self._note_mixed(application)

    @on(RunEnded)
    def _finish(self, event: RunEnded) -> Found:
        yield from self._judge_mixed()
        for line, cause in self._irregular.items():
            losses = self._losses[line][1:]
            if cause.key not in self.watch.found and len(losses) > 1 and sum(losses) >= len(losses):
                yield replace(cause, severity=cause.severity if len(set(losses)) == 1 else "note")

    def _facts(self, application: Application, weights: Collection[Weight], old: Contribution) -> dict[str, Any]:
        holders = self.watch.names.holders()
        optimizer = application.optimizer and self.watch.names.of_optimizer(application.optimizer, holders)
        return {
            "step": self.journal.step_at(application.at.update_count),
            "earlier_step": self.journal.step_at(old.by.update_count),
            "names": list(self.watch.names.of_weights(weights, holders).values()),
            "optimizer": optimizer,
            "update": application.at.stack,
        }

    def _applied_twice(self, application: Application) -> Found:
        who = application.optimizer

        def is_old(contribution: Contribution, weight: Weight) -> bool:
            first = contribution.applied[who]
            return first is not application and weight in first.found

        again = {
            weight: holds
            for weight, holds in application.found.items()
            if len(holds) > 1 and is_old(holds[0], weight) and not is_old(holds[-1], weight)
        }
        # One write to a weight after a look at its gradient may be anything; two make a loop of updates.
        if again and self._suspicion.sighted(("twice", who or application.at.stack.site), needed=1 if who else 2):
            weight, holds = next(iter(again.items()))
            yield AppliedTwice(
                **self._facts(application, again, holds[0]),
                backward=holds[-1].by.stack,
                first_update=holds[0].applied[who].at.stack,
                clear=weight.cleared.stack if weight.cleared else None,
                one_pass_each=sum(not is_old(each, weight) for each in holds) == 1,
            )

    def _cleared_unused(self, application: Application) -> Found:
        applied = {contribution.by.stack for holds in application.found.values() for contribution in holds}
        self._used |= applied
        if not (application.found or application.lost) and (last := self.watch.ledger.last):
            self._misdirected.add(last.by.stack)
        lost: dict[CallStack, list[Contribution]] = {stack: [] for stack in applied}
        for contribution in application.lost:
            is_seen = contribution.by.update_count > self.watch.tracer.blind_at
            # A pass that served another optimizer is lost only if this one is left with nothing.
            is_for_this = not application.found or not (
                contribution.applied or contribution.weights - contribution.cleared.keys()
            )
            if is_seen and is_for_this and not (contribution.taken or contribution.probed):
                lost.setdefault(contribution.by.stack, []).append(contribution)
        for stack, contributions in lost.items():
            losses = self._losses[application.optimizer, stack]
            losses.append(len(contributions))
            del losses[:-100]
            if contributions and stack not in self._misdirected and ("cleared", stack) not in self.watch.found:
                yield from self._judge_losses(application, contributions[-1], losses)

    def _judge_losses(self, application: Application, last: Contribution, losses: list[int]) -> Found:
        stack, weights, emptied = last.by.stack, application.lost[last], not application.found
        # The first update may come early, as under `i % k == 0`.
        always = all(losses[1:])
        if emptied and last is not self.watch.ledger.last:
            return
        if emptied or stack not in self._used:
            is_settled = len(losses) >= _TOTAL_LOSSES and all(losses[-_TOTAL_LOSSES:])
        else:
            is_periodic = len(losses) >= _EQUAL_LOSSES and len(set(losses[-_EQUAL_LOSSES:])) == 1
            is_settled = always and (is_periodic or len(losses) >= _UNEQUAL_LOSSES)
        if always and not is_settled:
            self.watch.keep_tracing(self.journal.step + 1)
        if not is_settled and ((application.optimizer, stack) in self._irregular or len(losses) < 2):
            return
        # A pass that no update ever uses may be made for its hooks, for its norm, or to see a closure's loss.
        has_a_use = last.hooked or application.had_closure or (last.measured and stack not in self._used)
        cause = ClearedUnused(
            **self._facts(application, weights, last),
            severity="note" if has_a_use and not emptied else "warning",
            key=("cleared", stack),
            backward=stack,
            clear=last.cleared[weights[0]],
            passes=sum(losses),
            updates=len(losses),
            emptied=emptied,
        )
        if is_settled:
            yield cause
        else:
            self._irregular[application.optimizer, stack] = cause

    def _note_mixed(self, application: Application) -> None:
        """An earlier pass that was made for something else, and covers every weight that this update's own does."""
        holds = next(iter(application.found.values()), ())
        for other in holds[:-1] if application.optimizer else ():
            own = holds[-1]
            served_another = any(each.at.passes <= own.by.index for each in other.applied.values())
            is_attack = (
                other.probed
                and not other.by.same_call(own.by)
                and sum(each.by.same_call(other.by) for each in holds) > 1
            )
            is_new = other.applied[application.optimizer] is application
            if is_new and application.found.keys() <= other.weights and (served_another or is_attack):
                self._mixed.append((application, other, own))
                return

    def _judge_mixed(self) -> Found:
        mixed, self._mixed = self._mixed, []
        for application, other, own in mixed:
            # A shared trunk takes both losses on purpose; then the second pass also serves another optimizer.
            if len(own.applied) == 1 and self._suspicion.sighted(("mixed", application.optimizer), needed=2):
                updates = [each.at.stack for each in other.applied.values() if each is not application]
                yield Mixed(
                    **self._facts(application, application.found, other),
                    # Methods that add an attack's gradients on purpose weigh them, as the parts of an average.
                    severity="note" if other.weighted and not updates else "warning",
                    backward=own.by.stack,
                    other_backward=other.by.stack,
                    other_updates=updates,
                )


RULES = [StaleGrads]
