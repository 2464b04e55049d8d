"""The order in which a training makes its nodes, from the start of one backward pass to the start of the next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from torch.nn import Parameter

from gradblame.compat.nodes import Node, leaf_of, sequence
from gradblame.graph.walk import inputs_of
from gradblame.source.sites import Site

# A node's name, and the ids of the weights that it takes directly.
Signature = tuple[str, tuple[int, ...]]


@dataclass(eq=False, slots=True)
class Order:
    """A node's position is its sequence number, less that at the start."""

    count: int
    # By position. A node that never gets a stamp is left out, and None stands for a line that is unknown.
    sites: dict[int, Site | None]
    # By position, for the nodes that the second pass ran.
    signatures: dict[int, Signature] = field(default_factory=dict)
    # The most stamped nodes that have been alive at that pass.
    live_nodes: int = 0
    # The orders that have come next. A GAN has two, which take turns.
    followers: set[Order] = field(default_factory=set)

    def fits(self, position: int, signature: Signature) -> bool:
        return 0 <= position < self.count and self.signatures.get(position, signature) == signature

    def fits_name(self, position: int, name: str) -> bool:
        """One line may run other weights in each step, as `experts[chosen](x)` does."""
        return position < self.count and self.signatures.get(position, (name,))[0] == name


def _signature_of(node: Node) -> Signature:
    leaves = map(leaf_of, inputs_of(node))
    return node.name(), tuple(id(leaf) for leaf in leaves if type(leaf) is Parameter)


def signatures_of(nodes: Iterable[Node], start: int, end: int) -> dict[int, Signature]:
    return {sequence(node) - start: _signature_of(node) for node in nodes if start <= sequence(node) < end}


def aligned(usual: Order, count: int, signatures: dict[int, Signature]) -> Order:
    """The lines of a step that has `count` nodes in place of the usual number, as when a loop ends early.

    Before the change, positions count from the start, and after it from the end. If it is unclear which holds for
    a node, and they give different lines, its line is unknown. So are all lines if no single change explains the step.
    """
    shift = usual.count - count
    head_end = min((at for at, each in signatures.items() if not usual.fits(at, each)), default=count)
    tail_start = 1 + max((at for at, each in signatures.items() if not usual.fits(at + shift, each)), default=-1)
    sites: dict[int, Site | None] = dict.fromkeys(range(count))
    if tail_start - head_end <= max(-shift, 0):
        for at in sites:
            found = {usual.sites.get(at)} if at < head_end else set()
            if at >= tail_start:
                found.add(usual.sites.get(at + shift))
            sites[at] = found.pop() if len(found) == 1 else None
    return Order(count, sites)
