"""What a watch covered, for the summary."""

from __future__ import annotations

from dataclasses import replace

from gradblame.ledger.weights import Weight
from gradblame.recorder.watch import Watch
from gradblame.report.model import Ending, Report, Run, Unchecked
from gradblame.report.ranks import merge
from gradblame.settings import Options


def _is_in_use(weight: Weight) -> bool:
    """An optimizer from before the watch, as from a notebook's earlier cell, may not be used in this training."""
    return any(optimizer.made or optimizer.updates or weight.passes for optimizer in weight.optimizers)


def totals(watch: Watch, options: Options, ended: Ending) -> Run:
    journal = watch.journal
    steps = max(journal.steps, journal.step if ended == "exception" and journal.pass_count else 0)
    traced = [[first, min(last, max(steps, 1))] for first, last in watch.traced_steps]
    unchecked = [Unchecked(what, list(names)) for what, names in watch.unchecked.items()]
    if not watch.light and any(record.foreign and record.parent is None for record in journal.passes):
        unchecked.append(Unchecked("writes, cuts and values in other threads"))
    # A leaf tensor that only one pass reached is taken for an input, and not for a weight.
    weights = [weight for weight in list(journal.ledger.weights) if _is_in_use(weight) or weight.passes > 1]
    measured = [weight.moved for weight in weights if weight.moved is not None]
    if weights and not measured:
        unchecked.append(Unchecked("whether the weights move"))
    return Run(
        options.level,
        steps,
        ended,
        watch.guard.errors,
        list(options.program),
        journal.pass_count,
        [span for span in traced if span[0] <= span[1] and (watch.traced_a_pass or not journal.pass_count)],
        unchecked=unchecked,
        skipped_updates=journal.skipped_updates,
        weights=len(measured) or None,
        moved=sum(measured) if measured else None,
    )


def with_inner(own: Report, inner: Report) -> Report:
    """Add the totals of a nested watch, whose steps count as the later ones. Its findings were passed on already."""
    first, later = own.run, inner.run
    # A watch that saw no pass has traced only the start of a step that never came.
    spans = first.watched_closely if first.passes or not later.passes else []
    shifted = [[first.steps + step for step in span] for span in later.watched_closely if later.passes]
    longest = merge([replace(own, findings=[]), replace(inner, findings=[])])
    run = replace(
        longest.run,
        ended=first.ended,
        program=first.program,
        steps=first.steps + later.steps,
        passes=first.passes + later.passes,
        skipped_updates=first.skipped_updates + later.skipped_updates,
        watched_closely=[*spans, *shifted],
    )
    return replace(longest, run=run, findings=own.findings)
