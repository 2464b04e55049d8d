"""Reruns the program with some edits, and makes one outcome of what its processes measured."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from gradblame.launch.rerun.runner import Rerun, Runner, can_fork
from gradblame.launch.rerun.task import Result
from gradblame.launch.sandbox.rules import Content
from gradblame.session.merging import combine
from gradblame.settings import Permissions
from gradblame.trials.outcome import Outcome, TrialRequest

_TASK = "gradblame.trials.trial"


class TrialRunner:
    """Without `fork`, each trial starts a new Python, as it must for a command."""

    def __init__(self, permissions: Permissions, fork: bool = True) -> None:
        self._runner = Runner(permissions, _TASK if fork and can_fork() else None)

    def __enter__(self) -> Self:
        self._runner.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._runner.__exit__()

    def run(self, request: TrialRequest, folder: str | None = None) -> Outcome:
        """Run the request's program from `folder`, or else from the working directory."""
        options = replace(request.options, folder=folder or request.options.folder)
        overlay = {path: Content.like(path, data) for path, data in request.overlay.items()}
        asked = replace(request, options=options, overlay={})
        rerun = self._runner.run(options, f"{_TASK}:Trial", asked, overlay, deadline=request.limits.deadline)
        outcome = _merged(rerun, request)
        if failure := outcome.failure or _failure_of_job(rerun, request):
            outcome = replace(outcome, failure=failure, sandbox_fault=rerun.sandbox_fault)
        return replace(outcome, said=rerun.said.strip(), unwatched=rerun.unwatched)


def _merged(rerun: Rerun, request: TrialRequest) -> Outcome:
    """The measures are those of one process: the one that showed the fault in the first trial."""
    trainers = [each for each in rerun.results if each.training]
    if not trainers:
        return Outcome(None)

    def rank_of(result: Result) -> tuple[bool, ...]:
        outcome = result.value[0]
        is_asked_for = (result.training, result.rank) == request.process
        return is_asked_for, any(each.blame for each in outcome.faults), bool(outcome.faults), bool(result.error)

    chosen = max(sorted(trainers, key=lambda each: each.rank), key=rank_of)
    outcomes: list[Outcome] = [each.value[0] for each in (chosen, *trainers)]
    outcome = outcomes[0]
    if len(trainers) > 1:
        findings = combine([each.value[1] for each in trainers]).findings
        outcome = replace(outcome, faults=[each for each in findings if each.severity != "note"])
    # A rank that only lost its peer has no fault of its own.
    failed = sorted((each for each in trainers if each.error), key=lambda each: not each.value[0].faults)
    return replace(
        outcome,
        failure=failed[0].gist if failed else None,
        process=chosen.training and (chosen.training, chosen.rank),
        set_up_seconds=max(rerun.seconds - outcome.seconds, 0),
        internal_errors=max(each.internal_errors for each in outcomes),
    )


def _failure_of_job(rerun: Rerun, request: TrialRequest) -> str | None:
    if rerun.is_late:
        return f"it was still running after {request.limits.deadline:.0f} s"
    if rerun.status and (errors := [each for each in rerun.results if each.error]):
        # A launcher starts first and only repeats its child's error, so take the last.
        return errors[-1].gist
    if rerun.status:
        return f"exit status {rerun.status}" if rerun.status > 0 else f"it was killed by signal {-rerun.status}"
    return None
