"""One report for each process of a distributed job, and one for them all."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from gradblame.report.model import Ending, Finding, Report, Severity

# Most telling first: when one rank fails, the launcher interrupts the others.
_ENDINGS: tuple[Ending, ...] = ("halted", "exception", "interrupted", "steps", "finished")
_SEVERITIES = get_args(Severity)


def own_ranks() -> list[int]:
    """This process's rank, if a launcher such as torchrun gave it one."""
    rank = os.environ.get("RANK", "")
    return [int(rank)] if rank.isdecimal() and "WORLD_SIZE" in os.environ else []


def from_ranks(report: Report, ranks: list[int]) -> Report:
    findings = [replace(finding, ranks=ranks) for finding in report.findings]
    return replace(report, run=replace(report.run, ranks=ranks), findings=findings)


def merge(reports: Sequence[Report]) -> Report:
    """One finding for each cause, with the ranks that saw it and the highest count among them."""
    if len(reports) == 1:
        return reports[0]
    causes: dict[object, list[tuple[int, Finding]]] = {}
    for report in sorted(reports, key=lambda report: report.run.ranks):
        seen: Counter[object] = Counter()
        for position, finding in enumerate(report.findings):
            # Findings that one rank told apart stay apart.
            key = (finding.kind, finding.blame or finding.message)
            seen[key] += 1
            causes.setdefault((key, seen[key]), []).append((position, finding))
    merged = [(min(position for position, _ in same), _merged([f for _, f in same])) for same in causes.values()]
    merged.sort(key=lambda pair: (pair[1].severity == "note", pair[1].kind == "unexplained", pair[0]))
    runs = [report.run for report in reports]
    run = replace(
        max(runs, key=lambda run: (run.steps, run.passes)),
        ended=min((run.ended for run in runs), key=_ENDINGS.index),
        internal_errors=sum(run.internal_errors for run in runs),
        ranks=sorted({rank for run in runs for rank in run.ranks}),
    )
    return Report(run, [finding for _, finding in merged])


def _merged(findings: list[Finding]) -> Finding:
    return replace(
        min(findings, key=lambda finding: _SEVERITIES.index(finding.severity)),
        count=max(finding.count for finding in findings),
        ranks=sorted({rank for finding in findings for rank in finding.ranks}),
    )
