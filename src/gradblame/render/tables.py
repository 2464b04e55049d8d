"""The results of `check_gradients` and `show`, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gradblame.render.terminal import WIDTH, format_finding
from gradblame.render.text import counted, harmless, joined, width_of, wrap
from gradblame.report.check import Check, Outcome, Row
from gradblame.report.outline import outline
from gradblame.report.reach import Part, Reach, Status

_MOST_ROWS = 20
_OUTCOMES: dict[Outcome, str] = {
    "agrees": "agrees",
    "meant": "agrees, apart from what is meant",
    "unused": "no gradient, and no effect on the loss",
    "frozen": "frozen",
    "undecided": "UNDECIDED",
    "differs": "DIFFERS",
}
_STATUSES: dict[Status, str] = {
    "reached": "reached",
    "freed": "reached through a FREED graph",
    "stale": "reached through a STALE graph",
    "partly cut": "reached, but one path is CUT",
    "cut": "CUT off",
    "hidden": "unknown",
    "not reached": "NOT reached",
    "frozen": "frozen",
}
_IN_GRAPH = ("reached", "freed", "stale", "partly cut")


def format_check(check: Check) -> str:
    rows = check.rows
    headings = outline([row.name for row in rows], [(row.outcome, row.remark) for row in rows], _MOST_ROWS)
    table = [["module", "values", "autograd", "numeric", "result"]]
    table += [_check_row(heading.label, [rows[member] for member in heading.members]) for heading in headings]
    if not any(row.outcome == "differs" for row in rows):
        table = [[name, size, result] for name, size, _, _, result in table]
    parts = [_check_headline(check) + "\n" + aligned(table), *map(format_finding, check.findings)]
    return "\n\n".join(parts)


def _check_headline(check: Check) -> str:
    tally = Counter(row.outcome for row in check.rows)
    checked = counted(len(check.rows) - tally["frozen"], "module")
    if check.ok:
        return f"ok: autograd agrees with finite differences in {'all ' if checked[:2] != '1 ' else ''}{checked}"
    faults = [f"differs from finite differences in {tally['differs']}"] if tally["differs"] else []
    faults += [f"could not be checked in {tally['undecided']}"] if tally["undecided"] else []
    return f"NOT ok: autograd {joined(faults)} of {checked}"


def _check_row(label: str, rows: Sequence[Row]) -> list[str]:
    results = Counter(_OUTCOMES[row.outcome] + (f": {row.remark}" if row.remark else "") for row in rows)
    measured = [(row.autograd, row.numeric) for row in rows if row.autograd is not None and row.numeric is not None]
    widest = max(measured, key=lambda pair: abs(pair[0] - pair[1]), default=None)
    slopes = [f"{value:.4g}" for value in widest] if widest else ["", ""]
    return [label, f"{sum(row.size for row in rows):,}", *slopes, _tallied(results)]


def reach_headline(reach: Reach) -> str:
    trainable = [part for part in reach.parts if part.status != "frozen"]
    reached = sum(part.tensors for part in trainable if part.status in _IN_GRAPH)
    total = counted(sum(part.tensors for part in trainable), "trainable parameter")
    subject = f"`{reach.loss}`" if reach.loss else "This loss"
    return f"{subject} reaches {reached:,} of {total}, in a graph of {counted(reach.picture.nodes, 'node')}"


def reach_table(reach: Reach) -> list[list[str]]:
    parts = reach.parts
    headings = outline([part.name for part in parts], [(part.status, part.place) for part in parts], _MOST_ROWS)
    rows = [_reach_row(heading.label, [parts[member] for member in heading.members]) for heading in headings]
    return [["module", "parameters", "gradient"], *rows] if rows else []


def format_reach(reach: Reach) -> str:
    lines = [harmless(reach_headline(reach)), *filter(None, [aligned(reach_table(reach))])]
    lines += ["note: " + "\n      ".join(wrap(remark, WIDTH - 6, WIDTH - 6)) for remark in reach.remarks]
    return "\n".join(lines)


def _reach_row(label: str, parts: Sequence[Part]) -> list[str]:
    statuses: Counter[str] = Counter()
    for part in parts:
        statuses[_STATUSES[part.status] + (f" at {part.place}" if part.place else "")] += part.tensors
    return [label, f"{statuses.total():,}", _tallied(statuses)]


def _tallied(counts: Counter[str]) -> str:
    return "; ".join(text if len(counts) == 1 else f"{count:,} {text}" for text, count in counts.items())


def aligned(table: Sequence[Sequence[str]]) -> str:
    """The first and last columns are words; those between are numbers."""
    cells = [[harmless(cell) for cell in row] for row in table]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *numbers, last in cells:
        padded = [number.rjust(width) for number, width in zip(numbers, widths[1:], strict=False)]
        lines.append("  " + "  ".join([name + " " * (widths[0] - width_of(name)), *padded, last]))
    return "\n".join(lines)
