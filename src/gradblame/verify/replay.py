"""Runs the model as autograd sees it, so far as some suspects go.

A cut is *held* by giving it the value that it had in the recording. A Function or hook is held by adding to the loss
what its backward claims and taking away what its forward did. If finite differences then agree with autograd, the
held suspects account for the whole difference.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.interception import unobserved
from gradblame.source.sites import Locator
from gradblame.verify.observer import Observer, Sighting
from gradblame.verify.suspects import Call, Motion, Suspect
from gradblame.verify.tensors import dot, share_moved


class Replay(Observer):
    def __init__(
        self, locator: Locator, suspects: Mapping[Hashable, Suspect], held: Collection[Suspect], stillness: float
    ) -> None:
        """An output counts as standing still if at most the share `stillness` of it moves."""
        super().__init__(locator)
        self._suspects, self._held, self._stillness = suspects, held, stillness
        self._counts: Counter[Suspect] = Counter()
        self.motions: defaultdict[Suspect, Motion] = defaultdict(Motion)
        # To be added to the loss. NaN if the run took another course than the recording.
        self.correction = 0.0

    def _recall(self, sighting: Sighting, now: list[Any]) -> tuple[Call, Motion] | None:
        """The recorded call that this one repeats, if its suspect is held."""
        suspect = self._suspects.get(sighting.key)
        if suspect is None or suspect not in self._held:
            return None
        self._counts[suspect] += 1
        calls = suspect.calls[self._counts[suspect] - 1 :]
        if not calls or list(map(_shape, calls[0].values)) != list(map(_shape, now)):
            self.correction = math.nan
            return None
        return calls[0], self.motions[suspect]

    def on_cut(self, sighting: Sighting, results: list[Any], in_place: bool) -> list[Any]:
        with unobserved():
            recalled = self._recall(sighting, results)
            if recalled is None:
                return results
            values = recalled[0].values
            if not isinstance(results[0], Tensor):
                return deepcopy(values)
            pairs = zip(results, values, strict=True)
            if in_place:
                return [now.copy_(then) for now, then in pairs]
            return [then.clone().requires_grad_(now.requires_grad) for now, then in pairs]

    def on_write(self, sighting: Sighting, target: Tensor, before: Tensor, through: Sighting | None) -> None:
        recalled = self._recall(sighting, [target])
        if recalled is None:
            return
        call, motion = recalled
        added = call.values[0]
        if not torch.equal(before, call.inputs[0]):
            motion.pushed += 1
            motion.flat += share_moved(target - call.inputs[0], added) <= self._stillness
        # Through `.data`, as the write itself may have been, so that no version changes.
        target.data.copy_(before + added)

    def on_function(self, sighting: Sighting, given: list[Tensor], inputs: list[Tensor], outputs: list[Tensor]) -> None:
        recalled = self._recall(sighting, outputs)
        if recalled is None:
            return
        call, motion = recalled
        if list(map(_shape, call.inputs)) != list(map(_shape, inputs)):
            self.correction = math.nan
            return
        pushes = {
            n: now - then
            for n, (now, then) in enumerate(zip(inputs, call.inputs, strict=True))
            if given[n].requires_grad
        }
        moving = [push for push in pushes.values() if push.any()]
        still = [n for n, now in enumerate(outputs) if share_moved(now, call.values[n]) <= self._stillness]
        flat = [n for n in still if moving and outputs[n].requires_grad]
        motion.pushed += bool(moving)
        motion.flat += any(n in call.received or not call.received for n in flat)
        for n in flat:
            # A step would hide every fault behind it, so it passes the shift on. The correction allows for any value.
            push = next((each for each in moving if each.shape == outputs[n].shape), None)
            if push is not None and outputs[n].is_contiguous():
                outputs[n].data.copy_(call.values[n] + push)
        self._correct(call, pushes, outputs)

    def on_hook(self, sighting: Sighting, tensor: Tensor) -> Callable[..., Any]:
        with unobserved():
            if recalled := self._recall(sighting, [tensor]):
                self._correct(recalled[0], {0: tensor - recalled[0].inputs[0]}, [tensor])
        return sighting.code  # type: ignore[no-any-return]

    def _correct(self, call: Call, pushes: Mapping[int, Tensor], outputs: list[Tensor]) -> None:
        claimed = sum(dot(gradient, _finite(pushes[n])) for n, gradient in call.returned.items() if n in pushes)
        actual = sum(dot(gradient, _finite(outputs[n] - call.values[n])) for n, gradient in call.received.items())
        self.correction += claimed - actual


def _shape(value: object) -> object:
    return value.shape if isinstance(value, Tensor) else None


def _finite(change: Tensor) -> Tensor:
    """A masked element is infinite in both runs, and has not changed."""
    return change.nan_to_num(nan=0.0)
