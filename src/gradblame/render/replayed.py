"""The answer of `gradblame check`: its verdict and its tables, for a terminal and for the page."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from gradblame.render.terminal import labelled, painted, step_ranges, unchecked_sentence
from gradblame.render.text import counted, harmless, joined, shortened, width_of, wrap
from gradblame.report.model import Report, short_file
from gradblame.report.replayed import BackwardRow, NotChecked, StopRow, Term

_MOST_MODULES, _LONGEST_TEXT = 4, 44
# Below this cosine, a term pulls against the others.
_AGAINST = -0.1
_OUTCOMES = {"agrees": "agrees with the forward pass", "intended": "", "differs": "DIFFERS from the forward pass "}


@dataclass(frozen=True)
class CheckTable:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    advice: str = ""


def tables_of(report: Report) -> Iterator[CheckTable]:
    stops, backwards = report.stops or [], report.replayed.backwards if report.replayed else []
    if new := [row for row in stops if not row.is_accepted]:
        yield CheckTable(
            "Stop-gradients that change the update",
            ["line", "code", "change", "where"],
            list(map(_stop_cells, new)),
            "review each once. If it is intended, put `# gradblame: ignore[cut-gradient]` on its line "
            "(for a library, on your line that calls it), or save this report with --json and pass it as --baseline.",
        )
    if report.terms:
        headings = ["line", "term", "in loss", "gradient", "effect"]
        yield CheckTable("Terms of the loss", headings, list(map(_term_cells, report.terms)))
    if backwards:
        yield CheckTable("Custom backward passes", ["line", "name", "result"], list(map(_backward_cells, backwards)))


def _place(row: StopRow | Term | BackwardRow | NotChecked) -> str:
    return f"{short_file(row.file)}:{row.line}" if row.file else ""


def _stop_cells(row: StopRow) -> list[str]:
    if row.is_estimate:
        share = f"about {min(row.share, 1):.0%}"
    elif round(row.share, 2) > 1:
        share = ">100%"
    else:
        share = f"{100 * row.share:.3g}%" if row.share >= 1e-3 else "<0.1%"
    return [_place(row), row.text, share, "in " + _some(list(dict.fromkeys(_groups(row.modules))))]


def _groups(names: Sequence[str]) -> list[str]:
    """Each name, up to the first part in which they differ: `layers.0` for `model.layers.0.mlp.up`."""
    paths = [name.split(".") for name in names]
    shared = min([len(commonprefix(paths)), *(len(path) - 1 for path in paths)])
    return [".".join(path[max(shared - 1, 0) : shared + 1]) for path in paths]


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_MODULES
    return ", ".join(items[:_MOST_MODULES]) + (f" and {more} more" if more > 0 else "")


def _term_cells(row: Term) -> list[str]:
    if row.state != "trains":
        effect = "CONSTANT: it trains nothing" if row.state == "constant" else "no gradient in these steps"
    else:
        effect = _largest_modules(row)
        if row.cosine is not None and row.cosine < _AGAINST:
            effect = f"pulls against the others (cosine {row.cosine:.2f}); {effect}"
    return [_place(row), row.text, f"{row.value:.4g}", f"{row.gradient:.2g}", effect]


def _largest_modules(row: Term) -> str:
    sizes: dict[str, float] = {}
    for name, module in zip(_groups([module.name for module in row.modules]), row.modules, strict=True):
        sizes[name] = math.hypot(sizes.get(name, 0.0), module.gradient)
    return "trains " + _some([f"{name} ({sizes[name]:.2g})" for name in sorted(sizes, key=lambda name: -sizes[name])])


def _backward_cells(row: BackwardRow) -> list[str]:
    return [_place(row), row.name, _OUTCOMES[row.outcome] + row.remark]


def verdict_sentences(report: Report, notes: bool) -> Iterator[str]:
    replayed, run, stops = report.replayed, report.run, report.stops or []
    assert replayed is not None
    steps = step_ranges(replayed.trusted_steps) if replayed.trusted_steps else ""
    new = sum(not row.is_accepted for row in stops)
    intended = sum(row.outcome != "agrees" for row in replayed.backwards)
    found = [counted(count, name) for name in ("error", "warning") if (count := _count(report, name))]
    found += [f"{counted(new, 'stop-gradient')} to review"] if new else []
    if found:
        yield f"{joined(found)}."
    elif not report.is_wholly_checked:
        yield f"could not check {'everything' if steps else 'the gradients'}."
    elif (accepted := len(stops) + len(replayed.not_checked)) or intended or run.baselined:
        apart = [counted(accepted, "accepted stop-gradient")] if accepted else []
        apart += [counted(intended, "custom backward pass", "custom backward passes")] if intended else []
        apart += [f"{counted(run.baselined, 'finding')} in the baseline"] if run.baselined else []
        yield f"apart from {joined(apart)}, the gradients of {steps} are the derivatives of the loss."
    else:
        yield f"the gradients of {steps} are exact: they are the derivatives of the loss."
    if steps:
        yield f"Replays of {steps} gave the real loss and gradients."
    for gap in (gap for gap in replayed.not_checked if not gap.is_accepted):
        yield harmless(f"Not checked{f' ({_place(gap)})' if gap.file else ''}: {gap.reason}.")
    yield from map(unchecked_sentence, run.unchecked)
    if run.internal_errors:
        yield f"gradblame had {counted(run.internal_errors, 'internal error')}, so it may have missed faults."
    if quiet := _count(report, "note"):
        yield f"{counted(quiet, 'note')}{'' if notes else ' (see --notes)'}."


def _count(report: Report, severity: str) -> int:
    return sum(finding.severity == severity for finding in report.findings)


def format_replayed(report: Report, notes: bool, width: int, colour: bool) -> str:
    """The tables, and last the verdict, which is what stays on the screen."""
    parts = [_format_table(table, width, colour) for table in tables_of(report)]
    first, *others = verdict_sentences(report, notes)
    lines = list(labelled("gradblame", first, width, "strong"))
    lines += [[("      " + line, "")] for sentence in others for line in wrap(sentence, width - 6, width - 6)]
    return "\n\n".join([*parts, painted(lines, colour)])


def _format_table(table: CheckTable, width: int, colour: bool) -> str:
    """The last column has words. If they don't fit, they go on a line of their own."""
    rows = [[harmless(cell) for cell in row] for row in (table.headings, *table.rows)]
    for row in rows:
        row[1] = shortened(row[1], _LONGEST_TEXT, dots="...")
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    fits = sum(widths) + 2 * len(widths) <= width
    lines = [[(table.title, "strong")]]
    for number, (*cells, last) in enumerate(rows):
        padding = [" " * (room - width_of(cell)) for cell, room in zip(cells, widths, strict=False)]
        padded = [
            cell + pad if at < 2 else pad + cell for at, (cell, pad) in enumerate(zip(cells, padding, strict=True))
        ]
        lines.append([("  " + "  ".join([*padded, last] if fits else padded).rstrip(), "" if number else "margin")])
        if number and not fits:
            lines += [[("      " + line, "")] for line in wrap(last, width - 6, width - 6)]
    lines += labelled("help", table.advice, width, "help") if table.advice else []
    return painted(lines, colour)
