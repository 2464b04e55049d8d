"""Hands each exception to the diagnoser for it."""

from __future__ import annotations

from torch import Tensor

from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, message_of
from gradblame.compat.tensors import has_nan
from gradblame.diagnose.cut_gradient import explain_missing_graph
from gradblame.diagnose.distributed import explain_ready_twice, explain_unfinished_reduction
from gradblame.diagnose.inplace_write import explain_compiled_write, explain_outdated_tensor
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.non_finite import NonFinite, tell_birth, tell_unwatched
from gradblame.diagnose.refused_write import explain_refused_write
from gradblame.diagnose.stale_graph import explain_freed
from gradblame.diagnose.story import Scene, Story
from gradblame.graph.holders import variables_of
from gradblame.record.passes import Running
from gradblame.source.sites import Trace

_REFUSED_WRITES = (Failure.LEAF_WRITTEN, Failure.VIEW_WRITTEN, Failure.BASE_WRITTEN)
_MISSING_GRAPHS = (Failure.NO_GRAPH, Failure.NO_INPUT_GRAPH, Failure.UNUSED_INPUT)
_BAD_VALUES = (Failure.NAN_GRADIENT, Failure.BAD_VALUES, Failure.MAYBE_NAN)


class Failures:
    def __init__(self, scene: Scene, cuts: AccidentalCuts, non_finite: NonFinite) -> None:
        self._scene = scene
        self._cuts = cuts
        self._non_finite = non_finite

    def explain(self, failure: Failure, error: BaseException, trace: Trace, running: Running | None) -> Story | None:
        """`running` is the pass that raised, if one did. None if there is nothing to add."""
        scene, message = self._scene, message_of(error)
        story = None
        if failure in _BAD_VALUES:
            return self._bad_values(failure, trace, running)
        if failure in _REFUSED_WRITES:
            story = explain_refused_write(scene, failure, message, trace)
        elif failure is Failure.UNFINISHED_REDUCTION:
            story = explain_unfinished_reduction(scene, self._cuts, message, trace)
        elif failure is Failure.OUTDATED and is_compiler_error(error):
            story = explain_compiled_write(scene, message, trace)
        elif running is not None and failure is Failure.FREED:
            story = explain_freed(scene, running)
        elif running is not None and failure is Failure.OUTDATED:
            story = explain_outdated_tensor(scene, running, message)
        elif running is not None and failure is Failure.READY_TWICE:
            story = explain_ready_twice(scene, running, message)
        elif running is not None and failure in _MISSING_GRAPHS:
            story = explain_missing_graph(scene, running, failure)
        return story or self.unexplained(error, trace)

    def unexplained(self, error: BaseException, trace: Trace) -> Story:
        story = self._scene.story("unexplained")
        story.message = "autograd raised an error, and the record does not show its cause"
        story.tell("failed", trace, "fails here", story.step)
        story.tell_library("failed", trace, "in this call", story.step)
        # Only the first line: later ones may print a tensor's contents.
        story.notes.append(f"PyTorch says: {message_of(error).partition(chr(10))[0][:300]}")
        return story

    def _bad_values(self, failure: Failure, trace: Trace, running: Running | None) -> Story | None:
        scene, values = self._scene, self._scene.probe.values
        if not values.enabled:
            return None
        if failure is Failure.NAN_GRADIENT:
            birth = running.watch.latest if running is not None and running.watch is not None else None
            reached = "makes anomaly mode raise"
        else:
            # A distribution checks its arguments in Python, so they are still in the frame that raised.
            nearby = variables_of(scene.unwound[0]).values() if scene.unwound else ()
            spoilt = [each for each in nearby if isinstance(each, Tensor) and has_nan(each)]
            birth = next(filter(None, map(values.birth_of, spoilt)), None) or scene.probe.rejected
            reached = "is refused by PyTorch"
            if birth is None and failure is Failure.MAYBE_NAN:
                return None
        if birth is not None and "weight" in birth.facts:
            birth = self._non_finite.pending or birth
        values.enabled = False
        if birth is None:
            return tell_unwatched(scene, running, trace, f"a NaN or Inf {reached}; its birth was not seen", failed=True)
        return tell_birth(scene, birth, reached, trace, failed=True)
