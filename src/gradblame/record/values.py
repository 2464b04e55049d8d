"""Finds where each NaN or Inf is born, and follows it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.dynamo import unseen
from gradblame.compat.nodes import Node, made_at, operation, producer, saved_by
from gradblame.compat.operations import OpKind
from gradblame.compat.tensors import ByMemory, base_of, has_nan, is_finite, is_readable, quietly
from gradblame.graph.walk import Graph
from gradblame.record.calls import Call
from gradblame.record.guard import Guard
from gradblame.record.journal import Journal
from gradblame.record.origins import Allocation
from gradblame.record.tracker import Tracker
from gradblame.source.sites import CallStack, Locator

BIRTH_KEY = "gradblame.birth"
# With finite float32 operands, these nodes' backward gives a NaN or Inf only by overflow.
_TAME = frozenset(
    [
        "Add",
        "Sub",
        "Rsub",
        "Neg",
        "Mul",
        "Sum",
        "Mean",
        "T",
        "View",
        "UnsafeView",
        "Reshape",
        "ReshapeAlias",
        "Transpose",
        "Permute",
        "Squeeze",
        "Unsqueeze",
        "Expand",
        "Select",
        "Slice",
        "Split",
        "SplitWithSizes",
        "Unbind",
        "Cat",
        "Stack",
        "Clone",
        "Alias",
        "AsStrided",
        "Index",
        "Gather",
        "Embedding",
        "Repeat",
        "Relu",
        "LeakyRelu",
        "Tanh",
        "Sigmoid",
        "Gelu",
        "Silu",
        "Elu",
        "Addmm",
        "Mm",
        "Bmm",
        "Mv",
        "Convolution",
        "Softmax",
        "LogSoftmax",
        "NllLoss",
        "MseLoss",
        "Abs",
        "Clamp",
        "MaxPool2DWithIndices",
        "NativeLayerNorm",
        "NativeBatchNorm",
        "AccumulateGrad",
    ]
)


@dataclass(slots=True, eq=False)
class Birth:
    operation: str
    stack: CallStack | None
    update_count: int
    is_nan: bool
    # "forward", "backward", "update"; "input" for values that were non-finite when first seen;
    # "constant" for an infinity or NaN that the program asked for, as masks do; "scaling" for GradScaler's own.
    # "unwatched" for a NaN that came out of a compiled or transformed call.
    during: str
    # What was so of the operands: "zero", "negative", "one", "beyond one", "half", "single", "masked row", ...
    facts: frozenset[str] = frozenset()
    # Where an earlier Inf became a NaN, or a discarded value came back in backward.
    turned: CallStack | None = None
    source: CallStack | None = None
    allocation: Allocation | None = None

    @property
    def was_nan(self) -> bool:
        """At birth."""
        return self.is_nan and "was inf" not in self.facts


def _facts(operands: Iterable[Tensor], result: Tensor) -> frozenset[str]:
    facts = {"half"} if result.dtype is torch.float16 else set()
    for place, tensor in enumerate(operands):
        if not is_readable(tensor) or not tensor.numel():
            facts.add("empty" if not tensor.numel() else "opaque")
            continue
        if tensor.is_complex() or tensor.dtype is torch.bool:
            continue
        values = tensor.detach()
        tests = {"zero": values == 0, "negative": values < 0, "one": values.abs() == 1, "beyond one": values.abs() > 1}
        if values.is_floating_point():
            tests["infinite"] = values.isinf()
            tests["masked row"] = (values == -math.inf).all(-1) if values.dim() else values == -math.inf
        tests["large"] = values.abs() > 80
        facts.discard("last zero")
        tests["last zero"] = tests["zero"]
        facts |= {fact for fact, holds in tests.items() if holds.any()}
        if place == 0 and values.numel() == result.numel():
            facts.add("single")
        if values.dtype is torch.float16:
            facts.add("half")
    return frozenset(facts)


def _asks_for_it(call: Call) -> bool:
    numbers = (*call.args, *call.kwargs.values())
    return any(isinstance(each, float) and not math.isfinite(each) for each in numbers)


class Values(Tracker):
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.WRAP})

    def __init__(self, journal: Journal, locator: Locator, guard: Guard) -> None:
        self._journal = journal
        self._locator = locator
        self._guard = guard
        self.births: ByMemory[Birth] = ByMemory()
        # The last birth that was no constant, for errors that don't say which tensor they mean.
        self.latest: Birth | None = None
        self.enabled = True
        # The birth of a NaN among the arguments of the last call that raised.
        self.rejected: Birth | None = None
        # Since the last pass, was anything non-finite, or in half precision?
        self.at_risk = False

    def before(self, call: Call) -> None:
        if call.targets and self.enabled:
            call.spoilt = self.before_write(call)

    def after(self, call: Call) -> None:
        # Layers wrap their weights before they fill them.
        if self.enabled and call.operation.name != "Parameter":
            self.check(call, list(call.spoilt), call.unset)

    def raised(self, call: Call) -> None:
        self.rejected = self.birth_among(call)

    def birth_of(self, tensor: Tensor) -> Birth | None:
        return self.births.get(tensor)

    def birth_among(self, call: Call) -> Birth | None:
        spoilt = next((each for each in call.inputs if has_nan(each)), None)
        return None if spoilt is None else self.births.get(spoilt) or self._arrival(call, spoilt)

    def before_write(self, call: Call) -> list[Tensor]:
        """The targets that are non-finite already; afterwards there is no telling."""
        return (
            [each for each in call.targets if not is_finite(each)]
            if call.operation.in_place or "inplace" in call.kwargs
            else []
        )

    def check(self, call: Call, spoilt_targets: list[Tensor], unset: tuple[Allocation, ...]) -> None:
        for output in call.outputs:
            if output.dtype is torch.float16:
                self.at_risk = True
            if is_finite(output):
                if call.targets and self.births.entries and base_of(output) is output:
                    self.births.discard(output)
                continue
            self.at_risk = True
            birth = self._birth(call, output, spoilt_targets, unset)
            self.births.set(output, birth)
            if birth.during != "constant":
                self.latest = birth
            if output.requires_grad and (node := producer(output)) is not None:
                node.metadata[BIRTH_KEY] = birth

    def _birth(self, call: Call, output: Tensor, spoilt: list[Tensor], unset: tuple[Allocation, ...]) -> Birth:
        name, is_nan, update_count = call.operation.name, has_nan(output), self._journal.update_count
        if unset:
            return Birth(name, unset[0].stack, update_count, is_nan, "input", allocation=unset[0])
        intact = [each for each in call.inputs if not any(each is target for target in call.targets)]
        bad = [*spoilt, *(each for each in intact if not is_finite(each))]
        # A write's target no longer shows whether it held a NaN or only an Inf; its birth does.
        known = [(each, self.births.get(each) or self._arrival(call, each)) for each in bad]
        with_nan = [
            birth for each, birth in known if (birth.is_nan if any(each is t for t in spoilt) else has_nan(each))
        ]
        if is_nan and with_nan:
            return next((each for each in with_nan if each.during != "constant"), with_nan[0])
        accidents = [birth for _, birth in known if birth.during != "constant"]
        if accidents:
            first = accidents[0]
            if not is_nan or first.is_nan:
                return first
            turned = self._locator.stack(call.frame)
            return Birth(
                first.operation,
                first.stack,
                first.update_count,
                True,
                first.during,
                first.facts | {"was inf"},
                turned,
                first.source,
            )
        if known and not is_nan:
            return known[0][1]
        stack = self._locator.stack(call.frame)
        if call.frame.f_code.co_filename.endswith("grad_scaler.py"):
            return Birth(name, stack, update_count, is_nan, "scaling")
        if _asks_for_it(call) and not (known and is_nan):
            return Birth(name, stack, update_count, is_nan, "constant")
        if call.operation.kind is OpKind.WRAP:
            return Birth(name, stack, update_count, is_nan, "input" if is_nan else "constant")
        return Birth(name, stack, update_count, is_nan, "forward", _facts(intact, output))

    def _arrival(self, call: Call, tensor: Tensor) -> Birth:
        """A tensor that was non-finite when first seen. An infinity in a buffer is most likely a mask."""
        is_nan, is_weight = has_nan(tensor), tensor.requires_grad and tensor.is_leaf
        made = made_at(node) if is_nan and (node := producer(tensor)) is not None else None
        if made is not None:
            # Of the calls that made it, the outermost that has returned: all that is sure is that it came out of that.
            active = self._locator.stack(call.frame).calls
            returned = (made.calls[: at + 1] for at, site in enumerate(made.calls) if active[at : at + 1] != (site,))
            stack = self._locator.stack_of_site(calls[-1]) if (calls := next(returned, made.calls)) else made
            return Birth(operation(node), stack, self._journal.update_count, True, "unwatched")
        during = "input" if is_nan or is_weight else "constant"
        facts = frozenset({"weight"} if is_weight else {"unseen"})
        return Birth(
            call.operation.name, self._locator.stack(call.frame), self._journal.update_count, is_nan, during, facts
        )

    def watch_backward(self, graph: Graph, thorough: bool) -> BackwardWatch:
        watch = BackwardWatch(graph, self._journal.update_count, self._guard)
        watch.hook(graph.nodes if thorough or self.at_risk else [each for each in graph.nodes if _is_wild(each)])
        self.at_risk = False
        return watch


_wild_types: dict[type, bool] = {}


def _is_wild(node: Node) -> bool:
    wild = _wild_types.get(type(node))
    if wild is None:
        # Nodes written in C++ outside PyTorch's own formulas share one Python type.
        wild = type(node).__name__ == "CppFunction" or operation(node) not in _TAME
        if len(_wild_types) < 2000:
            _wild_types[type(node)] = wild
    return wild


@dataclass
class BackwardWatch:
    """Checks the gradients that the nodes of one pass give out."""

    graph: Graph
    update_count: int
    guard: Guard
    # For each node that was handed a non-finite gradient, where that came from.
    received: dict[Node, Birth] = field(default_factory=dict)
    latest: Birth | None = None
    _handles: dict[Node, Any] = field(default_factory=dict)

    def hook(self, nodes: Iterable[Node]) -> None:
        after_node = unseen(self._after_node)
        for node in nodes:
            if node not in self._handles and self.graph.inputs[node]:
                self._handles[node] = node.register_hook(partial(after_node, node))

    def close(self) -> None:
        for handle in self._handles.values():
            handle.remove()
        self._handles.clear()

    def _after_node(self, node: Node, given: tuple[Tensor | None, ...], got: tuple[Tensor | None, ...]) -> None:
        try:
            with quietly():
                for place, gradient in enumerate(given):
                    if gradient is not None and not is_finite(gradient):
                        self._spoilt(node, place, gradient, got)
        except Exception as error:
            self.guard.caught(error)

    def _spoilt(self, node: Node, place: int, gradient: Tensor, got: tuple[Tensor | None, ...]) -> None:
        child = node.next_functions[place][0]
        if child is None:
            return
        incoming = [each for each in got if each is not None]
        if all(is_finite(each) for each in incoming):
            birth = self._birth(node, gradient, incoming)
        else:
            birth = self.received.get(node) or Birth(
                operation(node), None, self.update_count, has_nan(gradient), "backward"
            )
        if not self.received:
            # From here on it must be followed through the tame nodes too.
            self.hook(self.graph.nodes)
        self.received.setdefault(child, birth)
        self.latest = birth

    def _birth(self, node: Node, gradient: Tensor, incoming: list[Tensor]) -> Birth:
        saved = [tensor for each in saved_by(node) if each.slot != "result" for tensor in each.tensors]
        saved = saved or [tensor for each in saved_by(node) for tensor in each.tensors]
        facts = _facts(saved, gradient)
        forward: Birth | None = node.metadata.get(BIRTH_KEY)
        if forward is None and not all(map(is_finite, saved)):
            # The result can be finite though an operand was not, as where a loss ignores some targets.
            behind = (each.metadata.get(BIRTH_KEY) for each in self.graph.upstream([node]))
            forward = next((each for each in behind if each is not None and each.during != "constant"), None)
        here = made_at(node)
        if forward is not None and any(is_readable(each) and (each == 0).any() for each in incoming):
            facts |= {"discarded"}
            if forward.during == "forward":
                turned = here if here and forward.stack and here.site is not forward.stack.site else None
                facts = forward.facts | {"discarded"} | (set() if forward.is_nan else {"was inf"})
                return Birth(
                    forward.operation, forward.stack, self.update_count, has_nan(gradient), "backward", facts, turned
                )
        source = forward.stack if forward is not None else None
        return Birth(operation(node), here, self.update_count, has_nan(gradient), "backward", facts, source=source)
