"""Follows the [N, N] table of all pairs that `prediction - target` makes from the shapes [N, 1] and [N]."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

from gradblame.compat.nodes import producer, sequence
from gradblame.compat.operations import CONVERSIONS, OpKind, Ops, canonical
from gradblame.compat.tensors import ByTensor, base_of, memory_of, shape_of
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack

LOSSES = Ops("mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss gaussian_nll_loss kl_div")
_PAIRING = Ops("add sub mul div", LOSSES)
_SUMS = Ops("add sub rsub")
_TOTALS = Ops("mean sum nanmean nansum norm linalg_norm linalg_vector_norm")
_KEEPING = Ops("view reshape flatten squeeze detach data contiguous clone", CONVERSIONS)
# They may keep the shape, but they use rows or columns, so the program expects a table.
_STRUCTURED = Ops(
    "softmax log_softmax t transpose permute tril triu fill_diagonal sort argsort cumsum cumprod logcumsumexp "
    "normalize matmul mm bmm linear getitem setitem"
)
_MOST_TOTALS = 1000


@dataclass(slots=True, eq=False)
class Broadcast:
    operation: str
    stack: CallStack
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    result: tuple[int, ...]
    memories: tuple[int, int]
    # The program itself put the axis of size 1 in, as it does to make a table on purpose.
    is_inserted: bool
    both_have_graphs: bool
    # The elementwise operations that followed, and whether any operation used its rows or columns.
    steps: set[str] = field(default_factory=set)
    is_structured: bool = False
    # It has only been added to, scaled by one number and averaged: `(cost + penalty).mean()` is the sum of two means.
    is_plain_mean: bool = False


@dataclass(frozen=True, slots=True)
class _Table:
    broadcast: Broadcast
    # Summed along some axes, but not yet all.
    is_summed: bool = False


class Broadcasts(Tracker):
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.VIEW})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._tables: ByTensor[_Table] = ByTensor()
        # The tables that were added up into one number since the last pass, by the sequence number of its node.
        self.totals: dict[int, Broadcast] = {}
        # The memory of each tensor that was paired with itself, as in `x[:, None] - x`.
        self.self_paired: set[int] = set()

    @on(events.PassDone)
    @on(events.TracingStopped)
    def _forget(self, event: object) -> None:
        self.totals, self.self_paired = {}, set()

    def after(self, call: Call) -> None:
        inputs, entries = call.inputs, self._tables.entries
        if entries and call.outputs and any(id(tensor) in entries for tensor in inputs):
            self._follow(call, call.outputs[0])
        elif len(inputs) > 1 and call.operation.name in _PAIRING and shape_of(inputs[0]) != shape_of(inputs[1]):
            self._paired(call, inputs[0], inputs[1])

    def _paired(self, call: Call, first: Tensor, second: Tensor) -> None:
        shapes = shape_of(first), shape_of(second)
        if [size for size in shapes[0] if size != 1] != [size for size in shapes[1] if size != 1] or not call.outputs:
            return
        result = tuple(torch.broadcast_shapes(*shapes)) if call.operation.name in LOSSES else shape_of(call.outputs[0])
        # A weight's size has nothing to do with the batch's.
        if torch.Size(result).numel() <= first.numel() or any(x.is_leaf and x.requires_grad for x in (first, second)):
            return
        memories, column = (memory_of(first), memory_of(second)), max(first, second, key=Tensor.dim)
        if memories[0] == memories[1]:
            if len(self.self_paired) < _MOST_TOTALS:
                self.self_paired.add(memories[0])
            return
        # With as many axes, one of the two was transposed on purpose.
        if first.dim() == second.dim():
            return
        name, stack = canonical(call.operation.name), self.locator.stack(call.frame)
        is_inserted, both = base_of(column).dim() < column.dim(), first.requires_grad and second.requires_grad
        broadcast = Broadcast(name, stack, shapes, result, memories, is_inserted, both, is_plain_mean=name in _SUMS)
        self._pass_on(_Table(broadcast), call.outputs[0])

    def _follow(self, call: Call, output: Tensor) -> None:
        found = [(tensor, self._tables.get(tensor)) for tensor in call.inputs]
        tables = [(tensor, table) for tensor, table in found if table is not None]
        if not tables:
            return
        (tensor, table), name = tables[0], canonical(call.operation.name)
        size = tensor.numel()
        # Another table, such as a mask of pairs, shows that the program expects one.
        meets_table = not table.is_summed and any(other is None and x.numel() >= size for x, other in found)
        is_kernel = name == "exp" and "square" in table.broadcast.steps
        keeps_elements = output.shape == tensor.shape or name in _KEEPING or name in _TOTALS or name in LOSSES
        # Only scaling may come between two sums.
        is_nested = table.is_summed and name not in _TOTALS and (len(found) > 1 or name not in ("mul", "div", "neg"))
        if meets_table or is_kernel or is_nested or name in _STRUCTURED or not keeps_elements:
            for _, each in tables:
                each.broadcast.is_structured = True
            return
        others = [each for each, _ in found if each is not tensor]
        is_scaled = name in ("mul", "div", "neg") and len(tables) == 1 and all(each.numel() == 1 for each in others)
        is_scaled &= name != "div" or call.inputs[0] is tensor
        table.broadcast.is_plain_mean &= is_scaled or name in _SUMS or name in _KEEPING or name == "mean"
        if (name == "pow" and len(found) == 1 and call.args[1:] == (2,)) or (name == "mul" and len(tables) == 2):
            table.broadcast.steps.add("square")
        elif name not in _KEEPING and name not in _TOTALS:
            table.broadcast.steps.add(name)
        self._pass_on(_Table(table.broadcast, table.is_summed or output.numel() < size), output)

    def _pass_on(self, table: _Table, output: Tensor) -> None:
        if output.numel() > 1:
            self._tables.set(output, table)
        elif (node := producer(output)) is not None and len(self.totals) < _MOST_TOTALS:
            self.totals[sequence(node)] = table.broadcast
