"""One watch: it starts and stops the recorder, consults the rules, and hands out what they find."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from gradblame.compat.errors import Failure, failure_of, message_of
from gradblame.compat.support import obstacle_to_tracing
from gradblame.compat.tensors import quietly
from gradblame.compat.tracebacks import chained, clean_traceback
from gradblame.explain.wording import finding_for
from gradblame.record import pause
from gradblame.record.events import Failed, PassFinished, PassStarting, RunEnded, UpdateStarting
from gradblame.record.evidence import Evidence
from gradblame.record.figures import Figures
from gradblame.record.guard import Guard
from gradblame.record.passes import ActivePass
from gradblame.record.recorder import Recorder
from gradblame.record.replica_export import exported
from gradblame.render.printer import Printer
from gradblame.report.model import Ending, Finding, Report, Run
from gradblame.report.versions import PYTHON, library_versions
from gradblame.session.dispatcher import Dispatcher, Verdict
from gradblame.session.ending import ending_of
from gradblame.session.findings import Findings
from gradblame.session.nesting import inherited, with_inner
from gradblame.session.rules import RULES
from gradblame.session.totals import totals
from gradblame.settings import Options
from gradblame.source.ownership import Ownership
from gradblame.source.sites import CallStack, Locator, entries

__all__ = ["Session", "Stop", "clean_traceback"]

# Any other error of `autograd.grad` may be one that the program expects.
_NEVER_EXPECTED = (Failure.FREED, Failure.OUTDATED, Failure.READY_TWICE, Failure.NAN_GRADIENT)
# A loop that swallows the same error at every step is diagnosed only so often.
_DIAGNOSES_PER_PLACE = 3


class Stop(SystemExit):
    """Unwinds the program for `--halt` and `--steps`. No `except Exception` catches it."""

    def __init__(self, ended: Ending) -> None:
        super().__init__(1 if ended == "halted" else 0)
        self.ended = ended


class Session:
    """Only the innermost session records, as with a script's own `watch()` under `gradblame run`.

    So it passes its findings and totals to the one around it, and lets that one stop the program.
    """

    def __init__(self, options: Options, on_finding: Callable[[Finding], None] | None = None) -> None:
        # Outermost first.
        self._around = [each.listener for each in list(pause.recorders) if isinstance(each.listener, Session)]
        outer = self._around[-1] if self._around else None
        options = inherited(options, outer.options) if outer else options
        self.options: Options = options
        self.on_pass: Callable[[tuple[Tensor, ...]], None] | None = self._tell_outer_of_pass if outer else None
        # Called once, just before the program is unwound.
        self.on_stop: Callable[[Ending], None] | None = None
        self.stopped_by: Ending | None = None
        self.may_stop: bool = options.steps is not None or bool(outer and outer.may_stop)
        self.needs_every_update = False
        self._on_finding = on_finding
        self._guard = Guard(_say)
        if options.level != "light" and (obstacle := obstacle_to_tracing()):
            _say(f"{obstacle}; stepping down to level light.")
            self.options = options = replace(options, level="light", focus=None)
        self._locator = Locator(Ownership(options.libraries, options.script), options.folder)
        self._findings = Findings(options.ignore, self._locator)
        self._recorder = Recorder(options.level, options.focus, self._locator, self._guard, self)
        self._evidence = Evidence(self._recorder, self._locator)
        if options.figures and not self._recorder.light:
            self._recorder.figures = Figures(self._evidence, self._guard, self._recorder.may_look)
        self._dispatcher = Dispatcher(
            RULES, self._evidence, lambda request: request.apply(self._recorder), self._guard.caught
        )
        # The finding for the last error of a pass waits, so that it prints after PyTorch's traceback.
        self._held: Finding | None = None
        self._held_is_probe = False
        self._last_error: tuple[int, str] | None = None
        self._failures: dict[tuple[Failure, CallStack], list[Finding]] = {}
        self._must_halt = False
        self._deferred: list[Callable[[], None]] = outer._deferred if outer else []
        # What the sessions that have ended inside this one covered, and the last error that they explained.
        self._inside: Report | None = None
        self._explained_inside: tuple[int, str] | None = None

    @property
    def outer(self) -> Session | None:
        """The nearest session that was running when this one was made, and still is."""
        return next((each for each in reversed(self._around) if each._recorder in pause.recorders), None)

    @property
    def _inner(self) -> Session | None:
        running = (each.listener for each in list(pause.recorders))
        return next((each for each in running if isinstance(each, Session) and each.outer is self), None)

    @property
    def findings(self) -> list[Finding]:
        return self._guard.call(self._findings.in_order) or []

    @property
    def step(self) -> int:
        self._guard.call(self._recorder.catch_up)
        return self._recorder.journal.step

    def start(self) -> None:
        try:
            self._recorder.start()
        except Exception as error:
            self._guard.call(self._recorder.stop)
            self._guard.caught(error)

    def stop(self, ended: Ending) -> Report:
        self._guard.call(self._recorder.stop)
        self._guard.call(self._recorder.replicas.fetch)
        self._guard.call(self.flush)
        self._guard.call(self._recorder.last_look)
        with quietly():
            self._guard.call(self.announce, RunEnded(ended == "finished", ended in ("steps", "halted")))
        report = self.report(ended)
        if outer := self.outer:
            outer._inside = with_inner(outer._inside, report) if outer._inside else report
        return report

    def finish(self, error: BaseException | None) -> Report:
        """Stop, and explain `error` if the program ended with one."""
        try:
            if error is not None:
                self.explain(error)
        finally:
            report = self.stop(self.stopped_by or (error.ended if isinstance(error, Stop) else ending_of(error)))
        return report

    def halt(self) -> None:
        """Unwind the program before its next pass or update."""
        self._must_halt = self.may_stop = True

    def defer(self, action: Callable[[], None]) -> None:
        """Call `action` before the next pass or update, from beneath the program's own frames."""
        self._deferred.append(action)
        self.may_stop = True

    def report(self, ended: Ending) -> Report:
        self._guard.call(self._recorder.catch_up)
        held, figures = self._held, self._recorder.figures
        waiting = [held] if held is not None and not self._guard.call(self._findings.is_silenced, held) else []
        findings = [*waiting, *self.findings]
        modules, losses = (figures and self._guard.call(figures.result)) or ([], [])
        versions = self._guard.call(self._versions, findings) or {}
        run = self._guard.call(totals, self._recorder, self.options, ended)
        run = run or Run(self.options.level, 0, ended, self._guard.errors, list(self.options.program))
        is_ignored = "split-replicas" in self.options.ignore
        replicas = [] if is_ignored else self._guard.call(exported, self._recorder.replicas, self._locator) or []
        report = Report(run, findings, modules=modules, losses=losses, replicas=replicas, versions=versions)
        if self._inside:
            report = with_inner(report, self._inside)
        return with_inner(report, inner.report(ended)) if (inner := self._inner) else report

    def _versions(self, findings: Iterable[Finding]) -> dict[str, str]:
        names = {event.file for finding in findings for event in finding.events if event.in_library}
        files = [file.filename for file in list(self._locator.files.values()) if file.name in names]
        libraries = library_versions(map(self._locator.ownership.package_of, files))
        return libraries | {"python": PYTHON, "torch": str(torch.__version__)}

    def flush(self) -> list[Finding]:
        """Hand out the finding for an error that the program caught."""
        held, self._held = self._held, None
        if held is not None and self._held_is_probe:
            held = replace(held, severity="note", notes=[*held.notes, "the program caught this error and went on."])
        return [] if held is None else self._guard.call(self._publish, [held]) or []

    def explain(self, error: BaseException) -> list[Finding]:
        """The finding for an exception that has reached the top, even if it was handed out before."""
        if inner := self._inner:
            return inner.explain(error)
        with quietly():
            found = self._guard.call(self._finding_for, error)
        if found is self._held:
            self._held = None
        self._guard.call(self.flush)
        if found is None or self._guard.call(self._findings.is_silenced, found):
            return []
        return self._guard.call(self._publish, [found]) or [found]

    def _finding_for(self, error: BaseException) -> Finding | None:
        self._recorder.catch_up()
        for each in chained(error):
            identity = id(each), message_of(each)
            if identity == self._explained_inside:
                return None
            if self._held is not None and self._last_error == identity:
                return self._held
            if (failure := failure_of(each)) is not None and self._last_error != identity:
                self._spare_the_outer(each)
                self._evidence.unwound = [entry.tb_frame for entry in entries(each.__traceback__)][::-1]
                try:
                    with self._recorder.muted():
                        return self._diagnose(failure, each, self._locator.stack_of_error(each.__traceback__), None)
                finally:
                    self._evidence.unwound = None
        return None

    def _spare_the_outer(self, error: BaseException) -> None:
        """It has no record of this error, and would call it unexplained when it reaches the top."""
        for session in self._around:
            session._explained_inside = id(error), message_of(error)

    def _diagnose(
        self, failure: Failure, error: BaseException, stack: CallStack, active: ActivePass | None
    ) -> Finding | None:
        verdict = next(self._dispatcher.verdicts(Failed(failure, error, stack, active)), None)
        return self._worded(verdict, stack) if verdict else None

    def _worded(self, verdict: Verdict, failed_at: CallStack | None = None) -> Finding | None:
        return self._guard.call(finding_for, verdict.cause, self._locator, verdict.cut_short, failed_at)

    def _publish(self, findings: Iterable[Finding | None]) -> list[Finding]:
        found = [each for each in findings if each]
        news = [new for each in found if (new := self._findings.add(each)) is not None]
        for finding in news:
            if self.options.halt and finding.severity != "note":
                self.halt()
            if self._on_finding is not None:
                self._guard.call(self._on_finding, finding)
        if found and (outer := self.outer):
            outer._publish(found)
            self.may_stop |= outer.may_stop
        return news

    def _tell_outer_of_pass(self, roots: tuple[Tensor, ...]) -> None:
        if (outer := self.outer) and outer.on_pass:
            outer.on_pass(roots)
        else:
            self.on_pass = None

    # What follows is the recorder's Listener.

    def announce(self, event: object) -> None:
        if type(event) is PassFinished:
            self._publish(event.active.held)
        findings = [self._worded(verdict) for verdict in self._dispatcher.verdicts(event)]
        if type(event) is PassStarting:
            event.active.held = findings
        elif findings:
            self._publish(findings)
        if type(event) is UpdateStarting:
            self.needs_every_update = any(getattr(rule, "needs_every_update", False) for rule in self._dispatcher.rules)

    def pass_failed(self, active: ActivePass, error: BaseException) -> None:
        failure, record = failure_of(error), active.record
        # An error in a nested pass comes by again for each pass around it.
        if failure is None or (self._held is not None and self._last_error == (id(error), message_of(error))):
            return
        self._last_error = id(error), message_of(error)
        self._spare_the_outer(error)
        earlier = self._failures.setdefault((failure, record.stack), [])
        if len(earlier) < _DIAGNOSES_PER_PLACE and (found := self._diagnose(failure, error, record.stack, active)):
            earlier.append(found)
        self._held = earlier[-1] if earlier else None
        # Libraries and careful programs try `autograd.grad` to see whether a gradient exists.
        self._held_is_probe = failure not in _NEVER_EXPECTED and not record.fills_grad
        self.may_stop = True

    def maybe_stop(self, coming_step: int | None) -> None:
        """A moment between passes and updates, at which the program may be unwound."""
        if self._held is not None:
            self._guard.call(self.flush)
        while self._deferred:
            with self._recorder.muted():
                self._deferred.pop(0)()
        limit = self.options.steps
        self.may_stop = self._must_halt or limit is not None
        if coming_step is not None and self._inside:
            coming_step += self._inside.run.steps
        if outer := self.outer:
            outer.maybe_stop(None if coming_step is None else outer._recorder.journal.steps + coming_step)
            self.may_stop |= outer.may_stop
        if self._must_halt or (limit is not None and coming_step is not None and coming_step > limit):
            if self.stopped_by is None:
                self.stopped_by = "halted" if self._must_halt else "steps"
                if self.on_stop is not None:
                    self._guard.call(self.on_stop, self.stopped_by)
            raise Stop(self.stopped_by)


def _say(text: str) -> None:
    Printer(False, ()).line(f"gradblame: {text}")
