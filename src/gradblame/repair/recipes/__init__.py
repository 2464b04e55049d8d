"""A recipe for each kind of remedy: from the remedy and the syntax to candidate edits, likeliest first.

A recipe may guess, since every candidate is tried before it is offered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from gradblame.repair.candidate import Candidate
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.recipes import (
    code,
    cuts,
    expressions,
    gradients,
    guards,
    hoisted,
    order,
    rates,
    resets,
    retain,
    state,
    writes,
)
from gradblame.report import remedies
from gradblame.report.model import Finding, Role

_MOST_CANDIDATES = 10
_RECIPES: dict[type, Callable[[Any, Project, Finding], Iterator[Candidate]]] = {
    remedies.UseName: expressions.use_name,
    remedies.DetachValue: expressions.detach_value,
    remedies.CloneSaved: expressions.clone_saved,
    remedies.LogDetached: expressions.log_detached,
    remedies.Rewrite: expressions.rewrite,
    remedies.SetArgument: expressions.set_argument,
    remedies.KeepGraph: cuts.keep_graph,
    remedies.EnableGrad: cuts.enable_grad,
    remedies.DetachState: state.detach_state,
    remedies.ResetState: resets.reset_state,
    remedies.Recompute: hoisted.recompute,
    remedies.DetachConstant: hoisted.detach_constant,
    remedies.Delay: order.delay,
    remedies.ClearGradients: gradients.clear_gradients,
    remedies.PlaceClip: gradients.place_clip,
    remedies.LowerRate: rates.lower_rate,
    remedies.OutOfPlace: writes.out_of_place,
    remedies.UseNoGrad: writes.use_no_grad,
    remedies.RetainGraph: retain.retain_graph,
    remedies.DropRetain: retain.drop_retain,
}


def candidates(finding: Finding, project: Project) -> list[tuple[remedies.Remedy, Candidate]]:
    for event in finding.events:
        # Recipes look for constructors and classes in every file that the story passes through.
        with suppress(CannotEdit):
            project.file(event.file)
    found = []
    finding = replace(finding, remedies=[_unless_cached(each, project) for each in finding.remedies])
    fallbacks = _fallbacks(finding)
    for remedy in [*finding.remedies, *fallbacks]:
        if type(remedy) not in _RECIPES:
            continue
        # A remedy that points into a library's file gives nothing.
        with suppress(CannotEdit):
            for candidate in islice(_RECIPES[type(remedy)](remedy, project, finding), _MOST_CANDIDATES):
                found.append((remedy, replace(candidate, last_resort=True) if remedy in fallbacks else candidate))
    return found


def _unless_cached(remedy: remedies.Remedy, project: Project) -> remedies.Remedy:
    """`if key not in self.table: self.table[key] = f(key)` fills a cache, which must not be detached like state."""
    if not isinstance(remedy, remedies.DetachState):
        return remedy
    names = code.attributes(map(state.holder_of, remedy.state))
    statements = (each for each in project.nodes() if isinstance(each.node, code.SIMPLE))
    fills = [each for each in statements if names & code.attributes(code.assigns(each.node))]
    fills = [each for each in fills if not any(guards.starts_empty(each.node, name) for name in names)]
    if fills and all(map(hoisted.uncached, fills)):
        return remedies.Recompute([fills[0].span], remedy.used, remedy.names[0] if remedy.names else "it")
    return remedy


def _fallbacks(finding: Finding) -> list[remedies.Remedy]:
    """Remedies that are too unlikely for the finding's advice, but are worth a trial."""
    given: dict[type, Any] = {type(remedy): remedy for remedy in finding.remedies}
    name = finding.names[0] if finding.names else "it"
    if finding.kind == "inplace-write" and remedies.OutOfPlace in given and remedies.CloneSaved not in given:
        # Something may rely on the write.
        return [remedies.CloneSaved([span], name) for span in _spans(finding, "saved")]
    if (write := given.get(remedies.UseNoGrad)) and remedies.OutOfPlace not in given:
        return [remedies.OutOfPlace(write.write, name)]
    if recompute := given.get(remedies.Recompute):
        # If computing it again is wrong, the value is a snapshot, and can be detached.
        return [] if remedies.DetachConstant in given else [remedies.DetachConstant(recompute.made, recompute.name)]
    if finding.kind == "stale-graph" and not given.keys() & {remedies.DetachState, remedies.UseName}:
        return [remedies.Recompute(_spans(finding, "made")[:1], _spans(finding, "used")[-1:], name)]
    return []


def _spans(finding: Finding, role: Role) -> list[remedies.Span]:
    return [
        remedies.Span(each.file, each.line, each.column, each.line, each.end_column)
        for each in finding.events
        if each.role == role and each.column is not None and each.end_column is not None
    ]
