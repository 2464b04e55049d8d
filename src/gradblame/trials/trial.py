"""The task of a trial: it watches and measures one process of the user's program, edited or not."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import replace
from itertools import takewhile
from types import FrameType

import torch

from gradblame.launch.member import Member
from gradblame.launch.rerun.task import RerunTask
from gradblame.launch.watched import own_script
from gradblame.report.model import Ending
from gradblame.report.ranks import from_ranks
from gradblame.session.session import Session
from gradblame.source.sites import frames_from
from gradblame.trials.lenient import Lenient
from gradblame.trials.measuring import Measuring
from gradblame.trials.outcome import Outcome, TrialRequest

_MODULE_FILE = torch.nn.Module._call_impl.__code__.co_filename


class Trial(RerunTask):
    """Its result is an `Outcome` and a report."""

    request: TrialRequest

    def __init__(self, _: object, member: Member) -> None:
        super().__init__(member)
        request = self.request
        options = replace(request.options, steps=None, halt=False, script=own_script() or request.options.script)
        self._session = session = Session(options, more=[Lenient if request.lenient else Measuring])
        session.on_pass, session.watch.is_exclusive = self._passing, True
        measuring = session.watch.get(Measuring)
        self._measures, measuring.wanted = measuring.measures, request.wanted
        self._first_pass: float | None = None
        session.start()
        if request.function:
            sys.setprofile(self._note_callers)

    def _note_callers(self, frame: FrameType, event: str, argument: object) -> None:
        """Note each way in which the request's function is called. All calls of a module count as one way."""
        assert self.request.function is not None
        path, line = self.request.function
        # A generator is called again at each `yield`, but not on its first line.
        is_start = event == "call" and frame.f_lineno == frame.f_code.co_firstlineno == line
        if is_start and os.path.realpath(frame.f_code.co_filename) == path:
            callers = takewhile(lambda each: each.f_code.co_filename != _MODULE_FILE, frames_from(frame.f_back))
            users = (each for each in callers if self._session.watch.locator.is_user(each.f_code))
            way = tuple((os.path.realpath(each.f_code.co_filename), each.f_lineno) for each in users)
            self._measures.callers[way] = self._measures.callers.get(way, False) or torch.is_grad_enabled()

    def finish(self, ended: Ending, error: BaseException | None) -> None:
        if ended == "interrupted":
            return
        if isinstance(error, Exception):
            self._session.explain(error)
        self._deliver(ended, error)

    def _passing(self, roots: tuple[torch.Tensor, ...]) -> None:
        self.began_training()
        self._first_pass = self._first_pass or time.monotonic()
        if self._has_had_enough(self._session.step - 1, time.monotonic() - self._first_pass):
            self._deliver("steps", None)
            self.stop()

    def _has_had_enough(self, done: int, seconds: float) -> bool:
        assert self.training is not None
        limits, board, process = self.request.limits, self.member.board, self.request.process
        if process and process[0] != self.training and not board.has_flag(process[0].flag):
            # The fault is in a training that comes after this one.
            return False
        if limits.most_steps is not None and done >= limits.most_steps:
            return True
        is_long_enough = done >= limits.least_steps and seconds >= limits.seconds
        if self.member.rank is None or not limits.seconds:
            return is_long_enough
        # The ranks' clocks differ, and one that stopped alone would leave the others waiting in a collective.
        agreed = board.folder / f"{self.training.flag}.last-step"
        if is_long_enough and board.raise_flag(f"{agreed.name}-chosen"):
            board.write(agreed, str(done + 2))
        return agreed.exists() and done >= int(agreed.read_text())

    def _deliver(self, ended: Ending, error: BaseException | None) -> None:
        seconds = time.monotonic() - self._first_pass if self._first_pass else 0
        report = self._session.stop(ended)
        faults = [replace(finding, graph=None) for finding in report.findings if finding.severity != "note"]
        if faults or report.run.internal_errors:
            # It may have failed before its first backward pass.
            self.began_training()
        outcome = Outcome(
            failure=None,
            finished=ended == "finished",
            steps=report.run.steps,
            seconds=seconds,
            faults=faults,
            measures=self._measures,
            internal_errors=report.run.internal_errors,
            watched_closely=report.run.watched_closely,
        )
        ranks = [] if self.member.rank is None else [self.member.rank]
        self.hand_in((outcome, from_ranks(replace(report, findings=faults), ranks)), error)
