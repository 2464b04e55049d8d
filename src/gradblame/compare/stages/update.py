"""The gradients agree, and the updates don't."""

from __future__ import annotations

from gradblame.compare.divergence import Divergence, StepPair, by_up_to, listed, times
from gradblame.compare.gaps import other_settings, share_of, uniform_factor
from gradblame.compare.recording import Hyperparameter, Updater
from gradblame.render.text import counted, joined


def never_updated(at: StepPair) -> Divergence | None:
    """Without an update a step never ends, so nothing else in the two runs is comparable."""
    old, new = (run.step(at.step) for run in (at.old, at.new))
    if bool(old.updaters) == bool(new.updaters):
        return None
    out = Divergence(at, "update", f"the {'old' if new.updaters else 'new'} run never updates its weights")
    if new.updaters:
        out.show("updated", new.updaters[0].stack, "the old run has no such update", True)
    else:
        out.show("passed", at.changed(*new.passes[-1:]), "no update follows this pass", True)
        out.recall("the old run updates them", old.updaters[0].stack)
    return out


def in_update(at: StepPair) -> Divergence:
    step, updates = at.step, at.gaps.updates
    wrong = [pair for pair, gap in updates.items() if gap.is_real]
    gaps, names = [updates[pair] for pair in wrong], at.names(wrong)
    olds, news = at.updaters(at.old, wrong), at.updaters(at.new, wrong)
    subject = "every update" if len(wrong) == len(updates) > 1 else f"the update of {listed(names)}"
    if not any(each.new.norm for each in gaps):
        how = f"{listed(names)} {'is' if len(names) == 1 else 'are'} not updated"
    elif not any(each.old.norm for each in gaps):
        how = f"the old run doesn't update {listed(names)}"
    elif (factor := uniform_factor(gaps)) and abs(factor - 1) > share_of(gaps) / 2:
        how = f"{subject} is {times(factor)}"
    else:
        subject = "the updates don't" if subject == "every update" else f"{subject} doesn't"
        how = f"{subject}, {by_up_to(gaps)}"
    out = Divergence(at, "update", f"the gradients agree; {how}", names)

    written = list(dict.fromkeys(line for each in at.changes(at.new, wrong) for line in each.written))
    was_written = [line for each in at.changes(at.old, wrong) for line in each.written]
    changed = {}
    for pair in wrong:
        for was, now in other_settings(at.updaters(at.old, [pair]), at.updaters(at.new, [pair])):
            changed[now.name] = f"`{now.name}` is {_shown(now)} and was {_shown(was)}"
    if changed:
        out.notes.append(joined(list(changed.values())))
    before, after = at.old.members(wrong[0].old)[0], at.new.members(wrong[0].new)[0]
    if before.dtype != after.dtype:
        out.notes.append(f"`{after.name}` is {after.dtype} and was {before.dtype}; small updates round away in 16 bits")
    if was_written:
        out.recall("the old run also writes the weights", was_written[0])
    new = news[0] if news else None
    if new is None:
        others = at.new.step(step).updaters
        blamed = at.changed(*written, *(each.made for each in others), *(each.stack for each in others))
        out.show("made", blamed, "this writes them" if blamed in written else "this leaves them out", True)
    elif written and (not was_written or not changed or any(map(at.is_new, written))):
        blamed = at.changed(*written, *([] if new.kind else [new.stack]))
        out.show_one_of(
            ("updated", new.stack, "the update"),
            *(("written", each, "this writes the weights too") for each in written[:3]),
            blamed=blamed,
        )
    else:
        _blame_optimizer(out, olds[0] if olds else None, new, set(changed))
    return out


def _blame_optimizer(out: Divergence, old: Updater | None, new: Updater, settings: set[str]) -> None:
    at = out.at
    old_schedule_steps = old.schedule_steps if old else 0
    if old is not None and old.kind != new.kind:
        out.notes.append(f"the new run updates {_means(new)}, and the old run {_means(old)}")
    if old is not None and old.kind == new.kind and old.age != new.age:
        updates = counted(new.age, "update")
        out.notes.append(f"the optimizer had made {updates} before this one, and the old run's {old.age}")
        blamed = new.made
    elif "lr" in settings and new.schedule_steps > 1 and old_schedule_steps not in (0, new.schedule_steps):
        steps = counted(new.schedule_steps - 1, "step")
        out.notes.append(f"the schedule has made {steps} by now, and the old run's {old_schedule_steps - 1}")
        blamed = new.schedule_stepped
    elif "lr" in settings and new.schedule_steps:
        made = [new.schedule_made, new.made]
        blamed = at.changed(*(made if at.step > 1 else reversed(made)), new.stack)
        blamed = blamed if at.is_new(blamed) else new.stack
    elif settings == {"lr"} and at.step > 1:
        blamed = new.stack
    else:
        blamed = at.changed(new.made, new.stack) if settings or not old or old.kind != new.kind else new.stack
    stepped = new.schedule_stepped if "lr" in settings and new.schedule_steps > 1 else None
    out.show_one_of(
        ("made", new.made, "the optimizer is made here"),
        ("made", new.schedule_made if "lr" in settings else None, "its schedule is made here"),
        ("updated", stepped, "the schedule steps here"),
        ("updated", new.stack, "the update"),
        blamed=blamed if at.new.line(blamed) else new.stack,
    )


def _means(updater: Updater) -> str:
    return f"with {updater.kind}" if updater.kind else "by hand"


def _shown(setting: Hyperparameter) -> str:
    numbers = ", ".join(f"{each:.6g}" for each in setting.numbers)
    return numbers if len(setting.numbers) == 1 else f"({numbers})"
