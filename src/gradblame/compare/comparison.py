"""Two recordings in, and out comes whether they are the same, with the figures and any finding."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gradblame.compare.divergence import Divergence, StepPair, figure, listed, module_of, names_in
from gradblame.compare.gaps import Gap, Gauge, plain_update, share_of
from gradblame.compare.matching import Matching, Pair, match
from gradblame.compare.recording import Recording
from gradblame.compare.runs import RecordedRun
from gradblame.compare.stages.forward import in_forward, in_inputs
from gradblame.compare.stages.gradients import Gradients
from gradblame.compare.stages.loss import scaled_loss, weighting
from gradblame.compare.stages.update import in_update, never_updated
from gradblame.compare.stages.weights import in_weights
from gradblame.compare.tolerance import doubtful_precision, precision_of, rounding_of
from gradblame.render.text import counted
from gradblame.report.model import Finding, Report, Run

Answer = Literal["same", "different", "unknown"]
# Gradients this far apart are not called the same, whatever the tolerance.
_WIDEST = 0.25
# Up to this many times an estimated tolerance, neither are they called different.
_BORDER = 2


@dataclass(frozen=True)
class ModuleGaps:
    """Relative differences in one module. None where there was nothing to compare."""

    name: str
    # "same", or what is not.
    result: str
    output: float | None = None
    gradient: float | None = None
    update: float | None = None
    allowed: float | None = None


@dataclass(frozen=True)
class StepFigures:
    step: int
    gradient: float
    update: float
    tolerance: float
    precision: str
    # What is allowed besides, for weights that come before a ReLU or its like.
    kinks: float


@dataclass(frozen=True)
class RunComparison:
    outcome: Answer
    program: list[str]
    # The steps that were compared, up to the one in which the runs part.
    steps: list[StepFigures]
    # Of one step: that in which they part, or else the one with the largest difference.
    shown_step: int
    modules: list[ModuleGaps]
    finding: Finding | None = None
    # For `unknown`, why.
    reason: str = ""
    notes: list[str] = field(default_factory=list)

    def report(self) -> Report:
        """Where it can't compare, there is a finding with no stage, so that the report can't pass for a clean one."""
        doubt = Finding("divergence", "warning", f"cannot compare: {self.reason}") if self.reason else None
        findings = [each for each in (self.finding, doubt) if each]
        return Report(Run("deep", len(self.steps), "steps", program=self.program), findings)


def compare(old: Recording, new: Recording) -> RunComparison:
    olds, news = ([RecordedRun(process) for process in each.processes] for each in (old, new))
    # Rank by rank where the runs have as many; otherwise every rank should do what the other run's first does.
    ranks = [(olds[rank % len(olds)], news[rank % len(news)]) for rank in range(max(len(olds), len(news)))]
    results = [_compare_ranks(olds, news, *pair, new.program) for pair in ranks]
    result = min(results, key=lambda each: (("different", "unknown", "same").index(each.outcome), len(each.steps)))
    lengths = [len(runs[0].process.steps) for runs in (olds, news)]
    if lengths[0] != lengths[1]:
        result.notes.append(f"the old recording has {counted(lengths[0], 'step')} and the new one {lengths[1]}")
    if (versions := (olds[0].process.torch, news[0].process.torch))[0] != versions[1]:
        result.notes.append("the old run used torch {}, and the new one {}".format(*versions))
    return result


def _compare_ranks(
    olds: Sequence[RecordedRun], news: Sequence[RecordedRun], old: RecordedRun, new: RecordedRun, program: list[str]
) -> RunComparison:
    matching = match(old, new)
    steps: list[StepPair] = []
    reason, divergence = _obstacle(olds, news, matching), None
    for gaps in Gauge(old, new, matching.pairs).steps():
        steps.append(at := StepPair(olds, news, old, new, matching, gaps))
        reason = reason or _obstacle_in(at)
        if reason or (divergence := _divergence(at)):
            break
    if not divergence:
        reason = reason or _unmatched(steps[-1])
    figures = [_figures(at) for at in steps]
    shown = steps[-1] if divergence or reason else steps[max(figures, key=lambda each: each.gradient).step - 1]
    return RunComparison(
        "different" if divergence else "unknown" if reason else "same",
        program,
        figures,
        shown.step,
        list(_modules(shown)),
        divergence.finding() if divergence else None,
        reason,
        list(_notes(shown)),
    )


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
        is_divided = any(
            [each.shape for each in run.weights] != [each.shape for each in runs[0].weights] for run in runs
        )
        if len(olds) != len(news) and len(runs) > 1 and (is_divided or (matching.only_old and matching.only_new)):
            return f"the ranks of the {which} run each hold a part of the model; record both runs with as many ranks"
    return ""


def _obstacle_in(at: StepPair) -> str:
    steps = {"old": at.old.process.steps[at.step - 1], "new": at.new.process.steps[at.step - 1]}
    skipping = [which for which, step in steps.items() if step.overflowed is not None]
    if len(skipping) == 1:
        return (
            f"GradScaler met an overflow in step {at.step} of the {skipping[0]} run and left out an update, so the "
            "runs are out of step; record with a lower `init_scale`"
        )
    if any(not each.old.finite and not each.new.finite for each in at.gaps.gradients.values()):
        return f"both runs have NaN or Inf gradients in step {at.step}; `gradblame run` finds their source"
    share = share_of(at.gaps.gradients.values())
    for which, run in (("old", at.old), ("new", at.new)):
        guess = doubtful_precision(run, at.step, share)
        if guess and rounding_of(guess) > rounding_of(at.gaps.tolerance.precision) and at.gaps.are_real:
            return (
                f"the runs differ in step {at.step} by no more than rounding in {guess}, and the {which} recording is "
                "from an earlier gradblame, which may have been wrong that the run used that format; record it again"
            )
    if _is_borderline(at) or (not at.gaps.are_real and share > _WIDEST):
        return (
            f"the gradients of step {at.step} differ by {figure(share)}, which rounding in "
            f"{at.gaps.tolerance.precision} may explain in this model; compare fewer --steps, or in a finer precision"
        )
    return ""


def _is_borderline(at: StepPair) -> bool:
    """In 16 bits, what kinks and earlier updates do to a gradient can only be estimated."""
    tolerance, real = at.gaps.tolerance, [gap for gap in at.gaps.gradients.values() if gap.is_real]
    is_estimate = rounding_of(tolerance.precision) > rounding_of("float32") and (tolerance.kinks > 0 or at.step > 1)
    is_matched = all(pair.starts_equal for pair in at.matching.pairs)
    return is_estimate and is_matched and bool(real) and all(gap.distance < _BORDER * gap.allowed for gap in real)


def _unmatched(at: StepPair) -> str:
    sides = ("old", at.old, at.matching.only_old), ("new", at.new, at.matching.only_new)
    left = [(which, [run.weights[each].name for each in only if each in run.trained]) for which, run, only in sides]
    if parts := [f"the {which} run's {listed(names)}" for which, names in left if names]:
        rest = "the other weights agree, but " if at.gaps.gradients else ""
        how = ", which hold the same numbers in some other arrangement" if at.matching.is_rearranged else ""
        return f"{rest}nothing could be matched with {' or '.join(parts)}{how}"
    return "" if at.gaps.gradients or at.gaps.updates else f"neither run has a gradient or an update in step {at.step}"


def _shown_updates(at: StepPair, pairs: Iterable[Pair]) -> list[Gap]:
    """An update is judged by its descent, which says nothing of it once the gradients differ."""
    gaps = at.gaps
    is_plain = any(each.is_real for each in gaps.gradients.values())
    found = (plain_update(at.old, at.new, pair, at.step) if is_plain else gaps.updates.get(pair) for pair in pairs)
    return [each for each in found if each is not None]


def _figures(at: StepPair) -> StepFigures:
    gaps = at.gaps
    gradient, update = share_of(gaps.gradients.values()), share_of(_shown_updates(at, gaps.updates))
    return StepFigures(
        at.step, gradient, update, gaps.tolerance.relative, gaps.tolerance.precision, gaps.tolerance.kinks
    )


def _modules(at: StepPair) -> Iterator[ModuleGaps]:
    modules: dict[str, list[Pair]] = defaultdict(list)
    for pair in at.along_the_model(at.matching.pairs):
        if pair in at.gaps.gradients or pair in at.gaps.updates or not pair.starts_equal:
            modules[module_of(names_in(at.new, pair.new)[0])].append(pair)
    for name, pairs in modules.items():
        gradients, updates = (
            [gaps[pair] for pair in pairs if pair in gaps] for gaps in (at.gaps.gradients, at.gaps.updates)
        )
        alone = [pair for pair in pairs if len(pair.old.members) == len(pair.new.members) == 1]
        output = at.flows.output_gap(alone[0].old.members[0], alone[0].new.members[0]) if alone else None
        size = math.hypot(*(each.old.norm for each in gradients))
        allowed = math.hypot(*(each.allowed for each in gradients)) / size if size else None
        gradient, update = (share_of(each) if each else None for each in (gradients, _shown_updates(at, pairs)))
        yield ModuleGaps(name, _result(pairs, gradients, updates), output, gradient, update, allowed)
    for which, run, only in (("new", at.new, at.matching.only_new), ("old", at.old, at.matching.only_old)):
        names = dict.fromkeys(module_of(run.weights[each].name) for each in only if each in run.trained)
        yield from (ModuleGaps(name, f"NOT MATCHED: only in the {which} run") for name in names)


def _result(pairs: list[Pair], gradients: list[Gap], updates: list[Gap]) -> str:
    if not all(pair.starts_equal for pair in pairs):
        return "WEIGHTS differ"
    if any(each.is_real for each in gradients):
        return "GRADIENT differs"
    return "UPDATE differs" if any(each.is_real for each in updates) else "same"


def _notes(at: StepPair) -> Iterator[str]:
    for pair in [each for each in at.matching.pairs if len(each.old.members) != len(each.new.members)][:1]:
        old_names, new_names = names_in(at.old, pair.old), names_in(at.new, pair.new)
        yield f"regrouped weights were matched by value, such as {listed(old_names)} with {listed(new_names)}"
    for which, run, only in (("old", at.old, at.matching.only_old), ("new", at.new, at.matching.only_new)):
        if names := [run.weights[each].name for each in only if each not in run.trained]:
            yield f"not compared, as they are frozen and only the {which} run has them: {listed(names)}"
    if names := [
        each.name for index, each in enumerate(at.new.weights) if each.is_waiting and index not in at.new.trained
    ]:
        yield f"not compared, as their optimizer had yet to step: {listed(names)}; record more --steps"
    if names := at.names(at.gaps.compensated):
        yield f"the optimizer is given other gradients for {listed(names)}, and makes the same updates from them"
    old, new = precision_of(at.old, at.step), precision_of(at.new, at.step)
    if old != new:
        yield f"the old run computes in {old}, and the new one in {new}"
