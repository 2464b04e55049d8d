"""Faults in the values themselves: non-finite, unset-memory and hidden-write."""

from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, message_of
from gradblame.compat.tensors import has_nan
from gradblame.diagnose.hidden_write import HiddenWrites
from gradblame.diagnose.non_finite import NonFinite, tell_birth, tell_unwatched
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.diagnose.unset_memory import UnsetReads
from gradblame.names.holders import variables_of
from gradblame.record.events import Failed
from gradblame.record.passes import ActivePass
from gradblame.rules.base import Rule, on
from gradblame.source.sites import CallStack


class BadValues(Detector):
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
        if failure in (Failure.NAN_GRADIENT, Failure.BAD_VALUES, Failure.MAYBE_NAN):
            found = self._bad_values(failure, stack, active)
        return [found] if found else []

    def _bad_values(self, failure: Failure, stack: CallStack, active: ActivePass | None) -> FindingBuilder | None:
        scene, values = self.scene, self.scene.tracer.values
        if not values.enabled:
            return None
        if failure is Failure.NAN_GRADIENT:
            birth = active.watch.latest if active is not None and active.watch is not None else None
            reached = "makes anomaly mode raise"
        else:
            # A distribution checks its arguments in Python, so they are still in the frame that raised.
            nearby = variables_of(scene.unwound[0]).values() if scene.unwound else ()
            spoilt = [each for each in nearby if isinstance(each, Tensor) and has_nan(each)]
            birth = next(filter(None, map(values.birth_of, spoilt)), None) or values.rejected
            reached = "is refused by PyTorch"
            if birth is None and failure is Failure.MAYBE_NAN:
                return None
        if birth is not None and "weight" in birth.facts:
            birth = vars(self.evidence)["detectors"]["NonFinite"].pending or birth
        values.enabled = False
        if birth is None:
            return tell_unwatched(scene, active, stack, f"a NaN or Inf {reached}; its birth was not seen", failed=True)
        return tell_birth(scene, birth, reached, stack, failed=True)


RULES: list[type[Rule]] = [UnsetReads, NonFinite, HiddenWrites, BadValues]
