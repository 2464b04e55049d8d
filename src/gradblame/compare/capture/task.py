"""The recorder's part in a job: it runs in each process that imports torch, and saves what that one trained."""

from __future__ import annotations

import json
import os
import time
from typing import Any, NoReturn

from gradblame.compare.capture.recorder import StepRecorder
from gradblame.compare.recording import RecordedRank
from gradblame.compare.running import FAILURE, PART
from gradblame.launch import sandbox
from gradblame.launch.member import Member
from gradblame.record.guard import Guard
from gradblame.report.codec import encoded
from gradblame.report.model import Ending
from gradblame.source.ownership import Ownership
from gradblame.source.sites import Locator

# For the other ranks' parts.
_LONGEST_WAIT_S = 90


class RecordingTask:
    def __init__(self, options: dict[str, Any], member: Member) -> None:
        self._member = member
        self._guard = Guard(
            lambda text: self._fail(text.partition(". ")[0] + "; GRADBLAME_RAISE=1 shows its traceback")
        )
        locator = Locator(Ownership(options["libraries"], options["script"]), options["folder"])
        self._recorder = StepRecorder(
            options["steps"], locator, self._guard, self._enough, member.began_training, options["most_steps"]
        )
        self._is_saved = False
        self._recorder.start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._recorder.stop)

    def _fail(self, reason: str) -> None:
        self._member.save(FAILURE, reason)

    def _save(self, process: RecordedRank | None) -> None:
        self._is_saved = True
        if process is not None:
            self._member.save(PART, json.dumps(encoded(process)))

    def _enough(self, process: RecordedRank) -> NoReturn:
        self._recorder.stop()
        self._save(process)
        # The job allows stragglers only moments once it is told to stop, and a large model takes longer to save.
        deadline, folder = time.monotonic() + _LONGEST_WAIT_S, self._member.path(PART).parent
        while len(list(folder.glob(f"*{PART}"))) < process.world_size and time.monotonic() < deadline:
            time.sleep(0.05)
        self._member.stop_job("steps")
        raise SystemExit(0)

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        if self._is_saved:
            return
        if ended == "finished":
            self._save(self._guard.call(self._recorder.finish))
        elif ended == "exception" and (hint := sandbox.explain_failure(error, ())):
            self._fail(f"the program failed: {hint}")
