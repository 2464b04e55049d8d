"""A loss that broadcasts [N, 1] against [N] into a table of all pairs, and uses only the table's sum or mean."""

from __future__ import annotations

from gradblame.compat.nodes import made_at, sequence
from gradblame.kinds.loss_misuse.evidence import LOSSES, Broadcast, Broadcasts
from gradblame.kinds.loss_misuse.words import AccidentalTable
from gradblame.recorder.events import PassStarting
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.report.model import Severity

_SCALING = {"mul", "div", "neg"}


class AccidentalTables(Tracker):
    needs = (Broadcasts,)

    @on(PassStarting)
    def _pass_starting(self, event: PassStarting) -> Found:
        record = self.watch.get(Broadcasts)
        if not record.totals:
            return
        for node in event.active.executed:
            table = record.totals.get(sequence(node))
            if table is None or not record.self_paired.isdisjoint(table.memories):
                continue
            key = "table", table.stack.origin
            if key not in self.watch.found and (severity := severity_of(table)):
                facts = table.stack, table.shapes, table.result, made_at(node)
                yield AccidentalTable(*facts, kind="loss-misuse", severity=severity, step=self.journal.step, key=key)


def severity_of(table: Broadcast) -> Severity | None:
    """None if the table seems to be intended, or gives the same loss as matching shapes would."""
    if table.is_structured or table.is_plain_mean:
        return None
    # Over all pairs, a mean product or squared difference stays the same if the targets are shuffled. That is no loss.
    is_product = table.operation == "mul" and table.steps <= _SCALING
    is_square = table.operation == "sub" and table.steps - _SCALING == {"square"}
    if is_product or is_square or table.operation in LOSSES:
        return "warning"
    if table.is_inserted:
        return None
    # Two sets of scores may be ranked against each other on purpose.
    return "note" if table.both_have_graphs and table.operation == "sub" else "warning"
