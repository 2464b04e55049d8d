"""Turns the measurements of single weights into a report's rows: for the table, and for the heat maps."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median

from gradblame.ledger.records import Number, value_of
from gradblame.ledger.weights import Weight
from gradblame.report.model import LayerRow, ModuleRow, Sample
from gradblame.session.curves import rounded
from gradblame.trackers.figures import FIRST_KEPT, Figures, Measurement

# These keep a report small.
_MOST_SAMPLES, _MOST_LAYERS = 1500, 48
# "Now" is the median of so many last measurements.
_LAST = 3
# A module that had no gradient for a while more often than this is one that only some steps use.
_FEW_GAPS = 2


def module_rows(figures: Figures) -> list[ModuleRow]:
    measurements = figures.measurements
    members: dict[tuple[str, str | None, bool], list[Weight]] = defaultdict(list)
    trained = _measured(measurements)
    for weight, name in _modules_of(figures, trained | figures.frozen).items():
        is_held = weight in trained and weight.optimizers
        optimizer = figures.optimizer_names.get(weight.optimizers[-1], "optimizer") if is_held else None
        members[name, optimizer, weight not in trained].append(weight)
    most = _MOST_SAMPLES // (len(members) or 1)
    return [
        ModuleRow(name, _size(weights), frozen=True)
        if is_frozen
        else _row(name, optimizer, weights, measurements, most)
        for (name, optimizer, is_frozen), weights in members.items()
    ]


def layer_rows(figures: Figures) -> list[LayerRow]:
    """A row for each module. In a larger model, for each numbered block, and then for runs of those."""
    measurements = figures.measurements
    names = _modules_of(figures, _measured(measurements))
    for numbers in (3, 2, 1):
        if len(set(names.values())) > _MOST_LAYERS:
            names = {weight: _block_of(name, numbers) for weight, name in names.items()}
    blocks = list(dict.fromkeys(names.values()))
    size, rows = math.ceil(len(blocks) / _MOST_LAYERS) or 1, []
    for at in range(0, len(blocks), size):
        run = blocks[at : at + size]
        samples = _samples([weight for weight, name in names.items() if name in run], measurements)
        rows.append(
            LayerRow(
                run[0] + (f" and {len(run) - 1} more" if len(run) > 1 else ""),
                [sample.step for sample in samples],
                [_heat(sample.grad_norm) for sample in samples],
                [_heat(sample.update_ratio) for sample in samples],
            )
        )
    return rows


def _heat(value: float | None) -> float | None:
    return rounded(value) if value is None or math.isfinite(value) else -1


def _measured(measurements: list[Measurement]) -> set[Weight]:
    return {weight for each in measurements for weight in each.readings}


def _modules_of(figures: Figures, weights: set[Weight]) -> dict[Weight, str]:
    """In the order of the models. A weight that is in no module comes last, under its own name."""
    modules = figures.modules.copy()
    places = {name: place for place, name in enumerate(dict.fromkeys(modules.values()))}
    inside = dict(sorted((pair for pair in modules.items() if pair[0] in weights), key=lambda pair: places[pair[1]]))
    others = sorted(weights - inside.keys(), key=lambda weight: weight.key or 0)
    return inside | {weight: figures.names.get(weight, "(no name)") for weight in others}


def _block_of(name: str, numbers: int) -> str:
    """With 1, `net.blocks.3` for `net.blocks.3.mlp.0`."""
    found = re.match(rf"(?:.*?(?:\.\d+\b|\[\d+\])){{{numbers}}}", name)
    return found[0] if found else name


def _size(weights: list[Weight]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _samples(weights: list[Weight], measurements: list[Measurement]) -> list[Sample]:
    samples = []
    for each in measurements:
        readings = [each.readings[weight] for weight in weights if weight in each.readings]
        grad = _norm(reading.grad for reading in readings)
        update, size = _norm(reading.update for reading in readings), _norm(reading.size for reading in readings)
        if grad is None and update is None:
            continue
        shares = [value_of(share) for clipper, share in each.clipped.items() if not clipper.weights.isdisjoint(weights)]
        rate = _highest(reading.lr for reading in readings)
        ratio = update / size if update is not None and size else None
        samples.append(Sample(each.step, rate, grad, ratio, _highest(shares)))
    return samples


def _norm(norms: Iterable[Number]) -> float | None:
    known = [value for value in map(value_of, norms) if value is not None]
    return math.hypot(*known) if known else None


def _highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _row(
    name: str, optimizer: str | None, weights: list[Weight], measurements: list[Measurement], most: int
) -> ModuleRow:
    # A model that was built again, as in a notebook or for another fold, takes over the row.
    latest = (held for each in reversed(measurements) if (held := [one for one in weights if one in each.readings]))
    weights = next(latest)
    measured = _samples(weights, measurements)
    if not measured:
        return ModuleRow(name, _size(weights), optimizer)
    zero_since, bad_since = _since(measured, lambda sample: sample.grad_norm == 0), _since(measured, _is_bad)
    samples = [
        Sample(each.step, *map(rounded, (each.lr, each.grad_norm, each.update_ratio, each.clipped)))
        for each in measured
    ]
    # A step that didn't use the module says nothing of it. Nor does a LoRA's first, in which half of it is still 0.
    used = [sample for sample in samples if sample.grad_norm] or samples
    whole = _typical(samples if zero_since else used)
    lasting = [sample for sample in samples if sample.step >= (zero_since or bad_since or math.inf)]
    last = lasting[-_LAST:] or [sample for sample in samples[-_LAST:] if sample.grad_norm] or used
    first = used[:FIRST_KEPT]
    first_ratio = next((sample.update_ratio for sample in first if sample.update_ratio), first[0].update_ratio)
    known = [sample for sample in samples if sample.grad_norm is not None]
    return ModuleRow(
        name,
        _size(weights),
        optimizer,
        whole.lr,
        whole.grad_norm,
        whole.update_ratio,
        samples[-1].clipped,
        samples=samples[:: -math.ceil(len(samples) / most)][::-1] if most else [],
        start=Sample(first[0].step, first[0].lr, first[0].grad_norm, first_ratio),
        now=replace(_typical(last), lr=last[-1].lr),
        highest=max(known, key=lambda sample: sample.grad_norm or 0, default=None),
        lowest=min(lasting or used, key=lambda sample: sample.grad_norm or 0),
        zero_since=zero_since,
        bad_since=bad_since,
    )


def _is_bad(sample: Sample) -> bool:
    return sample.grad_norm is not None and not math.isfinite(sample.grad_norm)


def _since(samples: list[Sample], holds: Callable[[Sample], bool]) -> int | None:
    """The step from which it has held, if that is no chance: an expert of a mixture is often left out."""
    if not holds(samples[-1]):
        return None
    *earlier, last = (list(run) for does, run in groupby(samples, holds) if does)
    needed = _LAST * (1 + (max(map(len, earlier)) if len(earlier) > _FEW_GAPS else bool(earlier)))
    return last[0].step if len(last) >= min(needed, len(samples)) else None


def _typical(samples: Sequence[Sample]) -> Sample:
    """The medians, with the last step."""

    def middle(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return rounded(median(known)) if known else None

    return Sample(
        samples[-1].step,
        middle(sample.lr for sample in samples),
        middle(sample.grad_norm for sample in samples),
        middle(sample.update_ratio for sample in samples),
    )
