"""The table of modules: how each trained, folded to one screen, with unusual rows marked."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from statistics import median
from typing import Any

from gradblame.render.terminal import WIDTH, painted
from gradblame.render.text import harmless, shortened, width_of
from gradblame.report.model import ModuleRow, Report, Sample

HEADINGS = ("module", "size", "optimizer", "lr", "grad norm", "update", "clipped", "")
_MOST_ROWS, _MOST_FROZEN_ROWS = 20, 3
# How far from the model's median a figure must be to be marked.
_ODD_FACTOR = 1000
_HUGE_UPDATE, _ALWAYS = 0.5, 0.95
_LONG_NAME = 30


@dataclass(frozen=True)
class Folded:
    """One row of the table, which may stand for several modules."""

    row: ModuleRow
    modules: int
    # What is unusual about it; empty if nothing is.
    remark: str

    @property
    def cells(self) -> list[str]:
        row = self.row
        name = row.name + (f" ({self.modules})" if self.modules > 1 else "")
        optimizer = "frozen" if row.frozen else row.optimizer or "none"
        clipped = "-" if row.clipped is None else f"{row.clipped:.0%}"
        figures = (
            "-" if value is None else f"{value:.1e}" if value else "0"
            for value in (row.lr, row.grad_norm, row.update_ratio)
        )
        return [name, _count(row.parameters), optimizer, *figures, clipped, self.remark]


def fold(rows: Sequence[ModuleRow]) -> list[Folded]:
    """Frozen modules are folded first, then repeated layers, then whole branches. Unusual rows are kept apart."""
    trained = [row for row in rows if not row.frozen]
    typical = _median(row.grad_norm and row.grad_norm / math.sqrt(row.parameters or 1) for row in trained)
    frozen = _folded([Folded(row, 1, "") for row in rows if row.frozen], _MOST_FROZEN_ROWS)
    return [*_folded([Folded(row, 1, _remark(row, typical)) for row in trained], _MOST_ROWS - len(frozen)), *frozen]


def _remark(row: ModuleRow, typical: float | None) -> str:
    size = row.grad_norm and typical and row.grad_norm / math.sqrt(row.parameters or 1) / typical
    signs = {
        "no gradient": row.grad_norm == 0,
        "no optimizer": row.optimizer is None and not row.update_ratio,
        "lr is 0": row.lr == 0,
        "doesn't move": row.update_ratio == 0,
        "huge updates": (row.update_ratio or 0) > _HUGE_UPDATE,
        "tiny gradient": bool(size and size < 1 / _ODD_FACTOR),
        "huge gradient": bool(size and size > _ODD_FACTOR),
        "always clipped": (row.clipped or 0) >= _ALWAYS,
    }
    return next((remark for remark, holds in signs.items() if holds), "")


def _folded(rows: list[Folded], most: int) -> list[Folded]:
    if len(rows) > most:
        rows = _merged(rows, lambda name: re.sub(r"(?<=\.)\d+\b|(?<=\[)\d+(?=\])", "*", name))
    depth = max((row.row.name.count(".") for row in rows), default=0)
    while len(rows) > most and depth >= 0:
        rows = _merged(rows, lambda name, depth=depth: ".".join(name.split(".")[:depth]) or "all others")  # type: ignore[misc]
        depth -= 1
    return rows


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
    by_step: dict[int, list[Sample]] = defaultdict(list)
    for sample in (sample for row in rows for sample in row.samples):
        by_step[sample.step].append(sample)
    samples = [Sample(step, **_together(by_step[step])) for step in sorted(by_step)]
    return replace(
        rows[0], name=name, parameters=sum(row.parameters for row in rows), samples=samples, **_together(rows)
    )


def _together(parts: Sequence[ModuleRow | Sample]) -> dict[str, Any]:
    norms = [part.grad_norm for part in parts if part.grad_norm is not None]
    return {
        "lr": max((part.lr for part in parts if part.lr is not None), default=None),
        "grad_norm": math.hypot(*norms) if norms else None,
        "update_ratio": _median(part.update_ratio for part in parts),
        "clipped": max((part.clipped for part in parts if part.clipped is not None), default=None),
    }


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _count(number: int) -> str:
    unit = next((unit for unit in ((10**9, "B"), (10**6, "M")) if number >= unit[0]), None)
    return f"{number / unit[0]:.1f}{unit[1]}" if unit else f"{number:,}"


def format_modules(report: Report, width: int = WIDTH, colour: bool = False) -> str:
    """With no newline at its end."""
    if not report.modules and report.run.level == "light":
        return "no table: level light measures nothing."
    if not report.modules:
        return "no table: nothing was measured. That needs a training step, and --table, --json or --html on the run."
    table = [list(HEADINGS), *([harmless(cell) for cell in row.cells] for row in fold(report.modules))]
    for is_frozen in (False, True):
        part = [cells for cells in table if (cells[2] == "frozen") == is_frozen]
        for cells, name in zip(part, _without_shared_start([cells[0] for cells in part]), strict=True):
            cells[0] = name
    widths = [max(width_of(cells[place]) for cells in table) for place in range(len(HEADINGS))]
    widths[2] = min(widths[2], 16)
    widths[0] = min(widths[0], max(width - sum(widths[1:-1]) - 2 * len(widths), _LONG_NAME))
    lines = []
    for number, cells in enumerate(table):
        fitted = [_fitted(cell, widths[place], place in (0, 2, 7)) for place, cell in enumerate(cells)]
        line = (("! " if cells[-1] else "  ") + "  ".join(fitted)).rstrip()
        lines.append([(line, "warning" if cells[-1] else "" if number else "strong")])
    return (
        painted(lines, colour) + "\n  Medians over sampled steps. update: the change in one step / the weights' norm."
    )


def _without_shared_start(names: list[str]) -> list[str]:
    """Long names of one model lose the start that they share: `model...3.attn.q`."""
    by_model: dict[str, list[list[str]]] = defaultdict(list)
    for name in names:
        if len(name) > _LONG_NAME:
            by_model[name.partition(".")[0]].append(name.split(".")[:-2])
    shared = {model: len(commonprefix(paths)) for model, paths in by_model.items()}
    return [
        f"{parts[0]}...{'.'.join(parts[skip:])}" if len(name) > _LONG_NAME and (skip := shared[parts[0]]) > 1 else name
        for name, parts in ((name, name.split(".")) for name in names)
    ]


def _fitted(text: str, room: int, left: bool) -> str:
    text = shortened(text, room, keep_end=True, dots="...")
    padding = " " * (room - width_of(text))
    return text + padding if left else padding + text
