"""The results of `check_gradients` and `show`, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from gradblame.render.terminal import WIDTH, format_finding, labelled, painted
from gradblame.render.text import counted, harmless, joined, width_of
from gradblame.report.check import AxisRow, Check, Outcome, Row
from gradblame.report.outline import Heading, outline
from gradblame.report.reach import Part, Reach, Status

_MOST_ROWS = 20
_OUTCOMES: dict[Outcome, str] = {
    "agrees": "agrees",
    "meant": "agrees, apart from what is intended",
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
_AXES = {
    "batch": {
        "independent": "no sample depends on another",
        "leaks": "samples are MIXED",
        "undecided": "it is UNDECIDED whether samples are mixed",
    },
    "causal": {
        "independent": "no position sees the future",
        "leaks": "the FUTURE is seen",
        "undecided": "it is UNDECIDED whether the future is seen",
    },
}
_IN_GRAPH = ("reached", "freed", "stale", "partly cut")


def format_check(check: Check) -> str:
    rows = check.rows
    kinds = [(row.outcome, row.remark) for row in rows]
    headings = _frozen_folded([row.name for row in rows], kinds, [row.outcome == "frozen" for row in rows])
    table = [["module", "values", "autograd", "numeric", "result"]]
    table += [_check_row(heading.label, [rows[member] for member in heading.members]) for heading in headings]
    if not any(row.outcome == "differs" for row in rows):
        table = [[name, size, result] for name, size, _, _, result in table]
    parts = [_check_headline(check), *([aligned(table)] if rows else []), *map(_axis_line, check.axes)]
    return "\n\n".join(["\n".join(parts), *map(format_finding, check.findings)])


def _frozen_folded(names: Sequence[str], kinds: Sequence[Hashable], frozen: Sequence[bool]) -> list[Heading]:
    """If frozen modules would take the room of the trained ones, they all share one last row."""
    headings = outline(names, kinds, _MOST_ROWS)
    with_frozen = [heading for heading in headings if any(frozen[member] for member in heading.members)]
    if len(with_frozen) <= 2 and all(frozen[member] for heading in with_frozen for member in heading.members):
        return headings
    rest = [place for place, is_frozen in enumerate(frozen) if not is_frozen]
    folded = outline([names[place] for place in rest], [kinds[place] for place in rest], _MOST_ROWS - 1)
    still = [place for place, is_frozen in enumerate(frozen) if is_frozen]
    return [
        *(Heading(heading.label, [rest[member] for member in heading.members], heading.depth) for heading in folded),
        Heading(counted(len(still), "other module"), still, None),
    ]


def _check_headline(check: Check) -> str:
    tally = Counter(row.outcome for row in check.rows)
    count = len(check.rows) - tally["frozen"]
    faults = [f"differs from finite differences in {tally['differs']}"] if tally["differs"] else []
    faults += [f"could not be checked in {tally['undecided']}"] if tally["undecided"] else []
    if faults:
        gradients = f"autograd {joined(faults)} of {counted(count, 'module')}"
    elif count:
        gradients = f"autograd agrees with finite differences in {'all ' * (count > 1)}{counted(count, 'module')}"
    else:
        gradients = "there is no gradient to check"
    failed = [_AXES[row.axis][row.outcome] for row in check.axes if row.outcome != "independent"]
    return f"{'ok' if check.ok else 'NOT ok'}: {'; '.join([*failed, gradients])}"


def _axis_line(row: AxisRow) -> str:
    joint = {"independent": ", ", "leaks": " in ", "undecided": ": "}[row.outcome]
    result = _AXES[row.axis][row.outcome] + (joint + row.remark if row.remark else "")
    return harmless(f"  {row.axis}_dim={row.dim} of {joined(row.inputs)}: {result}")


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
    kinds = [(part.status, part.place) for part in parts]
    headings = _frozen_folded([part.name for part in parts], kinds, [part.status == "frozen" for part in parts])
    rows = [_reach_row(heading.label, [parts[member] for member in heading.members]) for heading in headings]
    return [["module", "parameters", "gradient"], *rows] if rows else []


def format_reach(reach: Reach) -> str:
    lines = [harmless(reach_headline(reach)), *filter(None, [aligned(reach_table(reach))])]
    lines += [painted(labelled("note", remark, WIDTH), colour=False) for remark in reach.remarks]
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
