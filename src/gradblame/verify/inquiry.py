"""Finds which suspects account for a difference, by holding them and seeing whether it goes away."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import combinations

import torch
from torch import Tensor

from gradblame.source.sites import Locator
from gradblame.verify.recording import Recording
from gradblame.verify.replay import Replay
from gradblame.verify.slopes import Evaluate, Slopes
from gradblame.verify.subject import Variable
from gradblame.verify.suspects import Suspect
from gradblame.verify.tensors import dot, norm

_MOST_PAIRED = 8


class Inquiry:
    def __init__(self, slopes: Slopes, locator: Locator) -> None:
        self._slopes, self._locator = slopes, locator
        recording = Recording(locator)
        slopes.subject.differentiate(recording)
        self._by_key = recording.suspects
        # Holding a `.data` that is written through would lose the write. Then the write is the suspect.
        usable = [each for each in self._by_key.values() if not each.written_through or self._leaves_loss_alone([each])]
        # Writes first: where either a cut or a later write would account for a difference, the cut stays.
        self.suspects = sorted(usable, key=lambda each: each.way != "write") if self._leaves_loss_alone(usable) else []
        self._find_purposes()
        for cut, function in recording.cut_from.items():
            if function.purpose and cut.stack.library:
                cut.purpose = "a library's own stop-gradient on a surrogate"

    def holding(self, held: Collection[Suspect]) -> Evaluate:
        if not held:
            return self._slopes.subject.value
        return lambda shifts, sign: self._replay(held, shifts, sign)[0]

    def needed(
        self, variables: Sequence[Variable], candidates: Sequence[Suspect], held: Collection[Suspect]
    ) -> list[Suspect]:
        """The candidates without which the variables are proven to differ. With all of them and `held`, they agree."""
        kept = {*held, *candidates}
        proven = []
        for suspect in candidates:
            outcome = self._slopes.judge(variables, self.holding(kept - {suspect})).outcome
            if outcome == "agrees":
                kept.remove(suspect)
            elif outcome == "differs":
                proven.append(suspect)
        # Two cuts may cancel, as when a maximum is taken away and added back.
        for pair in combinations(proven, 2) if 2 < len(proven) <= _MOST_PAIRED else ():
            if kept.issuperset(pair) and self._slopes.agree(variables, self.holding(kept.difference(pair))):
                kept.difference_update(pair)
        return [suspect for suspect in proven if suspect in kept]

    def _replay(self, held: Collection[Suspect], shifts: dict[Variable, Tensor], sign: float) -> tuple[float, Replay]:
        replay = Replay(self._locator, self._by_key, set(held), self._slopes.scale.stillness)
        return self._slopes.subject.value(shifts, sign, replay) + replay.correction, replay

    def _leaves_loss_alone(self, held: Collection[Suspect]) -> bool:
        return self._slopes.is_baseline(self._replay(held, {}, 1.0)[0])

    def _find_purposes(self) -> None:
        held = [each for each in self.suspects if each.way != "cut"]
        if not held:
            return
        _, touched = self._replay(held, self._slopes.even_shifts(self._slopes.scale.touch), 1.0)
        for suspect in held:
            motion = touched.motions[suspect]
            if suspect.way == "hook" and all(_rescales(c.received.get(0), c.returned.get(0)) for c in suspect.calls):
                suspect.purpose = "a scaling or reversal of the gradient"
            elif suspect.way == "function" and all(_is_identity(c.inputs, c.values) for c in suspect.calls):
                suspect.purpose = "a change to the gradient alone, since its forward is the identity"
            elif motion.pushed and motion.flat == motion.pushed:
                suspect.purpose = "a surrogate gradient, since its forward is step-shaped"


def _is_identity(inputs: list[Tensor], outputs: list[Tensor]) -> bool:
    return all(any(torch.equal(output, each) for each in inputs) for output in outputs)


def _rescales(received: Tensor | None, returned: Tensor | None) -> bool:
    if received is None or returned is None:
        return True
    return math.isclose(abs(dot(received, returned)), norm(received) * norm(returned), rel_tol=1e-9)
