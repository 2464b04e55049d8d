"""Runs the model with some cuts, Functions and hooks made to behave as autograd believes they do.

A cut is *held* by giving it the value that it had in the recording. A Function or hook is held by adding to the loss
what its backward claims and taking away what its forward did. If finite differences then agree with autograd, the
held suspects account for the whole difference.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.interception import unobserved
from gradblame.source.sites import Locator
from gradblame.verify.observer import Observer
from gradblame.verify.suspects import Execution, Suspect
from gradblame.verify.tensors import dot, share_moved


class Replay(Observer):
    def __init__(
        self, locator: Locator, suspects: Mapping[Hashable, Suspect], held: Collection[Suspect], stillness: float
    ) -> None:
        """An output counts as standing still if at most the share `stillness` of it moves."""
        super().__init__(locator, dict(suspects))
        self._held, self._stillness = held, stillness
        self._counts: Counter[Suspect] = Counter()
        # For each write, whether it wrote the same values though its target had changed, as `w.data.sign_()` does.
        self.is_flat: dict[Suspect, bool] = {}
        # To be added to the loss. NaN if the run took a different path from the recorded run.
        self.correction = 0.0

    def _recall(self, suspect: Suspect, values: list[Any], inputs: list[Tensor] | None = None) -> Execution | None:
        """The recorded execution that this one repeats, if its suspect is held."""
        if suspect not in self._held:
            return None
        self._counts[suspect] += 1
        for then in suspect.executions[self._counts[suspect] - 1 :][:1]:
            if _shapes(then.values) == _shapes(values) and _shapes(then.inputs) == _shapes(inputs or then.inputs):
                return then
        self.correction = math.nan
        return None

    def on_cut(self, suspect: Suspect, results: list[Any], in_place: bool) -> list[Any]:
        with unobserved():
            if (then := self._recall(suspect, results)) is None:
                return results
            if not isinstance(results[0], Tensor):
                return deepcopy(then.values)
            pairs = zip(results, then.values, strict=True)
            return [now.copy_(old) if in_place else old.clone().requires_grad_(now.requires_grad) for now, old in pairs]

    def on_write(self, suspect: Suspect, target: Tensor, before: Tensor, through: Suspect | None) -> None:
        if then := self._recall(suspect, [target]):
            if not torch.equal(before, then.inputs[0]):
                is_still = share_moved(target - then.inputs[0], then.values[0]) <= self._stillness
                self.is_flat[suspect] = is_still and self.is_flat.get(suspect, True)
            # Through `.data`, as the write itself may have been, so that no version changes.
            target.data.copy_(before + then.values[0])

    def on_function(self, suspect: Suspect, given: list[Tensor], now: Execution, outputs: list[Tensor]) -> None:
        if (then := self._recall(suspect, outputs, now.inputs)) is None:
            return
        pushes = {n: now.inputs[n] - then.inputs[n] for n, tensor in enumerate(given) if tensor.requires_grad}
        for output, old in zip(outputs, then.values, strict=True):
            # A step function such as `round` would hide every fault before it, so the shift is passed through.
            # `_correct` takes its effect on the loss out again.
            if output.requires_grad and output.is_contiguous() and share_moved(output, old) <= self._stillness:
                for push in [push for push in pushes.values() if push.shape == old.shape and push.any()][:1]:
                    output.data.copy_(old + push)
        self._correct(then, pushes, outputs)

    def on_hook(self, suspect: Suspect, tensor: Tensor, hook: Any) -> Any:
        with unobserved():
            if then := self._recall(suspect, [tensor]):
                self._correct(then, {0: tensor - then.inputs[0]}, [tensor])
        return hook

    def _correct(self, then: Execution, pushes: Mapping[int, Tensor], outputs: list[Tensor]) -> None:
        claimed = sum(dot(gradient, _finite(pushes[n])) for n, gradient in then.returned.items() if n in pushes)
        actual = sum(dot(gradient, _finite(outputs[n] - then.values[n])) for n, gradient in then.received.items())
        self.correction += claimed - actual


def _shapes(values: list[Any]) -> list[object]:
    return [value.shape if isinstance(value, Tensor) else None for value in values]


def _finite(change: Tensor) -> Tensor:
    """A masked element is infinite in both runs, and has not changed."""
    return change.nan_to_num(nan=0.0)
