"""Names the operations that can have made a gradient non-finite, after a pass that was not traced.

The saved values are gone by then. What is left is the graph, and which of its leaves got a bad gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gradblame.compat.nodes import Node, made_at, operation
from gradblame.compat.operations import DISCARDS, RISKY, Ops, canonical
from gradblame.graph.walk import Graph
from gradblame.kinds.non_finite.evidence.birth_search import is_plain_power, is_softmax, is_steep
from gradblame.kinds.non_finite.evidence.data_lineage import DataLineage, facts_implied_by
from gradblame.kinds.non_finite.words.causes import MOST_SUSPECTS, Birth, Fact

# The one point at which each has an infinite derivative.
_STEEP_AT: dict[str, Fact] = {"sqrt": "zero", "pow": "zero", "atan2": "zero", "acos": "one", "asin": "one"}
# They leave out the targets that are to be ignored.
_IGNORING = Ops("nll_loss nll_loss2d")
_MASKS = Ops("masked_fill where")


def birth_in_backward(
    graph: Graph, bad: Sequence[Node], sound: Sequence[Node], lineage: DataLineage, unplaced: Birth
) -> Birth:
    common = set(graph.nodes)
    # It was made on the way to all the bad leaves. Using only a few keeps the time linear in the size of the graph.
    for leaf in (*bad[:4], *bad[-4:]):
        common &= set(graph.downstream([leaf]))
    feeds_sound = set(graph.downstream(sound))
    nodes = [node for node in graph.nodes if node in common]
    nodes = [node for node in nodes if not feeds_sound.issuperset(graph.inputs[node])] or nodes

    def at(node: Node) -> Birth:
        return replace(unplaced, operation=operation(node), stack=made_at(node))

    # Behind these, a result may have been non-finite though the loss is not.
    discards = [node for node in graph.nodes if node in common and node.name() in DISCARDS]
    hidden = set(graph.upstream(discards))
    ignored = hidden.union(graph.upstream(node for node in common if node.name() in _IGNORING))
    # A NaN in such a result also reaches the weights that come after it.
    near = set(nodes)
    scope = [node for node in graph.nodes if node in near or (node not in feeds_sound and node in ignored)]
    suspects = []
    for node in scope:
        name = canonical(node.name())
        if (node in hidden and _can_fail(node)) or (node in ignored and _is_masked_softmax(graph, node)):
            facts = frozenset[Fact](["not positive"]) if name == "sqrt" else facts_implied_by(name)
            suspects.append(replace(at(node), phase="forward", discarded=True, facts=facts))
        elif node in near and is_steep(node):
            suspects.append(replace(at(node), facts=frozenset([_STEEP_AT[name]] if name in _STEEP_AT else [])))
    fed = lineage.suspects_for((node for node in scope if node in hidden), unplaced.update_count, unplaced.is_nan)
    suspects += [replace(each, discarded=True) for each in fed]
    # If there is no such suspect, a derivative overflowed.
    suspects = suspects or ([] if discards else [at(node) for node in nodes if _can_fail(node)])
    placed = {(each.operation, each.stack): each for each in (*suspects, *map(at, discards)) if each.stack is not None}
    return replace(unplaced, suspects=tuple(placed.values())[:MOST_SUSPECTS])


def _can_fail(node: Node) -> bool:
    name = canonical(node.name())
    is_scaling = name == "div" and node.next_functions[-1][0] is None
    return name in RISKY and name != "mean" and name not in _IGNORING and not (is_scaling or is_plain_power(node))


def _is_masked_softmax(graph: Graph, node: Node) -> bool:
    return is_softmax(node) and any(child.name() in _MASKS for child in graph.inputs[node])
