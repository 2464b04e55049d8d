"""`fix` on every crashing case, and on traps in which an edit that ends the error does harm."""

from __future__ import annotations

from pathlib import Path

import pytest
from casebook import Case, load
from repair.scoring import DECLINED, HARMFUL, RIGHT, crashing_cases, score

from gradblame.trials.runner import TrialRunner

pytestmark = pytest.mark.slow
TRAPS = [load(path) for path in sorted(Path(__file__).parent.glob("traps/*/*.py"))]
# No edit that we can make can be shown to be sound for these.
UNREPAIRED = {
    "advantage-made-before-the-epochs",
    "bootstrapped-target-made-once",
    "halves-written-through-chunks",
    "helper-shared-with-the-target",
    # It runs just as a bank of features does, which must stay fixed.
    "prototypes-from-the-same-encoder",
}
# How many of each kind's crashes must get the case's own repair. A count, so that a case with no edit can be added.
FLOORS = {"stale-graph": 76, "inplace-write": 37, "early-step": 11, "cut-gradient": 14}


@pytest.mark.parametrize("case", TRAPS, ids=str)
def test_a_trap_is_avoided(case: Case, runner: TrialRunner, tmp_path: Path) -> None:
    grade, reason = score(case, runner, tmp_path)
    assert grade == (DECLINED if case.name in UNREPAIRED else RIGHT), reason


@pytest.mark.parametrize("kind", sorted({str(case.kind) for case in crashing_cases()}))
def test_no_repair_of_a_crash_does_harm(kind: str, runner: TrialRunner, tmp_path: Path) -> None:
    results = {case.name: score(case, runner, tmp_path / case.name) for case in crashing_cases() if case.kind == kind}
    harmful = {name: reason for name, (grade, reason) in results.items() if grade == HARMFUL}
    assert not harmful
    missed = [name for name, (grade, _) in results.items() if grade != RIGHT]
    assert len(results) - len(missed) >= FLOORS.get(kind, 0), missed
