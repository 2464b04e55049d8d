"""Finds where a NaN or Inf was made in a step that was not traced, from the values that the graph's nodes saved."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gradblame.compat.nodes import (
    Node,
    custom_function,
    made_at,
    operation,
    producer,
    readable_saved,
    saved_by,
    saves_tensors,
    sequence,
)
from gradblame.compat.operations import (
    DISCARDS,
    LINEAR,
    MOVES,
    PRODUCTS,
    RISKY,
    SOFTMAXES,
    STEEP,
    SUMS,
    VIEWS,
    Ops,
    canonical,
)
from gradblame.compat.tensors import ByMemory, distinct, is_readable, memory_of, worst_of
from gradblame.graph.walk import Graph
from gradblame.kinds.non_finite.evidence.data_lineage import DataLineage
from gradblame.kinds.non_finite.evidence.operands import extent_of, with_facts
from gradblame.kinds.non_finite.words.causes import MOST_SUSPECTS, Birth, Fact, Phase

BIRTH_KEY = "gradblame.birth"
# A loss's `reduction`.
_MEAN = 1
# The slots that hold operands. Others hold results, or what a kernel keeps for itself.
_OPERANDS = frozenset(
    "self other input target weight exponent mat1 mat2 vec batch1 batch2 tensor1 tensor2 x1 x2 query key value "
    "attn_mask attn_bias log_probs tensors".split()
)
# They save all their operands and not their result, which is cheap to compute again.
_REPEATABLE = Ops("log log2 log10 log1p acos asin acosh atanh sinh cosh erfinv lgamma digamma pow div mul xlogy")
# They take in operands that have no graph, and don't save them.
_MIXING = Ops("cat where masked_fill copy_slices index_put baddbmm", SUMS)
_ONLY_OVERFLOW = Ops("exp exp2 expm1 reciprocal")
_PASSIVE = Ops("mul", LINEAR, MOVES, PRODUCTS, VIEWS)
_GROWING = Ops("mul pow mse_loss to_copy", PRODUCTS)
# By operation and whether it gave a NaN: what must have been true of an operand that was not saved.
_IMPLIED: dict[tuple[str, bool], Fact] = {
    ("sqrt", True): "negative",
    ("rsqrt", True): "negative",
    ("rsqrt", False): "zero",
    ("reciprocal", False): "zero",
}

# A node, and which of its outputs.
Edge = tuple[Node, int]


@dataclass
class _Clue:
    """A tensor that is not finite. With no edge, it is an operand that has no graph."""

    edge: Edge | None
    tensor: Tensor
    is_nan: bool
    consumer: Node
    may_be_discarded: bool = False


class BirthSearch:
    """Walks from a non-finite result towards the inputs, until all the values that it meets are finite."""

    def __init__(self, graph: Graph, update_count: int, births: ByMemory[Birth], lineage: DataLineage) -> None:
        self._lineage = lineage
        self._is_nan = False
        self._births = births
        self._update_count = update_count
        self._leaves = graph.leaves
        self._values: dict[Edge, Tensor | None] = {(node, 0): leaf for node, leaf in graph.leaves.items()}
        self._operands: dict[Node, list[Tensor]] = {}
        # Nodes that were shown to turn no finite value into a NaN or Inf.
        self._cleared: set[Node] = set()
        for node in graph.nodes:
            for slot, tensor in readable_saved(node):
                if slot in _OPERANDS:
                    self._operands.setdefault(node, []).append(tensor)
                if (maker := producer(tensor)) is not None:
                    self._values[maker, tensor.output_nr] = tensor

    def birth_of(self, tensor: Tensor, node: Node) -> Birth:
        clue = _Clue((node, tensor.output_nr), tensor, math.isnan(worst_of(tensor)), node)
        self._is_nan = clue.is_nan
        turn: _Clue | None = None
        while clue.edge is not None and clue.edge[0] not in self._leaves:
            seen: Birth | None = clue.edge[0].metadata.get(BIRTH_KEY)
            if seen is not None:
                return self._turned(seen, turn)
            region, clues = self._explore(clue.edge[0])
            if not clues:
                return self._turned(self._among(region, clue), turn)
            best = min(clues, key=lambda each: (each.may_be_discarded, each.is_nan != clue.is_nan, _age(each)))
            if clue.is_nan and not best.is_nan:
                turn = best
            clue = best
        if seen := self._births.get(clue.tensor):
            return self._turned(seen, turn)
        if clue.edge is not None:
            return self._at(clue.consumer, clue.is_nan, "weight")
        return self._turned(replace(self._from_data([clue.consumer], clue), memory=memory_of(clue.tensor)), turn)

    def _from_data(self, users: list[Node], clue: _Clue) -> Birth:
        """It came in with an operand that has no graph. An infinity is a mask, unless some line computes it."""
        suspects = self._lineage.suspects_for(users, self._update_count, clue.is_nan)
        suspects = [each for each in suspects if clue.is_nan or each.phase != "input"]
        user = next((node for node in users if self._lineage.suspects_for([node], 0, True)), users[0])
        birth = self._at(user, clue.is_nan, "unseen" if clue.is_nan or suspects else "constant")
        return replace(birth, extent=extent_of(clue.tensor), suspects=tuple(suspects[:MOST_SUSPECTS]))

    def _explore(self, start: Node) -> tuple[list[Node], list[_Clue]]:
        """The nodes up to the nearest known values, and those of the values that are not finite."""
        region, clues = {start: False}, []
        pending = [start]
        for node in pending:
            discarded = region[node] or node.name() in DISCARDS
            known: list[tuple[Edge | None, Tensor]] = [
                (None, each) for each in self._operands.get(node, ()) if not each.requires_grad
            ]
            for edge in node.next_functions:
                if edge[0] is not None and (value := self._value(edge)) is not None:
                    known.append((edge, value))
                elif edge[0] is not None and edge[0] not in region:
                    region[edge[0]] = discarded
                    pending.append(edge[0])
            for source, value in known:
                if worst := worst_of(value):
                    clues.append(_Clue(source, value, math.isnan(worst), node, discarded))
        return pending, clues

    def _value(self, edge: Edge) -> Tensor | None:
        if edge not in self._values:
            self._values[edge] = self._computed(edge[0])
        return self._values[edge]

    def _computed(self, node: Node) -> Tensor | None:
        """The node's result, or one that is non-finite in the same places, if what it saved gives that."""
        name = canonical(node.name())
        if _averages_nothing(node):
            return torch.tensor(math.nan, device="cpu")
        if name in ("mean", "nllloss", "nllloss2d"):
            self._cleared.add(node)
        if name not in _REPEATABLE:
            return None
        saved = {slot: tensor.detach() for slot, tensor in readable_saved(node)}
        if name == "pow" and "exponent" not in saved and "self" in saved:
            return saved["self"].pow(node._saved_exponent)
        operands = [saved[slot] for slot in ("self", "other") if slot in saved]
        if len(operands) == len(node.next_functions):
            result: Tensor = getattr(torch, name)(*operands)
            return result
        if name == "div" and "other" in saved:
            if not distinct(saved["other"]).all():
                # The numerator was not saved. Assume 0 / 0 when looking for a NaN, and 1 / 0 for an Inf.
                return (0.0 if self._is_nan else 1.0) / saved["other"]
            self._cleared.add(node)
        return None

    def _among(self, region: list[Node], clue: _Clue) -> Birth:
        """Choose among nodes whose known inputs are all finite."""
        start = region[0]
        if (result := self._computed(start)) is not None and worst_of(result):
            return self._born_in(start, clue)
        masks = [node for node in region if node.name() in _MIXING and _has_operand_without_graph(node)]
        risky = [node for node in region if node not in self._cleared and _is_risky(node)]
        risky = [node for node in risky if not (clue.is_nan and node is start and node.name() in _ONLY_OVERFLOW)]
        if masks and clue.is_nan and is_softmax(start) and not risky:
            return replace(self._born_in(start, clue), facts=frozenset({"masked row"}))
        if not risky and masks and (clue.is_nan or not self._is_near_overflow(region)):
            return self._from_data(masks, clue)
        may_overflow = not clue.is_nan or self._is_near_overflow(region)
        growing = [node for node in region if may_overflow and node.name() in _GROWING]
        suspects = _one_for_each_line(risky or growing or [node for node in region if node.name() not in _PASSIVE])
        # What a checkpoint saved can't be read, so data may have come in anywhere.
        unseen = masks or [node for node in region if saves_tensors(node) and not any(saved_by(node))]
        if len(suspects) == 1 and not (unseen and clue.is_nan) and operation(suspects[0]) != "CheckpointFunction":
            return self._born_in(suspects[0], clue)
        unplaced = Birth("", None, self._update_count, clue.is_nan, "forward", extent=extent_of(clue.tensor))
        possible = [self._born_in(node, clue) for node in suspects[:MOST_SUSPECTS]]
        return replace(unplaced, suspects=tuple(possible), entered=made_at(unseen[0]) if unseen else None)

    def _is_near_overflow(self, region: list[Node]) -> bool:
        """Whether a product of two of the saved operands could leave the range of their type."""
        operands = (distinct(each.detach()) for node in region for each in self._operands.get(node, ()))
        floats = (each for each in operands if each.is_floating_point() and each.numel())
        return any(max(each.amax(), -each.amin()) > torch.finfo(each.dtype).max ** 0.5 for each in floats)

    def _born_in(self, node: Node, clue: _Clue) -> Birth:
        is_compiled = operation(node).startswith("CompiledFunction")
        birth = self._at(node, clue.is_nan, "compiled" if is_compiled else "forward")
        birth = with_facts(birth, self._operands.get(node, ()), clue.tensor)
        implied = "empty" if _averages_nothing(node) else _IMPLIED.get((canonical(node.name()), clue.is_nan))
        return replace(birth, facts=birth.facts | {implied}) if implied else birth

    def _at(self, node: Node, is_nan: bool, phase: Phase) -> Birth:
        return Birth(operation(node), made_at(node), self._update_count, is_nan, phase)

    def _turned(self, birth: Birth, turn: _Clue | None) -> Birth:
        """For an Inf that became a NaN at `turn`. Blame the Inf, unless it is intended, like the `-inf` of a mask."""
        if turn is None:
            return birth
        if birth.phase != "constant":
            return replace(birth, turned=made_at(turn.consumer))
        facts = frozenset[Fact](["masked row" if is_softmax(turn.consumer) else "infinite"])
        return replace(self._at(turn.consumer, True, "forward"), facts=facts, extent=extent_of(turn.tensor))


def is_steep(node: Node) -> bool:
    """Whether its backward can give a NaN or Inf where its forward did not."""
    return (node.name() in STEEP and not is_plain_power(node)) or _is_opaque(node)


def _is_risky(node: Node) -> bool:
    return node.name() in RISKY or node.name().startswith("Linalg") or _is_opaque(node)


def is_softmax(node: Node) -> bool:
    return node.name() in SOFTMAXES or "Attention" in node.name()


def is_plain_power(node: Node) -> bool:
    exponent = node._saved_exponent if node.name() == "PowBackward0" else None
    return isinstance(exponent, int | float) and exponent >= 1 and exponent == int(exponent)


def _is_opaque(node: Node) -> bool:
    """A custom Function, in Python or C++, may do anything."""
    return custom_function(node) is not None or "CppNode" in node.name()


def _averages_nothing(node: Node) -> bool:
    if node.name().startswith("Mean"):
        return bool(node._saved_self_sym_numel == 0)
    if getattr(node, "_saved_reduction", None) != _MEAN:
        return False
    saved = [(each.slot, tensor) for each in saved_by(node) for tensor in each.tensors]
    return any(
        not tensor.numel() or (slot == "total_weight" and is_readable(tensor) and not tensor.any())
        for slot, tensor in saved
    )


def _has_operand_without_graph(node: Node) -> bool:
    return node.name() in DISCARDS or any(child is None for child, _ in node.next_functions)


def _age(clue: _Clue) -> int:
    return sequence(clue.consumer)


def _one_for_each_line(nodes: Iterable[Node]) -> list[Node]:
    found: dict[object, Node] = {}
    for node in nodes:
        site = stack.site if (stack := made_at(node)) else None
        found.setdefault((site.file, site.line) if site else None, node)
    return list(found.values())
