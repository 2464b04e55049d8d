"""Compares the recordings of jobs that run several trainings, such as a smoke test and then the real one."""

from __future__ import annotations

from dataclasses import replace

from gradblame.compare.comparison import RunComparison, compare
from gradblame.compare.recording import RecordedTraining, Recording
from gradblame.render.text import counted


def compare_jobs(old: Recording, new: Recording) -> RunComparison:
    """The comparison of the first trainings that differ, or else of the last."""
    olds, news = ([RecordedTraining(each.script, each.processes), *each.later] for each in (old, new))
    if sorted(each.script for each in olds) == sorted(each.script for each in news):
        # Trainings that run side by side start in any order.
        olds.sort(key=lambda each: [other.script for other in news].index(each.script))
        news.sort(key=lambda each: [other.script for other in olds].index(each.script))
    compared = []
    for before, after in zip(olds, news, strict=False):
        comparison = compare(replace(old, processes=before.processes), replace(new, processes=after.processes))
        compared.append((comparison, after.script))
    comparison, script = min(
        reversed(compared), key=lambda pair: ("different", "unknown", "same").index(pair[0].outcome)
    )
    if comparison.outcome == "same" and len(olds) != len(news):
        reason = f"the old run has {counted(len(olds), 'training')} ({_names(olds)}), "
        reason += f"and the new one {len(news)} ({_names(news)})"
        return comparison.in_doubt(reason)
    scope = []
    if len(compared) > 1:
        scope.append(f"These figures are of {script}; the job's trainings are {_names(news)}.")
    if comparison.outcome == "same" and (old.is_cut_short or new.is_cut_short):
        scope.append(f"The command was stopped in {news[-1].script}, so nothing that it runs later was compared.")
    return replace(comparison, verdict=" ".join([comparison.verdict, *scope]))


def _names(trainings: list[RecordedTraining]) -> str:
    return ", ".join(each.script or "?" for each in trainings)
