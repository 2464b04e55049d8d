"""The terms of a loss: `mse` and `kl` in `loss = (mse + 0.1 * kl) / steps`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from gradblame.compat.nodes import Node, make_safe_to_free, output_shape
from gradblame.compat.operations import LINEAR, SCALINGS, Ops, canonical
from gradblame.graph.search import breadth_first

# A node, and the number of one of its outputs.
Edge = tuple[Node, int]

_LISTINGS = Ops("stack cat")


def is_weighted_sum(node: Node) -> bool:
    """Whether the node only adds up, rearranges or scales its inputs. `a * b` scales if only one has a graph."""
    name, edges = node.name(), node.next_functions
    if name in SCALINGS:
        is_divisor = canonical(name) == "div" and edges[0][0] is None
        return len(_inputs(node)) == 1 and not is_divisor
    return name in LINEAR or name in _LISTINGS


def terms_of(
    losses: Iterable[Edge], *, elementwise: bool = False, is_whole: Callable[[Node], bool] = lambda _: False
) -> list[Edge]:
    """The values of which the losses are a weighted sum, nearest first. A term with no graph has no edge.

    A sum of larger tensors, such as `x + layer(x)`, is split only with `elementwise`. A node that `is_whole` never is.
    """
    terms = []

    def split(edge: Edge) -> list[Edge]:
        node = edge[0]
        parts = _inputs(node) if is_weighted_sum(node) and not is_whole(node) else []
        is_addition = len(parts) > 1 and node.name() not in _LISTINGS
        if parts and (elementwise or not is_addition or math.prod(output_shape(*edge) or ()) == 1):
            return parts
        terms.append(edge)
        return []

    make_safe_to_free([node for node, _ in breadth_first(losses, split)])
    return terms


def _inputs(node: Node) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]
