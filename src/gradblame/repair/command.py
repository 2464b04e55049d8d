"""`gradblame fix`: what is printed, what is written, and the exit status. Only the diff goes to stdout."""

from __future__ import annotations

import os
import sys

from gradblame.render.printer import Printer, screen_width
from gradblame.render.text import counted, wrap
from gradblame.repair import numbers, patch
from gradblame.repair.candidate import Harmful, SameLosses
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.search import Search, Version, located
from gradblame.settings import Options, Permissions
from gradblame.source.ownership import Ownership
from gradblame.trials.outcome import Outcome
from gradblame.trials.runner import TrialRunner

_MOST_REJECTIONS = 5
_TRACEBACK_LINES = 12


def fix(options: Options, permissions: Permissions, write: bool, option: int | None) -> int:
    screen = _Screen(options)
    project = Project(Ownership(options.libraries, options.script))
    with TrialRunner(permissions, fork=options.program[0] != "--") as runner:
        place = "with no sandbox" if permissions.no_sandbox else "in a sandbox"
        screen.say(f"running the program {place}, with its output hidden")
        search = Search(options, project, runner, on_trial=lambda title: screen.say(title, "  trying: "))
        original = search.original.outcome
        if not original.faults:
            return screen.no_fault(original)
        for finding in original.faults:
            screen.finding(finding)
        repairs = search.repairs()
    if not repairs:
        screen.no_repair(search)
        return 1
    screen.warn_of(search)
    chosen = option or 1
    for number, repair in enumerate(repairs, 1):
        screen.repair(number, repair, search.original, with_diff=number != chosen)
    screen.line("")
    if chosen > len(repairs):
        screen.say(f"there is no repair {chosen}: {counted(len(repairs), 'repair')} passed")
        return 2
    if len(repairs) > 1:
        screen.say(f"these train differently, and only you know which is intended. Using {chosen}; see --option N.")
    return _deliver(repairs[chosen - 1].project, write, screen)


def _deliver(project: Project, write: bool, screen: _Screen) -> int:
    names = ", ".join(version.name for version in project.edited.values())
    try:
        if write:
            patch.write(project)
        else:
            patch.check_unchanged(project)
    except CannotEdit as refusal:
        screen.say(f"nothing was written: {refusal}")
        return 1
    sys.stdout.buffer.write(patch.diff(project))
    sys.stdout.flush()
    base = patch.base_folder(project)
    where = "" if base == os.path.realpath(project.folder) else f" in {base}"
    screen.say(f"wrote {names}" if write else f"nothing was written. Add --write, or pipe this to `git apply`{where}.")
    return 0


class _Screen(Printer):
    def __init__(self, options: Options) -> None:
        super().__init__(options.notes, options.program)

    def say(self, text: str, label: str = "gradblame: ") -> None:
        room = screen_width(sys.stderr) - len(label)
        self.line(label + ("\n" + " " * len(label)).join(wrap(text, room, room)))

    def no_fault(self, outcome: Outcome) -> int:
        if outcome.failure:
            if outcome.said:
                self.line("\n".join(outcome.said.splitlines()[-_TRACEBACK_LINES:]))
            self.say(f"no repair: the program failed ({outcome.failure}), and no gradient fault was found")
            if outcome.sandbox_fault:
                self.say(f"the sandbox may have caused that: {outcome.sandbox_fault}.")
            return 1
        if outcome.internal_errors:
            self.say("no repair: gradblame met an internal error, which `gradblame run` will show")
            return 1
        if outcome.unwatched:
            self.say(f"no repair: gradblame could not watch `{outcome.unwatched[0]}`")
            return 1
        if not outcome.measures.pass_count:
            self.say("nothing to repair: the program made no backward pass")
        elif outcome.finished:
            self.say(f"nothing to repair in {counted(outcome.steps, 'step')}")
        else:
            self.say(f"nothing to repair in the first {counted(outcome.steps, 'step')}; --steps N looks further")
        return 0

    def _rejected(self, rejections: list[tuple[str, Exception]]) -> None:
        if rejections:
            self.line("")
        for title, reason in rejections:
            self.say(title, " harmful: " if isinstance(reason, Harmful) else "rejected: ")
            self.say(str(reason), " because: ")

    def warn_of(self, search: Search) -> None:
        """The finding's help was written before any trial, and may suggest such an edit."""
        self._rejected([pair for pair in search.rejections.items() if isinstance(pair[1], Harmful)][:1])

    def no_repair(self, search: Search) -> None:
        # One edit for each reason, since many edits differ only in their form.
        reasons = {str(pair[1]): pair for pair in reversed(search.rejections.items())}
        rejections = [pair for pair in search.rejections.items() if pair in reasons.values()][:_MOST_REJECTIONS]
        self._rejected(rejections)
        if search.gave_up:
            why = f"none had passed after {counted(search.trials, 'run')}"
        else:
            why = "no edit passed its trial" if rejections else "gradblame knows no edit for this fault"
        self.say(f"no repair: {why}. Nothing was written.")
        faults = search.original.outcome.faults
        if any(remedy in search.rejected_remedies for finding in faults for remedy in finding.remedies):
            self.say(
                "the help above was written before these trials. Where it suggests a rejected edit, trust the trial."
            )
        elif any(finding.help for finding in faults):
            self.say("the help above says what to do.")

    def repair(self, number: int, repair: Version, original: Version, with_diff: bool) -> None:
        self.line("")
        label = f"repair {number}: "
        steps = [version.candidate for version in repair.history() if version.candidate]
        for index, title in enumerate(dict.fromkeys(candidate.title for candidate in steps)):
            self.say(title, "then: ".rjust(len(label)) if index else label)
        for meaning in dict.fromkeys(candidate.meaning for candidate in steps):
            self.say(meaning, "means: ".rjust(len(label)))
        self.say(_evidence(original.outcome, repair), "trial: ".rjust(len(label)))
        for finding in repair.outcome.faults:
            self.say(f"{located(finding)}, for which no edit passed", "remains: ".rjust(len(label)))
        if with_diff:
            lines = patch.diff(repair.project, context=1).decode(errors="replace").expandtabs(4).splitlines()
            self.line("\n".join(" " * len(label) + line for line in lines))


def _evidence(before: Outcome, repair: Version) -> str:
    after, promise, values = repair.outcome, repair.promise, repair.promise.values
    steps = counted(after.steps, "step")
    facts = [f"ran to the end ({steps})" if after.finished else f"ran for {steps} and was stopped"]
    facts.append("no new finding" if after.faults else "no finding")
    if (promise.detaches or promise.recomputes) and not (promise.resets or promise.replaces):
        facts.append("each term of the loss still trains what it trained")
    elif any(each.leaves for each in before.measures.passes.values()):
        facts.append("each pass still reaches the parameters that it trains")
    if repair.caveat:
        facts.append(repair.caveat)
    elif compared := numbers.comparable(before, after, min(values, SameLosses.BEFORE_UPDATE)):
        until = "the fault" if values is SameLosses.BEFORE_FAULT else "the first update"
        facts.append(f"the {'loss' if len(compared) == 1 else 'losses'} before {until} stayed the same")
    return "; ".join(facts)
