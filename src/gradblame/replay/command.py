"""`gradblame check`: what is run, what is written, and the exit status. Imports no torch."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from gradblame.launch.outputs import Outputs
from gradblame.launch.rerun.runner import Rerun, Runner
from gradblame.replay.request import CheckRequest
from gradblame.report.baseline import Baseline, read_baseline
from gradblame.report.model import PROCESSES, Report, Run, Unchecked
from gradblame.report.redaction import redacted_text
from gradblame.report.replayed import NotChecked, Replayed, StopRow
from gradblame.session.merging import combine
from gradblame.settings import Options, Permissions

# For a training that was started beside the first, and has yet to begin.
_PATIENCE_S = 10
_Row = TypeVar("_Row", StopRow, NotChecked)


class CheckCommand:
    """Refuses a damaged baseline or an unwritable path when it is made, before any training."""

    def __init__(self, options: Options, permissions: Permissions, baseline: str | None, **paths: str | None) -> None:
        self._options, self._permissions = replace(options, folder=os.getcwd()), permissions
        self._known = read_baseline(baseline)
        self._outputs = Outputs(**paths, inputs=[*options.program, baseline or ""])  # type: ignore[arg-type]

    def run(self) -> Report:
        request = CheckRequest(self._options, shows_progress=bool(sys.stderr and sys.stderr.isatty()))
        task = "gradblame.replay.task:CheckTask"
        # The program's own output goes to stderr, so that stdout has only the answer.
        with Runner(self._permissions) as runner:
            rerun = runner.run(self._options, task, request, stdout=sys.stderr, is_shown=True, patience=_PATIENCE_S)
        if request.shows_progress:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
        report = Baseline(self._known).applied_to(_merged(rerun, request))
        known, is_ignored = self._known or Report(report.run), "cut-gradient" in self._options.ignore
        assert report.replayed is not None
        gaps = _accepted(report.replayed.not_checked, (known.replayed or Replayed()).not_checked, is_ignored)
        stops = _accepted(report.stops or [], known.stops or [], is_ignored)
        report = replace(report, stops=stops, replayed=replace(report.replayed, not_checked=gaps))
        self._outputs.write(report)
        return report


def exit_status(report: Report, strict: bool) -> int:
    if report.faults or (strict and report.has_new_stops):
        return 1
    return 0 if report.is_wholly_checked else 2


def _merged(rerun: Rerun, request: CheckRequest) -> Report:
    reports: list[Report] = [each.value for each in rerun.results if each.training]
    program = list(request.options.program)
    merged = combine(reports) if reports else Report(Run("deep", 0, "exception" if rerun.status else "finished"))
    parts = [report.replayed for report in reports if report.replayed]
    steps = sorted({step for part in parts for step in part.steps})
    untrusted = {step for part in parts for step in part.steps if step not in part.trusted_steps}
    gaps = list(dict.fromkeys(gap for part in parts for gap in part.not_checked))
    if why := _why_not(rerun, merged, request, has_checked=bool(steps or gaps)):
        gaps.insert(0, NotChecked("; ".join(filter(None, [why, rerun.sandbox_fault]))))
    backwards = {(row.name, row.file, row.line): row for part in reversed(parts) for row in part.backwards}
    # Of several ranks' rows for one place, the first rank's term and the largest stop are shown.
    ordered = sorted(reports, key=lambda report: report.run.ranks)
    terms = {(row.file, row.line, row.text): row for report in reversed(ordered) for row in report.terms or []}
    rows = sorted((row for report in reports for row in report.stops or []), key=lambda row: row.share)
    stops = sorted({(row.file, row.line, row.text): row for row in rows}.values(), key=lambda row: -row.share)
    unchecked = [*merged.run.unchecked, *([Unchecked(PROCESSES, rerun.unwatched)] if rerun.unwatched else [])]
    return replace(
        merged,
        run=replace(merged.run, program=program, unchecked=unchecked),
        terms=list(terms.values()),
        stops=stops,
        replayed=Replayed(steps, [step for step in steps if step not in untrusted], list(backwards.values()), gaps),
    )


def _why_not(rerun: Rerun, report: Report, request: CheckRequest, has_checked: bool) -> str | None:
    if failure := rerun.failure:
        return failure
    if has_checked:
        return None
    if not report.run.passes:
        return "the program made no backward pass"
    if request.options.focus and report.run.steps < request.options.focus:
        return f"the program ended after step {report.run.steps}"
    return "no update applied the gradient of a `backward()`"


def _accepted(rows: Sequence[_Row], known: Sequence[_Row], is_ignored: bool) -> list[_Row]:
    """A row is known by its file and its text, so lines may move. Each known row accepts one place only."""
    unused = Counter(map(_key, known))
    found = []
    for row in rows:
        is_known = (is_ignored or unused[_key(row)] > 0) and (isinstance(row, StopRow) or row.is_stop)
        found.append(replace(row, is_accepted=row.is_accepted or is_known))
        unused[_key(row)] -= 1
    return found


def _key(row: StopRow | NotChecked) -> tuple[str | None, str]:
    return row.file, redacted_text(row.text if isinstance(row, StopRow) else re.sub(r":\d+", "", row.reason))
