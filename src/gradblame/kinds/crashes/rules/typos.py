"""Whether a mistyped name left the old tensor in use. The run must show a tensor that went to the wrong name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from difflib import SequenceMatcher

from torch import Tensor

from gradblame.compat.nodes import born, made_at, node_of, output_shape
from gradblame.compat.tensors import shape_of
from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.report.remedies import UseName
from gradblame.source.flow import all_calls, key_of, nodes_in, references_in
from gradblame.source.syntax import SourceNode, assigned_to, targets_of

_SIMILAR_ENOUGH = 0.75


def misspelt_result(reuse: Reuse) -> UseName | None:
    """The same operation has made a new tensor, which goes unused under nearly the old one's name."""
    source, since = reuse.seam.source, reuse.earlier.sequence
    for used, key, tensor in _near_names(reuse) if not reuse.culprit.recurs else ():
        node = node_of(tensor)
        if node is not None and node.name() == source.name() and node not in reuse.graph and born(node) >= since:
            targets = (target for call in all_calls(made_at(node)) for target in assigned_to(call))
            if typo := _unread(targets, key, used):
                return typo
    return None


def misspelt_detach(reuse: Reuse) -> UseName | None:
    """The state's values went, without their graph, to a name that is one slip of the finger away."""
    for used, key, tensor in _near_names(reuse):
        meant = key_of(used.node) or ""
        if not tensor.requires_grad and abs(len(key) - len(meant)) <= 1 and key.strip("_0123456789") != meant:
            copies = (
                n for n in nodes_in(used.scope) if isinstance(n, ast.Assign) and used.text in references_in(n.value)
            )
            if typo := _unread((used.at(target) for node in copies for target in targets_of(node)), key, used):
                return typo
    return None


def _near_names(reuse: Reuse) -> Iterator[tuple[SourceNode, str, Tensor]]:
    """The tensors that could take the old one's place, and that the program holds under a name like its own."""
    shape = output_shape(reuse.seam.source, reuse.seam.output)
    for used in reuse.use.sightings[:1] if reuse.use and shape is not None else ():
        meant = key_of(used.node) or ""
        for holder in reuse.culprit.holders.tensors:
            # Batches may differ in size.
            fits = holder.step[0] != "item" and holder.key != meant and shape_of(holder.thing)[1:] == (shape or ())[1:]
            if fits and SequenceMatcher(None, holder.key, meant).ratio() >= _SIMILAR_ENOUGH:
                yield used, holder.key, holder.thing


def _unread(targets: Iterator[SourceNode], key: str, used: SourceNode) -> UseName | None:
    read = references_in((used.file.tree if isinstance(used.node, ast.Attribute) else None) or used.scope)
    alike = (each for each in targets if key_of(each.node) == key and type(each.node) is type(used.node))
    wrote = next((each for each in alike if each.text not in read and not key.startswith("_")), None)
    return UseName(wrote.span, wrote.text, used.text) if wrote else None
