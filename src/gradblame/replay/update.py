"""The passes whose gradients one update applies, and whether a replay of them can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from gradblame.compat.memory import free_bytes
from gradblame.compat.samples import fingerprint
from gradblame.replay.playing import CannotReplay, Changes, Gradients, Player, add_to
from gradblame.replay.tape import TapedCall, TapedPass
from gradblame.verify.tensors import HALVES, dot

# A replay runs the same kernels. It may only add in another order, and a GPU does so from run to run.
_TOLERANCE, _TOLERANCE_IN_HALVES = 1e-3, 3e-2
# The real gradient's replay, another to compare it with, and their difference in the largest weight.
_COPIES_OF_GRADIENT = 3


@dataclass
class TapedUpdate:
    # Each pass, with the ids of the weights whose gradient from it has not been cleared since.
    passes: Mapping[TapedPass, set[int]]
    weights: Mapping[int, Tensor]
    # Told what is being measured, before each replay.
    progress: Callable[[str], None]
    # These three are set by `verify`: the gradient as the program is written, its stops, and the sum of its losses.
    written: Gradients = field(default_factory=dict)
    cuts: list[TapedCall] = field(default_factory=list)
    loss: float = 0.0
    # From every replay, since a lifted stop may give such a call its first operand with a graph.
    without_derivative: list[TapedCall] = field(default_factory=list)

    @cached_property
    def has_halves(self) -> bool:
        calls = (call for taped in self.passes for call in taped.calls)
        inputs = (slot.value for taped in self.passes for slot in taped.inputs)
        return any(call.autocast for call in calls) or any(each is not None and each.dtype in HALVES for each in inputs)

    @property
    def is_coarse(self) -> bool:
        """Whether rounding can change a gradient by more than float32's does. A GPU may use TF32."""
        return self.has_halves or any(weight.is_cuda for weight in self.weights.values())

    def verify(self) -> None:
        """Raises `CannotReplay` unless each pass's replay gives its real loss and gradients."""
        needed = _COPIES_OF_GRADIENT * sum(weight.nbytes for weight in self.weights.values() if weight.is_cpu)
        if needed > (free := free_bytes()):
            raise CannotReplay(f"copies of the gradient need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free")
        tolerance = _TOLERANCE_IN_HALVES if self.has_halves else _TOLERANCE
        for taped, weights in self.passes.items():
            self.progress("replaying the step")
            player = Player(taped)
            with player.forward() as (roots, seeds):
                for root, (size, projection) in zip(roots, taped.root_prints, strict=True):
                    if not abs(fingerprint(root)[1] - projection) <= tolerance * size:
                        raise CannotReplay("a replay gives another loss than the real step", taped.stack)
                self.loss += (
                    sum(dot(root.detach(), seed) for root, seed in zip(roots, seeds, strict=True)) / taped.scale
                )
                gradients = player.gradients(roots, seeds, weights)
            prints = {key: fingerprint(gradient) for key, gradient in gradients.items()}
            gaps = [prints.get(key, (0, 0))[1] - taped.projections.get(key, 0) for key in weights]
            if not math.hypot(*gaps) <= tolerance * math.hypot(*(size for size, _ in prints.values())):
                raise CannotReplay(
                    "a replay gives the real loss, but other gradients. Something that it does not repeat changes "
                    "them, such as a module's backward hook, a hook that runs a pass of its own, a graph from an "
                    "earlier step or a write through `.data`",
                    taped.stack,
                )
            add_to(self.written, unscaled(gradients, taped))
            self.cuts += player.cuts
            self.without_derivative += player.without_derivative

    def gradient(self, changes: Changes) -> Gradients:
        total: Gradients = {}
        for taped, weights in self.passes.items():
            player = Player(taped, changes)
            with player.forward() as (roots, seeds):
                add_to(total, unscaled(player.gradients(roots, seeds, weights), taped))
            self.without_derivative += player.without_derivative
        return total


def unscaled(gradients: Gradients, taped: TapedPass) -> Gradients:
    if taped.scale != 1:
        for key, gradient in gradients.items():
            gradients[key] = gradient / taped.scale
    return gradients
