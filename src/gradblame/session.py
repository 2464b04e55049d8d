"""One watch: it starts and stops the recorder, consults the detectors, and hands out what they find."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from torch import Tensor

from gradblame.compat.errors import Failure, failure_of, message_of
from gradblame.compat.support import obstacle_to_close_watching
from gradblame.compat.tensors import quietly
from gradblame.compat.tracebacks import chained, clean_traceback
from gradblame.diagnose.frameworks import translate
from gradblame.diagnose.panel import Panel
from gradblame.diagnose.story import Detector, Scene, Story
from gradblame.findings import Findings
from gradblame.record.guard import Guard
from gradblame.record.journal import Update
from gradblame.record.passes import Running
from gradblame.record.recorder import Recorder
from gradblame.render.printer import Printer
from gradblame.report.model import Ending, Finding, Report, Run
from gradblame.settings import Options
from gradblame.source.ownership import Ownership
from gradblame.source.sites import Locator, Trace, entries

__all__ = ["Session", "Stop", "clean_traceback"]

_PROBING = (Failure.NO_GRAPH, Failure.NO_INPUT_GRAPH, Failure.UNUSED_INPUT, Failure.OTHER)
# A loop that swallows the same error at every step is diagnosed only so often.
_DIAGNOSES_PER_PLACE = 3


class Stop(SystemExit):
    """Unwinds the program for `--halt` and `--steps`. No `except Exception` catches it."""

    def __init__(self, ended: Ending) -> None:
        super().__init__(1 if ended == "halted" else 0)
        self.ended = ended


class Session:
    def __init__(self, options: Options, on_finding: Callable[[Finding], None] | None = None) -> None:
        self.options = options
        self.on_pass: Callable[[tuple[Tensor, ...]], None] | None = None
        self.stopped_by: Ending | None = None
        self.needs_checkpoints = options.steps is not None
        self.needs_every_update = False
        self._on_finding = on_finding
        self._guard = Guard(_say)
        if options.level != "light" and (obstacle := obstacle_to_close_watching()):
            _say(f"{obstacle}; stepping down to level light.")
            self.options = options = replace(options, level="light", focus=None)
        self._locator = Locator(Ownership(options.libraries, options.script))
        self._findings = Findings(options.ignore, self._locator)
        self._recorder = Recorder(options.level, options.focus, self._locator, self._guard, self)
        self._scene = Scene(self._recorder, self._locator)
        self._panel = Panel(self._scene)
        # The finding for the last error of a pass waits, so that it prints after PyTorch's traceback.
        self._held: Finding | None = None
        self._held_is_probe = False
        self._last_error: tuple[int, str] | None = None
        self._failures: dict[tuple[Failure, Trace], list[Finding]] = {}
        self._must_halt = False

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
        self._guard.call(self.flush)
        with quietly():
            self._guard.call(self._consult, lambda detector: detector.finish(ended == "finished"))
        return self.report(ended)

    def report(self, ended: Ending) -> Report:
        self._guard.call(self._recorder.catch_up)
        journal, held, findings = self._recorder.journal, self._held, self.findings
        steps = max(journal.steps, journal.step if ended == "exception" and journal.pass_count else 0)
        watched = [[first, min(last, max(steps, 1))] for first, last in self._recorder.close_steps]
        run = Run(self.options.level, steps, ended, self._guard.errors, list(self.options.program), journal.pass_count)
        if self._recorder.saw_a_pass_closely or not journal.pass_count:
            run.watched_closely.extend(each for each in watched if each[0] <= each[1])
        waiting = [held] if held is not None and not self._guard.call(self._findings.is_silenced, held) else []
        return Report(run, [*waiting, *findings])

    def flush(self) -> list[Finding]:
        """Hand out the finding for an error that the program caught."""
        held, self._held = self._held, None
        if held is not None and self._held_is_probe:
            held = replace(held, severity="note", notes=[*held.notes, "the program caught this error and went on."])
        return [] if held is None else self._guard.call(self._publish, [held]) or []

    def explain(self, error: BaseException) -> list[Finding]:
        """The finding for an exception that has reached the top, even if it was handed out before."""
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
            if self._held is not None and self._last_error == (id(each), message_of(each)):
                return self._held
            if (failure := failure_of(each)) is not None and self._last_error != (id(each), message_of(each)):
                self._scene.unwound = [entry.tb_frame for entry in entries(each.__traceback__)][::-1]
                try:
                    with self._recorder.muted():
                        return self._diagnose(failure, each, self._locator.trace_of_error(each.__traceback__), None)
                finally:
                    self._scene.unwound = None
        return None

    def _diagnose(
        self, failure: Failure, error: BaseException, trace: Trace, running: Running | None
    ) -> Finding | None:
        failures = self._panel.failures
        try:
            story = failures.explain(failure, error, trace, running)
        except Exception as bug:
            self._guard.caught(bug)
            story = failures.unexplained(error, trace)
        if story is not None and not any(event.role == "failed" for event in story.events):
            story.tell("failed", trace, "PyTorch refuses it", story.step)
        return self._finish(story) if story is not None else None

    def _finish(self, story: Story) -> Finding:
        self._guard.call(translate, story, self._locator)
        return story.finding()

    def _publish(self, findings: Iterable[Finding]) -> list[Finding]:
        news = [new for each in findings if (new := self._findings.add(each)) is not None]
        for finding in news:
            if self.options.halt and finding.severity != "note":
                self._must_halt = self.needs_checkpoints = True
            if self._on_finding is not None:
                self._guard.call(self._on_finding, finding)
        return news

    def _ask(self, question: Callable[[Detector], Iterable[Story]]) -> list[Story]:
        stories: list[Story] = []
        for detector in tuple(self._panel.detectors):
            try:
                stories += question(detector)
            except Exception as error:
                # Its state may be half changed, and a false alarm is worse than a miss.
                self._panel.detectors.remove(detector)
                self._guard.caught(error)
        return stories

    def _consult(self, question: Callable[[Detector], Iterable[Story]]) -> None:
        if stories := self._ask(question):
            self._publish(map(self._finish, stories))

    # What follows is the recorder's Listener.

    def opened(self) -> None:
        self._consult(lambda detector: detector.opened())

    def piling_up(self) -> None:
        self._consult(lambda detector: detector.piling_up())

    def function_applied(self, function: type, args: tuple[Any, ...], result: Any) -> None:
        with self._recorder.muted():
            self._consult(lambda detector: detector.function_applied(function, args, result))

    def loss_is_not_finite(self, running: Running) -> None:
        self._consult(lambda detector: detector.loss_is_not_finite(running))

    def before_pass(self, running: Running) -> None:
        self._consult(lambda detector: detector.check_loss(running))
        running.held = self._ask(lambda detector: detector.before_pass(running))

    def after_pass(self, running: Running, result: Any) -> None:
        self._publish(map(self._finish, running.held))
        self._consult(lambda detector: detector.after_pass(running, result))

    def marked(self, running: Running) -> None:
        self._consult(lambda detector: detector.marked(running))

    def updating(self, update: Update) -> None:
        self._consult(lambda detector: detector.updating(update))
        self.needs_every_update = any(detector.needs_every_update for detector in self._panel.detectors)

    def updated(self, update: Update) -> None:
        self._consult(lambda detector: detector.updated(update))

    def pass_failed(self, running: Running, error: BaseException) -> None:
        failure, record = failure_of(error), running.record
        # An error in a nested pass comes by again for each pass around it.
        if failure is None or (self._held is not None and self._last_error == (id(error), message_of(error))):
            return
        self._last_error = id(error), message_of(error)
        earlier = self._failures.setdefault((failure, record.trace), [])
        if len(earlier) < _DIAGNOSES_PER_PLACE and (found := self._diagnose(failure, error, record.trace, running)):
            earlier.append(found)
        self._held = earlier[-1] if earlier else None
        # Libraries and careful programs try `autograd.grad` to see whether a gradient exists.
        self._held_is_probe = failure in _PROBING and not record.fills_grad
        self.needs_checkpoints = True

    def checkpoint(self, coming_step: int | None) -> None:
        """A moment between passes and updates, at which the program may be unwound."""
        if self._held is not None:
            self._guard.call(self.flush)
        limit = self.options.steps
        self.needs_checkpoints = self._must_halt or limit is not None
        if self._must_halt or (limit is not None and coming_step is not None and coming_step > limit):
            self.stopped_by = self.stopped_by or ("halted" if self._must_halt else "steps")
            raise Stop(self.stopped_by)


def _say(text: str) -> None:
    Printer(False, ()).line(f"gradblame: {text}")
