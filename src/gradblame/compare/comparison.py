"""Compares two recordings: whether they are the same, with the figures and any finding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from gradblame.compare.divergence import Divergence, StepPair, by_up_to, figure, listed, names_of
from gradblame.compare.figures import ModuleGaps, merged, module_rows, with_outputs
from gradblame.compare.gaps import WIDEST, GapMeter, gradient_gaps, share_of
from gradblame.compare.matching import Matching, match
from gradblame.compare.recording import RecordedTraining, Recording
from gradblame.compare.resuming import Aligned, aligned
from gradblame.compare.runs import RecordedRun
from gradblame.compare.stages.changes import add_edits, other_changes
from gradblame.compare.stages.forward import in_forward, in_inputs
from gradblame.compare.stages.gradients import Gradients
from gradblame.compare.stages.loss import scaled_loss, weighting
from gradblame.compare.stages.resume import explain_resume, unrestored_so_far
from gradblame.compare.stages.update import in_update, never_updated
from gradblame.compare.stages.weights import in_weights
from gradblame.compare.tolerance import doubtful_precision, precision_of, rounding_of, tolerance_for
from gradblame.render.text import counted, joined
from gradblame.report.model import Finding, Report, Run, Stage

Answer = Literal["same", "different", "unknown"]
_URGENCY = ("different", "unknown", "same")
# A difference of up to this many times an estimated tolerance is called neither the same nor different.
_BORDER = 2


@dataclass(frozen=True)
class StepFigures:
    step: int
    precision: str
    # All of the step's modules as one row.
    largest: ModuleGaps


@dataclass(frozen=True)
class ComparisonFigures:
    outcome: Answer
    verdict: str
    # The steps that were compared, up to the first in which the runs differ.
    steps: list[StepFigures]
    # Of one step: the first in which they differ, or else the one with the largest difference.
    shown_step: int
    modules: list[ModuleGaps]
    notes: list[str]


@dataclass(frozen=True)
class ComparisonReport(Report):
    """A report with one more key, which `gradblame report` skips."""

    comparison: ComparisonFigures | None = None


@dataclass(frozen=True)
class RunComparison(ComparisonFigures):
    program: list[str]
    finding: Finding | None
    # For `unknown`, why.
    reason: str

    def in_doubt(self, reason: str) -> RunComparison:
        """For runs that look the same, when there is a reason not to trust that."""
        return replace(self, outcome="unknown", verdict=f"cannot compare: {reason}.", reason=reason)

    def report(self) -> Report:
        """Where it can't compare, there is a finding with no stage, so that the report can't pass for a clean one."""
        doubt = Finding("divergence", "warning", f"cannot compare: {self.reason}") if self.reason else None
        findings = [each for each in (self.finding, doubt) if each]
        steps = [replace(each, largest=_for_json(each.largest)) for each in self.steps]
        modules = list(map(_for_json, self.modules))
        figures = ComparisonFigures(self.outcome, self.verdict, steps, self.shown_step, modules, self.notes)
        return ComparisonReport(
            Run("deep", steps[-1].step, "steps", program=self.program), findings, comparison=figures
        )


def _for_json(row: ModuleGaps) -> ModuleGaps:
    """JSON has no infinity."""
    infinite: dict[str, Any] = {name: None for name, value in vars(row).items() if value == math.inf}
    return replace(row, **infinite)


def compare(old: Recording, new: Recording) -> RunComparison:
    """A job may run several trainings, such as a smoke test and the real one. The first that differs is reported."""
    olds, news = ([RecordedTraining(each.script, each.processes), *each.later] for each in (old, new))
    if sorted(each.script for each in olds) == sorted(each.script for each in news):
        # Trainings that run side by side start in any order.
        olds.sort(key=lambda each: [other.script for other in news].index(each.script))
        news.sort(key=lambda each: [other.script for other in olds].index(each.script))
    changes = other_changes(old, new)
    pairs = zip(olds, news, strict=False)
    compared = [(_compare_trainings(*pair, new.program, changes), pair[1].script) for pair in pairs]
    result, script = min(reversed(compared), key=lambda pair: _URGENCY.index(pair[0].outcome))
    old_names, new_names = (", ".join(each.script or "?" for each in side) for side in (olds, news))
    if result.outcome == "same" and len(olds) != len(news):
        return result.in_doubt(
            f"the old run has {counted(len(olds), 'training')} ({old_names}), and the new one {len(news)} ({new_names})"
        )
    verdict = result.verdict
    if len(compared) > 1:
        verdict += f" These figures are of {script}; the job's trainings are {new_names}."
    if result.outcome == "same" and (old.is_cut_short or new.is_cut_short):
        verdict += f" The command was stopped in {news[-1].script}, so nothing that it runs later was compared."
    return replace(result, verdict=verdict)


def _compare_trainings(
    old: RecordedTraining, new: RecordedTraining, program: list[str], changes: list[str]
) -> RunComparison:
    both = aligned(old.processes, new.processes)
    olds, news = ([RecordedRun(process) for process in each] for each in (both.olds, both.news))
    # Rank by rank where the runs have as many; otherwise every rank should do what the other run's first does.
    ranks = [(olds[rank % len(olds)], news[rank % len(news)]) for rank in range(max(len(olds), len(news)))]
    result = min((_compare_ranks(olds, news, *pair, both, program, changes) for pair in ranks), key=_urgency)
    lengths = [len(runs[0].process.steps) for runs in (olds, news)]
    before, after = olds[0].number(lengths[0]), news[0].number(lengths[1])
    if lengths[0] != lengths[1] and before != after:
        result.notes.append(f"the old recording ends with step {before}, and the new one with step {after}")
    result.notes.extend(changes)
    return result


def _urgency(comparison: RunComparison) -> tuple[float, ...]:
    """The rank to report on comes first."""
    gradient, update = max(_sizes(each.largest) for each in comparison.steps)
    sizes = (-gradient, -update) if comparison.outcome == "same" else ()
    return _URGENCY.index(comparison.outcome), len(comparison.steps), *sizes


def _sizes(row: ModuleGaps) -> tuple[float, float]:
    return row.gradient or 0.0, row.update or 0.0


def _compare_ranks(
    olds: Sequence[RecordedRun],
    news: Sequence[RecordedRun],
    old: RecordedRun,
    new: RecordedRun,
    both: Aligned,
    program: list[str],
    changes: list[str],
) -> RunComparison:
    matching = match(old, new)
    steps: list[StepPair] = []
    reason, divergence = both.obstacle or _obstacle(olds, news, matching), None
    for gaps in GapMeter(old, new, matching.pairs).steps():
        steps.append(at := StepPair(olds, news, old, new, matching, gaps))
        reason = reason or _obstacle_in(at, steps[:-1])
        if reason or (divergence := _divergence(at)):
            break
    lost = explain_resume(divergence, steps[0], both.resumed) if divergence and both.resumed else []
    if divergence and lost:
        divergence.message = f"the resumed run has not restored {joined(lost)}: {divergence.message}"
    elif divergence:
        add_edits(divergence, is_all=not changes)
    is_in_doubt, finding = bool(reason), divergence.finding() if divergence else None
    if not finding:
        reason = reason or _unmatched(steps[-1])
    stage = finding.stage if finding else None
    rows = [*map(module_rows, steps[:-1]), module_rows(steps[-1], stage, is_in_doubt)]
    figures = [
        StepFigures(at.number, at.gaps.tolerance.precision, merged(each or [ModuleGaps("", "cannot tell")]))
        for at, each in zip(steps, rows, strict=True)
    ]
    index = -1 if finding or reason else max(range(len(steps)), key=lambda each: _sizes(figures[each].largest))
    at, shown = steps[index], figures[index]
    outcome: Answer = "different" if finding else "unknown" if reason else "same"
    start = max(old.process.first_step, new.process.first_step)
    span = f"steps {start} to {steps[-1].number}" if start > 1 else counted(steps[-1].number, "step")
    verdict = {
        "different": f"different: the runs first differ in step {shown.step}, at the stage `{stage}`.",
        "unknown": f"cannot compare: {reason}.",
        "same": f"the same up to rounding in {span}.{_how_near(steps, shown)}",
    }[outcome]
    modules, notes = with_outputs(rows[index], at, stage), [*_notes(at, stage), *_left_out(steps)]
    if both.resumed:
        without = f", and has not restored {joined(lost)}" if lost else ""
        verdict += f" The {both.resumed} run resumes at step {start}{without}."
        notes += [] if finding else unrestored_so_far(steps[0])
    return RunComparison(outcome, verdict, figures, shown.step, modules, notes, program, finding, reason)


def _how_near(steps: Sequence[StepPair], shown: StepFigures) -> str:
    gaps = [gap for at in steps for gap in (*at.gaps.gradients.values(), *at.gaps.updates.values())]
    if not any(gap.distance for gap in gaps) and not any(at.gaps.compensated for at in steps):
        return " No gradient or update differs at all."
    row = shown.largest
    figures = ("a gradient", row.gradient, row.gradient_allowed), ("an update", row.update, row.update_allowed)
    for what, share, allowed in figures:
        if share and allowed:
            return (
                f" The largest difference in {what} is {figure(share)}, in step {shown.step}; "
                f"the tolerance for {shown.precision} is {figure(allowed)} there."
            )
    return ""


def _divergence(at: StepPair) -> Divergence | None:
    gaps = at.gaps
    in_gradients = any(each.is_real for each in gaps.gradients.values())
    starts_apart = any(not pair.starts_equal and pair in gaps.gradients for pair in at.matching.pairs)
    has_no_pairs = not gaps.gradients and not gaps.updates
    if (in_gradients or starts_apart or has_no_pairs) and (found := in_weights(at)):
        return found
    if found := never_updated(at):
        return found
    if in_gradients:
        gradients = Gradients(at)
        return (
            in_inputs(at) or scaled_loss(gradients) or weighting(gradients) or in_forward(at) or gradients.divergence()
        )
    return in_update(at) if any(each.is_real for each in gaps.updates.values()) else None


def _obstacle(olds: Sequence[RecordedRun], news: Sequence[RecordedRun], matching: Matching) -> str:
    for which, runs in (("old", olds), ("new", news)):
        if unread := [name for run in runs for name in run.process.unread]:
            return f"the {which} run trains weights that can't be read, as sharded ones can't: {listed(unread)}"
        is_divided = len({tuple(tuple(each.shape) for each in run.weights) for run in runs}) > 1
        if len(olds) != len(news) and len(runs) > 1 and (is_divided or (matching.only_old and matching.only_new)):
            return f"the ranks of the {which} run each hold a part of the model; record both runs with as many ranks"
    return ""


def _obstacle_in(at: StepPair, earlier: Sequence[StepPair]) -> str:
    skipping = [which for which, run in at.runs.items() if run.step(at.step).overflowed is not None]
    if len(skipping) == 1:
        return (
            f"GradScaler met an overflow and skipped an update in the {skipping[0]} run only, so the runs' steps don't "
            "correspond; record with a lower `init_scale`"
        )
    for what, gaps in ("gradients", at.gaps.gradients), ("updates", at.gaps.updates):
        if any(not each.old.finite and not each.new.finite for each in gaps.values()):
            return f"both runs have NaN or Inf {what} in step {at.number}; `gradblame run` finds their source"
    share = share_of(at.gaps.gradients.values())
    for which, run in at.runs.items():
        guess = doubtful_precision(run, at.step, share)
        if guess and rounding_of(guess) > rounding_of(at.gaps.tolerance.precision) and at.gaps.are_real:
            return (
                f"the runs differ in step {at.number} by no more than rounding in {guess}, and the {which} recording "
                "is from an earlier gradblame, which only guessed that the run used that format; record it again"
            )
    if _is_borderline(at) or (earlier and _is_magnified_rounding(at, earlier)):
        extent = by_up_to(at.gaps.gradients.values())
    elif not at.gaps.are_real and share > WIDEST:
        extent = f"by over {figure(WIDEST)}"
    else:
        return ""
    return (
        f"the gradients of step {at.number} differ {extent}, which rounding in {at.gaps.tolerance.precision} may "
        "explain in this model; compare fewer --steps, or in a finer precision"
    )


def _is_borderline(at: StepPair) -> bool:
    """In 16 bits, what kinks and earlier updates do to a gradient can only be estimated."""
    tolerance, real = at.gaps.tolerance, [gap for gap in at.gaps.gradients.values() if gap.is_real]
    is_estimate = rounding_of(tolerance.precision) > rounding_of("float32") and (tolerance.kinks > 0 or at.step > 1)
    is_matched = all(pair.starts_equal for pair in at.matching.pairs)
    return is_estimate and is_matched and bool(real) and all(gap.distance < _BORDER * gap.allowed for gap in real)


def _is_magnified_rounding(at: StepPair, earlier: Sequence[StepPair]) -> bool:
    """A deep model can magnify rounding tenfold in each step, as YOLO does. The earlier steps show by how much."""
    gradients = at.gaps.gradients
    is_fine = rounding_of(at.gaps.tolerance.precision) <= rounding_of("float32")
    if not is_fine or not any(each.is_real for each in gradients.values()):
        return False
    first, last = (share_of(each.gaps.gradients.values()) for each in (earlier[0], earlier[-1]))
    # In step 1 the gradients differ by one rounding, magnified. The distance between the weights is magnified as much.
    magnified = at.gaps.drift * first / rounding_of(at.gaps.tolerance.precision)
    wider = tolerance_for(at.old, at.new, at.step, max(last, magnified))
    vectors = {pair: (gap.old, gap.new) for pair, gap in gradients.items()}
    return not any(gap.is_real and gradients[pair].is_real for pair, gap in gradient_gaps(vectors, wider).items())


def _unmatched(at: StepPair) -> str:
    left = [(which, names_of(at.unmatched(run))) for which, run in at.runs.items()]
    if parts := [f"the {which} run's {listed(names)}" for which, names in left if names]:
        rest = "the other weights agree, but " if at.gaps.gradients else ""
        how = ", which hold the same numbers in some other arrangement" if at.matching.is_rearranged else ""
        return f"{rest}nothing could be matched with {' or '.join(parts)}{how}"
    is_empty = not (at.gaps.gradients or at.gaps.updates)
    return f"neither run has a gradient or an update in step {at.number}" if is_empty else ""


def _notes(at: StepPair, stage: Stage | None) -> Iterator[str]:
    if regrouped := [each for each in at.matching.pairs if len(each.old.members) != len(each.new.members)]:
        old_names, new_names = (names_of(at.members(run, regrouped[:1])) for run in at.runs.values())
        yield f"regrouped weights were matched by value, such as {listed(old_names)} with {listed(new_names)}"
    for which, run in at.runs.items():
        if names := names_of(at.unmatched(run, trained=False)):
            yield f"not compared, as they are frozen and only the {which} run has them: {listed(names)}"
    if names := names_of(each for i, each in enumerate(at.new.weights) if each.is_waiting and i not in at.new.trained):
        yield f"not compared, as their optimizer had yet to step: {listed(names)}; record more --steps"
    idle = [pair for pair in at.matching.pairs if not pair.starts_equal and pair not in at.gaps.gradients]
    if stage != "weights" and (names := at.names(filter(at.has_weights, idle))):
        yield f"the runs start from different values of {listed(names)}, for which no gradient is computed"
    if (kinks := at.gaps.tolerance.kinks) and any(gap.distance for gap in at.gaps.gradients.values()):
        yield f"layers before a ReLU or a similar function get {figure(kinks)} more tolerance: rounding may flip a unit"
    old, new = precision_of(at.old, at.step), precision_of(at.new, at.step)
    if old != new:
        yield f"the old run computes in {old}, and the new one in {new}"


def _left_out(steps: Sequence[StepPair]) -> Iterator[str]:
    """The weights that have no figure in some step."""
    if names := steps[0].names(dict.fromkeys(pair for at in steps for pair in at.gaps.compensated)):
        yield f"the optimizer is given other gradients for {listed(names)}, and makes the same updates from them"
    if any(at.gaps.are_real for at in steps):
        return
    gaps = (item for at in steps for item in (*at.gaps.gradients.items(), *at.gaps.updates.items()))
    if names := steps[0].names(dict.fromkeys(pair for pair, gap in gaps if gap.is_noise)):
        yield (
            f"the figures leave out {listed(names)} where the gradient or the update is mostly rounding noise, as it "
            "is for a bias before BatchNorm"
        )
