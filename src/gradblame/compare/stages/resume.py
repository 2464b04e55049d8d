"""What a resumed run has not restored."""

from __future__ import annotations

import math
from collections.abc import Iterator

from gradblame.compare.divergence import Divergence, StepPair
from gradblame.compare.gaps import other_settings
from gradblame.compare.recording import Updater
from gradblame.compare.stages.forward import RANDOM

_STATE, _SCHEDULE = "the optimizer's state", "the schedule"
_RANDOM, _DATA, _WEIGHTS = "the random state", "the place in the data", "some of the weights"
_ADVICE = {
    _WEIGHTS: "save and load the `state_dict()` of every module that is trained",
    _STATE: "save the optimizer's `state_dict()`, and load it with `load_state_dict` once the optimizer is made",
    _SCHEDULE: "save the `state_dict()` of the optimizer and of its scheduler, and load both once both are made",
    _RANDOM: "save `torch.get_rng_state()`, and the state of any other generator that the program draws from, and "
    "set them last, just before training goes on",
    _DATA: "save how many batches of the epoch were used, and their order, and skip those; or save at an epoch's end",
}


def explain_resume(out: Divergence, first: StepPair, resumed: str) -> list[str]:
    """Rewords the finding, and returns what was not restored. `first` is the first step of both runs."""
    at, lost = out.at, [_WEIGHTS] * (out.stage == "weights")
    if out.stage in ("inputs", "forward"):
        lost += _in_values(out, resumed)
    stateless = next((new for old, new in _updaters(first) if _has_other_state(old, new, resumed)), None)
    other_rate = next((new for old, new in _updaters(at) if _has_other_rate(old, new)), None)
    lost += [_STATE] * bool(stateless) + [_SCHEDULE] * bool(other_rate)
    if out.stage == "update" and (updater := stateless or other_rate):
        # Each process counts only its own updates, so what the finding says of their number doesn't hold.
        out.events, out.notes = [], out.notes[: bool(other_rate)]
        out.show("made", updater.made if stateless else updater.schedule_made, "this is not restored", True)
        out.show("updated", updater.stack, "the update", not out.events)
    out.help = [_ADVICE[each] for each in lost] or out.help
    return lost


def unrestored_so_far(first: StepPair) -> Iterator[str]:
    """For runs that are the same. A schedule that starts again may give the same rate for many steps."""
    for old, new in _updaters(first):
        if old.schedule_at is not None and new.schedule_at not in (None, old.schedule_at):
            yield (
                f"the schedule was not restored, which may show later: it is at its step {old.schedule_at} in the old "
                f"run, and at {new.schedule_at} in the new one"
            )
            return


def _updaters(at: StepPair) -> Iterator[tuple[Updater, Updater]]:
    for pair in at.matching.pairs:
        yield from zip(at.updaters(at.old, [pair]), at.updaters(at.new, [pair]), strict=False)


def _has_other_rate(old: Updater, new: Updater) -> bool:
    return any(setting.name == "lr" for setting, _ in other_settings([old], [new]))


def _has_other_state(old: Updater, new: Updater, resumed: str) -> bool:
    whole, late = (old.state, new.state) if resumed == "new" else (new.state, old.state)
    if whole is None or late is None:
        return False
    return any(not math.isclose(size, late.get(name, 0), rel_tol=1e-3) for name, size in whole.items())


def _in_values(out: Divergence, resumed: str) -> list[str]:
    """Random numbers are the cause if the uninterrupted run has drawn others on its way to the first difference."""
    flows = out.at.flows
    culprit = flows.in_inputs() if out.stage == "inputs" else flows.in_forward()
    if culprit is None or culprit.old is None:
        return []
    old, new = (
        {state for each in flow.values[: flow.values.index(value) + 1] for state in each.random_states}
        for flow, value in ((flows.old, culprit.old), (flows.new, culprit.new))
    )
    if (old - new if resumed == "new" else new - old) or culprit.new.operation in RANDOM:
        return [_RANDOM]
    return [_DATA] if "input" in (culprit.new.origin, culprit.old.origin) else []
