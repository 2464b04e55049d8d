"""One run of the user's program, edited or not. The process that makes it is good for nothing else afterwards."""

from __future__ import annotations

import os
import pickle
import random
import sys
import time
import traceback
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NoReturn

import torch

from gradblame.launch import sandbox
from gradblame.launch.program import announce, run_program, wait_for_threads
from gradblame.launch.trials import lenient, state
from gradblame.launch.trials.outcome import Outcome, TrialRequest
from gradblame.launch.trials.recording import RunRecorder
from gradblame.report.model import Ending
from gradblame.session.session import Session, clean_traceback
from gradblame.source.ownership import Ownership


class _Enough(SystemExit):
    """Unwinds the script when the trial has seen enough."""


def run_trial(folder: str, caches: str) -> NoReturn:
    """Carry out the request in `folder`, and leave the outcome there."""
    try:
        with open(os.path.join(folder, "request"), "rb") as file:
            start_folder, request = pickle.load(file)
        os.chdir(start_folder)
        for number, name in enumerate((os.devnull, os.devnull, os.path.join(folder, "stderr"))):
            os.dup2(os.open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), number)
        sandbox.enter(folder, caches, request.overlay)
        _TrialProcess(request, folder).run()
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        # No exit handlers: they upload and tidy up, and what they do can't be part of the outcome.
        os._exit(1)


class _TrialProcess:
    def __init__(self, request: TrialRequest, folder: str) -> None:
        self._request = request
        self._folder = folder
        self._process = os.getpid()
        self._recorder = RunRecorder(request)
        self._session = Session(replace(request.options, steps=None, halt=False))
        self._session.on_pass = self._passing
        self._started = time.monotonic()
        self._first_pass: float | None = None
        self._had_enough = False

    def run(self) -> NoReturn:
        _fix_seeds()
        request, recorder = self._request, self._recorder
        if request.lenient:
            lenient.keep_graphs()
        self._session.start()
        if request.function:
            ownership = Ownership(request.options.libraries, request.options.script)
            state.note_callers(request.function, ownership, recorder.measures)
        with (
            lenient.writes_allowed(recorder.leaves.known.__contains__, recorder.measures)
            if request.lenient
            else nullcontext()
        ):
            error = run_program(request.options.program)
        if self._had_enough:
            self._deliver("steps", None)
        if isinstance(error, Exception):
            clean_traceback(error)
        status = announce(error)
        if isinstance(error, Exception):
            self._session.explain(error)
            self._deliver("exception", f"{type(error).__name__}: {_gist(error)}", error)
        wait_for_threads()
        self._deliver("steps" if self._had_enough else "finished", f"exit status {status}" if status else None)

    def _passing(self, roots: tuple[torch.Tensor, ...]) -> None:
        if self._had_enough:
            # The script caught the request to stop.
            self._deliver("steps", None)
        limits, done = self._request.limits, self._session.step - 1
        self._first_pass = self._first_pass or time.monotonic()
        long_enough = done >= limits.least_steps and time.monotonic() - self._first_pass >= limits.seconds
        if long_enough or (limits.most_steps is not None and done >= limits.most_steps):
            self._had_enough = True
            raise _Enough
        self._recorder.passing(roots, self._session.step)

    def _deliver(self, ended: Ending, failure: str | None, error: Exception | None = None) -> NoReturn:
        if os.getpid() == self._process:
            report = self._session.stop(ended)
            now = time.monotonic()
            outcome = Outcome(
                failure=failure,
                finished=ended == "finished",
                steps=report.run.steps,
                set_up_seconds=(self._first_pass or now) - self._started,
                seconds=now - (self._first_pass or now),
                faults=[replace(finding, graph=None) for finding in report.findings if finding.severity != "note"],
                measures=self._recorder.measures,
                internal_errors=report.run.internal_errors,
                watched_closely=report.run.watched_closely,
                sandbox_fault=self._blame_sandbox(error) if failure else None,
            )
            with open(os.path.join(self._folder, "outcome"), "wb") as file:
                pickle.dump(outcome, file)
        with suppress(Exception):
            sys.stderr.flush()
        os._exit(0)

    def _blame_sandbox(self, error: Exception | None) -> str | None:
        with open(os.path.join(self._folder, "stderr"), errors="replace") as said:
            return sandbox.explain_failure(error, said)


def _gist(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0]
    return line if len(line) <= 100 else line[:97] + "..."


def _fix_seeds() -> None:
    """Runs can only be compared if they draw the same numbers. The script's own seeds still win."""
    random.seed(0)
    torch.manual_seed(0)
    with suppress(ImportError):
        import numpy

        numpy.random.seed(0)
        seeds, make = random.Random(0), numpy.random.default_rng
        numpy.random.default_rng = lambda seed=None: make(seeds.getrandbits(64) if seed is None else seed)
