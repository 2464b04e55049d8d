"""Repairs that change one expression where it stands."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradblame.compat.operations import METADATA, Ops
from gradblame.repair.candidate import Candidate, Promise, SameLosses
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Edit, Insert, Replace
from gradblame.repair.recipes import code, guards
from gradblame.report import remedies
from gradblame.report.model import Finding
from gradblame.report.remedies import Span
from gradblame.source.flow import parameters_of
from gradblame.source.syntax import SourceNode, is_reference, operands_of, targets_of

# Reading these, or calling them, takes nothing from a tensor's graph.
_GRAPHLESS = Ops("detach data item", METADATA)


def use_name(remedy: remedies.UseName, project: Project, finding: Finding) -> Iterator[Candidate]:
    piece = project.piece(remedy.at)
    for scope in (piece, piece.statement):
        for node in code.references(scope.node):
            if ast.unparse(node) == code.normalised(remedy.wrote) and isinstance(getattr(node, "ctx", None), ast.Store):
                yield Candidate(
                    f"write `{remedy.meant}` instead of `{remedy.wrote}` at {code.line_of(piece)}",
                    [Replace(piece.at(node).span, remedy.meant)],
                    Promise(SameLosses.BEFORE_FAULT, replaces=True),
                    f"the loss uses the value that was just computed, and not the old `{remedy.meant}`",
                )
                return


def detach_value(remedy: remedies.DetachValue, project: Project, finding: Finding) -> Iterator[Candidate]:
    for uses in _uses(project, remedy.at, remedy.name, _GRAPHLESS):
        yield Candidate(
            f"detach {_listed(uses)}",
            [edit for use in uses for edit in guards.on_tensor(use, ".detach()", project)],
            Promise(detaches=True),
            f"that loss takes `{remedy.name}` as given, and does not train what made it",
        )


def clone_saved(remedy: remedies.CloneSaved, project: Project, finding: Finding) -> Iterator[Candidate]:
    for uses in _uses(project, remedy.at, remedy.name, METADATA):
        yield Candidate(
            f"use a copy of {_listed(uses)}",
            [edit for use in uses for edit in guards.on_tensor(use, ".clone()", project)],
            Promise(SameLosses.ALWAYS),
            "backward keeps the values that the forward pass used, and the write goes on as before",
        )


def _uses(project: Project, spans: list[Span], name: str, harmless: Ops) -> Iterator[list[SourceNode]]:
    """Sets of expressions that may be the tensor: those with its name, then the other operands one by one."""
    pieces = list(dict.fromkeys(project.piece(span) for span in spans))

    def counts(use: SourceNode) -> bool:
        parent = code.parent_of(use)
        return not (isinstance(parent, ast.Attribute) and parent.attr in harmless)

    if results := [piece for piece in pieces if isinstance(piece.node, ast.Call) and piece.text == name]:
        # The operation saves its own output.
        yield results
        return
    seen = []
    for scopes in (pieces, [piece.statement for piece in pieces if isinstance(piece.statement.node, code.SIMPLE)]):
        uses = list(dict.fromkeys(use for scope in scopes for use in code.mentions(scope, name) if counts(use)))
        if uses and uses not in seen:
            seen.append(uses)
            yield uses
    if not seen:
        # Inside a function the tensor goes by another name.
        for piece in pieces[:2]:
            loaded = (use for use in operands_of(piece) if isinstance(getattr(use.node, "ctx", None), ast.Load))
            yield from ([use] for use in loaded if counts(use))


def _listed(uses: list[SourceNode]) -> str:
    return f"{code.short(uses[0])} at {', '.join(dict.fromkeys(map(code.line_of, uses)))}"


def log_detached(remedy: remedies.LogDetached, project: Project, finding: Finding) -> Iterator[Candidate]:
    kept = project.piece(remedy.at)
    uses = [kept] if isinstance(kept.node, ast.expr) else code.mentions(kept, remedy.name)[-1:]
    for use in uses:
        for edits in _detached_copies(use, remedy.inside, project):
            yield Candidate(
                f"keep {code.placed(use)} without its graph",
                edits,
                Promise(SameLosses.ALWAYS, detaches=True),
                "the same numbers are kept, and each step's graph can be freed",
            )


def _detached_copies(kept: SourceNode, inside: list[str], project: Project) -> Iterator[list[Edit]]:
    node = kept.node
    if isinstance(node, ast.Tuple | ast.List | ast.Dict):
        parts = node.values if isinstance(node, ast.Dict) else node.elts
        keys = [ast.unparse(key) if key else "" for key in node.keys] if isinstance(node, ast.Dict) else None
        labels = [f"[{key}]" for key in keys or range(len(parts))]
        wanted = {code.normalised("x" + path)[1:] for path in inside}
        chosen = [part for part, label in zip(parts, labels, strict=True) if label in wanted]
        if chosen:
            yield [edit for part in chosen for edit in _without_graph(kept.at(part), project)]
        return
    if not inside:
        yield _without_graph(kept, project)
    if is_reference(node) and inside:
        paths = [kept.text + path for path in inside]
        yield [Insert(kept.statement, "\n".join(f"{path} = {path}.detach()" for path in paths), after=False)]
    each = "v.detach() if torch.is_tensor(v) else v"
    for before, after in ((f"{{k: {each} for k, v in ", ".items()}"), (f"tuple({each} for v in ", ")")):
        yield [Replace(code.at_start(kept.span), before), Replace(code.at_end(kept.span), after), *code.importing(kept)]


def _without_graph(kept: SourceNode, project: Project) -> list[Edit]:
    """The edits that detach it. In a meter or a logger they allow for callers that pass a plain number."""
    function = kept.scope
    if isinstance(function, ast.FunctionDef) and len(guards.calls_of(kept.at(function), project)) != 1:
        given = {name for name in parameters_of(function) if name != "self" and not guards.default_of(function, name)}
        loops = (loop for loop in kept.loops if isinstance(loop, ast.For) and code.reads(loop.iter) & given)
        given |= {ast.unparse(target) for loop in list(loops) for target in targets_of(loop)}
        operands = [each for each in operands_of(kept) if code.reads(each.node) & given]
        if operands and function.name not in ("forward", "training_step"):
            return [edit for each in operands for edit in guards.on_tensor(each, ".detach()", project, careful=True)]
    return guards.on_tensor(kept, ".detach()", project)


def rewrite(remedy: remedies.Rewrite, project: Project, finding: Finding) -> Iterator[Candidate]:
    piece = project.piece(remedy.at)
    span = _place_of(remedy.old, piece, remedy.at) or _place_of(remedy.old, piece, piece.statement.span)
    if span:
        # `rsample` may draw other numbers than `sample`.
        is_new_value = finding.kind in ("unset-memory", "non-finite", "loss-misuse") or remedy.new.endswith("rsample")
        values = SameLosses.NONE if is_new_value else SameLosses.BEFORE_UPDATE
        yield Candidate(
            f"write `{remedy.new}` instead of `{remedy.old}` at {code.line_of(piece)}",
            [Replace(span, remedy.new), *code.importing_for(piece, remedy.new)],
            Promise(values),
            remedy.why,
        )


def set_argument(remedy: remedies.SetArgument, project: Project, finding: Finding) -> Iterator[Candidate]:
    if calls := code.calls_to(remedy.callee, project):
        yield Candidate(
            f"pass `{remedy.keyword}={remedy.value}` at {', '.join(map(code.line_of, calls))}",
            [edit for call in calls for edit in code.with_keyword(call, remedy.keyword, remedy.value)],
            Promise(),
            remedy.why,
        )


def _place_of(old: str, piece: SourceNode, within: Span) -> Span | None:
    """The expression, keyword argument or attribute name that reads `old`."""
    found = []
    for node in ast.walk(piece.statement.node):
        if isinstance(node, ast.expr | ast.keyword):
            span = code.span_of(piece, node)
            if (within.line, within.column) <= (span.line, span.column) <= (within.end_line, within.end_column):
                if old == code.text_at(piece, span) or code.normalised(old) == ast.unparse(node):
                    found.append(span)
                elif isinstance(node, ast.Attribute) and node.attr == old:
                    found.append(replace(code.at_end(span), column=span.end_column - len(old)))
    if not found and within.line == within.end_line and code.text_at(piece, within).count(old) == 1:
        start = within.column + code.text_at(piece, within).index(old)
        return replace(within, column=start, end_column=start + len(old))
    return found[0] if found else None
