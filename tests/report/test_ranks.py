from dataclasses import replace

from support import typo_finding

from gradblame.report.model import Finding, Place, Report, Run
from gradblame.report.ranks import from_ranks, merge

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
