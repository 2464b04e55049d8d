"""Gradient accumulation in which each micro-batch takes its own mean, over a very different number of targets.

for tokens, labels in micro_batches:    # with 40 labels, and then with 2
    (F.cross_entropy(model(tokens), labels) / len(micro_batches)).backward()
optimizer.step()
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, median, variance
from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import compiles_backward
from gradblame.compat.nodes import Node, custom_function, made_at, output_shape, producer, sequence
from gradblame.compat.operations import MOVES, VIEWS, OpKind, Ops
from gradblame.compat.tensors import base_of, is_readable, memory_of, quietly, read_numbers
from gradblame.graph.terms import is_weighted_sum
from gradblame.graph.walk import Graph, inputs_of, reach
from gradblame.kinds.loss_misuse.calls import LIKELIHOODS, loss_call
from gradblame.kinds.loss_misuse.words import UnevenMeans
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.report.model import Severity
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper

_AVERAGED = LIKELIHOODS.union(
    "binary_cross_entropy binary_cross_entropy_with_logits mse_loss l1_loss smooth_l1_loss huber_loss".split()
)
_KEEPING_ROWS = Ops("log_softmax sigmoid unsafe_view", VIEWS, MOVES)
_TOTALS, _MASKS = Ops("sum mean"), Ops("index masked_select masked_fill where")
# Each line is judged after so many updates.
_UPDATES = 3
# In a typical update, the largest count must be so many times the smallest.
_UNEVEN = 2
# A random mask gives counts whose variance is about their mean. That is noise, and favours no kind of sample.
_BEYOND_CHANCE = 3
# Weights count as equal if the largest is at most so many times the smallest. It allows for bfloat16.
_EQUAL = 1.02
# Batch, time and classes.
_SEQUENCE_AXES = 3
_MOST_CALLS = 256
# A hand-written loss's gradient is copied, and may be one number that is expanded to any size.
_MOST_TARGETS = 2**24


@dataclass(eq=False)
class _MicroBatch:
    stack: CallStack
    reduction: str
    # Which targets are not ignored. The tensors are copies, and are dropped after the pass.
    valid: Tensor | None
    size: int
    # The memory of the tensor of which the targets are a slice, if they are one.
    memory: int | None
    # The shape of the model's output, before it was flattened or masked.
    shape: tuple[int, ...]
    gradient: Tensor | None = None
    # The count, the sum and the maximum of that gradient. A device's are read together, at the update.
    figures: list[Tensor] = field(default_factory=list)
    # How many targets got a gradient, and the sum of their weights in the loss.
    count: int = 0
    total: float = 0.0
    weights: frozenset[Weight] = field(default_factory=frozenset)


class MicroBatchMeans(Tracker):
    """The weight of a target is the gradient that its own loss receives."""

    needs = (Bookkeeper,)
    kinds = frozenset({OpKind.COMPUTE})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        # The losses that wait for their pass, by the sequence number of their node, and those of the running pass.
        self._computed: dict[int, _MicroBatch] = {}
        self._running: list[tuple[_MicroBatch, Any]] = []
        # For each line: the micro-batches since the last update, and those of each earlier update.
        self._waiting: dict[CallStack, list[_MicroBatch]] = defaultdict(list)
        self._updates: dict[CallStack, list[list[_MicroBatch]]] = defaultdict(list)
        # The updates at which a line had one micro-batch only.
        self._single: Counter[CallStack] = Counter()
        self._settled: set[CallStack] = set()

    def after(self, call: Call) -> None:
        if call.operation.name not in _AVERAGED or len(self._computed) >= _MOST_CALLS or not (loss := loss_call(call)):
            return
        stack, targets, options = self.locator.stack(call.frame), loss.targets, loss.options
        # A weight for each class is fine. One for each target is the program's own choice of weights.
        has_weights = options.get("weight") is not None and call.operation.name not in LIKELIHOODS
        has_old_options = options.get("size_average") is not None or options.get("reduce") is not None
        reduction = options.get("reduction")
        if stack in self._settled or has_weights or has_old_options or not isinstance(reduction, str):
            self._settled.add(stack)
            return
        valid = None if loss.ignore_index is None else targets != loss.ignore_index
        size = targets.numel()
        if call.operation.name in LIKELIHOODS and targets.is_floating_point():
            # One soft target has a probability for each class.
            size //= targets.shape[min(1, targets.dim() - 1)]
        memory = memory_of(targets) if base_of(targets).numel() > targets.numel() else None
        batch = _MicroBatch(stack, reduction, valid, size, memory, _output_shape(producer(loss.scores)))
        self._computed[sequence(loss.node)] = batch

    @on(events.PassStarting)
    def _pass_starting(self, event: events.PassStarting) -> None:
        active = event.active
        if active.record.parent is not None or not active.record.fills_grad or not self.journal.optimizers:
            return
        # Dynamo would trace the hooks.
        if compiles_backward():
            return
        nodes = [node for node in active.executed if sequence(node) in self._computed]
        found = {node: self._computed.pop(sequence(node)) for node in nodes} or self._written_by_hand(active.graph)
        calls = Counter(batch.stack for batch in found.values())
        for node, batch in found.items():
            if calls[batch.stack] > 1 or _is_grouped(node, batch, active.graph):
                self._settled.add(batch.stack)
            else:
                self._running.append((batch, node.register_prehook(partial(self._on_gradient, batch))))

    def _on_gradient(self, batch: _MicroBatch, gradients: tuple[Tensor | None, ...]) -> None:
        self.guard.call(_note, batch, gradients)

    def _written_by_hand(self, graph: Graph) -> dict[Node, _MicroBatch]:
        """Finds `errors` in a loss that is just `(errors * mask).sum() / mask.sum()`, or `errors[mask].mean()`."""
        way = reach(graph.roots[:1], lambda node: graph.inputs[node] if _only_weighs(node, graph) else ())
        totals = [node for node in way[:-1] if node.name() in _TOTALS]
        if not totals or not graph.inputs[losses := way[-1]] or custom_function(losses):
            return {}
        stack, size = made_at(totals[0]), math.prod(output_shape(losses, 0) or ())
        if stack is None or not 1 < size <= _MOST_TARGETS or not self._settled.isdisjoint((stack, made_at(losses))):
            return {}
        return {losses: _MicroBatch(stack, "none", None, size, None, _output_shape(losses))}

    @on(events.PassFinished)
    def _pass_finished(self, event: events.PassFinished) -> None:
        last = self.watch.ledger.last
        if event.active.record.parent is not None or last is None:
            return
        for batch, _ in self._running:
            batch.weights = last.weights
            if batch.gradient is None or len(self._waiting[batch.stack]) >= _MOST_CALLS:
                self._settled.add(batch.stack)
            else:
                batch.figures = _figures_of(batch, batch.gradient)
                self._waiting[batch.stack].append(batch)
            batch.valid = batch.gradient = None

    @on(events.PassDone)
    def _pass_done(self, event: object) -> None:
        for _, handle in self._running:
            handle.remove()
        self._running = []

    @on(events.TracingStopped)
    def _forget(self, event: events.TracingStopped) -> None:
        self._pass_done(event)
        self._computed.clear()
        self._waiting.clear()

    @on(events.UpdateStarting)
    def _update_starting(self, event: events.UpdateStarting) -> Found:
        self._computed.clear()
        application = self.watch.ledger.applications[-1]
        for stack, batches in list(self._waiting.items()):
            if not batches or batches[-1].weights.isdisjoint(application.found):
                continue
            del self._waiting[stack]
            if not _measure(batches):
                self._settled.add(stack)
            batches = [batch for batch in batches if batch.count]
            if not batches:
                continue
            if len(batches) == 1:
                self._single[stack] += 1
            else:
                self._updates[stack].append(batches)
            if stack not in self._settled and _UPDATES in (len(self._updates[stack]), self._single[stack]):
                self._settled.add(stack)
                yield from self._judge(stack, self._updates.pop(stack), event.update.stack)

    def _judge(self, stack: CallStack, updates: list[list[_MicroBatch]], at: CallStack) -> Found:
        if len(updates) < _UPDATES or not all(map(_take_own_means, updates)):
            return
        counts = [[batch.count for batch in batches] for batches in updates]
        is_uneven = median(max(each) / min(each) for each in counts) >= _UNEVEN
        if is_uneven and fmean(variance(each) / fmean(each) for each in counts) > _BEYOND_CHANCE:
            severity: Severity = "warning" if any(map(_are_parts_of_one_batch, updates)) else "note"
            worst = max(counts, key=lambda each: max(each) / min(each))
            yield UnevenMeans(stack, at, worst, step=self.journal.step, severity=severity)


def _note(batch: _MicroBatch, gradients: tuple[Tensor | None, ...]) -> None:
    with quietly():
        if gradients[0] is not None and is_readable(gradients[0]):
            batch.gradient = gradients[0].detach().abs().float()


def _figures_of(batch: _MicroBatch, gradient: Tensor) -> list[Tensor]:
    if batch.reduction == "none":
        gradient = gradient if batch.valid is None else gradient.flatten() * batch.valid.flatten()
        count = gradient.count_nonzero()
    else:
        count = gradient.new_full((), batch.size) if batch.valid is None else batch.valid.sum()
    return [count.float(), gradient.sum(), gradient.max()]


def _measure(batches: list[_MicroBatch]) -> bool:
    """Fill in `count` and `total`. False if the targets of one have different weights, which the program then chose."""
    figures, are_equal = read_numbers([each for batch in batches for each in batch.figures]), True
    for batch, count, total, most in zip(batches, figures[::3], figures[1::3], figures[2::3], strict=False):
        batch.figures = []
        # GradScaler may overflow in its first steps.
        if total and math.isfinite(total):
            batch.count, batch.total = int(count), total * count if batch.reduction == "sum" else total
            are_equal &= batch.reduction != "none" or most * count <= _EQUAL * total
    return are_equal


def _output_shape(last: Node | None) -> tuple[int, ...]:
    """[8, 128, 1000], for the node of `logits[:, :-1].reshape(-1, 1000)`."""
    nodes = reach(filter(None, [last]), lambda node: inputs_of(node)[:1] if node.name() in _KEEPING_ROWS else ())
    return max((output_shape(node, 0) or () for node in nodes), key=len, default=())


def _only_weighs(node: Node, graph: Graph) -> bool:
    is_linear = is_weighted_sum(node) or node.name() in _MASKS
    return len(graph.inputs[node]) == 1 and is_linear and not _is_partial_total(node)


def _is_partial_total(node: Node) -> bool:
    """Whether it is a sum or mean over some axes only, such as `errors.sum(-1)`."""
    return node.name() in _TOTALS and math.prod(output_shape(node, 0) or ()) > 1


def _is_grouped(node: Node, batch: _MicroBatch, graph: Graph) -> bool:
    """Whether the losses are first reduced for each sequence: `(losses.sum(1) / lengths).mean()`."""
    return batch.reduction == "none" and any(map(_is_partial_total, graph.downstream([node])[1:]))


def _take_own_means(batches: list[_MicroBatch]) -> bool:
    """Whether all train the same weights, and weigh the same in total. Tasks with heads of their own do not."""
    totals = [batch.total for batch in batches]
    return len({batch.weights for batch in batches}) == 1 and max(totals) <= _EQUAL * min(totals)


def _are_parts_of_one_batch(batches: list[_MicroBatch]) -> bool:
    """False if each may be one sequence, episode or task, since a program may give those equal weight on purpose."""
    if all(len(batch.shape) == _SEQUENCE_AXES for batch in batches):
        return any(min(batch.shape[:2]) > 1 for batch in batches)
    if all(batch.shape[:1] == (1,) for batch in batches):
        return False
    are_slices = batches[0].memory is not None and len({batch.memory for batch in batches}) == 1
    # Images may be trained at several sizes on purpose. With equal shapes, some labels are missing.
    return are_slices or len({batch.shape for batch in batches}) == 1
