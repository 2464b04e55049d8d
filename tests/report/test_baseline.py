from dataclasses import replace

import pytest
from support import typo_finding

from gradblame.report.baseline import Baseline
from gradblame.report.codec import from_json, to_json
from gradblame.report.model import Finding, Place, Report, Run

RUN = Run("normal", 1, "finished")
TYPO = typo_finding()


def moved(finding, by=10, edit=str, file="train.py"):
    events = [replace(event, file=file, line=event.line + by, code=edit(event.code)) for event in finding.events]
    return replace(finding, blame=Place(file, finding.blame.line + by), events=events, step=7, message="reworded")


def baseline(*findings):
    return Baseline(Report(RUN, list(findings)))


@pytest.mark.parametrize(
    "edit", [str, str.strip, lambda code: f"\t{code}  # why", lambda code: code.replace(" + ", "+")]
)
def test_a_finding_is_known_after_its_line_has_moved_or_been_reformatted(edit):
    assert baseline(TYPO).covers(moved(TYPO, edit=edit))


@pytest.mark.parametrize(
    "news",
    [
        replace(TYPO, kind="early-step"),
        replace(TYPO, names=["another"]),
        moved(TYPO, file="other.py"),
        moved(TYPO, by=0, edit=lambda code: code.replace("day_loss", "night_loss")),
    ],
)
def test_another_kind_culprit_file_or_line_is_news(news):
    assert not baseline(TYPO).covers(news)


def test_one_known_finding_covers_one_place_however_often_it_is_asked():
    known = baseline(TYPO)
    assert [known.covers(moved(TYPO, by)) for by in (10, 20, 10)] == [True, False, True]


def test_a_note_that_has_become_a_warning_is_news():
    assert not baseline(replace(TYPO, severity="note")).covers(replace(TYPO, severity="warning"))
    assert baseline(TYPO).covers(replace(TYPO, severity="note"))


def test_a_finding_with_no_line_is_known_by_its_message_at_any_step():
    known = baseline(Finding("non-finite", "error", "the loss is NaN in step 400"))
    assert known.covers(Finding("non-finite", "error", "the loss is NaN in step 1237"))
    assert not known.covers(Finding("non-finite", "error", "a gradient is NaN in step 400"))


def test_a_report_made_with_a_baseline_serves_as_the_next():
    news = replace(TYPO, kind="early-step")
    report = from_json(to_json(baseline(TYPO).applied_to(Report(RUN, [TYPO, news]))))
    assert (report.findings, report.run.baselined) == ([news], 1)
    assert Baseline(report).applied_to(Report(RUN, [TYPO, news])).findings == []
