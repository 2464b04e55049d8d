"""DistributedDataParallel's error that a parameter is "ready twice"."""

from __future__ import annotations

import gc
from collections.abc import Collection

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.errors import Failure, message_of, reduced_parameters, twice_ready_index
from gradblame.compat.objects import is_a
from gradblame.kinds.crashes.words.causes import ReadyTwice, Spot
from gradblame.ledger.records import Pass
from gradblame.recorder.events import Failed
from gradblame.recorder.passes import LAST_PASS_KEY, ActivePass
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.trackers.bookkeeper import Bookkeeper


class DoubleReductions(Tracker):
    needs = (Bookkeeper,)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure is not Failure.READY_TWICE or (active := event.active) is None:
            return
        twice = {id(param): name for name, param in _twice_ready(active, message_of(event.error)).items()}
        first, second, step = self._first_pass(active, twice), active.record, self.journal.step
        nested = bool(first and first.parent), bool(second.parent)
        # Blame a nested pass, and otherwise the second. If the first is unknown, it may be the nested one.
        blamed = 0 if nested == (True, False) else 1
        yield ReadyTwice(
            kind="stale-graph",
            step=step,
            names=list((twice | self.watch.names.holders().names_by_id(twice)).values()),
            focus=self.watch.focus_for(step),
            failed=second.stack,
            passes=[
                Spot(each.host if each.parent else each.stack, step) if each else Spot() for each in (first, second)
            ],
            nested=nested,
            blamed=blamed if first or nested[1] else None,
        )

    def _first_pass(self, active: ActivePass, twice: Collection[int]) -> Pass | None:
        """The pass that reached the parameter before the failing one did, if the record leaves no doubt."""
        second, passes = active.record, self.journal.passes
        outer = second.parent or second
        nested = [each for each in passes if each.parent is outer and each.finished]
        marks = [node.metadata.get(LAST_PASS_KEY) for node, leaf in active.graph.leaves.items() if id(leaf) in twice]
        if marked := [each for each in nested if each in marks]:
            return marked[0]
        if unmarked := [each for each in nested if not each.marked]:
            return unmarked[0] if len({each.host for each in unmarked}) == 1 else None
        # A pass leaves its marks only when it ends.
        return second.parent or next((e for e in reversed(passes) if e.index < second.index and e.fills_grad), None)


def _twice_ready(active: ActivePass, message: str) -> dict[str, Tensor]:
    """The error gives only an index, so look for the wrapper that has a parameter of this pass at that index."""
    index = twice_ready_index(message)
    wrappers = [each for each in gc.get_objects() if is_a(each, DistributedDataParallel)]
    found = [reduced_parameters(each, [index]) for each in wrappers if index is not None and "reducer" in vars(each)]
    fed = [each for each in found if any(id(parameter) in active.fed for parameter in each.values())]
    return fed[0] if len(fed) == 1 else {}
