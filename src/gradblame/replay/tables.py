"""Puts what the replays showed into the report of the watch that ran beside them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gradblame.kinds.wrong_backward.rules.formulas import WrongFormulas
from gradblame.kinds.wrong_backward.words.measured import PURPOSES
from gradblame.recorder.watch import Watch
from gradblame.replay.audit import Audit
from gradblame.replay.stops import line_of
from gradblame.replay.taping import Taping
from gradblame.report.model import Ending, Report
from gradblame.report.replayed import BackwardRow, Replayed
from gradblame.session.session import Session


def checked_report(session: Session, ended: Ending) -> Report:
    """Stop the session, whose trackers include `Audit`."""
    watch = session.watch
    # The program was cut short, so what has not happened yet, such as the end of a warm-up, is no fault.
    report = session.stop("interrupted" if ended == "steps" else ended)
    report = watch.guard.call(_with_tables, report, watch) or report
    return replace(report, run=replace(report.run, ended=ended, internal_errors=watch.guard.errors))


def _with_tables(report: Report, watch: Watch) -> Report:
    tally = watch.get(Audit).tally
    taping, trusted = watch.get(Taping), [step for step in tally.steps if step not in tally.untrusted]
    if taping.has_overflowed:
        tally.not_checked("the start of a very long stretch with gradients off was not kept")
    if tally.has_overflowed and not tally.steps:
        tally.not_checked("the gradients are NaN or infinite")
    if tally.steps and (idle := [each for each in watch.journal.optimizers.values() if not each.updates]):
        for made in (each.made for each in idle if each.made):
            tally.not_checked(
                "an optimizer from this line made no update in these steps. Try `--focus STEP`", line_of(made)
            )
    backwards = [*_functions(watch, is_trusted=bool(trusted) and not tally.untrusted), *tally.backwards()]
    agreeing = {row.name for row in backwards}
    unchecked = [replace(each, names=[n for n in each.names if n not in agreeing]) for each in report.run.unchecked]
    kept = [new for old, new in zip(report.run.unchecked, unchecked, strict=True) if new.names or not old.names]
    replayed = Replayed(list(tally.steps), trusted, backwards, tally.gaps())
    run = replace(report.run, unchecked=kept)
    return replace(report, run=run, terms=tally.terms(), stops=tally.stops(), replayed=replayed)


def _functions(watch: Watch, is_trusted: bool) -> Iterator[BackwardRow]:
    measured, taping = watch.get(WrongFormulas).measured, watch.get(Taping)
    for function, (stack, mismatch) in measured.items():
        line = line_of(stack)
        if mismatch is None:
            yield BackwardRow(function.__name__, "agrees", "", line.file, line.line)
        elif mismatch.purpose:
            yield BackwardRow(function.__name__, "intended", PURPOSES[mismatch.purpose], line.file, line.line)
        else:
            yield BackwardRow(function.__name__, "differs", f"by {mismatch.error:.1%}", line.file, line.line)
    if is_trusted:
        # The replays differentiated these forwards with autograd, and got the real gradients.
        for function, stack in taping.opened.items():
            if function not in measured:
                yield BackwardRow(function.__name__, "agrees", "", line_of(stack).file, line_of(stack).line)
        if taping.recomputes:
            yield BackwardRow("activation checkpoints", "agrees")
