"""Tells a term that is constant whatever the weights from one that is only idle, by replaying with other weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.operations import SUBTRACTIONS, Ops
from gradblame.compat.samples import fingerprint
from gradblame.graph.search import breadth_first
from gradblame.recorder.calls import tensors_in
from gradblame.replay.playing import Changes, Player
from gradblame.replay.tape import Slot, TapedCall, TapedPass, calls_behind

# If one of these gives the same result for other operands, they cancel. After `relu`, `clamp` or a weight of 0, the
# term may well come alive later.
_CANCELLING = Ops(
    "sum mean add div norm linalg_norm linalg_vector_norm std var mse_loss l1_loss smooth_l1_loss huber_loss "
    "cosine_similarity pairwise_distance dist kl_div",
    SUBTRACTIONS,
)
# These cancel over an axis of size 1.
_NORMALISING = Ops("softmax log_softmax cross_entropy layer_norm")
_MOVE, _SIZE_OF_ZEROS = 0.5, 0.1
# Rounding, as a share of a result and of its operands.
_OF_RESULT, _OF_OPERANDS = 2e-5, 1e-6


def cancelling_call(taped: TapedPass, term: Slot, user: TapedCall | None) -> TapedCall | None:
    """The call from which on the term is the same whatever the weights. None if the term may just be idle."""
    calls = calls_behind([term], user.number if user else taped.number)
    part = replace(taped, roots=[term], seeds=[], calls=calls)
    real, moved = _Seen(part, Changes(is_precise=True)), _Seen(part, Changes(is_precise=True, moved=_moved))

    def is_same(call: TapedCall) -> bool:
        rounding = _OF_RESULT * real.prints[call][0] + _OF_OPERANDS * real.operand_sizes[call]
        return math.dist(real.prints[call], moved.prints[call]) <= rounding

    if term.call is None or not is_same(term.call):
        return None
    same = breadth_first([term.call], lambda call: filter(is_same, call.makers()))
    first = [
        call for call in same if not all(map(is_same, call.makers())) or any(s.leaf is not None for s in call.slots)
    ]
    return max(first, key=lambda call: call.number) if first and real.cancelling.issuperset(first) else None


class _Seen:
    def __init__(self, taped: TapedPass, changes: Changes) -> None:
        self.prints: dict[TapedCall, tuple[float, float]] = {}
        self.operand_sizes: dict[TapedCall, float] = {}
        # The calls that can't be idle: of a kind that cancels, and with no empty operand.
        self.cancelling: set[TapedCall] = set()
        with Player(taped, changes, after=self._note).forward():
            pass

    def _note(self, call: TapedCall, arguments: list[Any], results: list[Any]) -> None:
        operands = tensors_in(arguments)
        prints = [fingerprint(each) for each in tensors_in(results) or operands[:1]]
        self.prints[call] = math.hypot(*(size for size, _ in prints)), sum(projection for _, projection in prints)
        sizes = [fingerprint(each)[0] for each in operands if each.is_floating_point()]
        self.operand_sizes[call] = max(sizes, default=0.0)
        is_over_one = call.name in _NORMALISING and operands[0].shape[-1:] == (1,)
        if is_over_one or (call.name in _CANCELLING and all(each.numel() for each in operands)):
            self.cancelling.add(call)


def _moved(weight: Tensor) -> Tensor:
    size = float(weight.abs().mean()) or _SIZE_OF_ZEROS
    # Two copies of one weight must move differently. The generator is put back after the replays.
    return weight + _MOVE * size * torch.randn_like(weight)
