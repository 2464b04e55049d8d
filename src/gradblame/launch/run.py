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
from gradblame.launch import sigterm
from gradblame.launch.clashes import own_imports
from gradblame.launch.job import Job, until
from gradblame.launch.joining import follow_forks, join
from gradblame.launch.member import RESULT, Member
from gradblame.launch.outputs import Outputs
from gradblame.launch.program import announce, no_collection, run_program, wait_for_threads
from gradblame.launch.watched import BASELINE, ProcessWatch, shown_flag
from gradblame.render.printer import Printer
from gradblame.report.baseline import Baseline, read_baseline
from gradblame.report.codec import ReportError, from_json, to_json
from gradblame.report.model import PROCESSES, Ending, Finding, Report, Run, Unchecked
from gradblame.report.ranks import launcher_rank
from gradblame.report.redaction import without_arguments
from gradblame.session.ending import clean_traceback, ending_of
from gradblame.session.merging import combine
from gradblame.settings import Options

_HOLD_S = 15


class RunCommand:
    """Refuses a damaged baseline or an unwritable path when it is made, before any training."""

    def __init__(self, options: Options, table: bool, baseline: str | None, **paths: str | None) -> None:
        self._known = read_baseline(baseline)
        self._baseline, self._table, self._rank = Baseline(self._known), table, launcher_rank()
        self._outputs = Outputs(**paths, rank=self._rank, inputs=[*options.program, baseline or ""])
        self._options = options = replace(
            options,
            folder=os.getcwd(),
            strict=options.strict or options.halt,
            figures=bool(table or paths["json"] or paths["html"]),
            terminal=_terminal() if options.pdb else None,
        )
        self._printer = Printer(options.notes, options.program, self._rank is not None)
        # Without the program's arguments, because these options go into the environment, which loggers upload.
        inherited = asdict(replace(options, program=tuple(without_arguments(options.program))))
        may_stop = options.halt or options.pdb or options.steps is not None
        self._job = Job("gradblame.launch.watched:ChildWatch", inherited, may_stop)
        self._job.on_poll, self._job.on_stuck = self._hear_children, self._abandon
        # These three are this process's own, if the program runs in it.
        self._member: Member | None = None
        self._watch: ProcessWatch | None = None
        self._own = self._blank = Report(Run(options.level, 0, "interrupted", program=list(options.program)))
        # By the name of each child's status: how often it had saved, and its report.
        self._children: dict[str, tuple[int, Report]] = {}
        self._pending: list[Finding] = []
        # By `shown_flag`: when each pending finding was first heard of, and which findings have been dealt with.
        self._heard_at: dict[str, float] = {}
        self._shown: set[str] = set()
        self._has_faults = self._is_written = False
        self._lock = threading.RLock()

    def run(self) -> int:
        with self._job as job:
            if self._known is not None:
                job.board.write(BASELINE, to_json(self._known))
            self._write_draft()
            ended, status = self._run_command() if self._options.program[0] == "--" else self._run_script()
            return status if self._member and self._member.is_forked else self._conclude(ended, status)

    def _run_command(self) -> tuple[Ending, int]:
        status = self._job.run(self._options.program[1:])
        # A launcher's status says only that something went wrong. Its processes know what.
        endings = {each.ended for each in self._job.board.statuses()}
        if status > 0 and "exception" in endings:
            return "exception", status
        return "interrupted" if status < 0 or (status and "interrupted" in endings) else "finished", status

    def _run_script(self) -> tuple[Ending, int]:
        plan = self._job.plan
        self._member = member = Member(plan, self._job.board)
        self._watch = watch = ProcessWatch(self._options, member, self._baseline, self._hear_own)

        def start(_: object) -> None:
            if member.is_forked:
                return join(plan)
            with no_collection():
                watch.start()
            follow_forks(plan)

        sigterm.arm(self._terminated)
        # We must not import torch before the script has set the variables that torch reads.
        AfterImport("torch", start, not_during="gradblame")
        error = run_program(self._options.program)
        member.is_ending = True
        clean_traceback(error)
        status = 1 if isinstance(error, Exception) and member.stopped_elsewhere else announce(error)
        ended = member.stopped_by or ending_of(error)
        wait_for_threads()
        if member.is_forked:
            return ended, status
        self._own, self._watch = watch.stop(ended, None if isinstance(error, SystemExit) else error), None
        member.status.ended = ended
        member.post()
        self._write_draft()
        # Before the report, because multiprocessing's exit handler ends its children, or waits for them.
        atexit._run_exitfuncs()
        self._job.wait(patient=ended != "interrupted")
        return self._own.run.ended, status

    def _conclude(self, ended: Ending, status: int) -> int:
        with self._lock:
            self._read_children()
            report = self._merged(self._job.stopped_by or ended, final=True)
            self._print(report)
            self._write(report)
        if report.run.ended == "halted":
            return 1
        if self._job.stopped_by == "steps":
            # We ended its launchers, so their status says nothing. Only a crash counts.
            status = int(any(each.ended == "exception" for each in self._job.board.statuses()))
        return status or int(self._options.strict and (self._has_faults or report.run.has_missed_processes))

    def _print(self, report: Report) -> None:
        for finding in report.findings:
            self._show(finding)
        if self._table:
            self._printer.table(report)
        self._printer.summary(report)

    def _merged(self, ended: Ending = "interrupted", final: bool = False) -> Report:
        reports = [report for _, report in self._children.values()]
        if self._own.has_content or not reports:
            reports.insert(0, self._own)
        with own_imports() if final else nullcontext():
            report = combine(reports, compare=final)
        run = replace(report.run, ended=ended, program=self._own.run.program)
        if final and (missed := [*self._job.unwatched(), *self._job.unfinished()]):
            run = replace(run, unchecked=[*run.unchecked, Unchecked(PROCESSES, missed)])
        if self._rank is not None:
            run = replace(run, launched=True, ranks=run.ranks or [self._rank])
        return self._baseline.applied_to(replace(report, run=run))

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
                self._pending = self._merged().findings
            for finding in self._pending:
                waited = time.monotonic() - self._heard_at.setdefault(shown_flag(finding), time.monotonic())
                if waited >= self._delay_of(finding):
                    self._show(finding)

    def _delay_of(self, finding: Finding) -> float:
        """A crash should follow the launcher's traceback, and a finding with no line may get one from another rank."""
        if finding.kind == "split-replicas":
            return math.inf
        # If this process trains, it can't wait: Lightning kills it when another rank crashes.
        can_wait = not (self._member and self._member.status.trains)
        return _HOLD_S if not finding.blame or (finding.is_crash and can_wait) else 0

    def _read_children(self) -> bool:
        """Whether any had news."""
        fresh = [each for each in self._job.board.statuses() if each.saves > self._children.get(each.name, (0,))[0]]
        for status in fresh:
            try:
                report = from_json(self._job.board.read(status.name + RESULT))
            except (OSError, ReportError):
                # An internal error, so that the job doesn't look clean.
                _, last = self._children.get(status.name, (0, self._blank))
                report = replace(last, run=replace(last.run, internal_errors=last.run.internal_errors + 1))
            self._children[status.name] = status.saves, report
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
                self._outputs.write_draft(self._merged)

    def _terminated(self) -> None:
        # Never released, so that no other thread is writing a file when the process dies.
        self._lock.acquire()
        if not self._is_written:
            self._catch_up()
            # The signal may have gone to the whole job, whose other processes are saving their reports too.
            until(lambda: not self._job.training(), 2)
            self._read_children()
            # The files come first, because printing may block.
            self._write(report := self._merged(final=True))
            self._print(report)

    def _abandon(self) -> None:
        """The job has been stopped, but the program's thread is stuck, as in a collective whose peers are gone."""
        self._catch_up()
        status = self._conclude("halted", 1)
        self._job.__exit__()
        os._exit(status)

    def _catch_up(self) -> None:
        if (watch := self._watch) is not None:
            self._own = watch.snapshot()

    def _write(self, report: Report) -> None:
        self._outputs.write(report, lambda problem: self._printer.line(f"gradblame: {problem}"))
        self._is_written = True


def _terminal() -> str | None:
    try:
        return os.ttyname(0)
    except OSError:
        return None
