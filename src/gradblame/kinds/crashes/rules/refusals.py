"""PyTorch's other errors about gradients, each with the earlier line that caused it."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from gradblame.compat.errors import Failure, message_of, refused_root
from gradblame.compat.nodes import Node, born, made_at, node_of, operation, saved_by
from gradblame.compat.operations import canonical
from gradblame.kinds.crashes.rules.inference import about_inference
from gradblame.kinds.crashes.words.causes import Refusal
from gradblame.names.holders import Holder
from gradblame.recorder.events import Failed
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.report.kinds import Kind
from gradblame.source.landmarks import grad_switch_around
from gradblame.source.sites import CallStack
from gradblame.source.syntax import (
    SourceNode,
    operands_of,
    source_at,
    written_name,
)
from gradblame.trackers.bookkeeper import Bookkeeper

_KINDS: dict[Failure, Kind] = {
    **dict.fromkeys([Failure.NOT_SCALAR, Failure.ROOT_GRADIENT_SHAPE, Failure.MIXED_DTYPES], "loss-misuse"),
    **dict.fromkeys([Failure.RESIZED, Failure.VIEW_DETACHED, Failure.OUT_ARGUMENT], "inplace-write"),
    **dict.fromkeys([Failure.INFERENCE_TENSOR, Failure.NEEDS_GRAD, Failure.GRAD_IS_NONE], "cut-gradient"),
    **dict.fromkeys([Failure.NO_SECOND_DERIVATIVE, Failure.CHECKPOINT_WITH_INPUTS], "cut-gradient"),
    Failure.DONATED_BUFFERS: "stale-graph",
    Failure.IMPLICIT_SUM: "stale-grad",
}


class Refusals(Tracker):
    needs = (Bookkeeper,)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure not in _KINDS:
            return
        line, step = source_at(event.stack.origin), self.journal.step
        operands = [each.text for each in operands_of(line)]
        cause = Refusal(kind=_KINDS[event.failure], step=step, failed=event.stack, reason=event.failure.name)
        match event.failure:
            case Failure.NOT_SCALAR | Failure.ROOT_GRADIENT_SHAPE:
                yield _about_the_root(cause, event, operands)
            case Failure.MIXED_DTYPES:
                if found := self._about_a_node(cause, event, _saved_dtypes):
                    yield found
            case Failure.NO_SECOND_DERIVATIVE:
                named = re.search(r"(\w+)_backward'? is not", message_of(event.error))
                wanted = canonical(named[1] if named else "CompiledFunction")
                found = self._about_a_node(cause, event, lambda n: canonical(n.name()) == wanted and made_at(n))
                yield replace(found or cause, detail=wanted)
            case Failure.DONATED_BUFFERS | Failure.CHECKPOINT_WITH_INPUTS:
                function = "CompiledFunction" if event.failure is Failure.DONATED_BUFFERS else "CheckpointFunction"
                yield self._about_a_node(cause, event, lambda node: operation(node) == function) or cause
            case Failure.IMPLICIT_SUM:
                yield self._about_a_node(cause, event, _sends_second_gradient(message_of(event.error))) or cause
            case Failure.INFERENCE_TENSOR:
                yield about_inference(cause, self.watch)
            case Failure.GRAD_IS_NONE:
                yield self._about_missing_grad(cause, line)
            case Failure.NEEDS_GRAD:
                yield replace(cause, names=_receiver(line) or operands[:1], source=grad_switch_around(event.stack))
            case _:
                name = written_name(line)
                yield replace(cause, names=[name] if name else operands[:1])

    def _about_a_node(self, cause: Refusal, event: Failed, test: Callable[[Node], object]) -> Refusal | None:
        """The cause with the first node that passes the test, in the engine's order: newest first."""
        for node in sorted(event.active.executed if event.active else (), key=born, reverse=True):
            if result := test(node):
                detail = result if isinstance(result, str) else ""
                return replace(cause, source=made_at(node), detail=detail, focus=self.watch.focus_for(cause.step))
        return None

    def _about_missing_grad(self, cause: Refusal, line: SourceNode | None) -> Refusal:
        if line is None:
            return cause
        reads = [node for node in ast.walk(line.node) if isinstance(node, ast.Attribute) and node.attr == "grad"]
        names = [line.at(node.value).text for node in reads]
        holders = self.watch.names.holders()
        held: list[Holder] = [each for each in holders.tensors if each.expression in names]
        tensor = next((each.thing for each in held if not each.thing.is_leaf or each.thing.grad is None), None)
        if tensor is None:
            return replace(cause, names=names)
        names = [*(each.name for each in held if each.thing is tensor), *holders.names_by_id([id(tensor)]).values()]
        weight, source = self.watch.accounts.get(tensor), None
        if not tensor.requires_grad:
            detail = "frozen"
        elif not tensor.is_leaf:
            detail, source = "computed", made_at(node) if (node := node_of(tensor)) else None
        elif not self.journal.pass_count:
            detail = "too early"
        elif weight and weight.fills and weight.cleared and weight.cleared.passes == self.journal.pass_count:
            detail, source = "cleared", weight.cleared.stack
        else:
            detail = "unreached"
        return replace(cause, names=list(dict.fromkeys(names)), detail=detail, source=source)


def _about_the_root(cause: Refusal, event: Failed, operands: list[str]) -> Refusal:
    root = refused_root(event.error)
    node = node_of(root) if root is not None else None
    made: CallStack | None = made_at(node) if node else None
    if root is None:
        return replace(cause, names=operands[:1])
    reason = "COMPLEX" if root.is_complex() and event.failure is Failure.NOT_SCALAR else cause.reason
    return replace(cause, reason=reason, names=operands[:1], source=made, detail=str(list(root.shape)))


def _sends_second_gradient(message: str) -> Callable[[Node], bool]:
    """A test for the nodes in the order in which they run."""
    fed: Counter[tuple[Node, int]] = Counter()

    def test(node: Node) -> bool:
        edges = [edge for edge in node.next_functions if edge[0] is not None]
        fed.update(edges)
        return f" {node.name()} produced another" in message and any(fed[edge] > 1 for edge in edges)

    return test


def _saved_dtypes(node: Node) -> str:
    """Those of a loss's input and target, if they differ."""
    dtypes = {saved.slot: str(saved.tensors[0].dtype) for saved in saved_by(node) if saved.tensors}
    mine, target = dtypes.get("self"), dtypes.get("target")
    # Class indices are supposed to be integers.
    differ = mine and target and mine != target and "Nll" not in node.name()
    return f"a {mine} input and a {target} target" if differ else ""


def _receiver(call: SourceNode | None) -> list[str]:
    function = call.node.func if call and isinstance(call.node, ast.Call) else None
    return [call.at(function.value).text] if call and isinstance(function, ast.Attribute) else []
