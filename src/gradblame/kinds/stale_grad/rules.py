"""stale-grad: `.grad` is applied twice, cleared unused, or holds another loss's gradient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from typing import Any

from gradblame.kinds.stale_grad.words import AppliedTwice, ClearedUnused, Mixed, SummedInClosure
from gradblame.ledger.records import Pass, Update
from gradblame.ledger.weights import Application, Contribution, Weight
from gradblame.recorder.events import PassStarting, RunEnded, TracingStarted, UpdateStarting
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.update_hooks import UpdateHooks
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper

# Some programs discard a bad batch now and then. So passes must be discarded before so many updates in a row:
# the same number of passes each time, or any number.
_EQUAL_DISCARDS, _UNEQUAL_DISCARDS = 4, 12
# Fewer updates are enough if they get no gradient at all, or if a line's gradient is never used.
_TOTAL_DISCARDS = 3
_REMEMBERED_UPDATES = 100


class StaleGrads(Tracker):
    needs = (Bookkeeper,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._judged: Application | None = None
        # It holds the discards that follow no clear pattern, until the end of the run.
        self._suspicion: Suspicion[ClearedUnused] = Suspicion(watch)
        # For each optimizer and line that calls backward: how many of its passes were discarded before each update.
        self._discards: dict[object, list[int]] = defaultdict(list)
        # The lines whose gradients some update has applied.
        self._used: set[CallStack] = set()
        # Lines whose pass gave no gradient to the update after it. That is a cut, and not a misplaced `zero_grad`.
        self._misdirected: set[CallStack] = set()
        self._mixed: list[tuple[Application, Contribution, Contribution]] = []

    @on(TracingStarted)
    def _forget(self, event: TracingStarted) -> None:
        self._discards.clear()
        self._mixed.clear()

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
        for line, cause in self._suspicion.held.items():
            counts = self._discards[line][1:]
            if cause.key not in self.watch.found and len(counts) > 1 and sum(counts) >= len(counts):
                yield replace(cause, severity=cause.severity if len(set(counts)) == 1 else "note")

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
        # With no optimizer, one write to a weight may not be an update at all, so wait for a second.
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
            # A pass that was made for another optimizer counts only if this one gets no gradient at all.
            served_another = contribution.applied or contribution.weights - contribution.cleared.keys()
            if (
                is_seen
                and not (application.found and served_another)
                and not (contribution.taken or contribution.probed)
            ):
                lost.setdefault(contribution.by.stack, []).append(contribution)
        for stack, contributions in lost.items():
            counts = self._discards[application.optimizer, stack]
            counts.append(len(contributions))
            del counts[:-_REMEMBERED_UPDATES]
            if contributions and stack not in self._misdirected and ("cleared", stack) not in self.watch.found:
                yield from self._judge_discards(application, contributions[-1], counts)

    def _judge_discards(self, application: Application, last: Contribution, counts: list[int]) -> Found:
        stack, weights, emptied = last.by.stack, application.lost[last], not application.found
        # The first update may come early, as under `i % k == 0`.
        always = all(counts[1:])
        if emptied and last is not self.watch.ledger.last:
            return
        if emptied or stack not in self._used:
            is_settled = len(counts) >= _TOTAL_DISCARDS and all(counts[-_TOTAL_DISCARDS:])
        else:
            is_periodic = len(counts) >= _EQUAL_DISCARDS and len(set(counts[-_EQUAL_DISCARDS:])) == 1
            is_settled = always and (is_periodic or len(counts) >= _UNEQUAL_DISCARDS)
        if always and not is_settled:
            self.watch.keep_tracing(self.journal.step + 1)
        if not is_settled and ((application.optimizer, stack) in self._suspicion.held or len(counts) == 1):
            return
        # A pass that no update ever uses may be made for its hooks, for its norm, or to see a closure's loss.
        has_a_use = last.hooked or application.had_closure or (last.measured and stack not in self._used)
        cause = ClearedUnused(
            **self._facts(application, weights, last),
            severity="note" if has_a_use and not emptied else "warning",
            key=("cleared", stack),
            backward=stack,
            clear=last.cleared[weights[0]],
            passes=sum(counts),
            updates=len(counts),
            emptied=emptied,
            one_pass_each=emptied and sum(not each.applied for each in application.lost) == 1,
            update_is_early=emptied and self._came_after_its_update(last.by, application),
        )
        if is_settled:
            yield cause
        else:
            self._suspicion.hold((application.optimizer, stack), cause)

    def _came_after_its_update(self, lost: Pass, application: Application) -> bool:
        """Whether the optimizer stepped between that forward pass and its backward pass."""
        own = (each for each in self.journal.updates if each.optimizer is application.optimizer)
        return any(lost.root_sequence < each.sequence and each.passes <= lost.index for each in own)

    def _note_mixed(self, application: Application) -> None:
        """Look for an earlier pass that filled all of these gradients, as a generator's loss fills its critic's."""
        holds = next(iter(application.found.values()), ())
        if application.optimizer is None or not holds:
            return
        *others, own = holds
        for other in others:
            served_another = any(each.at.passes <= own.by.index for each in other.applied.values())
            # An adversarial attack makes several passes at one line, and reads the gradient of the input.
            is_repeated = sum(each.by.same_call(other.by) for each in holds) > 1
            is_attack = other.probed and is_repeated and not other.by.same_call(own.by)
            is_new = other.applied[application.optimizer] is application
            if is_new and application.found.keys() <= other.weights and (served_another or is_attack):
                self._mixed.append((application, other, own))
                return

    def _judge_mixed(self) -> Found:
        mixed, self._mixed = self._mixed, []
        for application, other, own in mixed:
            # Shared layers take both losses on purpose. In that case two optimizers apply the second pass too.
            if len(own.applied) == 1 and self._suspicion.sighted(("mixed", application.optimizer), needed=2):
                updates = [each.at.stack for each in other.applied.values() if each is not application]
                yield Mixed(
                    **self._facts(application, application.found, other),
                    # Methods that keep an attack's gradients on purpose scale them: `(loss / steps).backward()`.
                    severity="note" if other.weighted and not updates else "warning",
                    backward=own.by.stack,
                    other_backward=other.by.stack,
                    other_updates=updates,
                )


class Closures(Tracker):
    """L-BFGS and SAM move the weights between their calls of a closure, so each call must clear `.grad`."""

    needs = (Bookkeeper, UpdateHooks)

    @on(PassStarting)
    def _judge(self, event: PassStarting) -> Found:
        record, update = event.active.record, self.watch.get(UpdateHooks).update_running_closure
        if (
            update is None
            or record.parent is not None
            or not record.fills_grad
            or ("closure", record.stack) in self.watch.found
        ):
            return
        weights = filter(None, map(self.watch.accounts.get, event.active.fed.values()))
        stale = [weight for weight in weights if _has_moved_since_its_pass(weight, update)]
        if stale:
            holders = self.watch.names.holders()
            yield SummedInClosure(
                step=self.journal.step,
                key=("closure", record.stack),
                earlier_step=self.journal.step,
                names=list(self.watch.names.of_weights(stale, holders).values()),
                optimizer=self.watch.names.of_optimizer(update.optimizer, holders),
                update=update.stack,
                backward=record.stack,
            )


def _has_moved_since_its_pass(weight: Weight, update: Update) -> bool:
    last = weight.holds[-1].by if weight.holds else None
    return last is not None and weight.written is not None and update.passes <= last.index < weight.written.passes


RULES = [StaleGrads, Closures]
