"""The words for graph-leak."""

from __future__ import annotations

import ast

from gradblame.causes.graph_leak import GraphsKept
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.explain.frameworks import LOOPS
from gradblame.explain.graph_leak.keeping import is_literal, where_kept
from gradblame.render.text import counted
from gradblame.report.remedies import LogDetached
from gradblame.source.repairs import needless_retains
from gradblame.source.syntax import is_reference, operands_of


@describe.register
def _(cause: GraphsKept, out: FindingBuilder) -> None:
    out.terms.loop = next(filter(None, map(LOOPS.get, cause.running)), None)
    kept, value = where_kept(cause)
    target = operands_of(kept)[:1] if kept and isinstance(kept.node, ast.AugAssign | ast.Call) else []
    out.name(*(piece.text for piece in target), *cause.names)
    each = "step" if cause.passed else "batch"
    if cause.severity == "note":
        out.message = f"{out.subject} keeps {cause.graphs} graphs alive, though their number has a bound"
    else:
        out.message = f"{out.subject} keeps the graph of every {each} alive, {cause.graphs} so far"
    if kept is None or cause.made is None or cause.made.site is None or kept.line != cause.made.site.line:
        out.add_event("made", cause.made, "made here, with its graph")
    out.add_event("kept", kept, "kept here", cause.step, blamed=True)
    size, nodes = counted(cause.bytes_each, "byte"), counted(cause.nodes_each, "graph node")
    out.notes.append(f"each {each} adds {size} of tensors and {nodes}.")
    if value is not None:
        text = value.text if is_reference(value.node) or isinstance(value.node, ast.Call) else f"({value.text})"
        inside = [cause.inside] if cause.inside and not is_literal(value) else []
        out.remedies.append(LogDetached(value.span, text, inside))
    if not cause.passed:
        out.help.append("no backward pass uses these graphs, so run this under `torch.no_grad()`.")
    elif value is None:
        out.help.append("keep `.detach()` of it, or `.item()` for a number.")
    if cause.bytes_each and (drop := needless_retains(*cause.retaining)):
        out.remedies.append(drop)
        out.notes.append("retain_graph=True makes it worse: the kept graphs hold on to their activations too.")
