"""The task of `check`. It runs in each process that imports torch, and hands in that one's report."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from gradblame.compat.dynamo import never_compile
from gradblame.compat.patches import Patches
from gradblame.compat.reruns import run_scripts_as_python
from gradblame.launch.member import Member
from gradblame.launch.rerun.task import RerunTask
from gradblame.launch.watched import own_script
from gradblame.replay.audit import Audit
from gradblame.replay.request import CheckRequest
from gradblame.replay.tables import checked_report
from gradblame.report.model import Ending
from gradblame.report.ranks import from_ranks
from gradblame.session.session import Session

# It goes on for so many more steps while some optimizer has made no update, or GradScaler skips them.
_MOST_EXTRA_STEPS = 16
_BAR_WIDTH = 20


class CheckTask(RerunTask):
    request: CheckRequest

    def __init__(self, _: object, member: Member) -> None:
        super().__init__(member)
        options = self.request.options
        options = replace(options, level="deep", steps=None, script=own_script() or options.script)
        never_compile(Patches())
        run_scripts_as_python(Patches())
        self._session = session = Session(options, more=[Audit])
        session.on_pass, session.watch.is_exclusive = self._passing, True
        self._audit = session.watch.get(Audit)
        self._audit.progress = self._show_progress
        session.start()

    def _passing(self, roots: tuple[Tensor, ...]) -> None:
        self.began_training()
        if self._has_had_enough(self._session.step - 1):
            self._deliver("steps", None)
            self.stop()

    def _has_had_enough(self, done: int) -> bool:
        journal, request = self._session.watch.journal, self.request
        if done < request.last_step or done > self._session.watch.journal.steps:
            return False
        if request.options.focus or done >= request.last_step + _MOST_EXTRA_STEPS:
            return True
        # A generator's optimizer may wait for five updates of the critic's.
        is_waiting = not request.options.steps and not all(each.updates for each in journal.optimizers.values())
        is_short = len(self._audit.tally.steps) < request.last_step
        return not (is_waiting or (is_short and (journal.skipped_updates or self._audit.tally.has_overflowed)))

    def _show_progress(self, step: int, what: str) -> None:
        if self.request.shows_progress and not self.member.rank:
            done = _BAR_WIDTH * min(step - 1, self.request.last_step) // self.request.last_step
            with suppress(OSError):
                os.write(2, f"\r\x1b[Kgradblame [{'#' * done:{_BAR_WIDTH}}] step {step}: {what}\r".encode())

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        if ended == "interrupted":
            return
        if isinstance(error, Exception):
            self._session.explain(error)
        self._deliver(ended, error)

    def _deliver(self, ended: Ending, error: BaseException | None) -> None:
        report = checked_report(self._session, ended)
        if report.has_content:
            self.began_training()
        self.hand_in(from_ranks(report, [] if self.member.rank is None else [self.member.rank]), error)
