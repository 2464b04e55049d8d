"""The task of `record`. It runs in each process that imports torch, and hands in what that one trained."""

from __future__ import annotations

from typing import NoReturn

from gradblame.compare.capture.recorder import start_recording
from gradblame.compare.recording import RecordedRank
from gradblame.launch.member import Member
from gradblame.launch.rerun.task import RerunTask
from gradblame.recorder.guard import Guard
from gradblame.report.model import Ending
from gradblame.settings import Options


class RecordingTask(RerunTask):
    """It hands in a `RecordedRank`, or the text of an internal error, or None."""

    request: Options

    def __init__(self, _: object, member: Member) -> None:
        super().__init__(member)
        self._internal_error: str | None = None
        self._guard = Guard(self._failed)
        self._recorder = start_recording(self.request, self._guard, self._enough, self.began_training)

    def _failed(self, text: str) -> None:
        self._internal_error = text.partition(". ")[0] + "; GRADBLAME_RAISE=1 shows its traceback"

    def _enough(self, process: RecordedRank | None) -> NoReturn:
        self.hand_in(self._internal_error or process)
        self.stop()

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        self._recorder.watch.stop()
        process = self._guard.call(self._recorder.finish) if ended == "finished" else None
        if process is not None:
            self.began_training()
        self.hand_in(self._internal_error or process, error)
