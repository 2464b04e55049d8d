"""cut-gradient: a gradient path is severed by accident."""

from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, message_of
from gradblame.compat.tensors import has_nan
from gradblame.diagnose.cut_gradient import explain_missing_graph
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.starved_weights import StarvedWeights
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.diagnose.unfinished_reduction import explain_unfinished_reduction
from gradblame.names.holders import variables_of
from gradblame.record.events import Failed
from gradblame.record.passes import ActivePass
from gradblame.rules.base import Rule, on
from gradblame.source.sites import CallStack


class MissingGraphs(Detector):
    @on(Failed)
    def _failed(self, event: Failed) -> Any:
        scene, failure, stack, active, message = (
            self.scene,
            event.failure,
            event.stack,
            event.active,
            message_of(event.error),
        )
        found = None
        if failure is Failure.UNFINISHED_REDUCTION:
            found = explain_unfinished_reduction(
                scene, vars(self.evidence)["detectors"]["AccidentalCuts"], message, stack
            )
        elif active is not None and failure in (Failure.NO_GRAPH, Failure.NO_INPUT_GRAPH, Failure.UNUSED_INPUT):
            found = explain_missing_graph(scene, active, failure)
        return [found] if found else []


RULES: list[type[Rule]] = [AccidentalCuts, StarvedWeights, MissingGraphs]
