"""Repairs that put an update or a write in its right place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradblame.repair.candidate import Candidate, OutdatesGradient, Promise, SameLosses
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Edit, Insert, Move, Remove
from gradblame.repair.recipes import code, guards
from gradblame.report.model import Finding
from gradblame.report.remedies import Delay
from gradblame.source.syntax import SourceNode, callee_name, last_name, source_nodes, targets_of

_SAME_UPDATE = Promise(same_gradients=True, reorders=True)
_OLD_WEIGHTS = "every gradient is taken at the weights that the forward pass used, and each update applies its own"
_SUMMED = "the losses' gradients are added up, and applied in one update"


def delay(remedy: Delay, project: Project, finding: Finding) -> Iterator[Candidate]:
    writes, passes = code.statements_at(project, remedy.write), code.statements_at(project, remedy.backward)
    # Skip the calls that the two stacks share.
    while len(writes) > 1 and len(passes) > 1 and writes[0] == passes[0]:
        writes, passes = writes[1:], passes[1:]
    if not writes or not passes:
        return
    # A fused optimizer's step is a hidden write, but it is moved as any update is.
    is_step = code.method_call(writes[-1].node, "step")
    if finding.kind == "inplace-write" or (finding.kind == "hidden-write" and not is_step):
        for write, backward in _pairs(writes, passes):
            meaning = "the write is made as before, once backward no longer needs the old values"
            promise = Promise(SameLosses.ALWAYS, delays=True)
            yield Candidate(_title(write, backward), _moved(write, backward), promise, meaning)
        yield from _before_the_forward(writes, passes)
        return
    pair = code.side_by_side(writes[0], passes[0])
    if pair and pair[0] in code.following(pair[1]) and pair[0].loops:
        yield from _out_of_loop(*pair)
        return
    pairs = list(_pairs(writes, passes))
    # If the program has only one backward call, the moved update should apply its gradients too.
    is_only_pass = len(writes) == len(passes) == 1 and sum(map(code.is_pass, passes[0].file.parents)) == 1
    for write, backward in pairs:
        promise = Promise(reorders=True) if is_only_pass else _SAME_UPDATE
        yield Candidate(_title(write, backward), _moved(write, backward), promise, _OLD_WEIGHTS)
    if pair and pair[1] in code.following(pair[0]):
        yield from _summed(*pair)
        yield from _forward_again(*pair, finding.names)
    for write, backward in pairs[:2]:
        for restricted in _only_for_its_optimizer(passes[-1]):
            title = f"{_title(write, backward)}, which then fills only its own optimizer's gradients"
            yield Candidate(title, [*_moved(write, backward), *restricted], _SAME_UPDATE, _OLD_WEIGHTS)


def _before_the_forward(writes: list[SourceNode], passes: list[SourceNode]) -> Iterator[Candidate]:
    """For a write to the weights, such as a clamp. After backward it would make their gradient outdated."""
    pair = code.side_by_side(writes[0], passes[0])
    if not pair or pair[1] not in code.following(pair[0]):
        return
    write, wanted, start = pair[0], code.reads(pair[1].node), None
    for each in reversed(code.preceding(pair[1])):
        if each.line < write.line and code.assigns(each.node) & code.reads(write.node):
            break
        if each != write and code.assigns(each.node) & wanted:
            wanted |= code.reads(each.node)
            start = each if each.line < write.line else start
    if start:
        yield Candidate(
            f"move {code.short(write)} before {code.line_of(start)}",
            [Move(write, start, after=False)],
            Promise(SameLosses.BEFORE_FAULT),
            "the forward pass, its gradient and the update all see the weights as they were written",
            only_after=OutdatesGradient,
        )


def _title(write: SourceNode, backward: SourceNode) -> str:
    return f"move {code.short(write)} after {code.line_of(backward)}"


def _pairs(writes: list[SourceNode], passes: list[SourceNode]) -> Iterator[tuple[SourceNode, SourceNode]]:
    """What to move and where to, at each depth of the two call stacks; statements in one function first."""
    pairs = []
    if pair := code.side_by_side(writes[0], passes[0]):
        # An `if` or a loop around the write goes with it, unless it does other things too.
        is_plain = not any(map(code.is_pass, ast.walk(pair[0].node)))
        pairs += [pair] if is_plain and pair[0] != pair[1] else []
    # A statement must run under the same conditions in its new place.
    pairs += [
        (writes[one], passes[other])
        for one in reversed(range(len(writes)))
        for other in range(len(passes))
        if writes[one].node is not passes[other].node
        and guards.conditions_along(writes[: one + 1]) == guards.conditions_along(passes[: other + 1])
    ]
    for write, backward in dict.fromkeys(pairs):
        if code.can_be_followed(backward) and _can_wait(write, backward) and _can_stand_at(write, backward):
            yield write, backward


def _can_wait(statement: SourceNode, place: SourceNode) -> bool:
    """False if it is already after the place, or if a statement in between needs its result."""
    if statement in code.following(place):
        return False
    if not isinstance(statement.node, ast.Assign | ast.AnnAssign):
        return code.can_be_followed(statement)
    names = {target.id for target in targets_of(statement.node) if isinstance(target, ast.Name)}
    later = code.following(statement)
    passed_over = (each for each in later if each.scope is not place.scope or each.line <= place.line)
    return not any(names & code.reads(each.node) for each in passed_over)


def _can_stand_at(statement: SourceNode, place: SourceNode) -> bool:
    """Whether the statement's names are defined at the place, which may be in another function."""
    if statement.scope is place.scope:
        return True
    own, there = code.bound_in(statement.scope), code.bound_in(place.scope)
    if not isinstance(place.scope, ast.Module):
        there |= code.reads(place.scope)
    if "self" in code.reads(statement.node) and code.class_of(statement) is not code.class_of(place):
        return False
    return isinstance(statement.scope, ast.Module) or code.reads(statement.node) & own <= there


def _optimizer_of(statement: SourceNode) -> str | None:
    """`opt` for `opt.step()` and for `scaler.step(opt)`. Of the two names, it is the one with a `zero_grad`."""
    receiver = code.method_call(statement.node, "step")
    given = map(ast.unparse, statement.node.value.args[:1]) if receiver else ()  # type: ignore[union-attr]
    cleared = {code.method_call(node, "zero_grad") for node in statement.file.parents}
    return next((each for each in given if each in cleared or receiver not in cleared), receiver)


def _with_followers(update: SourceNode) -> list[SourceNode]:
    """An update and the statements that must stay after it: its `zero_grad` and its scheduler's `step`."""
    found = [update]
    owners = {_optimizer_of(update), code.method_call(update.node, "step")} - {None}
    if not owners:
        return found
    for each in code.following(update):
        is_schedule = "sched" in (code.method_call(each.node, "step") or "").lower()
        if not is_schedule and code.method_call(each.node, "zero_grad", "update") not in owners:
            break
        found.append(each)
    return found


def _moved(write: SourceNode, backward: SourceNode) -> list[Edit]:
    moved = _with_followers(write)
    edits: list[Edit] = [Move(each, backward) for each in moved]
    return edits if len(code.block_of(write)) > len(moved) else [*edits, Insert(write, "pass")]


def _out_of_loop(update: SourceNode, backward: SourceNode) -> Iterator[Candidate]:
    """For a loop that updates after each of several losses, all from one forward pass."""
    loop = update.at(update.loops[0])  # type: ignore[arg-type]
    if not isinstance(loop.node, ast.For) or update.node not in loop.node.body:
        return
    moved = _with_followers(update)
    title = f"move {code.short(update)} after the loop at {code.line_of(loop)}"
    if code.reads(update.node) & {ast.unparse(target) for target in targets_of(loop.node)}:
        # `for opt in optimizers:`, so the updates get a loop of their own.
        header = f"for {loop.at(loop.node.target).text} in {loop.at(loop.node.iter).text}:"
        second = Insert(loop, "\n    ".join([header, *(each.text for each in moved)]))
        edits: list[Edit] = [*map(Remove, moved), second]
        yield Candidate(title, edits, _SAME_UPDATE, _OLD_WEIGHTS)
        for restricted in _only_for_its_optimizer(backward):
            fuller = f"{title}, and let each pass fill only its own optimizer's gradients"
            yield Candidate(fuller, [*edits, *restricted], _SAME_UPDATE, _OLD_WEIGHTS)
        return
    clearing = [each for each in code.preceding(update) if code.method_call(each.node, "zero_grad")]
    edits = [*(Move(each, loop, after=False) for each in clearing), *(Move(each, loop) for each in moved)]
    # Clipping belongs to the whole gradient, not to each part.
    clips = [each for each in code.between(backward, update) if "clip_grad" in (each.text or "")]
    edits[len(clearing) : len(clearing)] = [Move(each, loop) for each in clips]
    yield Candidate(title, edits, Promise(merges=True), _SUMMED)


def _only_for_its_optimizer(backward: SourceNode) -> Iterator[list[Edit]]:
    """Ways to give `inputs=` to a backward call, so that it adds nothing to an update that is still to be made."""
    calls = [node for node in ast.walk(backward.node) if isinstance(node, ast.Call) and callee_name(node) == "backward"]
    later = (each for outer in code.enclosing(backward) for each in code.following(outer))
    optimizer = next(filter(None, map(_optimizer_of, later)), None)
    if len(calls) != 1 or not optimizer or code.keyword_of(calls[0], "inputs"):
        return
    for piece in source_nodes(backward.file):
        node = piece.node
        if isinstance(node, ast.Assign) and code.assigns(node) == {optimizer} and isinstance(node.value, ast.Call):
            for given in (each for each in node.value.args[:1] if code.method_call(each, "parameters")):
                yield code.with_keyword(backward.at(calls[0]), "inputs", f"list({piece.at(given).text})")
    everything = f'[p for group in {optimizer}.param_groups for p in group["params"] if p.requires_grad]'
    yield code.with_keyword(backward.at(calls[0]), "inputs", everything)


def _forward_again(update: SourceNode, backward: SourceNode, names: list[str]) -> Iterator[Candidate]:
    """Compute the later loss after the update, from the updated network onwards."""
    wanted = code.reads(backward.node)
    feeding: list[SourceNode] = []
    for each in reversed(code.preceding(backward)):
        if isinstance(each.node, ast.Assign | ast.AnnAssign | ast.AugAssign) and code.assigns(each.node) & wanted:
            feeding.insert(0, each)
            wanted = (wanted - code.assigns(each.node)) | code.reads(each.node)
    paths = [node for name in names if (node := code.parsed(name.split(".weight")[0].split(".bias")[0]))]
    networks = {last_name(each) for path in paths for each in code.references(path)} | {n.split(".")[0] for n in names}
    repeated: list[SourceNode] = []
    for each in feeding:
        calls_it = any(
            last_name(part) in networks - {"self"}
            for node in ast.walk(each.node)
            if isinstance(node, ast.Call)
            for argument in (node.func, *node.args)
            for part in code.references(argument)
        )
        if calls_it or any(code.assigns(earlier.node) & code.reads(each.node) for earlier in repeated):
            repeated.append(each)
    # The network may be called only inside a helper.
    early = [each for each in repeated or feeding[-1:] if each in code.preceding(update)]
    if not early:
        return
    anchor = _with_followers(update)[-1]
    staying = [each for each in code.preceding(anchor) if each not in early]
    for each in reversed(early):
        later = [other for other in staying if other in code.following(each)]
        if any(code.assigns(each.node) & code.reads(other.node) for other in later):
            staying.append(each)
    if any(each in staying and code.draws(each.node) for each in early):
        return
    yield Candidate(
        f"compute the loss of {code.line_of(backward)} after {code.short(update)}",
        [Insert(anchor, each.text) if each in staying else Move(each, anchor) for each in early],
        Promise(same_gradients=True, replaces=True, reorders=True),
        "the later loss uses the weights as they are after the update, at the cost of another forward pass",
    )


def _summed(update: SourceNode, backward: SourceNode) -> Iterator[Candidate]:
    """For an optimizer that steps after each of two passes: let it step once, after both."""
    again = {_optimizer_of(each) for each in code.following(backward)} - {None}
    if _optimizer_of(update) in again:
        before = code.between(update, backward)
        surplus = [update, *(each for each in before if _optimizer_of(each) in again)]
        surplus += [each for each in before if code.method_call(each.node, "zero_grad") in again]
        title = f"take out {code.placed(update)}, and update once after both passes"
        yield Candidate(title, [*map(Remove, surplus)], Promise(merges=True), _SUMMED)
