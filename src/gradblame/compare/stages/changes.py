"""Adds to a finding what has changed between the programs: the lines that lead to it, and the libraries."""

from __future__ import annotations

from dataclasses import replace

from gradblame.compare.divergence import Divergence
from gradblame.compare.edits import Edit, behind, edits_between
from gradblame.compare.recording import Line, Recording, StackId
from gradblame.compare.runs import RecordedRun
from gradblame.report.model import Event

_MOST_SHOWN = 3


def other_changes(before: Recording, after: Recording) -> list[str]:
    """What differs besides the source: the libraries' versions and the arguments."""
    old, new = ({**each.versions, "torch": each.processes[0].torch} for each in (before, after))
    changed = (name for name in new if name != "gradblame" and old.get(name, new[name]) != new[name])
    changes = [f"the old run used {name} {old[name]}, and the new one {new[name]}" for name in changed]
    if before.program[1:] != after.program[1:]:
        changes.append("the two commands have different arguments")
    return changes


def add_edits(out: Divergence, is_all: bool) -> None:
    """A changed line takes the blame if no other leads there. `is_all` is False if more than the source has changed."""
    at = out.at
    sides = (at.old, out.recalled), (at.new, out.shown)
    olds, news = (behind(_lines_before(out, run, stacks), run.process.sources) for run, stacks in sides)
    edits = list(edits_between(at.old.process.sources, at.new.process.sources))
    edits = [each for each in edits if each.new in news or each.old in olds]
    edits.sort(key=lambda each: news[each.new] if each.new in news else olds[each.old or each.place])
    places = list({(each.source.file, each.place.line): each for each in reversed(edits)}.values())[::-1]
    blamed = next((each for each in out.events if each.blamed), None)
    if own := next((each for each in places if blamed and each.new and _is_at(each, blamed)), None):
        if own.old and own.old.code and not any(own.old.code in note for note in out.notes):
            out.notes.append(f"this line has changed; it was `{own.old.code[:120]}`")
        return
    # A statement that was removed leaves no line to blame.
    is_cause = len(places) == 1 and is_all and places[0].new is not None and not places[0].source.in_library
    if is_cause:
        out.events = [replace(each, blamed=False) for each in out.events]
    out.events[:0] = [_event(each, is_cause) for each in places[:_MOST_SHOWN]]
    if len(places) > _MOST_SHOWN:
        out.notes.append(f"{len(places):,} changed lines lead there; the nearest are shown")


def _lines_before(out: Divergence, run: RecordedRun, stacks: list[StackId | None]) -> list[Line]:
    """The finding's own lines, and then those of all that the step did up to the stage at which it differs."""
    step, more = run.step(out.at.step), list[StackId | None]()
    if out.stage == "weights":
        more += [each.made for each in run.weights]
    else:
        values = [each for each in reversed(step.values) if out.stage != "inputs" or each.origin == "input"]
        more += [stack for each in values for stack in (each.stack, each.layer_made, each.evaluated, each.hooked)]
    if out.stage in ("gradients", "update"):
        more += [*step.passes, *(stack for each in step.changes for stack in (*each.handled, *each.written))]
        more += [stack for each in step.updaters for stack in (each.stack, each.made, each.schedule_stepped)]
    return [line for stack in (*stacks, *more) for line in reversed(run.lines(stack))]


def _is_at(edit: Edit, event: Event) -> bool:
    return edit.source.file == event.file and edit.place.line <= event.line <= edit.place.last_line


def _event(edit: Edit, blamed: bool) -> Event:
    was = f"`{edit.old.code[:120]}`" if edit.old and edit.old.code else ""
    if edit.new is None:
        text = f"the old program had {was} before this line"
    elif edit.new.code is None:
        text = f"the old program had {was} here"
    else:
        text = f"this line has changed; it was {was}" if was else "this line is new"
    source, code = edit.source, edit.place.code
    start, end = (0, len(code)) if code else (None, None)
    return Event("made", source.file, edit.place.line, None, text, code, start, end, source.in_library, blamed)
