"""Finds the lines that explain why autograd and finite differences disagree.

To *hold* `y = x.detach()` is to keep `y` at its recorded value while the weights are shifted. If the two slopes then
agree, that line explains the difference.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import combinations

from torch import Tensor

from gradblame.compat.node_hooks import no_grad_buffers
from gradblame.source.sites import Locator
from gradblame.verify.differences import Evaluate, FiniteDifferences
from gradblame.verify.functions import mismatches
from gradblame.verify.recording import SuspectLog
from gradblame.verify.replay import Replay
from gradblame.verify.subject import Variable
from gradblame.verify.suspects import Suspect
from gradblame.verify.tensors import dot, norm

_MOST_PAIRED = 8
# How many of a Function's calls at one line are checked by themselves.
_MOST_EXAMINED = 4


class Ablation:
    def __init__(self, differences: FiniteDifferences, locator: Locator) -> None:
        self._differences, self._locator = differences, locator
        recording = SuspectLog(locator)
        with no_grad_buffers():
            differences.subject.differentiate(recording)
        self._by_key = recording.suspects
        # Holding the `.data` in `w.data.clamp_(-1, 1)` would lose the write, so the write is the suspect instead.
        seen = (each for each in self._by_key.values() if each.executions)
        usable = [each for each in seen if not each.written_through or self._leaves_loss_alone([each])]
        # Writes are ruled out first, so that the cut is blamed where either would explain the difference.
        self.suspects = sorted(usable, key=lambda each: each.kind != "write") if self._leaves_loss_alone(usable) else []
        self._find_purposes()
        for cut, function in recording.cut_from.items():
            if function.purpose and cut.stack.library:
                cut.purpose = "library"

    def holding(self, held: Collection[Suspect]) -> Evaluate:
        if not held:
            return self._differences.subject.value
        return lambda shifts, sign: self._replay(held, shifts, sign)[0]

    def needed(
        self, variables: Sequence[Variable], candidates: Sequence[Suspect], held: Collection[Suspect]
    ) -> list[Suspect]:
        """The candidates that must be held for the slopes to agree. They agree if all of them and `held` are."""
        kept = {*held, *candidates}
        proven = []
        for suspect in candidates:
            outcome = self._differences.judge(variables, self.holding(kept - {suspect})).outcome
            if outcome == "agrees":
                kept.remove(suspect)
            elif outcome == "differs":
                proven.append(suspect)
        # Two cuts may cancel, as in `(x - x.max().detach()).logsumexp(0) + x.max().detach()`.
        for pair in combinations(proven, 2) if 2 < len(proven) <= _MOST_PAIRED else ():
            if kept.issuperset(pair) and self._differences.agree(variables, self.holding(kept.difference(pair))):
                kept.difference_update(pair)
        return [suspect for suspect in proven if suspect in kept]

    def _replay(self, held: Collection[Suspect], shifts: dict[Variable, Tensor], sign: float) -> tuple[float, Replay]:
        replay = Replay(self._locator, self._by_key, set(held), self._differences.scale.stillness)
        return self._differences.subject.value(shifts, sign, replay) + replay.correction, replay

    def _leaves_loss_alone(self, held: Collection[Suspect]) -> bool:
        return self._differences.is_baseline(self._replay(held, {}, 1.0)[0])

    def _find_purposes(self) -> None:
        if writes := [suspect for suspect in self.suspects if suspect.kind == "write"]:
            held = [suspect for suspect in self.suspects if suspect.kind != "cut"]
            _, touched = self._replay(held, self._differences.even_shifts(self._differences.scale.touch), 1.0)
            for suspect in filter(touched.is_flat.get, writes):
                suspect.purpose = "flat"
        for suspect in self.suspects:
            runs = suspect.executions
            if suspect.kind == "hook" and all(_rescales(run.received.get(0), run.returned.get(0)) for run in runs):
                suspect.purpose = "rescaling"
            elif suspect.kind == "function" and not suspect.trusted:
                found = [
                    mismatch
                    for run in runs[:: math.ceil(len(runs) / _MOST_EXAMINED)]
                    for mismatch in (run.call and mismatches(*run.call, self._differences.subject.on_run)) or ()
                    if not run.received or (mismatch.output in run.received and run.received[mismatch.output].any())
                ]
                suspect.mismatch = min(found, key=lambda mismatch: bool(mismatch.purpose), default=None)
                suspect.purpose = suspect.mismatch.purpose if suspect.mismatch else None


def _rescales(received: Tensor | None, returned: Tensor | None) -> bool:
    if received is None or returned is None:
        return True
    return math.isclose(abs(dot(received, returned)), norm(received) * norm(returned), rel_tol=1e-9)
