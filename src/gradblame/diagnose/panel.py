"""All of the detectors. A new kind of silent fault is added here."""

from __future__ import annotations

from gradblame.diagnose.failures import Failures
from gradblame.diagnose.graph_leak import GraphLeaks
from gradblame.diagnose.hidden_write import HiddenWrites
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.non_finite import NonFinite
from gradblame.diagnose.stale_grad import StaleGrads
from gradblame.diagnose.stale_values import StaleValues
from gradblame.diagnose.starved_weights import StarvedWeights
from gradblame.diagnose.story import Detector, Scene
from gradblame.diagnose.unset_memory import UnsetReads
from gradblame.diagnose.wrong_backward import WrongBackwards


class Panel:
    def __init__(self, scene: Scene) -> None:
        cuts = AccidentalCuts(scene)
        self.non_finite = NonFinite(scene)
        self.failures = Failures(scene, cuts, self.non_finite)
        self.detectors: list[Detector] = [
            UnsetReads(scene),
            self.non_finite,
            StaleValues(scene),
            HiddenWrites(scene),
            cuts,
            StarvedWeights(scene, cuts),
            StaleGrads(scene),
            GraphLeaks(scene, cuts),
            WrongBackwards(scene),
        ]
