"""Whether an edit kept its promise, judged from the runs before and after it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gradblame.launch.trials.outcome import Leaf, MeasuredPass, Measures, Outcome
from gradblame.render.text import counted
from gradblame.repair.candidate import MayCut, Promise, SameLosses

# An edit may change the order of a sum, and training magnifies the difference.
_TOLERANCE, _TRAINED_TOLERANCE, _FLOOR = 1e-4, 2e-3, 1e-6
_SAME_TOLERANCE = 1e-5
_COMPARED_PASSES = 24


def differ(old: MeasuredPass, new: MeasuredPass, tolerance: float | None = None) -> bool:
    tolerance = tolerance or (_TRAINED_TOLERANCE if old.after_update else _TOLERANCE)
    return len(old.losses) != len(new.losses) or not all(
        _close(a, b, tolerance) for a, b in zip(old.losses, new.losses, strict=True)
    )


def _close(old: float, new: float, tolerance: float) -> bool:
    return not math.isfinite(old) or math.isclose(old, new, rel_tol=tolerance, abs_tol=_FLOOR)


def comparable(before: Outcome, after: Outcome, values: SameLosses) -> list[int]:
    """The passes whose losses must agree."""
    old = before.measures
    numbers = [number for number in old.passes if number in after.measures.passes]
    if values is SameLosses.ALWAYS:
        return [number for number in numbers if number < _COMPARED_PASSES]
    numbers = [number for number in numbers if not old.passes[number].after_update]
    if values is SameLosses.BEFORE_FAULT:
        first_faulty = old.pass_count - 1 if before.failure else 1
        return [number for number in numbers if number < first_faulty]
    return numbers if values else []


def train_alike(one: Outcome, other: Outcome) -> bool:
    """Whether two repairs are one, spelt differently. Stricter than a check, as a doubt should show both."""
    return not changed_losses(one, other, SameLosses.ALWAYS, _SAME_TOLERANCE)


def changed_losses(before: Outcome, after: Outcome, values: SameLosses, tolerance: float | None = None) -> list[int]:
    old, new = before.measures.passes, after.measures.passes
    return [number for number in comparable(before, after, values) if differ(old[number], new[number], tolerance)]


def describe_change(old: MeasuredPass, new: MeasuredPass) -> str:
    was, now = (", ".join(f"{loss:.6g}" for loss in each.losses) for each in (old, new))
    return f"it changes what the script computes: a loss in step {old.step} goes from {was} to {now}"


def changed_gradients(before: Outcome, after: Outcome) -> list[Leaf]:
    old, new = before.measures.first_gradients, after.measures.first_gradients
    # Where the fault raised nothing, the updates after the first were made with wrong gradients.
    first = before.measures.updates_after(0)[:1]
    sound = old.keys() if before.failure or not first else first[0].fed
    return sorted(leaf for leaf in sound if leaf in new and not _close(old[leaf], new[leaf], _TRAINED_TOLERANCE))


def harm_to_gradients(before: Outcome, after: Outcome, promise: Promise) -> str | None:
    """How the edit changed where gradients flow, if it did so beyond its promise."""
    old, new = before.measures, after.measures
    if lost := _starved(old, new, after.finished, promise.same_gradients) or _lost(old, new, promise.forgets):
        return f"{named(lost)} would lose a gradient that {'it' if len(lost) == 1 else 'they'} should get"
    for number, earlier in old.passes.items():
        if promise.cut and number in new.passes:
            # A run that fails before any update shows nothing of what is trained.
            trained = (new.trained or earlier.leaves) if new.trained or after.failure else frozenset()
            needed = _forks(earlier, trained, _others(old, number, promise.cut))
            if _forks(new.passes[number], trained, set()) < needed:
                return f"it cuts a gradient path inside one forward pass, in step {earlier.step}"
    if promise.merges and after.finished and new.update_count < 2 and not new.changed:
        return "the whole run would make only one update"
    return None


def named(leaves: Iterable[Leaf]) -> str:
    first, *rest = sorted(leaves, key=lambda leaf: (len(leaf.key), leaf.key))
    return first.name + (f" and {counted(len(rest), 'other parameter')}" if rest else "")


def _starved(old: Measures, new: Measures, finished: bool, reordered: bool) -> set[Leaf]:
    """Parameters that are now updated with no gradient at all."""
    # `inputs=` withholds gradients without changing the graph. Otherwise to be reached is no claim to one:
    # a last bias rightly gets none from a loss on the derivative.
    reached = {leaf for each in old.passes.values() for leaf in each.leaves} if reordered else set()
    already = old.held - old.fed
    judged = new.held if finished or new.pass_count > old.pass_count else set()
    return ((reached | old.fed) & judged) - new.fed - already


def _lost(old: Measures, new: Measures, forgets: bool) -> set[Leaf]:
    """Trained parameters that a pass no longer reaches, though they are its business."""
    lost: set[Leaf] = set()
    reached_earlier: set[Leaf] = set()
    trained = old.trained | new.trained
    for number, now in new.passes.items():
        if number in old.passes:
            gone = (old.passes[number].leaves & trained) - now.leaves - (reached_earlier if forgets else set())
            lost.update(leaf for leaf in gone if not _belongs_to_another_loss(leaf, new, number))
        reached_earlier |= now.leaves
    return lost


def _belongs_to_another_loss(leaf: Leaf, run: Measures, number: int) -> bool:
    now, updates = run.passes[number], run.updates_after(number)
    own = [update for update in updates if leaf in update.holds]
    if not own:
        # One that is updated only once has been replaced, as when a model is built anew inside the loop.
        is_still_trained = sum(leaf in update.fed for each in run.passes.values() for update in each.updates) > 1
        return is_still_trained or any(leaf in each.leaves and each.site != now.site for each in run.passes.values())
    # Its optimizer steps next, but so may that of the network which this loss is for.
    trains = [update for update in updates if update.holds & now.leaves]
    return bool(trains) and not any(leaf in update.holds for update in trains) and any(leaf in u.fed for u in own)


def _others(run: Measures, number: int, cut: MayCut) -> set[int]:
    """The nodes that the pass may be cut off from."""
    site = run.passes[number].site
    return {
        node
        for other_number, other in run.passes.items()
        if other_number < number or other.site != site or (other_number > number and cut is MayCut.CONSTANT)
        for node in other.inputs.keys() & run.passes[number].inputs.keys()
    }


def _forks(graph: MeasuredPass, trained: Iterable[Leaf], blocked: set[int]) -> int:
    """How often the ways from the loss to trained parameters divide.

    Cutting any edge lowers this. Unlike a count of nodes, it is blind to the views and copies that PyTorch
    adds or leaves out according to which inputs require gradients.
    """
    reached = [root for root in graph.roots if isinstance(root, int) and root not in blocked]
    consumers: dict[int | Leaf, list[int]] = {root: [] for root in reached}
    for node in reached:
        for child in graph.inputs.get(node, ()):
            if child not in consumers and isinstance(child, int) and child not in blocked:
                reached.append(child)
            consumers.setdefault(child, []).append(node)
    useful: list[int | Leaf] = [leaf for leaf in trained if leaf in consumers]
    ways: dict[int, int] = {}
    for end in useful:
        for consumer in consumers[end]:
            if consumer not in ways:
                useful.append(consumer)
            ways[consumer] = ways.get(consumer, 0) + 1
    return sum(ways.values()) - len(ways)
