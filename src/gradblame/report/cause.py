"""What every cause has."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.report.picture import Picture


@dataclass(frozen=True, kw_only=True)
class Cause:
    """The facts of one fault. It holds no tensor, node or frame, and no sentence."""

    kind: Kind
    step: int | None
    severity: Severity = "error"
    # What the program calls the culprit, best first.
    names: Sequence[str] = ()
    # Identifies the fault, as its call stack does. `Watch.found` collects these.
    key: Hashable = None
    # The step to trace in a second run, if the line is unknown.
    focus: int | None = None
    graph: Picture | None = None
