"""The runs start from different weights."""

from __future__ import annotations

from gradblame.compare.divergence import Divergence, StepPair, listed, names_of
from gradblame.compare.matching import Pair

_EQUALISE = (
    "to start both runs alike, save the old program's weights with `torch.save(model.state_dict(), ...)` and load "
    "them in the new one; or call `torch.manual_seed` just before each layer is made, in both"
)


def in_weights(at: StepPair) -> Divergence | None:
    matching, out = at.matching, Divergence(at, "weights", help=[_EQUALISE])
    unequal = [pair for pair in matching.pairs if not pair.starts_equal and at.has_weights(pair)]
    added, gone = ([each for each in at.unmatched(run) if each.step <= at.step] for run in (at.new, at.old))
    if (added or gone) and not matching.is_rearranged:
        out.names = names_of(added)
        only = [f"only the new run trains {listed(out.names)}"] if added else []
        only += [f"only the old run trains {listed(names_of(gone))}"] if gone else []
        out.message = f"the runs have different weights: {', and '.join(only)}"
        out.names += names_of(gone) + at.names(unequal)
        if added:
            out.show("made", added[0].made, "no weight of the old run starts with these values", True)
        else:
            out.recall(f"the old run made `{gone[0].name}`", gone[0].made)
        if added and gone:
            out.help = ["if one was fused from the others, copy their values into it, so that both runs start alike"]
        elif not unequal:
            out.help = []
        return out
    misplaced = [] if unequal else _misplaced(at)
    if not unequal and not misplaced:
        return None
    out.names = at.names(unequal or misplaced)
    first = at.new.members((unequal or misplaced)[0].new)[0]
    out.message = f"the runs start from different values of {listed(out.names)}"
    if first.step > 1 and first.made is None:
        # The program makes new weights in each step, in place of updating them.
        message = f"the gradients agree; the weights that step {at.new.number(first.step - 1)} makes don't"
        out = Divergence(at, "update", message, out.names)
        out.show("passed", at.changed(*at.new.step(at.step).passes), "this pass is the first to use them", True)
        return out
    if at.old.process.first_step > 1 and at.new.process.first_step > 1:
        out.message = f"by step {at.number} the runs already have different values of {listed(out.names)}"
        out.help = ["record both from an earlier step"]
        return out
    out.show("made", first.made, f"`{first.name}` is made here", True)
    if any(
        any((each.state or {}).values()) and not each.age for run in at.runs.values() for each in run.step(1).updaters
    ):
        out.help = ["an optimizer starts with a loaded state: record the other run `--from` the step that is resumed"]
    if misplaced:
        out.notes.append("the old run has the same values under another name, or transposed")
    elif any(pair.starts_equal and pair.new.members < unequal[0].new.members for pair in _drawn(at)):
        out.notes.append(
            "the weights that are made before it agree: look for a change in how it is initialised, or for something "
            "new that draws random numbers just before it"
        )
    return out


def _drawn(at: StepPair) -> list[Pair]:
    """The weights with random values. Those that are all one number agree whatever the seed."""
    return [pair for pair in at.matching.pairs if (start := at.new.start(pair.new)).norm > 1.001 * abs(start.level)]


def _misplaced(at: StepPair) -> list[Pair]:
    """Weights that have swapped their values, as layers do that are made in another order."""
    if at.step > 1:
        return []
    pairs = _drawn(at)
    named = {pair: (names_of(at.old.members(pair.old)), at.names([pair])) for pair in pairs}
    moved = [pair for pair, (old, new) in named.items() if old != new and len(old) == len(new) == 1]
    if {named[pair][0][0] for pair in moved} == {named[pair][1][0] for pair in moved} and moved:
        return moved
    shapes = {pair: (at.old.members(pair.old)[0].shape, at.new.members(pair.new)[0].shape) for pair in pairs}
    turned = [pair for pair in pairs if pair.new.layout == "transposed" and shapes[pair][0] == shapes[pair][1]]
    return [pair for pair in turned if named[pair][0] == named[pair][1]]
