"""One report from those of a job's processes. Comparing them finds `split-replicas`. Imports no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gradblame.report.codec import ReportError
from gradblame.report.model import OTHER_RANKS, Finding, Report, Unchecked
from gradblame.report.ranks import cause_of, in_order, merge
from gradblame.report.replicas import Replica

_MOST_RANKS = 100_000


def combine(reports: Sequence[Report], compare: bool = True) -> Report:
    """Checksums are kept only while some of their job's ranks are missing, to be compared when those arrive."""
    replicas = [replica for report in reports for replica in report.replicas]
    if not (compare and replicas):
        merged = merge(reports)
        if merged.run.level == "light" and len(merged.run.ranks) > 1:
            merged = _without_comparison(merged)
            merged.run.unchecked.append(Unchecked(OTHER_RANKS))
        return replace(merged, replicas=replicas)
    merged = merge([_without_comparison(report) if report.replicas else report for report in reports])
    findings, waiting, missing = list(merged.findings), [], set()
    for job in _jobs(replicas):
        known = {cause_of(finding) for finding in (*findings, *merged.baselined)}
        findings += [finding for finding in _compared(job) if cause_of(finding) not in known]
        if absent := set(range(min(job[0].world_size, _MOST_RANKS))) - {replica.rank for replica in job}:
            waiting += job
            missing |= absent
    unchecked = [Unchecked(OTHER_RANKS, [str(rank) for rank in sorted(missing)])] if missing else []
    run = replace(merged.run, unchecked=[*merged.run.unchecked, *unchecked])
    findings = in_order(findings) if len(findings) > len(merged.findings) else findings
    return replace(merged, run=run, findings=findings, replicas=waiting)


def _without_comparison(report: Report) -> Report:
    run = replace(report.run, unchecked=[each for each in report.run.unchecked if each.what != OTHER_RANKS])
    return replace(report, run=run, findings=[each for each in report.findings if each.kind != "split-replicas"])


def _jobs(replicas: Sequence[Replica]) -> list[list[Replica]]:
    """A script may launch several jobs, one after another, on the same port."""
    jobs: dict[tuple[str, int], list[dict[int, Replica]]] = {}
    for replica in replicas:
        turns = jobs.setdefault((replica.job, replica.world_size), [])
        if all(replica.rank in turn for turn in turns):
            turns.append({})
        next(turn for turn in turns if replica.rank not in turn)[replica.rank] = replica
    return [list(turn.values()) for turns in jobs.values() for turn in turns]


def _compared(job: list[Replica]) -> list[Finding]:
    from gradblame.kinds.split_replicas.comparison import splits
    from gradblame.source.sites import Locator
    from gradblame.wording.findings import finding_for

    try:
        causes = splits(job)
    except ValueError as error:
        raise ReportError(f"not a valid report: the checksums of its weights are damaged ({error})") from None
    return [replace(finding_for(cause, Locator()), ranks=list(cause.ranks)) for cause in causes]
