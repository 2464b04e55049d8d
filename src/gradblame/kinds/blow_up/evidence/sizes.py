"""How large a model's inputs, weights and activations are, from what the graph of one pass has saved.

That needs no tracing. It is done in about 30 steps of a long run, and when the loss jumps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from gradblame.compat.nodes import Node, made_at, operation, readable_saved, sequence
from gradblame.compat.operations import VIEWS
from gradblame.compat.samples import numbers
from gradblame.compat.tensors import base_of, distinct, has_overlaps, is_readable, shape_of
from gradblame.graph.walk import Graph
from gradblame.ledger.accounts import Accounts
from gradblame.ledger.weights import Weight
from gradblame.source.sites import CallStack

_MOST_NODES, _MOST_ROWS = 2000, 8
# A row is odd at this multiple of the batch's median row.
_ODD_ROW = 10.0
# Other slots with no graph hold what a kernel keeps for itself, which may be uninitialised.
_DATA_SLOTS = frozenset({"self", "input", "mat1", "mat2", "other", "target"})


@dataclass(frozen=True, slots=True)
class SavedValue:
    """One tensor of the forward pass, in a form that is the same in each step."""

    role: Literal["data", "weight", "activation"]
    operation: str
    slot: str
    # The weight itself, or that of the layer which takes the data, or of the last layer before the activation.
    layer: Weight | None


@dataclass(frozen=True, slots=True)
class OddRows:
    batch_size: int
    rows: tuple[int, ...]
    count: int


@dataclass(eq=False)
class Sizes:
    """The root mean square of each part at one step, in the order of the forward pass."""

    step: int
    node_count: int
    is_on_cpu: bool = True
    stacks: dict[SavedValue, CallStack | None] = field(default_factory=dict)
    rows: dict[SavedValue, OddRows] = field(default_factory=dict)
    # They stay on their device until they are needed.
    unread: list[tuple[SavedValue, Tensor]] = field(default_factory=list)

    @cached_property
    def values(self) -> dict[SavedValue, float]:
        found: dict[SavedValue, float] = {}
        for (part, _), size in zip(self.unread, numbers([size for _, size in self.unread]), strict=True):
            found[part] = max(found.get(part, 0.0), size)
        self.unread = []
        return found

    def grown(self, before: Sizes, factor: float, *roles: str) -> dict[SavedValue, float]:
        """The parts that are at least `factor` times as large as before, each with its own factor."""
        pairs = ((part, size, before.values.get(part)) for part, size in self.values.items() if part.role in roles)
        return {part: size / old for part, size, old in pairs if old and size >= factor * old}


def forward_order(graph: Graph) -> list[Node]:
    """Without the leaves. Of a very large graph, only the start and the end."""
    nodes = sorted((node for node in graph.nodes if graph.inputs[node]), key=sequence)
    return nodes if len(nodes) <= _MOST_NODES else nodes[: _MOST_NODES // 2] + nodes[-_MOST_NODES // 2 :]


def weight_read_by(node: Node, graph: Graph, accounts: Accounts) -> Weight | None:
    """The largest, so that a layer is known by its weight and not its bias."""
    leaves = [] if node.name() in VIEWS else graph.leaves_read_by(node)
    return accounts.of(max(leaves, key=Tensor.numel)) if leaves else None


def measure(graph: Graph, accounts: Accounts, step: int, with_rows: bool) -> Sizes:
    """`with_rows` makes the host wait for a device."""
    sizes, layer = Sizes(step, len(graph.nodes)), None
    seen: set[Weight] = set()

    def add(part: SavedValue, tensor: Tensor, node: Node) -> None:
        if tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel() > 1:
            sizes.stacks.setdefault(part, made_at(node))
            sizes.is_on_cpu &= tensor.is_cpu
            sizes.unread.append((part, _root_mean_square(tensor)))
            if with_rows and part.role != "weight" and (rows := _odd_rows(tensor)):
                sizes.rows.setdefault(part, rows)

    for node in forward_order(graph):
        name, own = operation(node), weight_read_by(node, graph, accounts)
        for slot, tensor in readable_saved(node):
            if not tensor.requires_grad and slot in _DATA_SLOTS and not isinstance(base_of(tensor), torch.nn.Parameter):
                add(SavedValue("data", name, slot, own), tensor, node)
            elif tensor.requires_grad and not base_of(tensor).is_leaf:
                add(SavedValue("activation", name, slot, layer), tensor, node)
        if own is None:
            continue
        for leaf in graph.leaves_read_by(node):
            if (weight := accounts.of(leaf)) not in seen and is_readable(leaf):
                seen.add(weight)
                add(SavedValue("weight", name, "", weight), leaf, node)
        layer = own
    return sizes


def _root_mean_square(tensor: Tensor) -> Tensor:
    values = distinct(tensor.detach())
    norm: Tensor = torch.linalg.vector_norm(values, dtype=torch.float32 if values.element_size() == 2 else None)
    return norm / math.sqrt(values.numel())


def _odd_rows(tensor: Tensor) -> OddRows | None:
    values = tensor.detach()
    if has_overlaps(values):
        return None
    within = tuple(range(1, values.dim()))
    peaks = torch.maximum(values.amax(within), -values.amin(within)) if within else values.abs()
    odd = (peaks > _ODD_ROW * peaks.median()).nonzero().flatten()
    # With one number in each row, a few sound rows are far above the median too.
    odd = odd[peaks[odd] * _ODD_ROW**2 > peaks.max()]
    return OddRows(shape_of(values)[0], tuple(odd[:_MOST_ROWS].tolist()), len(odd)) if len(odd) else None
