import os
from dataclasses import replace

import pytest
from support import typo_finding

from gradblame.report.model import Finding, Place, Report, Run
from gradblame.report.ranks import from_ranks, launcher_rank, merge

TYPO = typo_finding()


def rank(number, *findings, steps=1, ended="finished", errors=0):
    return from_ranks(Report(Run("normal", steps, ended, errors), list(findings)), [number])


def test_one_cause_on_several_ranks_is_one_finding():
    merged = merge(
        [
            rank(2, replace(TYPO, message="worded otherwise", count=3), ended="exception", errors=1),
            rank(1, steps=4, ended="interrupted", errors=1),
            rank(0, replace(TYPO, severity="warning")),
        ]
    )
    assert [(f.severity, f.count, f.ranks) for f in merged.findings] == [("error", 3, [0, 2])]
    assert merged.run == Run("normal", 4, "exception", 2, ranks=[0, 1, 2])


def test_causes_that_differ_stay_apart():
    elsewhere, twin = replace(TYPO, blame=Place("train.py", 3)), replace(TYPO, message="another tensor")
    merged = merge([rank(0, TYPO, twin), rank(1, elsewhere, TYPO)])
    assert [(f.blame.line, f.ranks) for f in merged.findings] == [(59, [0, 1]), (3, [1]), (59, [0])]


def test_one_ranks_root_cause_comes_before_what_it_did_to_the_others():
    merged = merge([rank(0, Finding("unexplained", "error", "connection reset")), rank(1, TYPO)])
    assert [finding.kind for finding in merged.findings] == ["stale-graph", "unexplained"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("RANK=3 WORLD_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", 3),
        ("RANK=3", None),
        ("SLURM_PROCID=1 SLURM_NTASKS=2", 1),
        ("SLURM_PROCID=0 SLURM_NTASKS=1", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH SLURM_STEP_ID=0", 0),
        ("OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", 5),
        ("PMI_RANK=2 PMI_SIZE=4", 2),
        ("PALS_RANKID=0 PMI_RANK=0", 0),
        ("PALS_RANKID=6", 6),
        ("FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 SLURM_PROCID=1 SLURM_NTASKS=2", 3),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1", None),
        ("FLUX_TASK_RANK=2", 2),
        ("PMIX_RANK=0", 0),
        ("PMIX_RANK=3 SLURM_PROCID=0 SLURM_NTASKS=1", 3),
        ("PMIX_RANK=0 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", None),
    ],
)
def test_the_innermost_launcher_gives_the_rank(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    assert launcher_rank() == expected


def test_a_crash_on_one_rank_comes_before_a_warning_on_another():
    merged = merge([rank(0, replace(TYPO, kind="stale-grad", severity="warning")), rank(1, TYPO)])
    assert [finding.kind for finding in merged.findings] == ["stale-graph", "stale-grad"]


@pytest.mark.parametrize(("step", "kept"), [(3, 1), (2, 2)])
def test_a_nan_that_another_rank_made_is_that_ranks_finding(step, kept):
    born = Finding("non-finite", "error", "born", Place("train.py", 3), step=3)
    merged = merge([rank(0, Finding("non-finite", "error", "a NaN gradient", step=step)), rank(1, born)])
    assert len(merged.findings) == kept and born.message in [finding.message for finding in merged.findings]
