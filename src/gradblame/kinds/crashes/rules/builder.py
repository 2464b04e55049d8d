"""What all causes of stale-graph share: the names, the places of the story, and the usual remedies."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor

from gradblame.compat.nodes import made_at
from gradblame.compat.objects import is_a
from gradblame.graph.fold import fold
from gradblame.kinds.crashes.rules import effects
from gradblame.kinds.crashes.rules.old_tensors import UseSite, find_use, made_place
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph, Spot
from gradblame.ledger.records import mark_of
from gradblame.report.remedies import Calls, DetachValue, Recompute, Remedy, RetainGraph
from gradblame.source.flow import assigned_names, key_of
from gradblame.source.repairs import needless_retains
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode

_Cause = TypeVar("_Cause", bound=OldGraph)


class CauseBuilder:
    """Builds the cause for one reuse of an old graph."""

    def __init__(self, reuse: Reuse) -> None:
        self.reuse, use = reuse, reuse.use
        self.in_library = use is not None and use.piece.file.in_library
        self.library_state = reuse.tensors.library_state if self.in_library else []
        held = [holder.name for holder in (self.library_state or reuse.tensors.held)[:20]]
        assigned = assigned_names(reuse.made, self.in_library or reuse.is_all_in_library)
        kept = [each for each in reuse.tensors.held if each.attribute and use and each.key == key_of(use.target.node)]
        theirs = (self.library_state or kept) if self.in_library else []
        reachable = [each.name for each in theirs[:20] if not each.in_library]
        if self.in_library and not (reachable or reuse.is_librarys_own):
            # The user handed it to the library, whose name for it says little.
            handed = [each.name for each in reuse.tensors.exact[:20] if not each.in_library]
            reachable = handed or assigned_names(reuse.made)
        at_use = [use.callers_name, use.name] if use else []
        names = [*reachable, *at_use, *held] if reachable else [*at_use, *held, *assigned]
        self.names = [name for name in names if name]
        self._first_name = self.names[0] if self.names else "it"
        # The library's line, if the fault is the library's and not in a tensor that the user passed to it.
        self.fault: CallStack | SourceNode | None = use.target if use and reuse.is_librarys_own else None

    def cause(
        self, cause_type: type[_Cause], *remedies: Remedy, outside: Sequence[Remedy] = (), **facts: Any
    ) -> _Cause:
        """If the fault is a library's, the `remedies` are patches to it, and those `outside` are the user's."""
        reuse, journal = self.reuse, self.reuse.journal
        consumer, used = reuse.edge.consumer, Spot()
        if consumer is not None:
            stack, step = made_at(consumer), journal.step_of(consumer)
            used = reuse.use.spot(step) if reuse.use else Spot(stack, step, bool(stack and stack.whole))
        inside = reuse.is_librarys_own or reuse.is_all_in_library
        made = facts.pop("made", None) or made_place(reuse.made, reuse.use, inside) or reuse.made
        passed = reuse.earlier.stack if reuse.pass_is_certain else None
        drop = needless_retains(*(each.stack for each in (reuse.earlier, reuse.current) if each.keeps_graph))
        if drop and cause_type not in (causes.SharedForward, causes.FreedByOtherLoss, causes.NestedPass):
            remedies = (*remedies, drop)
        guilty = [(edge.consumer, edge.source) for edge in reuse.edges if edge.consumer is not None]
        old = [node for node in reuse.old_nodes if reuse.graph.inputs[node]]
        freed, stale = (old, []) if reuse.symptom == "freed" else ([], old)
        fault = facts.pop("fault", self.fault)
        return cause_type(
            kind="stale-graph",
            severity="warning" if reuse.symptom == "silent" else "error",
            step=journal.step,
            names=list(dict.fromkeys(self.names)),
            key=reuse.key,
            focus=reuse.watch.focus_for(journal.step),
            graph=fold(reuse.graph, reuse.tensors.holders.models, freed=freed, stale=stale, guilty=guilty),
            failed=reuse.current.stack,
            remedies=outside if fault else [*outside, *remedies],
            library_fault=fault,
            patches=remedies if fault else (),
            symptom=reuse.symptom,
            made=Spot(
                made, journal.step_of(reuse.edge.source), via=reuse.made if cause_type is causes.Cached else None
            ),
            passed=Spot(passed, journal.step_at(reuse.earlier.update_count)),
            changed=reuse.change.stack if reuse.change else None,
            changed_in=journal.step_at(reuse.update.update_count) if reuse.update else None,
            used=used,
            was_retained=reuse.earlier.keeps_graph,
            retaining_fails=reuse.symptom == "outdated"
            or (bool(reuse.change) and effects.saved_a_changed_weight(reuse)),
            containers=self.containers(),
            **facts,
        )

    def spans(self, stack: CallStack | None) -> Calls:
        if stack is None:
            return []
        return stack.all_spans if self.fault else stack.spans

    def containers(self) -> set[str]:
        """The names at the uses that stand for a list, a dict or another object, which has no `detach`."""
        links = [link for holder in self.reuse.tensors.held for link in holder.chain]
        keys = {each.key for each in links} - {each.key for each in links if is_a(each.thing, Tensor)}
        seen = (each for use in self.reuse.uses for each in use.mentions if not isinstance(each.node, ast.Subscript))
        return {each.text for each in seen if key_of(each.node) in keys}

    def detach(self) -> list[DetachValue]:
        """Detach the tensor at each use. Not inside a library, unless the fault is the library's."""
        places = [with_subscripts(each) for use in self.reuse.uses for each in use.mentions]
        places = [each for each in places if each.file.in_library == (self.fault is not None)]
        name = self.reuse.use.name if self.reuse.use else None
        first = [each for each in places if name and each.text.startswith(name)] or places
        return [DetachValue([each.span for each in places], first[0].text)] if places else []

    def recompute(self) -> Recompute:
        reuse = self.reuse
        used = reuse.current.stack if reuse.edge.consumer is None else made_at(reuse.edge.consumer)
        name = self._first_name
        if reuse.use and reuse.use.name and (self.fault or name == reuse.use.name):
            name = with_subscripts(reuse.use.target).text if reuse.use.name in self.containers() else reuse.use.name
        return Recompute(self.spans(reuse.made), self.spans(used), name, self.spans(reuse.current.stack))

    def retain(self) -> list[RetainGraph]:
        return [RetainGraph(span) for span in self.reuse.earlier.stack.all_spans[-1:]]

    def entry(self) -> UseSite | None:
        """Where the tensor went into the earlier pass's loss."""
        reuse, mark = self.reuse, mark_of(self.reuse.edge.source)
        return find_use(reuse.tensors, reuse.edge.source, mark[1], reuse.earlier.stack, False) if mark else None


def detach_at(use: UseSite) -> list[DetachValue]:
    places = [with_subscripts(each) for each in use.mentions]
    return [DetachValue([each.span for each in places], places[0].text)] if places else []


def with_subscripts(name: SourceNode) -> SourceNode:
    """`cache[key]` for the `cache` in it."""
    while isinstance(parent := name.file.parents.get(name.node), ast.Subscript) and parent.value is name.node:
        name = name.at(parent)
    return name
