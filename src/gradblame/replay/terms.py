"""Finds the terms of a loss on the tape, and measures what each does. Unlike the graph, the tape has detached ones."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.operations import LINEAR, SCALINGS, SUBTRACTIONS, Ops, canonical
from gradblame.graph.search import breadth_first
from gradblame.replay.constants import cancelling_call
from gradblame.replay.playing import CannotReplay, Gradients, Player, add_to
from gradblame.replay.stops import CodeLine, line_of, line_of_stop
from gradblame.replay.tape import Slot, TapedCall, TapedPass, calls_behind, makers_of
from gradblame.replay.update import TapedUpdate, unscaled
from gradblame.source.syntax import source_at
from gradblame.verify.tensors import dot, norm

_ADDITIONS = Ops("add stack cat", SUBTRACTIONS)
_LINEAR = Ops("to float double reshape flatten contiguous", LINEAR, _ADDITIONS)
_GATHERING, _REDUCTIONS = Ops("add stack"), Ops("sum mean")
_MOST_TERMS = 32
# A term's gradient is only rounding below these shares of the whole gradient.
_NO_GRADIENT, _NO_GRADIENT_IN_HALVES = 1e-5, 1e-2


@dataclass(frozen=True)
class Operand:
    """A term as one addition takes it. A loss that has no addition is its own term, with no `call`."""

    slot: Slot
    call: TapedCall | None = None
    position: int = 0


@dataclass
class TermResult:
    line: CodeLine
    value: float
    # By the id of each weight.
    sizes: dict[int, float] = field(default_factory=dict)
    cosine: float | None = None
    is_idle: bool = False
    # Whether it is only a part of a term, as `gap` is of `(error + gap).mean()` in a sum. Shown only if it is constant.
    is_inner: bool = False
    # The call whose result is the same whatever the weights, or the stops that leave an added term with no graph.
    cancelled_by: CodeLine | None = None
    cut_by: list[CodeLine] = field(default_factory=list)
    # Whether it takes a detached value, which may be a copy of the weights that the program has just made.
    has_stop: bool = False


def measure_terms(update: TapedUpdate) -> Iterator[TermResult]:
    passes = [taped for taped, weights in update.passes.items() if not weights.isdisjoint(taped.projections)]
    groups = _grouped(passes, into_means=False)
    inner = {line: uses for line, uses in _grouped(passes, into_means=True).items() if line not in groups}
    whole = math.hypot(*map(norm, update.written.values()))
    measured = [*groups.items(), *inner.items()][:_MOST_TERMS]
    for number, (line, uses) in enumerate(measured, 1):
        if len(measured) == 1 and len(uses) == len(update.passes):
            result, gradients, has_graph = TermResult(line, update.loss), update.written, True
        else:
            update.progress(f"term {number} of {len(measured)}")
            value, gradients, has_graph = _gradient_of(update, uses)
            result = TermResult(line, value, cosine=_cosine(gradients, update.written, whole))
        result.is_inner = line in inner
        result.sizes = {key: norm(gradient) for key, gradient in gradients.items()}
        size, scale = math.hypot(*result.sizes.values()), whole if len(measured) > 1 else abs(result.value) / 10
        del gradients
        taped, operands = next(iter(uses.items()))
        result.is_idle = size <= _NO_GRADIENT * scale
        if not has_graph:
            result.cut_by = _stops_of_added(operands[0], taped, update)
        elif size <= (_NO_GRADIENT_IN_HALVES if update.has_halves else _NO_GRADIENT) * scale:
            samples = [(taped, each) for taped, operands in uses.items() for each in (operands[0], operands[-1])]
            calls = [cancelling_call(taped, each.slot, each.call) for taped, each in dict.fromkeys(samples[:4])]
            result.cancelled_by = line_of(calls[0].stack) if calls[0] and all(calls) else None
            result.has_stop = any(call.cut for call in calls_behind([operands[0].slot], taped.number))
        yield result
    if len(groups) > _MOST_TERMS:
        raise CannotReplay(f"it has more than {_MOST_TERMS} of them")


def _grouped(passes: list[TapedPass], into_means: bool) -> dict[CodeLine, dict[TapedPass, list[Operand]]]:
    groups: dict[CodeLine, dict[TapedPass, list[Operand]]] = {}
    for taped in passes:
        for root in filter(lambda root: root.is_scalar, taped.roots):
            for operand in _operands_of(root, taped.number, into_means):
                groups.setdefault(_line_of_term(operand, taped), {}).setdefault(taped, []).append(operand)
    return groups


def _parts(slot: Slot, seen_by: int) -> list[Operand]:
    """The values that the slot's call only adds up, rearranges or scales. Empty for any other call."""
    call = slot.call
    if call is None or call.can_be_lifted or any(each.number > call.number for each in makers_of(slot, seen_by)):
        return []
    slots = [(position, each) for position, each in enumerate(call.arguments) if type(each) is Slot]
    parts = [Operand(each, call, position) for position, each in slots if each.call or each.leaf is not None]
    if call.name in SCALINGS:
        return parts if len(parts) == 1 and (canonical(call.name) == "mul" or parts[0].position == 0) else []
    if call.name in _ADDITIONS:
        return parts
    return parts[:1] if call.name in _LINEAR else []


def _operands_of(root: Slot, number: int, into_means: bool) -> list[Operand]:
    """`mse` and `0.1 * kl` in `(mse + 0.1 * kl) / steps`: what the last additions on each path take.

    Only with `into_means` is a term such as `kl = (a + b).mean()` split further.
    """
    parts: dict[Operand, list[Operand]] = {}
    # Those that lie beneath an addition of several values.
    added: set[Operand] = set()

    def split(operand: Operand) -> list[Operand]:
        call = operand.slot.call
        is_whole = not into_means and operand in added and call is not None and call.name in _REDUCTIONS
        own = parts[operand] = [] if is_whole else _parts(operand.slot, operand.call.number if operand.call else number)
        if operand in added or len(own) > 1:
            added.update(own)
        return own

    found = breadth_first([Operand(root)], split)
    sums: set[Operand] = set()
    for operand in sorted(found, key=lambda each: each.slot.call.number if each.slot.call else -1):
        call, own = operand.slot.call, parts[operand]
        # `loss = 0; loss += term` adds only one.
        adds = len(own) > 1 or (bool(own) and call is not None and call.name in _GATHERING)
        if (adds and (len(own) > 1 or own[0].slot.is_scalar)) or not sums.isdisjoint(own):
            sums.add(operand)
    reached = breadth_first(found[:1], lambda each: parts[each] if each in sums else [])
    terms = [each for each in reached if each not in sums]
    return sorted(terms, key=lambda each: (each.call.number if each.call else 0, each.position))


def _line_of_term(operand: Operand, taped: TapedPass) -> CodeLine:
    """The operand as it is written in its addition. For `sum(losses)` and the like, the call that computed it."""
    call = operand.call
    piece = source_at(call.stack.library or call.stack.site) if call else None
    if call and piece and isinstance(node := piece.node, ast.BinOp | ast.AugAssign):
        left, right = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
        # In `0 + term`, Python gives the tensor first.
        is_right = operand.position or (len(call.slots) == 1 and not isinstance(right, ast.Constant))
        return line_of(call.stack, piece.at(right if is_right else left))
    slot = operand.slot
    while slot.call is not None and (parts := _parts(slot, slot.call.number + 1)) and parts[0].slot.is_scalar:
        slot = parts[0].slot
    return line_of(slot.call.stack if slot.call else call.stack if call else taped.stack)


def _gradient_of(update: TapedUpdate, uses: dict[TapedPass, list[Operand]]) -> tuple[float, Gradients, bool]:
    """The term's part in the loss and in the gradient, and whether it has a graph."""
    value, has_graph = 0.0, False
    total: Gradients = {}
    for taped, operands in uses.items():
        probes: list[Tensor] = []
        calls = {each.call for each in operands if each.call}
        before = {call: _probing([each.position for each in operands if each.call is call], probes) for call in calls}
        player = Player(taped, before=before)
        with player.forward() as (roots, seeds):
            starts = [seed for root, seed in zip(taped.roots, seeds, strict=True) if Operand(root) in operands]
            arriving = (
                torch.autograd.grad(roots, probes, seeds, retain_graph=True, materialize_grads=True) if probes else ()
            )
            outputs = [
                *probes,
                *(out for root, out in zip(taped.roots, roots, strict=True) if Operand(root) in operands),
            ]
            starts = [*arriving, *starts]
            value += sum(dot(out.detach(), start) for out, start in zip(outputs, starts, strict=True)) / taped.scale
            has_graph |= any(output.grad_fn is not None for output in outputs)
            add_to(total, unscaled(player.gradients(outputs, starts, update.passes[taped]), taped))
    return value, total, has_graph


def _probing(positions: list[int], probes: list[Tensor]) -> Callable[[list[Any]], list[Any]]:
    """Puts a tensor of its own between a term and its addition, at which the arriving gradient can be read."""

    def replace(arguments: list[Any]) -> list[Any]:
        for position in positions:
            term = arguments[position]
            term = torch.tensor(term) if type(term) is float else term
            probes.append(term.clone() if term.requires_grad else term.clone().requires_grad_())
            # The addition may be in place.
            arguments[position] = probes[-1].clone()
        return arguments

    return replace


def _cosine(term: Gradients, written: Gradients, whole: float) -> float | None:
    product = own = others = 0.0
    for key in written.keys() | term.keys():
        rest = written.get(key, 0) - term.get(key, 0)
        assert isinstance(rest, Tensor)
        others += norm(rest) ** 2
        if key in term:
            wide = torch.promote_types(rest.dtype, torch.float32)
            product, own = product + dot(term[key].to(wide), rest.to(wide)), own + norm(term[key]) ** 2
    return product / math.sqrt(own * others) if min(own, others) > (_NO_GRADIENT * whole) ** 2 else None


def _stops_of_added(operand: Operand, taped: TapedPass, update: TapedUpdate) -> list[CodeLine]:
    """The stops behind a term with no graph, unless it looks like one half of a pair.

    `q - baseline.detach()`, `x + (q - x).detach()` and `log(sum(exp(x - m))) + m` are such pairs.
    """
    call = operand.call
    if call is None or call.name in SUBTRACTIONS:
        return []
    own = calls_behind([operand.slot], call.number)
    others = [each.slot for each in _operands_of(taped.roots[0], taped.number, True) if each.slot is not operand.slot]
    if any(each.call in own for each in others) or operand.slot.call in calls_behind(others, taped.number):
        return []
    return [line_of_stop(each) for each in own if each in update.cuts]
