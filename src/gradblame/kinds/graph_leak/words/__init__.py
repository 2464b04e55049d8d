"""The words for graph-leak."""

from __future__ import annotations

import ast

from gradblame.kinds.graph_leak.words.causes import GraphsKept
from gradblame.kinds.graph_leak.words.keeping import where_kept
from gradblame.render.text import counted
from gradblame.report.remedies import LogDetached, listed
from gradblame.source.flow import all_calls
from gradblame.source.landmarks import grad_switch_around, is_bare_switch
from gradblame.source.libraries import LOOPS
from gradblame.source.repairs import needless_retains
from gradblame.source.sites import CallStack
from gradblame.source.syntax import is_reference, last_name, operands_of, source_at
from gradblame.wording.builder import FindingBuilder, describe


def _is_in_librarys_loop(made: CallStack | None, backward: CallStack | None) -> bool:
    """As with `model.fit(data)`: the user has no value to detach, and no line that runs after each step."""
    if made is None or backward is None or not made.inner or made.site is not backward.site:
        return False
    return any(call.loops for call in all_calls(backward) if call.file.in_library)


def _left_on(switch: CallStack | None) -> CallStack | None:
    call = source_at(switch.origin) if switch else None
    return switch if call and is_bare_switch(call) else None


@describe.register
def _(cause: GraphsKept, out: FindingBuilder) -> None:
    out.terms.loop = next(filter(None, map(LOOPS.get, cause.running)), None)
    keeping = where_kept(cause)
    kept, library = keeping.place, keeping.in_library
    receivers = operands_of(kept)[:1] if kept and isinstance(kept.node, ast.AugAssign | ast.Call) else []
    out.name(*(piece.text for piece in receivers if last_name(piece.node) in cause.words), *cause.names)
    each = "step" if cause.backward else "batch"
    if cause.severity == "note":
        out.message = f"{out.subject} keeps {cause.graphs} graphs alive, though their number has a bound"
    else:
        out.message = f"{out.subject} keeps the graph of every {each} alive, {cause.graphs} so far"

    made = cause.tail[-1] if library and cause.tail else cause.made
    block = grad_switch_around(made, ["no_grad"]) if made and not cause.backward else None
    leaking = _left_on(cause.switched_on) if block else None
    out.add_event("cut", block, "gradient recording is switched off here", via=made)
    out.add_event("written", leaking, "it is switched on again here, and stays on")
    if made is not None and made.site is not None and (kept is None or kept.line != made.site.line):
        out.add_event("made", made.site, "made here, with its graph")
    runs_the_loop = not keeping.values and _is_in_librarys_loop(made, cause.backward)
    label = "passed to the library here" if library else "kept here"
    out.add_event("kept", kept, "kept inside this call" if runs_the_loop else label, cause.step, blamed=True)
    if library is not None:
        out.add_event("kept", library, f"kept by this line of {out.terms.package(library.file)}")
    size, nodes = counted(cause.bytes_each, "byte"), counted(cause.nodes_each, "graph node")
    out.notes.append(f"each {each} adds {size} of tensors and {nodes}.")

    for value, inside in keeping.values:
        text = value.text if is_reference(value.node) or isinstance(value.node, ast.Call) else f"({value.text})"
        out.remedies.append(LogDetached(value.span, text, [inside] if inside else []))
    if block and leaking:
        cure = "make that `set_grad_enabled` call a `with` block, which restores the caller's mode."
        out.advise(leaking.origin if leaking.inner else None, cure)
    elif not cause.backward and not block:
        out.help.append("no backward pass uses these graphs, so run this under `torch.no_grad()`.")
    elif runs_the_loop:
        out.blame_library(library or made, "keep `.detach()` of the value.")
    elif not keeping.values and library is None:
        out.help.append("keep `.detach()` of it, or `.item()` for a number.")
    elif not keeping.values:
        verb = "clear" if cause.is_container else "call `.detach_()` on"
        out.help += [f"{verb} {listed(cause.reachable)} after each step."] if cause.reachable else []
        out.blame_library(library, "keep `.detach()` of the value.")
    if cause.bytes_each and cause.backward and cause.retains and (drop := needless_retains(cause.backward)):
        out.remedies.append(drop)
        out.notes.append("retain_graph=True makes it worse: the kept graphs hold on to their activations too.")
