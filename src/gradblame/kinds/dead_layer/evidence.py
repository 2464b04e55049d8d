"""Whether each activation still passes gradients on, in the steps in which the model's sizes are measured."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from gradblame.compat.nodes import Node, made_at, readable_saved, saved_setting, sequence
from gradblame.compat.operations import canonical
from gradblame.compat.samples import numbers, some_elements
from gradblame.compat.tensors import is_readable
from gradblame.kinds.blow_up.evidence.rises import Rises, SizesMeasured
from gradblame.kinds.blow_up.evidence.sizes import forward_order, weight_read_by
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.history import Loss

_MOST_LOOKS = 64
# From what the node saved: the elements at which its slope is under a fiftieth of the steepest.
_IS_FLAT: dict[str, Callable[[Tensor, Node], Tensor]] = {
    "relu": lambda result, _: result <= 0,
    "tanh": lambda result, _: result.abs() > 0.99,
    "sigmoid": lambda result, _: (result - 0.5).abs() > 0.495,
    "softmax": lambda result, _: (result - 0.5).abs() > 0.499999,
    "hardtanh": lambda x, node: (x <= saved_setting(node, "min_val")) | (x >= saved_setting(node, "max_val")),
    "hardsigmoid": lambda x, _: x.abs() >= 3,
    "hardswish": lambda x, _: x <= -3,
    "gelu": lambda x, _: x < -3,
    **dict.fromkeys(["silu", "mish", "softplus", "elu"], lambda x, _: x < -6),
}


@dataclass(frozen=True, slots=True)
class Activation:
    name: str
    # The weight of the last layer before it.
    layer: Weight
    # Whether another layer comes after it.
    is_hidden: bool


@dataclass(eq=False)
class Look:
    """One step. It has only the activations that no skip connection goes around."""

    step: int
    first_layer: Weight
    stacks: dict[Activation, CallStack | None] = field(default_factory=dict)
    unread: list[Tensor] = field(default_factory=list)
    # The norm of the first layer's gradient over that of the last layer's.
    first_over_last: Tensor | None = None

    @cached_property
    def flat_shares(self) -> dict[Activation, float]:
        return dict(zip(self.stacks, numbers(self.unread), strict=True))


@dataclass
class ActivationsMeasured:
    """An event, after the pass."""

    loss: Loss
    is_on_cpu: bool


class Activations(Tracker):
    needs = (Rises,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.looks: dict[Loss, deque[Look]] = {}
        # The look whose pass is running, with its last layer.
        self._open: tuple[Look, Weight, ActivationsMeasured] | None = None

    @on(SizesMeasured)
    def _measure(self, event: SizesMeasured) -> None:
        graph = event.active.graph
        nodes = forward_order(graph)
        layers = {node: weight for node in nodes if (weight := weight_read_by(node, graph, self.watch.accounts))}
        if not layers:
            return
        look = Look(event.sizes.step, next(iter(layers.values())))
        last_layer, layer, reached = max(map(sequence, layers)), None, -1
        for node in nodes:
            name, layer = canonical(node.name()), layers.get(node, layer)
            if name in _IS_FLAT and layer is not None and reached <= sequence(node):
                activation = Activation(name, layer, sequence(node) < last_layer)
                for _, saved in readable_saved(node)[:1]:
                    if saved.numel() and saved.is_floating_point() and activation not in look.stacks:
                        look.stacks[activation] = made_at(node)
                        look.unread.append(_IS_FLAT[name](some_elements(saved), node).float().mean())
            reached = max([reached, *map(sequence, graph.consumers[node])])
        self.looks.setdefault(event.loss, deque(maxlen=_MOST_LOOKS)).append(look)
        self._open = look, next(reversed(layers.values())), ActivationsMeasured(event.loss, event.sizes.is_on_cpu)

    @on(events.PassCounted)
    def _after_pass(self, event: events.PassCounted) -> None:
        if self._open is None or event.active.record.parent is not None:
            return
        (look, last_layer, measured), self._open = self._open, None
        grads = {self.watch.accounts.get(leaf): leaf.grad for leaf in event.active.fed.values()}
        found = [
            grad for end in (look.first_layer, last_layer) if (grad := grads.get(end)) is not None and is_readable(grad)
        ]
        if len(found) == 2 and found[0].device == found[1].device:
            first, last = (some_elements(grad).abs().float().mean() for grad in found)
            look.first_over_last = first / last
        self.watch.announce(measured)
