"""pdb, coverage.py and PyTorch's profiler see the same program under watch."""

import io
import pdb
import runpy
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from integration.harness import assert_blamed, assert_untouched, findings_of
from torch.profiler import ProfilerActivity, profile

import gradblame

PROGRAM = Path(__file__).parent / "programs" / "beside_tools.py"
STOP = next(number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if "# stop here" in line)


def train():
    return list(runpy.run_path(str(PROGRAM))["model"].parameters())


@pytest.fixture
def with_fault(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["beside_tools.py", "write"])


def debugged(*commands):
    """What the debugger prints."""
    screen, before = io.StringIO(), sys.gettrace()
    typed = io.StringIO("\n".join([f"break {PROGRAM}:{STOP}", "continue", *commands, "continue"]) + "\n")
    debugger = pdb.Pdb(stdin=typed, stdout=screen, nosigint=True, readrc=False)
    try:
        debugger.runcall(train)
    finally:
        debugger.clear_all_breaks()
        sys.settrace(before)
    return [line for line in screen.getvalue().splitlines() if "Breakpoint" not in line]


def test_pdb_stops_at_the_same_lines_and_shows_the_same_values():
    commands = ["p step", *["next"] * 9, "p loss", "continue", "p step, x.sum()", "continue", "p step"]
    plain = debugged(*commands)
    with gradblame.watch() as watch:
        watched = debugged(*commands)
    assert watched == plain and watch.findings == []
    assert sum("# stop here" in line for line in plain) == 3 and any("MeanBackward" in line for line in plain)


def test_a_fault_is_blamed_under_pdb(with_fault):
    assert_blamed(findings_of(lambda: debugged("continue", "continue"), "inplace"), "inplace-write", "write")


def covered(run):
    coverage = pytest.importorskip("coverage")
    measure = coverage.Coverage(data_file=None, branch=True, include=[str(PROGRAM)], config_file=False)
    with measure.collect():
        result = run()
    _, statements, _, missing, _ = measure.analysis2(str(PROGRAM))
    return result, (statements, missing, measure.branch_stats(str(PROGRAM)))


@pytest.mark.filterwarnings("error")
def test_coverage_measures_the_same_branches():
    _, plain = covered(train)
    with gradblame.watch() as watch:
        _, watched = covered(train)
    assert watched == plain and len(plain[1]) == 2 and watch.findings == []
    assert_untouched(lambda: covered(train)[0])


def test_a_fault_is_blamed_under_coverage(with_fault):
    findings, _ = covered(lambda: findings_of(train, "inplace"))
    assert_blamed(findings, "inplace-write", "write")


def profiled(run):
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        result = run()
    return result, Counter(each.name for each in profiler.events())


@pytest.mark.parametrize("level", ["light", "normal", "deep"])
def test_the_profiler_counts_the_same_operations(level, capsys):
    _, plain = profiled(train)
    with gradblame.watch(level) as watch:
        _, watched = profiled(train)
    assert watched == plain and plain["aten::addmm"] == 3 and watch.findings == []
    summary = capsys.readouterr().err
    assert "3 backward passes" in summary and "values in step" not in summary
    assert_untouched(lambda: profiled(train)[0], level=level)


def test_a_fault_is_blamed_under_the_profiler(with_fault):
    assert_blamed(findings_of(lambda: profiled(train), "inplace"), "inplace-write", "write")
    assert not torch.autograd._profiler_enabled()
