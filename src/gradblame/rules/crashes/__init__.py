"""Faults that PyTorch's own checks mostly catch: stale-graph, early-step, inplace-write, and its other errors."""

from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, message_of
from gradblame.compat.tensors import has_nan
from gradblame.diagnose.distributed import explain_ready_twice
from gradblame.diagnose.inplace_write import explain_compiled_write, explain_outdated_tensor
from gradblame.diagnose.refused_write import explain_refused_write
from gradblame.diagnose.stale_graph import explain_freed
from gradblame.diagnose.stale_values import StaleValues
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.names.holders import variables_of
from gradblame.record.events import Failed
from gradblame.record.passes import ActivePass
from gradblame.rules.base import Rule, on
from gradblame.source.sites import CallStack


class Crashes(Detector):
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
        if failure in (Failure.LEAF_WRITTEN, Failure.VIEW_WRITTEN, Failure.BASE_WRITTEN):
            found = explain_refused_write(scene, failure, message, stack)
        elif failure is Failure.OUTDATED and is_compiler_error(event.error):
            found = explain_compiled_write(scene, message, stack)
        elif active is not None and failure is Failure.FREED:
            found = explain_freed(scene, active)
        elif active is not None and failure is Failure.OUTDATED:
            found = explain_outdated_tensor(scene, active, message)
        elif active is not None and failure is Failure.READY_TWICE:
            found = explain_ready_twice(scene, active, message)
        return [found] if found else []


RULES: list[type[Rule]] = [StaleValues, Crashes]
