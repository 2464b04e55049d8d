"""`gradblame run`: what is printed, what is written, and the exit status."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
from contextlib import nullcontext
from dataclasses import asdict, replace

from gradblame.compat.imports import AfterImport
from gradblame.launch.clashes import own_imports
from gradblame.launch.commands import command_for
from gradblame.launch.descendant import clean_traceback, follow_forks, join, no_collection
from gradblame.launch.job import Job
from gradblame.launch.member import Member
from gradblame.launch.outputs import OutputPaths, Outputs
from gradblame.launch.program import announce, run_program, wait_for_threads
from gradblame.launch.sigterm import before_sigterm
from gradblame.launch.watched import BASELINE, REPORT, ProcessWatch, check_watchable, shown_flag
from gradblame.render.printer import Printer
from gradblame.report.baseline import Baseline
from gradblame.report.codec import ReportError, from_json, to_json
from gradblame.report.files import read_report
from gradblame.report.model import Ending, Finding, Report, Run, Unchecked
from gradblame.report.ranks import launcher_rank
from gradblame.report.redaction import without_arguments
from gradblame.session.ending import ending_of
from gradblame.session.merging import combine
from gradblame.settings import Options

_HOLD_S = 15


class RunCommand:
    """Refuses a missing program, a damaged baseline or an unwritable path when it is made, before any training."""

    def __init__(
        self,
        options: Options,
        paths: OutputPaths,
        strict: bool = False,
        table: bool = False,
        baseline: str | None = None,
    ) -> None:
        check_watchable(options)
        self._known = None if baseline is None else _read_baseline(baseline)
        self._baseline = Baseline(self._known)
        self._rank = launcher_rank()
        self._outputs = Outputs(paths, self._rank, inputs=[*options.program, baseline or ""])
        figures, terminal = bool(table or paths.json or paths.html), _terminal() if options.pdb else None
        self._options = options = replace(options, folder=os.getcwd(), terminal=terminal, figures=figures)
        self._strict, self._table = strict or options.halt, table
        self._printer = Printer(options.notes, options.program, self._rank is not None)
        may_stop = options.halt or options.pdb or options.steps is not None
        # They travel in the environment, which experiment trackers upload.
        inherited = asdict(replace(options, program=tuple(without_arguments(options.program))))
        self._job = Job("gradblame.launch.watched:InheritedWatch", {**inherited, "strict": self._strict}, may_stop)
        self._job.on_poll, self._job.on_stuck = self._hear_children, self._abandon
        # This process's own, if the program runs in it.
        self._member: Member | None = None
        self._so_far = Report(Run(options.level, 0, "interrupted", program=list(options.program)))
        self._watch: ProcessWatch | None = None
        # By the stem of each child's files: how often it had saved, and its report.
        self._children: dict[str, tuple[int, Report]] = {}
        self._pending: list[Finding] = []
        self._shown: set[str] = set()
        # Whether an error or a warning has been shown.
        self._has_faults = False
        self._heard_at: dict[str, float] = {}
        self._lock = threading.RLock()
        self._is_written = False

    def run(self) -> int:
        with self._job as job:
            if self._known is not None:
                job.board.write(job.folder / BASELINE, to_json(self._known))
            self._write_draft()
            if self._options.program[0] == "--":
                return self._conclude(*self._run_command())
            with before_sigterm(self._terminated) if self._outputs else nullcontext():
                ended, status = self._run_script()
                return status if self._member and self._member.is_forked else self._conclude(ended, status)

    def _run_command(self) -> tuple[Ending, int]:
        status = self._job.run(command_for(self._options.program))
        if status < 0:
            return "interrupted", status
        # A launcher's status says only that something went wrong.
        endings = {process.ended for process in self._job.processes() if status}
        telling: tuple[Ending, ...] = ("exception", "interrupted")
        return next((ending for ending in telling if ending in endings), "finished"), status

    def _run_script(self) -> tuple[Ending, int]:
        plan = self._job.plan
        self._member = member = Member(plan, board=self._job.board)
        self._watch = watch = ProcessWatch(self._options, member, self._baseline, self._hear_own)
        # Importing torch ourselves would come before the script has set the variables that torch reads.
        AfterImport("torch", lambda _: join(plan) if member.is_forked else self._start(watch), not_during="gradblame")
        error = run_program(self._options.program)
        member.is_ending = True
        if error is not None:
            clean_traceback(error)
        status = 1 if isinstance(error, Exception) and member.swept_up_by else announce(error)
        ended = member.stopped_by or ending_of(error)
        wait_for_threads()
        if member.is_forked:
            return ended, status
        self._so_far = watch.finish(ended, None if isinstance(error, SystemExit) else error)
        self._watch = None
        member.sign_off(ended)
        self._write_draft()
        # Now, since these are what ends the children of multiprocessing, or waits for them.
        atexit._run_exitfuncs()
        self._job.wait(patient=ended != "interrupted")
        return self._so_far.run.ended, status

    def _start(self, watch: ProcessWatch) -> None:
        with no_collection():
            watch.start()
        follow_forks(self._job.plan)

    def _conclude(self, ended: Ending, status: int) -> int:
        with self._lock:
            self._read_children()
            report = self._merged(self._job.stopped_by or ended, final=True)
            for finding in report.findings:
                self._show(finding)
            if self._table:
                self._printer.table(report)
            self._printer.summary(report)
            self._write(report)
        if report.run.ended == "halted":
            return 1
        if self._job.stopped_by == "steps":
            # Its launchers were cut short, so only a crash of its own counts against the job.
            status = int(any(process.ended == "exception" for process in self._job.processes()))
        return int(self._strict and (self._has_faults or bool(self._unseen()))) if status == 0 else status

    def _merged(self, ended: Ending, final: bool = False) -> Report:
        own = self._so_far
        reports = [report for _, report in self._children.values()]
        if own.run.passes or own.run.steps or own.findings or own.run.internal_errors or not reports:
            reports.insert(0, own)
        with own_imports() if final else nullcontext():
            report = combine(reports, compare=final)
        unseen = [Unchecked("processes", names)] if final and (names := self._unseen()) else []
        run = replace(report.run, ended=ended, program=own.run.program, unchecked=[*report.run.unchecked, *unseen])
        if self._rank is not None:
            run = replace(run, launched=True, ranks=run.ranks or [self._rank])
        return self._baseline.applied_to(replace(report, run=run))

    def _unseen(self) -> list[str]:
        return [*self._job.unwatched(), *self._job.unfinished()]

    def _hear_own(self, finding: Finding | None) -> None:
        with self._lock:
            self._catch_up()
            if finding is None:
                return
            if finding.kind != "split-replicas" and (finding.blame or not self._children):
                self._show(finding)
            else:
                self._pending.append(finding)
            self._write_draft()

    def _hear_children(self) -> None:
        with self._lock:
            if self._is_written:
                return
            if self._read_children():
                self._write_draft()
                self._pending = self._merged("interrupted").findings
            for finding in self._pending:
                waited = time.monotonic() - self._heard_at.setdefault(shown_flag(finding), time.monotonic())
                if waited >= self._patience(finding):
                    self._show(finding)

    def _patience(self, finding: Finding) -> float:
        """How long it waits for the job's end: to follow the launcher's traceback, or for its cause on another rank."""
        if finding.kind == "split-replicas":
            return math.inf
        is_crash = any(event.role == "failed" for event in finding.events)
        # A process that trains may be killed when its peer crashes, as Lightning's is, and so can't wait.
        return _HOLD_S if not finding.blame or (is_crash and not (self._member and self._member.trains)) else 0

    def _read_children(self) -> bool:
        """Whether any had news."""
        fresh = [each for each in self._job.processes() if each.saves > self._children.get(each.stem, (0,))[0]]
        for process in fresh:
            try:
                report = from_json(self._job.board.read(process.files(REPORT)))
            except (OSError, ReportError):
                # Counted, so that the job can't pass for a clean one.
                _, last = self._children.get(process.stem, (0, Report(Run(self._options.level, 0, "interrupted"))))
                report = replace(last, run=replace(last.run, internal_errors=last.run.internal_errors + 1))
            self._children[process.stem] = process.saves, report
        return bool(fresh)

    def _show(self, finding: Finding) -> None:
        flag = shown_flag(finding)
        if flag not in self._shown and not self._baseline.covers(finding):
            self._has_faults |= finding.severity != "note"
            if not self._job.board.has_flag(flag):
                self._printer.finding(finding)
        self._shown.add(flag)

    def _write_draft(self) -> None:
        with self._lock:
            if not self._is_written:
                self._outputs.write_draft(lambda: self._merged("interrupted"))

    def _terminated(self) -> None:
        # Never released, so that no other thread is midway through a file when the process dies.
        self._lock.acquire()
        if not self._is_written:
            self._catch_up()
            # The signal may have gone to the whole job, whose other processes are saving their reports too.
            deadline = time.monotonic() + 2
            while self._job.training() and time.monotonic() < deadline:
                time.sleep(0.05)
            self._read_children()
            self._write(self._merged("interrupted", final=True))

    def _abandon(self) -> None:
        """The job has been stopped, and the program's thread is stuck, as in a collective whose peers are gone."""
        self._catch_up()
        status = self._conclude("halted", 1)
        self._job.__exit__()
        os._exit(status)

    def _catch_up(self) -> None:
        if (watch := self._watch) is not None:
            self._so_far = watch.snapshot()

    def _write(self, report: Report) -> None:
        self._outputs.write(report, self._could_not_write)
        self._is_written = True

    def _could_not_write(self, error: Exception) -> None:
        if isinstance(error, ReportError):
            self._printer.line(f"gradblame: {error}")
        elif os.environ.get("GRADBLAME_RAISE"):
            raise error
        else:
            self._printer.line(f"gradblame: internal error while writing the report: {error!r}")


def _read_baseline(path: str) -> Report:
    try:
        return read_report(path)
    except ReportError as error:
        raise ReportError(f"--baseline needs a report that --json wrote: {error}") from None


def _terminal() -> str | None:
    try:
        return os.ttyname(0)
    except (AttributeError, OSError):
        return None
