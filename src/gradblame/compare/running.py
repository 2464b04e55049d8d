"""Reruns a program under the recorder, and makes one recording of what its processes saved."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import IO

from gradblame.compare.failures import RecordingError
from gradblame.compare.recording import DEFAULT_STEPS, RecordedRank, RecordedTraining, Recording
from gradblame.launch.rerun.runner import Rerun, Runner
from gradblame.launch.rerun.task import Training
from gradblame.launch.sandbox.rules import Content
from gradblame.report.versions import library_versions, own_version
from gradblame.settings import Options
from gradblame.source.ownership import Ownership

# For a training that was started beside the first, and has yet to begin.
_PATIENCE_S = 10


def record(
    runner: Runner, options: Options, overlay: Mapping[str, Content] | None = None, stdout: IO[str] | None = None
) -> tuple[Recording, Rerun]:
    task = "gradblame.compare.capture.task:RecordingTask"
    rerun = runner.run(options, task, options, overlay, stdout or sys.stdout, is_shown=True, patience=_PATIENCE_S)
    first, *later = _trainings(rerun, options.first_step)
    libraries = {each.file for rank in first.processes for each in rank.lines if each.in_library}
    libraries |= {each.file for each in first.processes[0].sources if each.in_library}
    versions = library_versions(map(Ownership().package_of, libraries))
    python = next(each.python for each in rerun.results if each.training)
    recording = Recording(
        list(options.program),
        options.steps or DEFAULT_STEPS,
        first.processes,
        script=first.script,
        later=later,
        is_cut_short=options.program[0] == "--" and rerun.status is None,
        versions=versions | {"gradblame": own_version(), "python": python, "torch": first.processes[0].torch},
    )
    return recording, rerun


def _trainings(rerun: Rerun, first_step: int) -> list[RecordedTraining]:
    found: dict[Training, dict[int, RecordedRank]] = {}
    for result in rerun.results:
        if result.training and isinstance(part := result.value, RecordedRank):
            found.setdefault(result.training, {})[part.rank] = part
    if why := _failure(rerun, bool(found), first_step):
        raise RecordingError("; ".join(filter(None, [f"nothing was recorded: {why}", rerun.sandbox_fault])))
    trainings = []
    for training, ranks in found.items():
        size = max(part.world_size for part in ranks.values())
        if missing := [rank for rank in range(size) if rank not in ranks]:
            raise RecordingError(
                f"nothing was recorded: rank {missing[0]} of {size} saved no steps; all must train on this machine"
            )
        trainings.append(RecordedTraining(training.script, [ranks[rank] for rank in range(size)]))
    return trainings


def _failure(rerun: Rerun, has_steps: bool, first_step: int) -> str | None:
    for result in rerun.results:
        if isinstance(result.value, str):
            return result.value
    if rerun.failure:
        return rerun.failure
    if not has_steps and rerun.unwatched:
        return f"the recorder could not get into `{rerun.unwatched[0]}`"
    why = f"ended before step {first_step}" if first_step > 1 else "made no backward pass"
    return None if has_steps else f"the program {why}"
