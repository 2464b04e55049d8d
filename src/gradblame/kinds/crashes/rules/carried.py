"""State that comes round from pass to pass with its graph."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gradblame.compat.nodes import made_at
from gradblame.kinds.crashes.rules import effects
from gradblame.kinds.crashes.rules.draft import Draft
from gradblame.kinds.crashes.rules.state import detach_of, may_be_overwritten_input, reset_of, states_of
from gradblame.kinds.crashes.rules.typos import misspelt_detach
from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph
from gradblame.names.holders import Holder
from gradblame.report.remedies import DetachState, Recompute, Remedy
from gradblame.source.flow import references_in
from gradblame.source.sites import CallStack


def carried(draft: Draft) -> OldGraph:
    reuse = draft.reuse
    kept = [each for each in draft.library_state if not each.in_library]
    held, names = _carriers(draft, kept)
    if any(not each.in_library for each in held) and reuse.returns_between_passes:
        # Looking after a library's state between its calls is the user's job.
        draft.fault = None
    reset = reset_of(reuse, held, names, reuse.store, draft.fault is not None)
    if reuse.store is not None:
        draft.names.append(reuse.store.name)
        return draft.cause(causes.Collected, reset, store=reuse.store.name)
    used = [each.span for use in reuse.uses for each in use.sightings if not each.file.in_library]
    detach = DetachState(states_of(held), names, reset.backward, reset.update, used)
    has_reset_method = any(each.modules for each in held) and bool(reset.code)
    remedies: list[Remedy] = [reset, detach] if has_reset_method or reuse.is_running_sum else [detach, reset]
    may_be_input = False
    if freezes := effects.detach_freezes_all(reuse):
        remedies = [draft.recompute()]
    elif typo := misspelt_detach(reuse):
        remedies.insert(0, typo)
    elif len(names) == 1 and reuse.use and may_be_overwritten_input(names[0], reuse.use.piece):
        # No trial can tell this from a state that is meant to evolve, so the choice is left to the user.
        remedies, may_be_input = [], True
    once = {use.name: (seam, use) for seam in reuse.hoisted if (use := reuse.use_of(seam)) and use.name}
    for name, (seam, _) in once.items():
        made, where = draft.spans(made_at(seam.source)), draft.spans(made_at(seam.consumer))
        remedies.append(Recompute(made, where, name, draft.spans(reuse.current.stack)))
    starts = set(map(reuse.watch.accounts.of, effects.weights_of_start(reuse)))
    others = [*reuse.uses, *(use for _, use in once.values())]
    return draft.cause(
        causes.CarriedState,
        *remedies,
        carriers=names,
        other_uses=[each.target for each in others if reuse.use and each.target != reuse.use.target and not kept],
        missed_by=None if kept or reuse.use is None else detach_of(names, reuse.use.piece),
        in_modules=[] if kept else list({id(e.modules[-1].thing): e.name for e in held if e.modules}.values()),
        has_reset_method=has_reset_method,
        is_only_way=freezes,
        may_be_input=may_be_input,
        start_weights=list(reuse.watch.names.of_weights(starts, reuse.culprit.holders).values()) if starts else [],
        depth=max((_depth_of(each, reuse.earlier.stack) for each in held[:1]), default=0) if not draft.fault else 0,
    )


def _carriers(draft: Draft, kept: list[Holder]) -> tuple[list[Holder], list[str]]:
    """The holders through which the state comes round, and not the temporaries that share its line."""
    reuse = draft.reuse
    callers = _words(use.callers_name or "" for use in reuse.uses)
    seen = _words(each.text for use in reuse.uses for each in use.sightings)
    nearby = {name for use in reuse.uses for name in references_in(use.piece.statement.node)}
    choices = (
        [h for h in reuse.culprit.held if words & {str(link.step[1]) for link in h.chain}]
        for words in (callers, seen, nearby)
    )
    named = next(filter(None, choices), [])
    held = [each for each in kept if each in named] or kept or named or reuse.culprit.held
    names = (
        [each.name for each in held] if kept else [name for use in reuse.uses if (name := use.callers_name or use.name)]
    )
    names = names or draft.names[:1]
    draft.names[:0] = names
    if held and not _words(names) & _words(each.name for each in held):
        # The use goes through a temporary; it is the holder that must be detached.
        names = [re.sub(r"\[(\d+|\.\.\.)\]$", "", each.name) for each in held]
        draft.names[1:1] = names
    return held, list(dict.fromkeys(names))


def _depth_of(state: Holder, stack: CallStack) -> int:
    """How many of the stack's calls lead to the function whose variable holds the state; 0 if none does."""
    scope = state.variable.scope
    return max((depth for depth, site in enumerate(stack.calls, 1) if scope and site.code is scope.code), default=0)


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d]\w*", name)} - {"self"}
