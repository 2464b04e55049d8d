"""Whether two runs computed the same losses, gradients and state."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from gradblame.render.text import counted
from gradblame.repair.candidate import SameLosses
from gradblame.trials.outcome import Fingerprint, Leaf, MeasuredPass, Measures, Outcome

# An edit may change the order of a sum, and training magnifies the difference.
_TOLERANCE, _TRAINED_TOLERANCE, _FLOOR = 1e-4, 2e-3, 1e-6
_SAME_TOLERANCE = 1e-5
_COMPARED_PASSES = 24
_NOTHING = Fingerprint(0, 0)
# Where two runs of one script differ, as on a GPU, an edit may differ from it by this multiple of their difference.
# That difference is rounding if it is below this share of the largest gradient.
_NOISE_MARGIN, _SLIGHT_NOISE = 5, 0.01


def differ(old: MeasuredPass, new: MeasuredPass, tolerance: float | None = None) -> bool:
    tolerance = tolerance or (_TRAINED_TOLERANCE if old.after_update else _TOLERANCE)
    return len(old.losses) != len(new.losses) or not all(
        close(a, b, tolerance) for a, b in zip(old.losses, new.losses, strict=True)
    )


def close(old: float, new: float, tolerance: float = _TRAINED_TOLERANCE) -> bool:
    return not math.isfinite(old) or math.isclose(old, new, rel_tol=tolerance, abs_tol=_FLOOR)


def _apart(old: Fingerprint, new: Fingerprint, tolerance: float, floor: float) -> bool:
    return max(abs(old.norm - new.norm), abs(old.projection - new.projection)) > tolerance * old.norm + floor


def comparable(before: Outcome, after: Outcome, values: SameLosses) -> list[int]:
    """The passes whose losses must agree."""
    old = before.measures
    numbers = [number for number in old.passes if number in after.measures.passes]
    if values is SameLosses.ALWAYS:
        # Once state is carried with its graph again, the gradients differ from a lenient run's.
        ends = [number for number in numbers if after.measures.passes[number].carried and after.faults]
        ends += [] if old.guessed_at is None else [old.guessed_at]
        return [number for number in numbers[:_COMPARED_PASSES] if number <= min(ends, default=number)]
    numbers = [number for number in numbers if not old.passes[number].after_update]
    if values is SameLosses.BEFORE_FAULT:
        first_faulty = old.pass_count - 1 if before.failure else 1
        return [number for number in numbers if number < first_faulty]
    return numbers if values else []


def train_alike(one: Outcome, other: Outcome) -> bool:
    """Whether two repairs train the same. The tolerance is tight, so that in doubt the user sees both."""
    return not changed_losses(one, other, SameLosses.ALWAYS, _SAME_TOLERANCE)


def changed_losses(before: Outcome, after: Outcome, values: SameLosses, tolerance: float | None = None) -> list[int]:
    old, new = before.measures.passes, after.measures.passes
    return [number for number in comparable(before, after, values) if differ(old[number], new[number], tolerance)]


def describe_change(old: MeasuredPass, new: MeasuredPass) -> str:
    was, now = (", ".join(f"{loss:.6g}" for loss in each.losses) for each in (old, new))
    return f"it changes what the script computes: a loss in step {old.step} goes from {was} to {now}"


def completed(outcome: Outcome) -> dict[int, MeasuredPass]:
    """Without the pass at which the run may have failed."""
    last = outcome.measures.pass_count - 1 if outcome.failure else None
    return {number: each for number, each in outcome.measures.passes.items() if number != last}


def rounding_noise(one: Outcome, again: Outcome) -> tuple[float, float] | None:
    """For two runs of one script whose backward is not deterministic: the tolerances for gradients and for losses.

    None if they differ by more than rounding, as they do with other data or other random numbers.
    """
    old, new = completed(one), completed(again)
    pairs = [
        (old[number], new[number])
        for number in comparable(one, again, SameLosses.ALWAYS)
        if number in old.keys() & new.keys()
    ]
    first = [(a, b) for a, b in pairs if not a.after_update]
    prints = [(each, b.gradients.get(leaf, _NOTHING)) for a, b in first for leaf, each in a.gradients.items()]
    gap = max((math.dist(*pair) for pair in prints), default=0)
    if any(differ(a, b) for a, b in first) or not 0 < gap < _SLIGHT_NOISE * max(each.norm for each, _ in prints):
        return None
    drifts = (abs(x - y) / (abs(x) + _FLOOR) for a, b in pairs for x, y in zip(a.losses, b.losses, strict=False))
    return _NOISE_MARGIN * gap, _TRAINED_TOLERANCE + _NOISE_MARGIN * max(drifts, default=0)


def other_gradients(
    old: MeasuredPass, new: MeasuredPass, leaves: Collection[Leaf], strict: bool = False, noise: float = 0
) -> set[Leaf]:
    """Those of the leaves to which the two passes gave different gradients."""
    # A gradient that is zero but for rounding, such as a bias's before BatchNorm, is all noise.
    floor = noise + _FLOOR * max((each.norm for each in old.gradients.values()), default=0)
    tolerance = _TOLERANCE if strict else _TRAINED_TOLERANCE
    pairs = {leaf: (old.gradients.get(leaf, _NOTHING), new.gradients.get(leaf, _NOTHING)) for leaf in leaves}
    return {leaf for leaf, pair in pairs.items() if _apart(*pair, tolerance, floor)}


def changed_first_passes(before: Outcome, after: Outcome, noise: float) -> set[Leaf]:
    """Trained weights to which a pass before the first update gives another gradient."""
    old, new = completed(before), completed(after)
    numbers = set(comparable(before, after, SameLosses.ALWAYS)) - {before.measures.guessed_at}
    plain = (each for each in numbers & old.keys() & new.keys() if not (old[each].after_update or new[each].carried))
    weights = before.measures.trained
    changed = (other_gradients(old[each], new[each], weights & old[each].leaves, noise=noise) for each in plain)
    return {leaf for leaves in changed for leaf in leaves}


def changed_at_same_losses(one: Outcome, other: Outcome) -> set[Leaf]:
    """Leaves whose gradients differ before the two runs' losses do."""
    changed: set[Leaf] = set()
    for number in comparable(one, other, SameLosses.ALWAYS):
        old, new = one.measures.passes[number], other.measures.passes[number]
        if differ(old, new, _SAME_TOLERANCE):
            break
        changed |= other_gradients(old, new, old.gradients)
    return changed


def changed_first_updates(before: Outcome, after: Outcome, only_first: bool, noise: float) -> set[Leaf]:
    """Weights to which the first update, or any of the first step, applies another gradient."""
    old, new = before.measures.first_gradients, after.measures.first_gradients
    passes = [each for each in before.measures.passes.values() if each.updates]
    updates = [update for each in passes if each.step == passes[0].step for update in each.updates]
    early = {leaf for update in updates[: 1 if only_first else None] for leaf in update.fed}
    floor = _FLOOR * max(map(abs, old.values()), default=0)
    compared = (leaf for leaf in early & old.keys() & new.keys() if abs(old[leaf]) > floor)
    return {leaf for leaf in compared if not close(old[leaf], new[leaf]) and not abs(old[leaf] - new[leaf]) <= noise}


def unwritten(before: Measures, after: Measures) -> list[str]:
    """Tensors that the program kept and wrote in place, and that now hold something else."""
    both = sorted(before.written & after.state.keys(), key=len)
    return [name for name in both if _apart(before.state[name], after.state[name], _TRAINED_TOLERANCE, _FLOOR)]


def named(leaves: Iterable[Leaf]) -> str:
    first, *rest = sorted(leaves, key=lambda leaf: (len(leaf.name), leaf.name))
    return first.name + (f" and {counted(len(rest), 'other parameter')}" if rest else "")
