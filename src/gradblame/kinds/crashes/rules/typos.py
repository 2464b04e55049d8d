"""Whether a mistyped name left the old tensor in use. The run must show a tensor under the mistyped name."""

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
    """`otuput = net(x)`: the same operation made a new tensor, which is unused and has a similar name."""
    source, since = reuse.edge.source, reuse.earlier.sequence
    if reuse.tensors.recurs:
        return None
    for used, key, tensor in _near_names(reuse):
        node = node_of(tensor)
        if node is not None and node.name() == source.name() and node not in reuse.graph and born(node) >= since:
            targets = (target for call in all_calls(made_at(node)) for target in assigned_to(call))
            if typo := _unread(targets, key, used):
                return typo
    return None


def misspelt_detach(reuse: Reuse) -> UseName | None:
    """`hiden = hidden.detach()`: the detached state went to a similar name, which nothing reads."""
    for used, key, tensor in _near_names(reuse):
        intended = key_of(used.node) or ""
        if not tensor.requires_grad and abs(len(key) - len(intended)) <= 1 and key.strip("_0123456789") != intended:
            assignments = (node for node in nodes_in(used.scope) if isinstance(node, ast.Assign))
            copies = (node for node in assignments if used.text in references_in(node.value))
            if typo := _unread((used.at(target) for node in copies for target in targets_of(node)), key, used):
                return typo
    return None


def _near_names(reuse: Reuse) -> Iterator[tuple[SourceNode, str, Tensor]]:
    """The tensors that could take the old one's place, and that the program holds under a name like its own."""
    shape = output_shape(reuse.edge.source, reuse.edge.output)
    if reuse.use is None or not reuse.use.mentions or shape is None:
        return
    used = reuse.use.target
    intended = key_of(used.node) or ""
    for holder in reuse.tensors.holders.tensors:
        # Batches may differ in size.
        fits = holder.step[0] != "item" and holder.key != intended and shape_of(holder.thing)[1:] == shape[1:]
        if fits and SequenceMatcher(None, holder.key, intended).ratio() >= _SIMILAR_ENOUGH:
            yield used, holder.key, holder.thing


def _unread(targets: Iterator[SourceNode], key: str, used: SourceNode) -> UseName | None:
    read = references_in((used.file.tree if isinstance(used.node, ast.Attribute) else None) or used.scope)
    alike = (each for each in targets if key_of(each.node) == key and type(each.node) is type(used.node))
    wrote = next((each for each in alike if each.text not in read and not key.startswith("_")), None)
    return UseName(wrote.span, wrote.text, used.text) if wrote else None
