"""From what the run showed to the typed remedies."""

from __future__ import annotations

from gradblame.record.journal import Pass
from gradblame.report.remedies import DropRetain
from gradblame.source import repairs


def needless_retains(*passes: Pass) -> DropRetain | None:
    return repairs.needless_retains(*(each.stack for each in passes if each.keeps_graph))


reconnections, initialisers = repairs.reconnections, repairs.initialisers
