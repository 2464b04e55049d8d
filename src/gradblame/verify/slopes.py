"""Compares autograd's slope along a random direction with a central difference."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from gradblame.verify.subject import Subject, Variable
from gradblame.verify.tensors import dot, noise_like, norm

# Gives the loss with some variables shifted, in the direction of the sign.
Evaluate = Callable[[dict[Variable, Tensor], float], float]

# Each tensor is shifted so as to move the loss by this share. That is far above float64's rounding, and so little
# that even among millions of ReLUs hardly one changes sides.
_STEP = 1e-9
# A tensor with next to no gradient is shifted by at most this share of its values.
_FURTHEST = 1e-6
# Slopes agree within this share of one tensor's part in them, however many tensors are shifted together.
_TOLERANCE = 1e-4
# Multiples of the step to try in turn. Smaller ones pass between kinks; larger ones rise above noise.
_SIZES = (1.0, 1.0, 1.0, 0.1, 30.0, 0.1, 30.0, 1000.0, 1000.0)
_AGREEMENTS = 2
# How far a gap must exceed what kinks, curvature and rounding could account for.
_CLEAR = 300.0
_ROUNDING = 4 * sys.float_info.epsilon


@dataclass(frozen=True)
class Trial:
    """How much the loss changes over one shift, by each method."""

    autograd: float
    numeric: float
    # The second difference: nil on a smooth slope, and as large as the error that a kink or a jump causes.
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
        return abs(self.gap) > max(self.tolerance, _CLEAR * self.doubt)


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["agrees", "differs", "undecided"]
    trial: Trial


class Slopes:
    """The subject's gradients at its present values, and the means to test them."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.loss, self.gradients = subject.differentiate()
        self._norms = {variable: norm(gradient) for variable, gradient in self.gradients.items()}
        self._sizes = {each: norm(each.value) / math.sqrt(each.value.numel() or 1) or 1.0 for each in subject.variables}
        # How far the loss would move if every variable changed by as much as its own size.
        reach = math.hypot(*(self._sizes[each] * length for each, length in self._norms.items() if length < math.inf))
        self._scale = max(abs(self.loss), reach) or 1.0
        # Beside a huge constant in the loss, a tolerance that followed the loss would pass anything.
        self._change = min(_STEP * self._scale, _FURTHEST * reach or math.inf)

    def is_finite(self, variable: Variable) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self._norms.get(variable, 0.0))

    def is_baseline(self, loss: float) -> bool:
        return abs(loss - self.loss) <= _TOLERANCE * self._change

    def even_shifts(self, share: float, seed: int) -> dict[Variable, Tensor]:
        """Shifts of all variables by the same share of their size."""
        return {each: noise_like(each.value, seed, each.seed).mul_(share * size) for each, size in self._sizes.items()}

    def trial(self, variables: Sequence[Variable], evaluate: Evaluate, seed: int, size: float = 1.0) -> Trial:
        shifts = {}
        length = 0.0
        for each in variables:
            spread = size * min(
                self._change / (self._norms.get(each) or sys.float_info.min), _FURTHEST * self._sizes[each]
            )
            shifts[each] = noise_like(each.value, seed, each.seed).mul_(spread)
            length = math.hypot(length, spread * math.sqrt(each.value.numel()))
        autograd = sum(dot(self.gradients[each], shift) for each, shift in shifts.items() if each in self.gradients)
        ahead, behind = evaluate(shifts, 1.0), evaluate(shifts, -1.0)
        doubt = abs((ahead - self.loss) + (behind - self.loss)) / 2 + _ROUNDING * self._scale
        return Trial(autograd, (ahead - behind) / 2, doubt, _TOLERANCE * self._change * size, length)

    def agree(self, variables: Sequence[Variable], evaluate: Evaluate) -> bool:
        """A quick look. False proves nothing."""
        agreed = 0
        for seed in range(_AGREEMENTS + 2):
            trial = self.trial(variables, evaluate, seed, _SIZES[seed])
            agreed += trial.agrees
            if agreed == _AGREEMENTS or trial.clearly_differs:
                break
        return agreed == _AGREEMENTS

    def judge(self, variables: Sequence[Variable], evaluate: Evaluate) -> Verdict:
        """A difference must be clear along two directions, and keep in proportion to the step, as noise would not."""
        agreed = differed = 0
        for seed, size in enumerate(_SIZES):
            trial = self.trial(variables, evaluate, seed, size)
            agreed += trial.agrees
            differed += trial.clearly_differs
            if agreed >= _AGREEMENTS and differed < 2:
                return Verdict("agrees", trial)
            if differed >= 2 and trial.clearly_differs:
                factor = 100.0 if size <= 1 else 0.1
                other = self.trial(variables, evaluate, seed, size * factor)
                if abs(other.gap / factor - trial.gap) < abs(trial.gap) / 4:
                    return Verdict("differs", trial)
        return Verdict("undecided", trial)
