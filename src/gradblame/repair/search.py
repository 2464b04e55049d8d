"""Tries candidates, fault after fault, until the program runs clean."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce

from gradblame.launch.rerun.task import Training
from gradblame.repair import numbers, recipes, sharing
from gradblame.repair.candidate import (
    Candidate,
    FreezesStart,
    Harmful,
    MakesTermConstant,
    Promise,
    Rejected,
    SameLosses,
)
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.edits import apply
from gradblame.repair.recipes.retain import calls_at, without_retain
from gradblame.repair.scopes import check_names
from gradblame.repair.verdict import Judgement
from gradblame.report.model import Finding
from gradblame.report.remedies import DetachState, DropRetain, OutOfPlace, Remedy, ResetState, UseName, UseNoGrad
from gradblame.settings import Options
from gradblame.trials.outcome import Limits, Outcome, TrialRequest
from gradblame.trials.runner import TrialRunner

# Pairs of remedies that can both pass and train differently: for each, the other, and the failure that rules the other
# out.
_CHOICES: dict[type, tuple[type | None, type[Rejected] | tuple[type[Rejected], ...]]] = {
    DetachState: (ResetState, MakesTermConstant),
    ResetState: (DetachState, (MakesTermConstant, FreezesStart)),
    UseNoGrad: (OutOfPlace, Harmful),
}


@dataclass(frozen=True)
class Budget:
    # The first run looks for a fault for this long, unless the user says how many steps.
    diagnosis_seconds: float = 60
    # A trial goes at least this far past the fault, and then on until its time is up.
    steps_past_fault: int = 20
    trial_seconds: float = 10
    # For a run that never comes to a backward pass.
    deadline: float = 900
    most_trials: int = 60
    most_faults: int = 8
    # No more candidates are tried after this long, or after twenty times the first run if that is longer.
    search_seconds: float = 120


@dataclass(frozen=True)
class Version:
    """The program after some repairs, and how it ran."""

    project: Project
    outcome: Outcome
    before: Version | None = None
    finding: Finding | None = None
    candidate: Candidate | None = None
    # What the trial could not check.
    caveat: str | None = None
    # Whether it cuts a path that happened to carry no gradient.
    cut_idle_path: bool = False

    @property
    def promise(self) -> Promise:
        return reduce(Promise.then, (each.candidate.promise for each in self.history() if each.candidate))

    def history(self) -> list[Version]:
        """Every edited version up to this one."""
        return [*self.before.history(), self] if self.before else []

    def identity(self, finding: Finding) -> tuple[str, str, str]:
        """A key for a fault that stays the same while edits move and change its line."""
        if finding.blame is None:
            return finding.kind, "", ""
        try:
            wording = self.project.file(finding.blame.file).first_wording(finding.blame.line)
        except CannotEdit:
            wording = str(finding.blame.line)
        return finding.kind, finding.blame.file, wording


class Search:
    def __init__(
        self,
        options: Options,
        project: Project,
        runner: TrialRunner,
        budget: Budget | None = None,
        on_trial: Callable[[str], None] = lambda title: None,
    ) -> None:
        self._options = options
        self._runner = runner
        self._budget = budget or Budget()
        self._on_trial = on_trial
        self._outcomes: dict[object, Outcome] = {}
        self._tried: set[object] = set()
        self._process: tuple[Training, int] | None = None
        self.trials = 0
        # Titles of candidates, and why each failed.
        self.rejections: dict[str, Exception] = {}
        # The remedies of the first run's findings that had an edit rejected.
        self.rejected_remedies: list[Remedy] = []
        self.gave_up = False
        started = time.monotonic()
        self.original = Version(project, self._diagnose(project, None))
        self._ends = time.monotonic() + max(self._budget.search_seconds, 20 * (time.monotonic() - started))

    def repairs(self) -> list[Version]:
        """The ways to a clean run that differ in what they train, best first."""
        for finding in self.original.outcome.faults:
            if found := _distinct(_agreeing_with_recomputing(list(self._repairs_of(self.original, finding)))):
                return [self._tidied(each) for each in found]
        return []

    def _repairs_of(self, version: Version, finding: Finding) -> Iterator[Version]:
        passed: set[str] = set()
        failures: set[type] = set()
        offered = sorted(recipes.candidates(finding, version.project), key=lambda pair: pair[1].last_resort)
        kinds = [type(each) for each in finding.remedies]
        for remedy, candidate in offered:
            if candidate.meaning in passed or (candidate.last_resort and passed):
                continue
            if candidate.only_after and candidate.only_after not in failures:
                continue
            # Offer the second choice alone only if a trial ruled out the first, not if the first merely had no edit.
            rival, ruled_out_by = _CHOICES.get(type(remedy), (None, Rejected))
            is_second = rival in kinds[: kinds.index(type(remedy))] if type(remedy) in kinds else False
            if is_second and not passed and not any(issubclass(each, ruled_out_by) for each in failures):
                continue
            if self.trials >= self._budget.most_trials or time.monotonic() > self._ends:
                self.gave_up = True
                return
            try:
                repaired = self.attempt(version, finding, candidate)
            except (Rejected, CannotEdit) as refusal:
                failures.add(type(refusal))
                if version is self.original:
                    self.rejections.setdefault(candidate.title, refusal)
                    self.rejected_remedies.append(remedy)
                continue
            if repaired:
                passed.add(candidate.meaning)
                yield repaired
                if isinstance(remedy, UseName):
                    # Any other repair would leave the mistyped variable unused.
                    return

    def attempt(self, version: Version, finding: Finding, candidate: Candidate) -> Version | None:
        """The clean version that the candidate leads to. None if its text has been tried under the same promise."""
        edited = self._try(version, finding, candidate)
        return edited and self._completed(edited)

    def _completed(self, version: Version) -> Version:
        """The version with its further faults repaired. Only faults that were there from the start may remain."""
        outcome = version.outcome
        if len(version.history()) < self._budget.most_faults:
            for finding in outcome.faults:
                if repaired := next(self._repairs_of(version, finding), None):
                    return repaired
        known = {self.original.identity(finding) for finding in self.original.outcome.faults}
        new = [finding for finding in outcome.faults if version.identity(finding) not in known]
        if new and self.original.outcome.failure and not outcome.failure:
            # The error ended the first run before they could show. A run that goes past it may show them too.
            older = self._rerun(self.original, lenient=True, repeat=0, with_findings=True).faults
            known.update(map(self.original.identity, older))
            new = [finding for finding in new if version.identity(finding) not in known]
        if new:
            raise Rejected(f"it leads to {located(new[0])}, for which no edit passed: {new[0].message}")
        if outcome.failure:
            raise Rejected(_failure(outcome))
        return version

    def _try(self, version: Version, finding: Finding, candidate: Candidate) -> Version | None:
        project = apply(version.project, candidate.edits)
        key = tuple(project.overlay.items()), candidate.promise
        if key in self._tried or project.overlay in (version.project.overlay, {}):
            return None
        self._tried.add(key)
        check_names(version.project, project)
        self._on_trial(candidate.title)
        edited = Version(project, self._diagnose(project, version.outcome), version, finding, candidate)
        _check_progress(version, finding, edited)
        function = candidate.removes_cut and sharing.function_around(candidate.removes_cut)
        if function and not sharing.runs_the_pass(function, finding):
            run = self._rerun(version, False, 0, (function.file.filename, sharing.first_line(function)))
            sharing.check_unshared(function, version.project, run.measures)
        return self._judged(edited)

    def _judged(self, last: Version) -> Version:
        """Compare the newest run with the one before each edit. The runs between them ended early, with an error."""
        history, judged = last.history(), last
        promises = [version.candidate.promise for version in history if version.candidate]
        for index, version in enumerate(history):
            assert version.before
            promise = reduce(Promise.then, promises[index:])
            judgement = Judgement(version.before.outcome, last.outcome, promise, partial(self._rerun, version.before))
            judgement.judge()
            cut_idle_path = judged.cut_idle_path or judgement.cut_idle_path
            judged = replace(judged, caveat=judgement.caveat or judged.caveat, cut_idle_path=cut_idle_path)
        return judged

    def _tidied(self, version: Version) -> Version:
        """Without each `retain_graph=True` that the findings called needless, where the trial agrees."""
        found = []
        for each in version.history():
            assert each.before and each.finding
            drops = (remedy for remedy in each.finding.remedies if isinstance(remedy, DropRetain))
            found += [call for drop in drops for call in calls_at(each.before.project, drop.at)]
        calls = list(dict.fromkeys(found))
        for group in [calls, *([call] for call in calls if len(calls) > 1)]:
            with suppress(CannotEdit):
                if not (edits := without_retain(version.project, group)):
                    continue
                self._on_trial("take out `retain_graph=True`")
                project = apply(version.project, edits)
                tidy = replace(version, project=project, outcome=self._diagnose(project, version.outcome, False))
                no_worse = not tidy.outcome.failure and len(tidy.outcome.faults) <= len(version.outcome.faults)
                changed = numbers.changed_losses(version.outcome, tidy.outcome, SameLosses.ALWAYS)
                if no_worse and (version.caveat or not changed):
                    version = tidy
        return version

    def _diagnose(self, project: Project, before: Outcome | None, refocus: bool = True) -> Outcome:
        wanted = frozenset(before.measures.passes if before else ())
        request = TrialRequest(self._options, self._limits(before), project.overlay, wanted)
        outcome = self._run(request, project)
        if refocus and (rerun := _closer_look(outcome)):
            flags = dict(zip(rerun[::2], rerun[1::2], strict=False))
            focus = int(flags["--focus"]) if "--focus" in flags else self._options.focus
            options = replace(self._options, focus=focus)
            if "--level" in flags:
                options = replace(options, level="deep" if flags["--level"] == "deep" else "normal")
            self._on_trial(f"watch again with {' '.join(rerun)}")
            limits = replace(request.limits, least_steps=max(request.limits.least_steps, outcome.steps))
            outcome = self._run(replace(request, options=options, limits=limits), project)
            # Later trials must trace that step too, or the fault would seem to have gone.
            self._options = options
        return outcome

    def _limits(self, before: Outcome | None) -> Limits:
        budget, steps = self._budget, self._options.steps
        if before is None:
            if steps:
                return Limits(steps, 0, steps, max(budget.deadline, 60 * steps))
            return Limits(3, budget.diagnosis_seconds, None, budget.deadline)
        told = (step for fault in before.faults for step in (fault.step, *(event.step for event in fault.events)))
        latest = max(filter(None, told), default=1)
        # If a fault shows only at the end of a run, the trial must go to the end too.
        reach = before.steps if before.failure or (before.finished and before.faults) else latest
        least = reach + budget.steps_past_fault
        expected = before.seconds * least / max(before.steps, 1)
        deadline = max(budget.deadline / 10, min(4 * expected, budget.deadline + 4 * before.seconds))
        deadline += 4 * before.set_up_seconds
        return Limits(least, budget.trial_seconds, max(steps, reach + 2) if steps else None, deadline)

    def _rerun(
        self,
        version: Version,
        lenient: bool,
        repeat: int,
        function: tuple[str, int] | None = None,
        with_findings: bool = False,
    ) -> Outcome:
        """A short run of a version that has run before, for its measures and perhaps its findings."""
        before = version.outcome
        limits = replace(self._limits(before), seconds=0)
        if not before.failure:
            limits = replace(limits, least_steps=self._budget.steps_past_fault)
        # Carried state is recognised by the line that made it, which level light doesn't record.
        needs_stamps = lenient and any(each.reused for each in before.measures.passes.values())
        options = self._options if needs_stamps or with_findings else replace(self._options, level="light", focus=None)
        wanted = frozenset(before.measures.passes)
        request = TrialRequest(options, limits, version.project.overlay, wanted, lenient, function)
        return self._run(request, version.project, repeat)

    def _run(self, request: TrialRequest, project: Project, repeat: int = 0) -> Outcome:
        key = tuple(request.overlay.items()), request.options, request.lenient, request.function, repeat
        if key not in self._outcomes:
            self.trials += 1
            self._outcomes[key] = outcome = self._runner.run(replace(request, process=self._process), project.folder)
            self._process = self._process or outcome.process
        return self._outcomes[key]


def located(finding: Finding) -> str:
    return finding.kind + (f" at {finding.blame.file}:{finding.blame.line}" if finding.blame else "")


def _failure(outcome: Outcome) -> str:
    return f"the script then fails ({outcome.failure})" + (
        f"; {outcome.sandbox_fault}" if outcome.sandbox_fault else ""
    )


def _closer_look(outcome: Outcome) -> list[str] | None:
    """The options for another run, if this one saw too little of its first fault."""
    if not outcome.faults:
        return None
    finding = outcome.faults[0]
    if finding.blame is None:
        return finding.rerun
    # In a step that isn't traced, only the innermost call is recorded, and edits need the others.
    step, ranges = finding.step, outcome.watched_closely
    if step and ranges and finding.remedies and not any(first <= step <= last for first, last in ranges):
        return ["--focus", str(step)]
    return None


def _check_progress(before: Version, finding: Finding, after: Version) -> None:
    old, new = before.outcome, after.outcome
    if new.internal_errors > old.internal_errors:
        raise Rejected("gradblame met an internal error while watching it")
    if new.failure and (not new.faults or new.measures.pass_count < old.measures.pass_count):
        raise Rejected(_failure(new))
    got_further = old.failure and new.measures.pass_count > old.measures.pass_count
    if old.failure and new.measures.pass_count < old.measures.pass_count:
        raise Rejected("the script then ends before the step that failed")
    for other in new.faults:
        same = after.identity(other) == before.identity(finding) and other.names[:1] == finding.names[:1]
        if same and not (got_further and new.failure):
            raise Rejected("the fault remains")


def _agreeing_with_recomputing(repairs: list[Version]) -> list[Version]:
    """If one repair computes the value again, keep only those that give the same gradients as it does."""

    def falls_short(repair: Version, reference: Outcome) -> bool:
        if repair.cut_idle_path:
            return not numbers.train_alike(reference, repair.outcome)
        # Compare only while the losses are equal. After that, other random numbers may explain a difference.
        return repair.promise.retains and bool(numbers.changed_at_same_losses(reference, repair.outcome))

    references = [each.outcome for each in repairs if each.promise.recomputes and not each.promise.detaches]
    return [each for each in repairs if not any(falls_short(each, reference) for reference in references[:1])]


def _distinct(repairs: Iterable[Version]) -> list[Version]:
    found: list[Version] = []
    for repair in repairs:
        alike = [index for index, other in enumerate(found) if numbers.train_alike(repair.outcome, other.outcome)]
        if not alike:
            found.append(repair)
        elif any(each.candidate and each.candidate.is_costly for each in found[alike[0]].history()):
            found[alike[0]] = repair
    return found
