"""State that goes from one backward pass to the next with its graph, as `h` does in `h = cell(x, h)`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gradblame.compat.nodes import made_at
from gradblame.kinds.crashes.rules import effects
from gradblame.kinds.crashes.rules.builder import CauseBuilder
from gradblame.kinds.crashes.rules.state import detach_of, may_be_overwritten_input, reset_of, states_of
from gradblame.kinds.crashes.rules.typos import misspelt_detach
from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph
from gradblame.names.holders import Holder
from gradblame.report.remedies import DetachState, Recompute, Remedy
from gradblame.source.flow import references_in
from gradblame.source.sites import CallStack


def carried(builder: CauseBuilder) -> OldGraph:
    reuse = builder.reuse
    kept = [each for each in builder.library_state if not each.in_library]
    held, names = _carriers(builder, kept)
    if any(not each.in_library for each in held) and reuse.returns_between_passes:
        # The user's loop can reset a library's state between its calls, so this is not the library's fault.
        builder.fault = None
    reset = reset_of(reuse, held, names, reuse.store, builder.fault is not None)
    if reuse.store is not None:
        builder.names.append(reuse.store.name)
        return builder.cause(causes.Collected, reset, store=reuse.store.name)
    used = [each.span for use in reuse.uses for each in use.mentions if not each.file.in_library]
    detach = DetachState(states_of(held), names, reset.backward, reset.update, used)
    has_reset_method = any(each.modules for each in held) and bool(reset.code)
    remedies: list[Remedy] = [reset, detach] if has_reset_method or reuse.is_running_sum else [detach, reset]
    may_be_input = False
    if freezes := effects.detach_freezes_all(reuse):
        remedies = [builder.recompute()]
    elif typo := misspelt_detach(reuse):
        remedies.insert(0, typo)
    elif len(names) == 1 and reuse.use and may_be_overwritten_input(names[0], reuse.use.piece):
        # No trial can tell an overwritten input from an intended state, so the user must choose.
        remedies, may_be_input = [], True
    once = {use.name: (edge, use) for edge in reuse.made_once if (use := reuse.use_of(edge)) and use.name}
    for name, (edge, _) in once.items():
        made, where = builder.spans(made_at(edge.source)), builder.spans(made_at(edge.consumer))
        remedies.append(Recompute(made, where, name, builder.spans(reuse.current.stack)))
    starts = set(map(reuse.watch.accounts.of, effects.weights_of_start(reuse)))
    others = [*reuse.uses, *(use for _, use in once.values())]
    return builder.cause(
        causes.CarriedState,
        *remedies,
        carriers=names,
        other_uses=[each.target for each in others if reuse.use and each.target != reuse.use.target and not kept],
        missed_by=None if kept or reuse.use is None else detach_of(names, reuse.use.piece),
        in_modules=[] if kept else list({id(e.modules[-1].thing): e.name for e in held if e.modules}.values()),
        has_reset_method=has_reset_method,
        is_only_way=freezes,
        may_be_input=may_be_input,
        start_weights=list(reuse.watch.names.of_weights(starts, reuse.tensors.holders).values()) if starts else [],
        depth=_depth_of(held[0], reuse.earlier.stack) if held and not builder.fault else 0,
    )


def _carriers(builder: CauseBuilder, kept: list[Holder]) -> tuple[list[Holder], list[str]]:
    """The holders and names of the state, without the temporaries that are on the same line."""
    reuse = builder.reuse
    callers = _words(use.callers_name or "" for use in reuse.uses)
    seen = _words(each.text for use in reuse.uses for each in use.mentions)
    nearby = {name for use in reuse.uses for name in references_in(use.piece.statement.node)}
    choices = (
        [h for h in reuse.tensors.held if words & {str(link.step[1]) for link in h.chain}]
        for words in (callers, seen, nearby)
    )
    named = next(filter(None, choices), [])
    held = [each for each in kept if each in named] or kept or named or reuse.tensors.held
    if kept:
        names = [each.name for each in held]
    else:
        names = [name for use in reuse.uses if (name := use.callers_name or use.name)]
    names = names or builder.names[:1]
    builder.names[:0] = names
    if held and not _words(names) & _words(each.name for each in held):
        # The use goes through a temporary; it is the holder that must be detached.
        names = [re.sub(r"\[(\d+|\.\.\.)\]$", "", each.name) for each in held]
        builder.names[1:1] = names
    return held, list(dict.fromkeys(names))


def _depth_of(state: Holder, stack: CallStack) -> int:
    """How many of the stack's calls lead to the function whose variable holds the state; 0 if none does."""
    scope = state.variable.scope
    return max((depth for depth, site in enumerate(stack.calls, 1) if scope and site.code is scope.code), default=0)


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d]\w*", name)} - {"self"}
