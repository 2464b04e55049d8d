"""Runs a program under the recorder, in the sandbox, and gathers what its processes saved."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from gradblame.compare import sandboxed
from gradblame.compare.files import RecordingError
from gradblame.compare.recording import RecordedRank, Recording
from gradblame.launch import PRELUDE_VARIABLE
from gradblame.launch.commands import command_for
from gradblame.launch.job import Job
from gradblame.launch.program import INTERRUPTED
from gradblame.report.codec import decoded
from gradblame.settings import Options

# The suffixes of what each process may save: its part of the recording, or why there is none.
PART, FAILURE = ".part", ".failure"
DEFAULT_STEPS = 3
# Unless a number is asked for, it goes on up to this many while some optimizer has yet to step.
MOST_DEFAULT_STEPS = 12


def record(options: Options, overlay: Mapping[str, bytes] | None = None, stdout: IO[str] | None = None) -> Recording:
    """The program runs in `options.folder`, and sees the `overlay` in place of the files at those paths."""
    folder, steps = options.folder or os.getcwd(), options.steps or DEFAULT_STEPS
    plan = {"steps": steps, "libraries": options.libraries, "script": options.script, "folder": folder}
    plan["most_steps"] = options.steps or MOST_DEFAULT_STEPS
    command = command_for(options.program)
    if options.program[0] == "--" and not shutil.which(command[0]):
        command[0] = os.path.join(os.curdir, command[0])
    with Job("gradblame.compare.capture.task:RecordingTask", plan, may_stop=True) as job:
        try:
            job.folder.stat()
            for name, data in (overlay or {}).items():
                path = job.folder / sandboxed.OVERLAY / Path(name).relative_to(Path(name).anchor)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        except OSError as error:
            raise RecordingError(f"cannot make a temporary folder for the recording: {error.strerror}") from None
        # Sets of strings must come in the same order in both runs.
        given = {PRELUDE_VARIABLE: "gradblame.compare.capture.seeding", "PWD": folder}
        environment = {"PYTHONHASHSEED": "0", **os.environ, **given}
        # Run as a file with -P, so that no module of the user's can stand in for one of ours.
        status = job.run(
            [sys.executable, "-P", sandboxed.__file__, str(job.folder), *command],
            cwd=folder,
            env=environment,
            stdout=stdout,
        )
        return Recording(list(options.program), steps, _gathered(job, status))


def _gathered(job: Job, status: int) -> list[RecordedRank]:
    members = job.processes()
    for failure in (path for member in members if (path := member.files(FAILURE)).exists()):
        raise RecordingError(f"nothing was recorded: {failure.read_text()}")
    if not job.stopped_by and status in (INTERRUPTED, 128 - INTERRUPTED):
        raise KeyboardInterrupt
    if not job.stopped_by and status:
        how = f"was killed by signal {-status}" if status < 0 else f"failed with exit status {status}"
        raise RecordingError(f"nothing was recorded: the program {how}")
    paths = [path for member in members if (path := member.files(PART)).exists()]
    parts: list[RecordedRank] = [decoded(RecordedRank, json.loads(path.read_bytes()), "part") for path in paths]
    if not parts:
        unwatched = job.unwatched()
        why = f"the recorder could not get into `{unwatched[0]}`" if unwatched else "the program made no backward pass"
        raise RecordingError(f"nothing was recorded: {why}")
    # Of several trainings, one after another or side by side, the first is taken.
    size = parts[0].world_size
    ranks = {part.rank: part for part in reversed(parts) if part.world_size == size}
    if missing := [rank for rank in range(size) if rank not in ranks]:
        raise RecordingError(
            f"nothing was recorded: rank {missing[0]} of {size} saved no steps; all ranks must train on this machine"
        )
    return [ranks[rank] for rank in range(size)]
