"""Compares autograd's slope along a random direction with a finite difference."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gradblame.verify.subject import Subject, Variable
from gradblame.verify.tensors import dot, noise_like, norm, share_moved

# Gives the loss with some variables shifted, in the direction of the sign.
Evaluate = Callable[[dict[Variable, Tensor], float], float]
# A tensor counts as changed by a shift if more than this share of its elements change.
_MOVING = 0.25
# A difference must be clear along this many random directions.
_DISAGREEMENTS = 2


@dataclass(frozen=True)
class Scale:
    """The step sizes and tolerances of the finite differences."""

    # Each tensor is shifted so as to move the loss by this share.
    step: float
    # A tensor with next to no gradient is shifted by at most this share of its values.
    furthest: float
    # The allowed gap between the slopes, as a share of one tensor's effect, however many are shifted together.
    tolerance: float
    # A gap is clear if it is this many times what kinks, curvature and rounding could account for.
    clear: float
    # Multiples of the step to try in turn. Smaller ones pass between kinks; larger ones rise above noise.
    sizes: tuple[float, ...]
    # A gap is confirmed with a step this many times as large.
    again: float
    # A shift by the share `touch` changes the output of any smooth function. Of a step function such as `round`, it
    # changes at most the share `stillness` of the elements.
    touch: float
    stillness: float


# Far above float64's rounding, and so small that even among millions of ReLUs hardly one changes sides.
FINE = Scale(1e-9, 1e-6, 1e-4, 300, (1, 1, 1, 0.1, 30, 0.1, 30, 1000, 1000), 100, touch=1e-11, stillness=0)
# For values that are rounded to float32 outside PyTorch, and would not move at all at the fine step.
COARSE = Scale(1e-4, 1e-3, 2e-2, 20, (1, 1, 1, 0.3, 3, 0.3, 3, 1, 1), 5, touch=1e-5, stillness=0.1)

_AGREEMENTS = 2
_ROUNDING = 4 * sys.float_info.epsilon
# A loss that bends by more than this share of its change is chaotic, or has jumped.
_STRAIGHT = 0.03
_NO_BEND = 1e-11


@dataclass(frozen=True)
class Comparison:
    """How much the loss changes over one shift, by each method."""

    autograd: float
    numeric: float
    # The largest gap that kinks, jumps and rounding could account for.
    doubt: float
    tolerance: float
    length: float

    @property
    def gap(self) -> float:
        return self.numeric - self.autograd

    @property
    def agrees(self) -> bool:
        return abs(self.gap) <= self.tolerance

    @property
    def clearly_differs(self) -> bool:
        return abs(self.gap) > max(self.tolerance, self.doubt)


@dataclass(frozen=True)
class Agreement:
    outcome: Literal["agrees", "differs", "undecided"]
    comparison: Comparison


class FiniteDifferences:
    """The subject's gradients at its present values, and the means to test them."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.loss, self.gradients = subject.differentiate()
        self._norms = {variable: norm(gradient) for variable, gradient in self.gradients.items()}
        self._sizes = {variable: variable.size for variable in subject.variables}
        # How far the loss would move if every variable changed by as much as its own size.
        reach = math.hypot(*(self._sizes[each] * length for each, length in self._norms.items() if length < math.inf))
        self._magnitude = max(abs(self.loss), reach) or 1.0
        self._no_bend = _NO_BEND * max(abs(self.loss), 1.0)
        self.scale = COARSE if subject.dtype is torch.float32 or self._is_rounded_outside() else FINE
        # Capped by `reach`: for `loss + 1e12`, a tolerance relative to the loss would pass any gradient.
        self._change = min(self.scale.step * self._magnitude, self.scale.furthest * reach or math.inf)

    def _is_rounded_outside(self) -> bool:
        """Whether a value from outside PyTorch, such as NumPy's float32, changes with a coarse shift only."""
        before = self.subject.arrived

        def moving(share: float) -> set[int]:
            pairs = enumerate(zip(before, self.subject.arrivals(self.even_shifts(share)), strict=False))
            return {n for n, (then, now) in pairs if then.shape == now.shape and share_moved(now, then) > _MOVING}

        coarsely = moving(COARSE.touch) if before else set()
        return bool(coarsely and coarsely - moving(FINE.touch))

    def gradient(self, variable: Variable) -> Tensor:
        return self.gradients.get(variable, torch.zeros_like(variable.value))

    def is_finite(self, variable: Variable) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self._norms.get(variable, 0.0))

    def is_baseline(self, loss: float) -> bool:
        return abs(loss - self.loss) <= self.scale.tolerance * self._change

    def even_shifts(self, share: float) -> dict[Variable, Tensor]:
        return {variable: variable.shift(share) for variable in self.subject.variables}

    def compare(
        self, variables: Sequence[Variable], evaluate: Evaluate | None, seed: int, size: float = 1.0
    ) -> Comparison:
        evaluate = evaluate or self.subject.value
        shifts = {}
        length = 0.0
        for each in variables:
            wanted = self._change / (self._norms.get(each) or sys.float_info.min)
            spread = size * min(wanted, self.scale.furthest * self._sizes[each])
            shifts[each] = noise_like(each.value, seed, each.seed).mul_(spread)
            length = math.hypot(length, spread * math.sqrt(each.value.numel()))
        autograd = sum(dot(self.gradients[each], shift) for each, shift in shifts.items() if each in self.gradients)
        tolerance = self.scale.tolerance * self._change * size
        ahead = evaluate(shifts, 1.0)
        # At so small a step one side is nearly always enough, which halves the cost for a correct model.
        if abs(ahead - self.loss - autograd) <= tolerance:
            return Comparison(autograd, ahead - self.loss, 0.0, tolerance, length)
        behind = evaluate(shifts, -1.0)
        numeric = (ahead - behind) / 2
        # The second difference: zero on a smooth slope, and as large as the error that a kink or a jump causes.
        bend = abs((ahead - self.loss) + (behind - self.loss)) / 2
        is_straight = bend <= max(_STRAIGHT * abs(numeric), self._no_bend)
        doubt = self.scale.clear * (bend + _ROUNDING * self._magnitude) if is_straight else math.inf
        return Comparison(autograd, numeric, doubt, tolerance, length)

    def agree(self, variables: Sequence[Variable], evaluate: Evaluate) -> bool:
        """A quick comparison. True shows that the slopes agree; False doesn't show that they differ."""
        agreed = 0
        for seed in range(_AGREEMENTS + 2):
            comparison = self.compare(variables, evaluate, seed, self.scale.sizes[seed])
            agreed += comparison.agrees
            if agreed == _AGREEMENTS or comparison.clearly_differs:
                break
        return agreed == _AGREEMENTS

    def judge(self, variables: Sequence[Variable], evaluate: Evaluate | None = None) -> Agreement:
        """A difference must be clear along two directions, and grow with the step, which noise doesn't."""
        agreed = differed = 0
        for seed, size in enumerate(self.scale.sizes):
            comparison = self.compare(variables, evaluate, seed, size)
            agreed += comparison.agrees
            differed += comparison.clearly_differs
            if agreed >= _AGREEMENTS and differed < _DISAGREEMENTS:
                return Agreement("agrees", comparison)
            if differed >= _DISAGREEMENTS and comparison.clearly_differs:
                factor = self.scale.again if size <= 1 else self.scale.again**-0.5
                other = self.compare(variables, evaluate, seed, size * factor)
                slack = min(abs(comparison.gap), max(abs(comparison.numeric), 4 * self._no_bend)) / 4
                if abs(other.numeric / factor - comparison.numeric) < slack:
                    return Agreement("differs", comparison)
        return Agreement("undecided", comparison)
