"""Probabilities that go straight into a loss which takes logits, and so applies the activation again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gradblame.compat.nodes import Node, made_at
from gradblame.compat.operations import RESHAPES, SCALINGS, VIEWS, Ops, canonical
from gradblame.graph.walk import Graph, reach
from gradblame.kinds.loss_misuse.words import ActivatedTwice, Loss
from gradblame.recorder.events import PassStarting
from gradblame.recorder.watch import Found, Tracker, Watch, on

# Given probabilities, they return probabilities.
_KEEPING = Ops("index index_select gather masked_select cat stack mean avg_pool2d native_dropout", RESHAPES, VIEWS)
_NLL = Ops("nll_loss nll_loss2d")
_TAKERS = Ops("log_softmax logsumexp sigmoid log_sigmoid binary_cross_entropy_with_logits", _NLL)


class ExtraActivations(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._searched: set[object] = set()

    @on(PassStarting)
    def _pass_starting(self, event: PassStarting) -> Found:
        record, graph = event.active.record, event.active.graph
        if not record.fills_grad or (record.stack, len(graph.nodes)) in self._searched:
            return
        self._searched.add((record.stack, len(graph.nodes)))
        for name in ("softmax", "sigmoid"):
            activations = [node for node in graph.nodes if canonical(node.name()) == name]
            users = {node: _users(node, graph) for node in activations}
            losses = {user: _loss(user, node, graph) for node in activations for user in users[node]}
            for node, user in ((source, taker) for source in activations for taker in users[source]):
                key = "activated", made_at(node)
                if (loss := losses[user]) and key not in self.watch.found:
                    facts: Any = name, made_at(node), loss, made_at(user), all(losses.values())
                    yield ActivatedTwice(
                        *facts, kind="loss-misuse", severity="warning", step=self.journal.step, key=key
                    )


def _is_passing(node: Node, graph: Graph, activation: Node) -> bool:
    # A sigmoid that is scaled is an intended bound on the logits. After a softmax, a scale is a temperature or dropout.
    is_scaling = node.name() in SCALINGS and len(graph.inputs[node]) == 1 and canonical(activation.name()) == "softmax"
    return is_scaling or node.name() in _KEEPING or node.name().startswith("Upsample")


def _users(node: Node, graph: Graph) -> list[Node]:
    """The nodes that compute with its values."""
    way = reach(graph.consumers[node], lambda user: graph.consumers[user] if _is_passing(user, graph, node) else ())
    return [user for user in way if not _is_passing(user, graph, node)]


def _holds_only_probabilities(operand: Node | None, activation: Node, graph: Graph) -> bool:
    def inputs(node: Node) -> Iterable[Node]:
        return graph.inputs[node] if _is_passing(node, graph, activation) else ()

    way = reach(filter(None, [operand]), inputs)
    ends = {canonical(node.name()) for node in way if not _is_passing(node, graph, activation)}
    return activation in way and ends == {canonical(activation.name())}


def _is_input_of_kl_div(user: Node, activation: Node, graph: Graph) -> bool:
    """`kl_div` has no node of its own: the one call makes `xlogy(target, target) - target * input`."""
    for difference in (user, *graph.consumers[user]):
        if canonical(difference.name()) != "sub" or len(difference.next_functions) != 2:
            continue
        entropy, product = (node for node, _ in difference.next_functions)
        is_entropy = entropy is None or canonical(entropy.name()) == "xlogy"
        if is_entropy and product and canonical(product.name()) == "mul" and made_at(product) is made_at(difference):
            operand = product.next_functions[-1][0]
            return user in (product, difference) and _holds_only_probabilities(operand, activation, graph)
    return False


def _loss(user: Node, activation: Node, graph: Graph) -> Loss | None:
    name, kind = canonical(user.name()), canonical(activation.name())
    if name in ("mul", "sub") and kind == "softmax":
        return "kl" if _is_input_of_kl_div(user, activation, graph) else None
    if name not in _TAKERS:
        return None
    # Only the first operand takes logits: a target may be soft.
    first = user.next_functions[0][0]
    if not _holds_only_probabilities(first, activation, graph):
        return None
    after = _users(user, graph)
    if name in ("binarycrossentropywithlogits", "logsigmoid"):
        return "with logits"
    if name == "sigmoid":
        return "binary" if any(canonical(node.name()) == "binarycrossentropy" for node in after) else None
    # Without a likelihood after it, a `log_softmax` of sigmoids may be a router's choice among gates.
    if name == "logsoftmax" and any(node.name() in _NLL or made_at(node) is made_at(user) for node in after):
        return "cross entropy"
    if kind != "softmax":
        return None
    if name in _NLL:
        # If more is computed from the result, `nll_loss` was only used to pick each sample's probability.
        return "nll" if all(canonical(node.name()) in ("add", "mul", "div") for node in after) else None
    # A distribution normalises its logits by subtracting this.
    is_subtracted = any(canonical(node.name()) == "sub" and first in graph.inputs[node] for node in after)
    return "cross entropy" if name == "logsoftmax" else "distribution" if is_subtracted else None
