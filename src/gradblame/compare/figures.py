"""The figures that the table, the page, the JSON and the verdict all quote.

Each figure is that of one weight, beside what that weight was allowed. So a result can be read off its figures.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from gradblame.compare.divergence import StepPair, module_of
from gradblame.compare.gaps import WIDEST, Gap, plain_update
from gradblame.compare.matching import Pair
from gradblame.compare.runs import RecordedRun
from gradblame.report.model import Stage

# From the least to the most serious.
Result = Literal[
    "rounding noise",
    "same update",
    "same",
    "OUTPUT differs",
    "UPDATE differs",
    "GRADIENT differs",
    "cannot tell",
    "WEIGHTS differ",
    "only in the OLD run",
    "only in the NEW run",
]
_RESULTS = get_args(Result)


@dataclass(frozen=True)
class ModuleGaps:
    """Relative differences, and their tolerances. None where there is nothing to compare."""

    name: str
    result: Result
    output: float | None = None
    gradient: float | None = None
    gradient_allowed: float | None = None
    update: float | None = None
    # None where the gradient differs, since the update then can't be judged.
    update_allowed: float | None = None

    @property
    def agrees(self) -> bool:
        return _RESULTS.index(self.result) <= _RESULTS.index("same")


def merged(rows: Sequence[ModuleGaps]) -> ModuleGaps:
    """The most serious result, with the largest figures of the rows that have it. The name goes with the gradient."""
    result = max((each.result for each in rows), key=_RESULTS.index)
    worst = [each for each in rows if each.result == result or (result == "same" and each.agrees)]
    by_gradient = max(worst, key=lambda each: (size_of(each.gradient), size_of(each.update)))
    by_update = max(worst, key=lambda each: size_of(each.update))
    output = max((each.output for each in rows), key=size_of)
    return replace(
        by_gradient, result=result, output=output, update=by_update.update, update_allowed=by_update.update_allowed
    )


def size_of(share: float | None) -> float:
    """For sorting: a missing figure comes before 0."""
    return -1.0 if share is None else share


def module_rows(at: StepPair, stage: Stage | None = None, is_in_doubt: bool = False) -> list[ModuleGaps]:
    """`stage` is where the runs first differ, if they do so in this step."""
    modules: dict[str, list[ModuleGaps]] = defaultdict(list)
    for pair in at.along_the_model(at.matching.pairs):
        if row := _weight_row(at, pair, stage):
            modules[row.name].append(replace(row, result="cannot tell") if is_in_doubt and not row.agrees else row)
    rows = list(map(merged, modules.values()))
    sides: list[tuple[RecordedRun, Result]] = [(at.new, "only in the NEW run"), (at.old, "only in the OLD run")]
    for run, result in sides:
        rows += [ModuleGaps(name, result) for name in dict.fromkeys(module_of(each.name) for each in at.unmatched(run))]
    return rows


def with_outputs(rows: Sequence[ModuleGaps], at: StepPair, stage: Stage | None) -> list[ModuleGaps]:
    """Outputs only help to place a difference. If the gradients agree, a different output is no fault."""
    outputs: dict[str, tuple[float, bool] | None] = {}
    for pair in at.along_the_model(at.matching.pairs):
        if len(pair.old.members) == len(pair.new.members) == 1 and (name := _module(at, pair)) not in outputs:
            outputs[name] = at.flows.output_gap(pair.old.members[0], pair.new.members[0])

    def completed(row: ModuleGaps) -> ModuleGaps:
        output, differs = outputs.get(row.name) or (None, False)
        if differs and stage in ("weights", "inputs", "forward"):
            return replace(row, output=output, result="OUTPUT differs" if row.agrees else row.result)
        return row if differs or size_of(output) > WIDEST else replace(row, output=output)

    return list(map(completed, rows))


def _module(at: StepPair, pair: Pair) -> str:
    return module_of(at.names([pair])[0])


def _weight_row(at: StepPair, pair: Pair, stage: Stage | None) -> ModuleGaps | None:
    gradient, update = at.gaps.gradients.get(pair), at.gaps.updates.get(pair)
    result: Result
    if gradient and (gradient.is_real or not gradient.is_finite):
        result, update = "GRADIENT differs", plain_update(at.old, at.new, pair, at.step)
    elif update and (update.is_real or not update.is_finite):
        result = "UPDATE differs"
    elif pair in at.gaps.compensated:
        result = "same update"
    elif (judged := gradient or update) and judged.is_noise:
        result, update = "rounding noise", None
    else:
        result, update = "same", None if update and update.is_noise else update
    shown = None if pair in at.gaps.compensated or (gradient and gradient.is_noise) else gradient
    row = ModuleGaps(_module(at, pair), result, None, *_figures(shown), *_figures(update))
    if result == "GRADIENT differs":
        row = replace(row, update_allowed=None)
    if not pair.starts_equal and at.has_weights(pair) and (gradient or stage == "weights"):
        return replace(row, result="WEIGHTS differ")
    return row if gradient or pair in at.gaps.updates else None


def _figures(gap: Gap | None) -> tuple[float | None, float | None]:
    if gap is None:
        return None, None
    return (gap.share, gap.allowed_share) if gap.is_finite else (math.inf, None)
