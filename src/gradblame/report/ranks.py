"""One report for each process of a distributed job, and one for them all."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradblame.report.model import SEVERITIES, Ending, Finding, Report, Unchecked

# The job's ending is the first of these that any rank has. When one rank fails, the launcher interrupts the others.
_ENDINGS: tuple[Ending, ...] = ("halted", "exception", "interrupted", "steps", "finished")
# The variables for a process's rank and for the number of ranks: of Open MPI, MPICH and Intel MPI, MVAPICH, Flux,
# Cray's PALS, PMIx and SLURM. PALS and PMIx have none for the number.
_SCHEDULERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("PALS_RANKID", None),
    ("PMIX_RANK", None),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def launcher_rank() -> int | None:
    """This process's rank, if torchrun, MPI or a scheduler gave it one. The innermost launcher counts."""
    variables = os.environ
    if variables.get("RANK", "").isdecimal() and "WORLD_SIZE" in variables:
        return int(variables["RANK"])
    # sbatch sets its variables for the batch script too, which is no rank.
    is_batch_script = variables.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in variables
    schedulers = _SCHEDULERS[:-1] if is_batch_script else _SCHEDULERS
    is_alone = any(variables.get(size) == "1" for _, size in schedulers if size)
    for rank, size in schedulers:
        has_peers = variables.get(size, "1") != "1" if size else not is_alone
        if variables.get(rank, "").isdecimal() and (has_peers or int(variables[rank]) > 0):
            return int(variables[rank])
    return None


def cause_of(finding: Finding) -> object:
    """Findings of several processes are the same finding if this is equal."""
    return finding.kind, finding.blame or finding.message


def from_ranks(report: Report, ranks: list[int]) -> Report:
    findings = [replace(finding, ranks=ranks) for finding in report.findings]
    return replace(report, run=replace(report.run, ranks=ranks), findings=findings)


def merge(reports: Sequence[Report]) -> Report:
    """One finding for each cause, with the ranks that saw it. The figures are those of the longest run."""
    if len(reports) == 1:
        return reports[0]
    reports = sorted(reports, key=lambda report: report.run.ranks)
    runs = [report.run for report in reports]
    longest = max(reports, key=lambda report: (report.run.steps, report.run.passes))
    baselined = _merged_by_cause([report.baselined for report in reports])
    unchecked: dict[str, dict[str, None]] = {}
    for each in (each for run in runs for each in run.unchecked):
        unchecked.setdefault(each.what, {}).update(dict.fromkeys(each.names))
    run = replace(
        longest.run,
        ended=min((run.ended for run in runs), key=_ENDINGS.index),
        internal_errors=sum(run.internal_errors for run in runs),
        ranks=sorted({rank for run in runs for rank in run.ranks}),
        unchecked=[Unchecked(what, list(names)) for what, names in unchecked.items()],
        baselined=len(baselined),
    )
    findings = _merged_by_cause([report.findings for report in reports])
    versions = {name: version for report in (*reports, longest) for name, version in report.versions.items()}
    return replace(longest, run=run, findings=findings, baselined=baselined, versions=versions)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The most severe first. Unexplained errors come later: when one rank crashes, the others lose their connection."""
    return sorted(findings, key=lambda f: (f.severity == "note", f.kind == "unexplained", SEVERITIES.index(f.severity)))


def _merged_by_cause(lists: Iterable[list[Finding]]) -> list[Finding]:
    causes: dict[object, list[tuple[int, Finding]]] = {}
    for findings in lists:
        seen: Counter[object] = Counter()
        for position, finding in enumerate(findings):
            # Findings that are separate on one rank stay separate.
            key = cause_of(finding)
            seen[key] += 1
            causes.setdefault((key, seen[key]), []).append((position, finding))
    by_position = sorted(causes.values(), key=lambda same: min(position for position, _ in same))
    merged = [_merged([finding for _, finding in same]) for same in by_position]
    return in_order(finding for finding in merged if not any(_has_spread(other, finding) for other in merged))


def _has_spread(cause: Finding, effect: Finding) -> bool:
    """Whether `effect` is only another rank's NaN, which averaging the gradients has brought here."""
    is_elsewhere = bool(cause.ranks and effect.ranks) and not set(effect.ranks) <= set(cause.ranks)
    is_earlier = cause.step is not None and effect.step is not None and cause.step <= effect.step
    is_nan = cause.kind == effect.kind == "non-finite" and cause.severity == "error"
    return is_nan and is_elsewhere and is_earlier and cause.blame is not None and effect.blame is None


def _merged(findings: list[Finding]) -> Finding:
    return replace(
        min(findings, key=lambda finding: SEVERITIES.index(finding.severity)),
        count=max(finding.count for finding in findings),
        ranks=sorted({rank for finding in findings for rank in finding.ranks}),
    )
