"""A loss that gets values for which it is not defined, and raises no error: `F.nll_loss(logits, labels)`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from torch import Tensor

from gradblame.compat.nodes import Node, producer, sequence
from gradblame.compat.operations import RESHAPES, VIEWS, OpKind, canonical
from gradblame.compat.tensors import distinct, read_numbers
from gradblame.graph.terms import is_weighted_sum
from gradblame.graph.walk import Graph, inputs_of, reach
from gradblame.kinds.loss_misuse.calls import LossCall, loss_call
from gradblame.kinds.loss_misuse.words import Flaw, OutsideDomain
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on

_TAKE_LOG_PROBABILITIES = frozenset({"nll_loss", "kl_div", "ctc_loss"})
_CHECKED = _TAKE_LOG_PROBABILITIES | {"cross_entropy", "binary_cross_entropy_with_logits"}
# For rounding, and for `(p + 1e-3).log()`.
_TOLERANCE = 0.05
# GANs smooth their labels with noise, to values such as 1.2.
_LABEL_NOISE = 0.35
_SUMMED_ELEMENTS = 1 << 16
# A line is no longer checked after so many calls with good values.
_ENOUGH_CALLS = 16


class WrongDomains(Tracker):
    kinds = frozenset({OpKind.COMPUTE})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._good_calls: Counter[object] = Counter()
        # Since the last pass, by the sequence number of the loss's node.
        self._suspects: dict[int, OutsideDomain] = {}
        self._suspicion: Suspicion[OutsideDomain] = Suspicion(watch)

    def after(self, call: Call) -> None:
        name = call.operation.name
        if name not in _CHECKED or len(self._suspects) >= _ENOUGH_CALLS or (loss := loss_call(call)) is None:
            return
        stack = self.locator.stack(call.frame)
        if self._good_calls[stack] >= _ENOUGH_CALLS or (OutsideDomain, stack) in self.watch.found:
            return
        if found := _flaw(name, loss):
            self._suspects[sequence(loss.node)] = OutsideDomain(stack, name, *found, step=self.journal.step)
        else:
            self._good_calls[stack] += 1

    @on(events.PassStarting)
    def _pass_starting(self, event: events.PassStarting) -> Found:
        active, found = event.active, self.watch.found
        # If a softmax has been blamed, that says more.
        is_explained = any(type(key) is tuple and key[0] == "activated" for key in found)
        if not self._suspects or not active.record.fills_grad or is_explained:
            return
        for node in active.executed:
            cause = self._suspects.pop(sequence(node), None)
            if cause is None or (cause.loss == "nll_loss" and _only_picks(node, active.graph)):
                continue
            self._suspicion.held.setdefault(cause.stack, cause)
            if self._suspicion.sighted(cause.stack, needed=2, occasion=cause.step):
                yield replace(self._suspicion.held.pop(cause.stack), key=(OutsideDomain, cause.stack))

    @on(events.UpdateFinished)
    @on(events.TracingStopped)
    def _forget(self, event: object) -> None:
        self._suspects.clear()


def _flaw(name: str, loss: LossCall) -> tuple[Flaw, float] | None:
    """What is wrong, and a value that shows it."""
    scores, targets = loss.scores.detach(), loss.targets.detach()
    if name in _TAKE_LOG_PROBABILITIES:
        if (highest := _extremes(scores)[1]) > _TOLERANCE:
            return "positive", highest
        if loss.options.get("log_target") and (highest := _extremes(targets)[1]) > _TOLERANCE:
            return "log target", highest
        if name == "nll_loss" and scores.dim() > 1 and _is_log_softmax(loss.scores):
            rows = scores[: 1 + _SUMMED_ELEMENTS // scores[0].numel()]
            total = _extremes(rows.float().logsumexp(1).exp())[1]
            return ("axis", total) if total > 1 + _TOLERANCE else None
    # With weights, or with no reduction, the program may mask the targets that are out of range.
    elif targets.is_floating_point() and loss.options.get("weight") is None and loss.options.get("reduction") != "none":
        lowest, highest = _extremes(targets)
        if name != "cross_entropy" and not -_LABEL_NOISE <= lowest <= highest <= 1 + _LABEL_NOISE:
            return "binary target", lowest if lowest < -_LABEL_NOISE else highest
        # `one_hot(action) * advantage` is negative on purpose. Unlike logits, it has zeros.
        if name == "cross_entropy" and lowest < -_TOLERANCE and all(read_numbers([distinct(targets).all()])):
            return "soft target", lowest
    return None


def _extremes(tensor: Tensor) -> list[float]:
    """The lowest and the highest value. Zeros after a NaN, which another kind reports, or if the device has failed."""
    found = read_numbers(list(distinct(tensor).aminmax()))
    return found if found and found[1] < float("inf") else [0.0, 0.0]


def _sources(nodes: list[Node]) -> list[Node]:
    """The nodes, and those before them, up to the first that does more than change the shape."""
    return reach(nodes, lambda node: inputs_of(node) if node.name() in RESHAPES or node.name() in VIEWS else ())


def _is_log_softmax(scores: Tensor) -> bool:
    node = producer(scores)
    return node is not None and canonical(_sources([node])[-1].name()) == "logsoftmax"


def _only_picks(node: Node, graph: Graph) -> bool:
    """Whether `nll_loss` is a part of a formula: `F.nll_loss(logits, labels) + logits.logsumexp(1).mean()`."""
    has_other_use = any(len(graph.consumers[source]) > 1 for source in _sources(graph.inputs[node]))
    return has_other_use or not all(map(is_weighted_sum, graph.downstream([node])[1:]))
