"""The table of modules: how each trained, folded to one screen, with the sick rows marked."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os.path import commonprefix
from statistics import median

from gradblame.render.terminal import WIDTH, painted
from gradblame.render.text import harmless, width_of, wrap
from gradblame.report.model import ModuleRow, Report, Sample

_MOST_ROWS, _MOST_FROZEN_ROWS = 20, 3
# How far from the model's largest gradient another must be to be marked.
_ODD_FACTOR = 1000
_TINY_UPDATE, _HUGE_UPDATE = 1e-6, 0.5
# A weight that starts at 0, as half of a LoRA does, has large updates for its size in so many steps.
_FIRST_STEPS = 10
_LONG_NAME, _LONG_OPTIMIZER = 30, 12
_NO_GRADIENT, _TINY_GRADIENT = "no gradient", "tiny gradient"
_LEGEND = (
    "gradient: its norm, after any clipping. worst: the largest measured, or the smallest if it faded.",
    "update: the norm of one step's change, divided by the norm of the weights.",
)
_HEADINGS = {
    "name": ("", "module"),
    "size": ("", "size"),
    "optimizer": ("", "optimizer"),
    "lr": ("lr", "now"),
    "start": ("gradient", "at start"),
    "now": ("", "now"),
    "worst": ("", "worst"),
    "step": ("in", "step"),
    "first update": ("update", "at start"),
    "update": ("", "now"),
    "clipped": ("steps", "clipped"),
    "remark": ("", ""),
}
_SHARED = {"optimizer": "updated by `{}`", "lr": "lr now {}", "clipped": "clipped in {} of the steps"}


@dataclass(frozen=True)
class Folded:
    """One row of the table, which may stand for several modules."""

    row: ModuleRow
    modules: int
    # What is wrong with it; empty if nothing is.
    remark: str


@dataclass(frozen=True)
class ModuleTable:
    # Two rows. The last column is for the marks.
    headings: list[list[str]]
    rows: list[list[str]]
    # The columns that hold words, and not numbers.
    wordy: set[int]
    notes: list[str]


def table_of(report: Report) -> ModuleTable:
    """A figure that all rows share is said once, in the notes."""
    folded = fold(report.modules)
    names, prefix = without_prefix([each.row.name for each in folded])
    cells = [_cells(each, name) for each, name in zip(folded, names, strict=True)]
    trained = [row for row, each in zip(cells, folded, strict=True) if not each.row.frozen]
    shared = {key: trained[0][key] for key in _SHARED if len({row[key] for row in trained}) == 1}
    columns = [key for key in _HEADINGS if key not in shared]
    notes = [f"Names that begin with a dot are inside {prefix}."] if prefix else []
    if said := [_SHARED[key].format(value) for key, value in shared.items() if value != "-"]:
        notes.append(f"All trained rows: {', '.join(said)}.")
    optimizers = list(dict.fromkeys(row["optimizer"] for row in trained if row["optimizer"] != "-"))
    if "optimizer" not in shared and max(map(len, optimizers), default=0) > _LONG_OPTIMIZER:
        numbers = {name: f"#{number}" for number, name in enumerate(optimizers, 1)}
        notes.append(f"Optimizers: {', '.join(f'{number} is `{name}`' for name, number in numbers.items())}.")
        for row in trained:
            row["optimizer"] = numbers.get(row["optimizer"], "-")
    notes += _LEGEND
    return ModuleTable(
        [[_HEADINGS[key][line] for key in columns] for line in (0, 1)],
        [[harmless(row.get(key, "")) for key in columns] for row in cells],
        {place for place, key in enumerate(columns) if key in ("name", "optimizer", "remark")},
        [harmless(note) for note in notes],
    )


def _cells(folded: Folded, name: str) -> dict[str, str]:
    row, remark = folded.row, folded.remark
    cells = {"name": name + (f" ({folded.modules})" if folded.modules > 1 else ""), "size": _count(row.parameters)}
    if row.frozen:
        return cells | {"start": "frozen"}
    start, now, worst = row.start or Sample(0), _now(row), row.highest
    has_spiked = worst is not None and (worst.grad_norm or 0) > _ODD_FACTOR * (start.grad_norm or 0)
    if remark in (_NO_GRADIENT, _TINY_GRADIENT) and not has_spiked:
        worst = row.lowest
    if (since := row.bad_since or row.zero_since) and remark and since > start.step:
        remark += f" since about step {since:,}"
    return cells | {
        "optimizer": row.optimizer or "-",
        "lr": _figure(now.lr),
        "start": _figure(start.grad_norm),
        "now": "NaN/Inf" if row.bad_since else _figure(now.grad_norm),
        "worst": _figure(worst.grad_norm if worst else None),
        "step": f"{worst.step:,}" if worst else "-",
        "first update": _figure(start.update_ratio),
        "update": _figure(now.update_ratio),
        "clipped": "-" if row.clipped is None else f"{row.clipped:.0%}",
        "remark": remark,
    }


def _now(row: ModuleRow) -> Sample:
    """A report of the first release has only the medians."""
    return row.now or Sample(_FIRST_STEPS, row.lr, row.grad_norm, row.update_ratio)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if value else "0"


def _count(number: int) -> str:
    unit = next((unit for unit in ((10**9, "B"), (10**6, "M")) if number >= unit[0]), None)
    return f"{number / unit[0]:.1f}{unit[1]}" if unit else f"{number:,}"


def without_prefix(names: Sequence[str]) -> tuple[list[str], str]:
    """Long names lose the start that they share: `.3.attn.q` and `model.base_model.layers`."""
    paths = [name.split(".")[:-1] for name in names if len(name) > _LONG_NAME]
    shared = list(commonprefix(paths)) if paths else []
    # A number alone says little, so it keeps the word before it.
    while shared and any(re.fullmatch(r"\d+|\*", path[len(shared)]) for path in paths if len(path) > len(shared)):
        shared.pop()
    if "*" in shared and max(map(len, names)) - len(".".join(shorter := shared[: shared.index("*") - 1])) <= _LONG_NAME:
        shared = shorter
    prefix = ".".join(shared) if len(shared) > 1 else ""
    return [name.removeprefix(prefix) if name.startswith(f"{prefix}.") else name for name in names], prefix


def fold(rows: Sequence[ModuleRow]) -> list[Folded]:
    """Frozen modules are folded first, then repeated layers, then whole branches. Marked rows are kept apart."""
    first = max((_per_element(row, row.start) for row in rows), default=0.0)
    largest = max((_per_element(row, _now(row)) for row in rows), default=0.0)
    marked = [Folded(row, 1, "" if row.frozen else _remark(row, first, largest)) for row in rows]
    if len(marked) <= _MOST_ROWS:
        return marked
    frozen = _folded([each for each in marked if each.row.frozen], _MOST_FROZEN_ROWS)
    return [*_folded([each for each in marked if not each.row.frozen], _MOST_ROWS - len(frozen)), *frozen]


def _per_element(row: ModuleRow, sample: Sample | None) -> float:
    return (sample.grad_norm or 0.0) / math.sqrt(max(row.parameters, 1)) if sample else 0.0


def _remark(row: ModuleRow, first: float, largest: float) -> str:
    """`first` and `largest` are the model's largest gradient for one element, at the start and now."""
    now = _now(row)
    size, update = _per_element(row, now), now.update_ratio
    signs = {
        "NaN or Inf gradient": row.bad_since is not None,
        _NO_GRADIENT: now.grad_norm == 0,
        "no optimizer": row.optimizer is None and not row.update_ratio and now.step > 1,
        "lr is 0": row.lr == 0,
        # Adam makes ordinary updates from a tiny gradient, which then does no harm.
        _TINY_GRADIENT: 0 < size < largest / _ODD_FACTOR and update is not None and update < _TINY_UPDATE,
        "doesn't move": row.update_ratio == 0 and not update,
        "huge gradient": size > _ODD_FACTOR * first > 0,
        "huge updates": (update or 0) > _HUGE_UPDATE
        and now.step >= (row.start.step if row.start else 0) + _FIRST_STEPS,
    }
    return next((remark for remark, holds in signs.items() if holds), "")


def _folded(rows: list[Folded], most: int) -> list[Folded]:
    if len(rows) > most:
        rows = _merged(rows, lambda name: re.sub(r"(?<=\.)\d+\b|(?<=\[)\d+(?=\])", "*", name))
    depth = max((row.row.name.count(".") for row in rows), default=0)
    while len(rows) > most and depth >= 0:
        rows = _merged(rows, partial(_branch_of, depth=depth))
        depth -= 1
    return rows


def _branch_of(name: str, depth: int) -> str:
    return ".".join(name.split(".")[:depth]) or "all others"


def _merged(rows: list[Folded], group_of: Callable[[str], str]) -> list[Folded]:
    groups: dict[tuple[str, str | None, str], list[Folded]] = defaultdict(list)
    for each in rows:
        groups[group_of(each.row.name), each.row.optimizer, each.remark].append(each)
    return [
        group[0]
        if len(group) == 1
        else Folded(_sum(name, [each.row for each in group]), sum(each.modules for each in group), remark)
        for (name, _, remark), group in groups.items()
    ]


def _sum(name: str, rows: list[ModuleRow]) -> ModuleRow:
    """The figures are those of a typical one of the modules, and the worst are those of any."""

    def gradient(sample: Sample) -> float:
        return sample.grad_norm or 0.0

    return replace(
        rows[0],
        name=name,
        parameters=sum(row.parameters for row in rows),
        clipped=_median(row.clipped for row in rows),
        start=_typical([row.start for row in rows if row.start]),
        now=_typical([_now(row) for row in rows]),
        highest=max((row.highest for row in rows if row.highest), key=gradient, default=None),
        lowest=min((row.lowest for row in rows if row.lowest), key=gradient, default=None),
        zero_since=max(row.zero_since or 0 for row in rows) or None,
        bad_since=max(row.bad_since or 0 for row in rows) or None,
    )


def _typical(samples: Sequence[Sample]) -> Sample:
    return Sample(
        max((sample.step for sample in samples), default=0),
        _median(sample.lr for sample in samples),
        _median(sample.grad_norm for sample in samples),
        _median(sample.update_ratio for sample in samples),
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def format_modules(report: Report, width: int = WIDTH, colour: bool = False) -> str:
    """With no newline at its end. No name is cut: one that doesn't fit gets a line of its own, as such a mark does."""
    if not report.modules and report.run.level == "light":
        return "no table: level light measures nothing."
    if not report.modules:
        return "no table: nothing was measured. That needs a training step, and --table, --json or --html on the run."
    table = table_of(report)
    rows = [*table.headings, *table.rows]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)][:-1]
    if widths[0] > (room := width - sum(widths[1:]) - 2 * len(widths)):
        widths[0] = max((width_of(row[0]) for row in rows if width_of(row[0]) <= room), default=0)
    has_room = sum(widths) + 2 * len(widths) + 2 + max(width_of(row[-1]) for row in rows) <= width
    remarks = {row[-1] for row in rows} - {""}
    notes = table.notes if has_room or len(remarks) != 1 else [f"! means: {min(remarks)}.", *table.notes]
    lines = []
    for number, (name, *cells, remark) in enumerate(rows):
        sign, texts = "! " if remark else "  ", []
        if width_of(name) > widths[0] and number >= len(table.headings):
            texts, sign, name = [sign + name], "  ", ""
        padded = [_padded(cell, widths[place], place in table.wordy) for place, cell in enumerate([name, *cells])]
        texts.append(sign + "  ".join([*padded, remark] if has_room else padded))
        if remark and not has_room and len(remarks) > 1:
            texts.append(f"      {remark}")
        style = "warning" if remark else "strong" if number < len(table.headings) else ""
        lines += [[(text.rstrip(), style)] for text in texts]
    lines += [[(f"  {line}", "")] for note in notes for line in wrap(note, width - 2, width - 2)]
    return painted(lines, colour)


def _padded(text: str, room: int, left: bool) -> str:
    padding = " " * (room - width_of(text))
    return text + padding if left else padding + text
