"""Repairs that clear or clip the gradients at the right moment."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradblame.repair.candidate import Candidate, Promise
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Edit, Insert, Move, Remove
from gradblame.repair.recipes import code, guards
from gradblame.report.model import Finding
from gradblame.report.remedies import ClearGradients, PlaceClip
from gradblame.source.syntax import SourceNode


def clear_gradients(remedy: ClearGradients, project: Project, finding: Finding) -> Iterator[Candidate]:
    misplaced = code.statements_at(project, remedy.misplaced)[-1:]
    only_clears = misplaced and (remedy.helper or code.method_call(misplaced[0].node, "zero_grad"))
    call = misplaced[0].text if only_clears else None
    removal: list[Edit] = [Remove(each) for each in misplaced if call]
    anchors = code.statements_at(project, remedy.backward if remedy.before_backward else remedy.update)[::-1]
    updates, after = code.statements_at(project, remedy.update), not remedy.before_backward
    places = [(anchor, after, Promise()) for anchor in anchors]
    if after and updates and (first_pass := _skipping(updates, code.statements_at(project, remedy.backward))):
        # `if i % 4 == 0: step()` accumulates gradients. `if loss.isfinite(): step()` must clear them in either case.
        places = [(anchor, True, Promise(accumulates=True)) for anchor in anchors]
        places.append((first_pass, False, Promise(clears_always=True)))
    for anchor, after, promise in places:
        if after and not code.can_be_followed(anchor):
            continue
        lines = [call] if call and misplaced[0].scope is anchor.scope else []
        if not updates or updates[-1].scope is anchor.scope or not lines:
            lines.append(f"{remedy.optimizer}.zero_grad()")
        for line in dict.fromkeys(lines):
            place = f"{'after' if after else 'before'} {code.line_of(anchor)}"
            moves = line == call and misplaced[0].scope is anchor.scope
            yield Candidate(
                f"move `{line}` to just {place}" if call else f"call `{line}` {place}",
                [Move(misplaced[0], anchor, after)] if moves else [Insert(anchor, line, after), *removal],
                promise,
                "each update applies the gradients that were made for it, once",
            )


def _skipping(updates: list[SourceNode], passes: list[SourceNode]) -> SourceNode | None:
    """The first pass for an update, if an `if` that is not a counter may skip that update."""
    for update, backward in zip(updates, passes, strict=False):
        if update != backward and (pair := code.side_by_side(update, backward)):
            inner = updates[updates.index(update) + 1 :]
            tests = guards.extra_conditions(update, backward) + guards.conditions_along(inner)
            if (tests or not guards.always_follows(pair[1], pair[0])) and not any(" % " in test for test in tests):
                made = (each for each in code.preceding(pair[1]) if any(map(code.is_pass, ast.walk(each.node))))
                return next(made, pair[1])
    return None


def place_clip(remedy: PlaceClip, project: Project, finding: Finding) -> Iterator[Candidate]:
    clips, updates = code.statements_at(project, remedy.clip), code.statements_at(project, remedy.update)
    meaning = "each update applies the gradients that it is made for, clipped to the limit that is given"
    unscaling = f"call `{remedy.unscale}` before"
    for clip, update in zip(clips, updates, strict=False):
        if clip == update or not (pair := code.side_by_side(clip, update)):
            continue
        # An `if` around the clip goes with it, unless it does other things too.
        whole, inside = pair[0], [node for node in ast.walk(pair[0].node) if isinstance(node, ast.stmt)]
        if remedy.unscale and not guards.extra_conditions(update, clip) and update.loops == clip.loops:
            for each in reversed(clips[clips.index(clip) :]):
                edits: list[Edit] = [Insert(each, remedy.unscale, after=False)]
                yield Candidate(f"{unscaling} {code.line_of(each)}", edits, Promise(), meaning)
        elif all(node is clip.node or isinstance(node, ast.If | ast.For) for node in inside):
            # Gradients can be unscaled only once for each update.
            edits = [Insert(update, remedy.unscale, after=False)] if remedy.unscale else []
            title = f"move {code.short(whole)} to just before {code.line_of(update)}"
            title += f", and {unscaling} it" if remedy.unscale else ""
            yield Candidate(title, [*edits, Move(whole, update, after=False)], Promise(), meaning)
