"""A watch for faults: it runs every rule, and reports what they find."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gradblame.compat.errors import Failure, failure_of, may_be_about_missing_value, message_of
from gradblame.compat.support import obstacle_to_tracing
from gradblame.compat.tensors import quietly
from gradblame.compat.tracebacks import chained
from gradblame.kinds.catalog import rules
from gradblame.kinds.split_replicas.evidence.replica_export import exported
from gradblame.kinds.split_replicas.evidence.replicas import Replicas
from gradblame.recorder.events import Failed, PassFinished, PassStarting, RunEnded
from gradblame.recorder.guard import Guard
from gradblame.recorder.pass_hooks import PassHooks
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.update_hooks import UpdateHooks
from gradblame.recorder.watch import Listener, Tracker, Verdict, Watch, running
from gradblame.render.printer import Printer
from gradblame.report.model import Ending, Finding, Report, Run
from gradblame.report.versions import PYTHON, library_versions
from gradblame.session.curves import loss_curves, update_curves
from gradblame.session.ending import ending_of
from gradblame.session.findings import Findings
from gradblame.session.modules import layer_rows, module_rows
from gradblame.session.totals import totals, with_inner
from gradblame.settings import Options
from gradblame.source.flow import uses_result_of
from gradblame.source.sites import CallStack, entries
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.extra_tracing import ExtraTracing
from gradblame.trackers.figures import Figures
from gradblame.trackers.guesses import Guesses
from gradblame.trackers.history import History
from gradblame.trackers.registrations import Registrations
from gradblame.trackers.spot_checks import SpotChecks
from gradblame.wording.findings import finding_for

# Any other error of `autograd.grad` may be one that the program expects.
_NEVER_EXPECTED = (Failure.FREED, Failure.OUTDATED, Failure.READY_TWICE, Failure.NAN_GRADIENT)
# A loop that catches the same error at every step is diagnosed only this many times.
_DIAGNOSES_PER_PLACE = 3


class Stop(SystemExit):
    """Unwinds the program for `--halt` and `--steps`. No `except Exception` catches it."""

    def __init__(self, ended: Ending) -> None:
        super().__init__(1 if ended == "halted" else 0)
        self.ended = ended


class Session(Listener):
    """Only the innermost session records, as with a script's own `watch()` under `gradblame run`.

    So it passes its findings and totals to the one around it, and lets that one stop the program.
    """

    def __init__(
        self, options: Options, on_finding: Callable[[Finding], None] | None = None, more: Sequence[type[Tracker]] = ()
    ) -> None:
        # Outermost first.
        self._around = [each.listener for each in list(running) if isinstance(each.listener, Session)]
        outer = self._around[-1] if self._around else None
        options = options.inside(outer.options) if outer else options
        self.options: Options = options
        self.on_pass: Callable[[tuple[Tensor, ...]], None] | None = self._tell_outer_of_pass if outer else None
        # Called once, just before the program is unwound.
        self.on_stop: Callable[[Ending], None] | None = None
        self.stopped_by: Ending | None = None
        self.may_stop: bool = options.steps is not None or bool(outer and outer.may_stop)
        self._on_finding = on_finding
        self._guard = Guard(_say)
        if options.level != "light" and (obstacle := obstacle_to_tracing()):
            _say(f"{obstacle}; using level light instead.")
            self.options = options = replace(options, level="light", focus=None)
        self.watch = Watch([*_trackers(options), *more], options, self._guard, self)
        self._locator = self.watch.locator
        self._findings = Findings(options.ignore, self._locator)
        # The finding for the last error of a pass waits, so that it prints after PyTorch's traceback.
        self._held: Finding | None = None
        self._held_is_probe = False
        self._held_at: CallStack | None = None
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
        return next((each for each in reversed(self._around) if each.watch in running), None)

    @property
    def _inner(self) -> Session | None:
        listeners = (each.listener for each in list(running))
        return next((each for each in listeners if isinstance(each, Session) and each.outer is self), None)

    @property
    def findings(self) -> list[Finding]:
        return self._guard.call(self._findings.in_order) or []

    @property
    def step(self) -> int:
        self._guard.call(self.watch.catch_up)
        return self.watch.journal.step

    def start(self) -> None:
        try:
            self.watch.start()
        except Exception as error:
            self._guard.call(self.watch.stop)
            self._guard.caught(error)

    def stop(self, ended: Ending) -> Report:
        self._guard.call(self.watch.stop)
        self._guard.call(self.flush)
        with quietly():
            self._guard.call(self.watch.announce, RunEnded(ended == "finished", ended in ("steps", "halted")))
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
        self._guard.call(self.watch.catch_up)
        held = self._held
        waiting = [held] if held is not None and not self._guard.call(self._findings.is_silenced, held) else []
        findings = [*waiting, *self.findings]
        versions = self._guard.call(self._versions, findings) or {}
        run = self._guard.call(totals, self.watch, self.options, ended)
        run = run or Run(self.options.level, 0, ended, self._guard.errors, list(self.options.program))
        is_ignored = "split-replicas" in self.options.ignore
        replicas = [] if is_ignored else self._guard.call(exported, self.watch.get(Replicas), self._locator) or []
        report = Report(run, findings, replicas=replicas, versions=versions)
        report = self._guard.call(self._with_figures, report) or report
        report = replace(report, run=replace(run, internal_errors=self._guard.errors))
        if self._inside:
            report = with_inner(report, self._inside)
        return with_inner(report, inner.report(ended)) if (inner := self._inner) else report

    def report_so_far(self) -> Report:
        """For the program's own thread. Unlike `report`, it may wait for a device, and so has the very last steps."""
        with quietly():
            self._guard.call(self.watch.get(History).complete)
        return self.report("finished")

    def _with_figures(self, report: Report) -> Report:
        report = replace(report, losses=loss_curves(self.watch))
        if not self.options.figures or self.watch.light:
            return report
        figures = self.watch.get(Figures)
        updates = update_curves(self.watch, figures.optimizer_names)
        return replace(report, modules=module_rows(figures), layers=layer_rows(figures), updates=updates)

    def _versions(self, findings: Iterable[Finding]) -> dict[str, str]:
        names = {event.file for finding in findings for event in finding.events if event.in_library}
        files = [file.filename for file in list(self._locator.files.values()) if file.name in names]
        libraries = library_versions(map(self._locator.ownership.package_of, files))
        return libraries | {"python": PYTHON, "torch": str(torch.__version__)}

    def flush(self) -> list[Finding]:
        """Report the finding for an error that the program caught."""
        held, self._held = self._held, None
        if held is not None and self._held_is_probe:
            held = replace(held, severity="note", notes=[*held.notes, "the program caught this error and went on."])
        return [] if held is None else self._guard.call(self._publish, [held]) or []

    def explain(self, error: BaseException) -> list[Finding]:
        """The finding for an exception that has reached the top, even if it was reported before."""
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
        self.watch.catch_up()
        for each in chained(error):
            identity = id(each), message_of(each)
            if identity == self._explained_inside:
                return None
            if self._held is not None and self._last_error == identity:
                return self._held
            if (failure := failure_of(each)) is not None and self._last_error != identity:
                self._mark_as_explained(each)
                self.watch.names.unwound = [entry.tb_frame for entry in entries(each.__traceback__)][::-1]
                try:
                    with self.watch.muted():
                        return self._diagnose(failure, each, self._locator.stack_of_error(each.__traceback__), None)
                finally:
                    self.watch.names.unwound = None
        if self._held and self._held_at and may_be_about_missing_value(error):
            stack = self._locator.stack_of_error(error.__traceback__)
            if stack.origin and uses_result_of(self._held_at, stack):
                place = f"{stack.origin.file.name}:{stack.origin.line}"
                note = (
                    f"this error was caught, and its missing result then caused the {type(error).__name__} at {place}."
                )
                self._held = replace(self._held, notes=[*self._held.notes, note])
                return self._held
        return None

    def _mark_as_explained(self, error: BaseException) -> None:
        """An outer session has no record of this error, and would report it again, as unexplained."""
        for session in self._around:
            session._explained_inside = id(error), message_of(error)

    def _diagnose(
        self, failure: Failure, error: BaseException, stack: CallStack, active: ActivePass | None
    ) -> Finding | None:
        verdict = next(self.watch.verdicts(Failed(failure, error, stack, active)), None)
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

    def heard(self, event: object, verdicts: Iterator[Verdict]) -> None:
        if type(event) is PassFinished:
            self._publish(event.active.held)
        findings = [self._worded(verdict) for verdict in verdicts]
        if type(event) is PassStarting:
            event.active.held = findings
        elif findings:
            self._publish(findings)

    def pass_failed(self, active: ActivePass, error: BaseException) -> None:
        failure, record = failure_of(error), active.record
        # An error in a nested pass arrives here again for each pass around it.
        if failure is None or (self._held is not None and self._last_error == (id(error), message_of(error))):
            return
        self._last_error = id(error), message_of(error)
        self._mark_as_explained(error)
        earlier = self._failures.setdefault((failure, record.stack), [])
        if len(earlier) < _DIAGNOSES_PER_PLACE and (found := self._diagnose(failure, error, record.stack, active)):
            earlier.append(found)
        self._held, self._held_at = earlier[-1] if earlier else None, record.stack
        # Libraries and careful programs try `autograd.grad` to see whether a gradient exists.
        self._held_is_probe = failure not in _NEVER_EXPECTED and not record.fills_grad
        self.may_stop = True

    def maybe_stop(self, coming_step: int | None) -> None:
        if self._held is not None:
            self._guard.call(self.flush)
        while self._deferred:
            with self.watch.muted():
                self._deferred.pop(0)()
        limit = self.options.steps
        self.may_stop = self._must_halt or limit is not None
        if coming_step is not None and self._inside:
            coming_step += self._inside.run.steps
        if outer := self.outer:
            outer.maybe_stop(None if coming_step is None else outer.watch.journal.steps + coming_step)
            self.may_stop |= outer.may_stop
        if self._must_halt or (limit is not None and coming_step is not None and coming_step > limit):
            if self.stopped_by is None:
                self.stopped_by = "halted" if self._must_halt else "steps"
                if self.on_stop is not None:
                    self._guard.call(self.on_stop, self.stopped_by)
            raise Stop(self.stopped_by)


def _trackers(options: Options) -> list[type[Tracker]]:
    shared = [PassHooks, UpdateHooks, ExtraTracing, Registrations, Bookkeeper, SpotChecks, History, Guesses]
    return [*shared, *rules(), *([Figures] if options.figures else [])]


def _say(text: str) -> None:
    Printer().line(f"gradblame: {text}")
